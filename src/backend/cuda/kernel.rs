//! The kernels' sources and variants, and a launch as plain data.

use std::fmt;

use super::driver::Pointer;
use crate::graph::Activation;
use crate::quant::Format;

/// Those of formats.cuh.
pub(super) const FORMATS: [Format; 9] = {
    use Format::*;
    [F32, F16, BF16, Q8_0, Q4_0, Q4_K, Q5_K, Q6_K, MXFP4]
};

macro_rules! file {
    ($name:literal) => {
        ($name, include_str!(concat!("../../../shaders/cuda/", $name)))
    };
}

pub(super) const HEADERS: [(&str, &str); 7] = [
    file!("intrinsics.cuh"),
    file!("common.cuh"),
    file!("step.cuh"),
    file!("formats.cuh"),
    file!("product.cuh"),
    file!("heads.cuh"),
    file!("cache.cuh"),
];

/// A file of kernels, with the constants that it is compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Prepare,
    MatVec { format: Format, tokens: usize },
    MatTiled { format: Format, tokens: usize },
    KvWrite,
    Attention { size: usize, queries: usize },
    AttentionTiled { size: usize },
    Rows,
    Experts,
    TopK,
    Recurrent,
    Bandwidth,
}

impl Source {
    /// Its name and its text.
    pub fn file(self) -> (&'static str, &'static str) {
        match self {
            Self::Prepare => file!("prepare.cu"),
            Self::MatVec { .. } => file!("mat_vec.cu"),
            Self::MatTiled { .. } => file!("mat_tiled.cu"),
            Self::KvWrite => file!("kv_write.cu"),
            Self::Attention { .. } => file!("attention.cu"),
            Self::AttentionTiled { .. } => file!("attention_tiled.cu"),
            Self::Rows => file!("rows.cu"),
            Self::Experts => file!("experts.cu"),
            Self::TopK => file!("top_k.cu"),
            Self::Recurrent => file!("recurrent.cu"),
            Self::Bandwidth => file!("bandwidth.cu"),
        }
    }

    /// In a block.
    pub const fn threads(self) -> usize {
        match self {
            Self::TopK => 512,
            Self::Prepare | Self::MatTiled { .. } | Self::Rows | Self::Bandwidth => 256,
            _ => 128,
        }
    }

    pub const fn warps(self) -> usize {
        self.threads() / 32
    }

    pub fn defines(self) -> Vec<(&'static str, String)> {
        let mut defines = match self {
            Self::MatVec { format, tokens } | Self::MatTiled { format, tokens } => vec![
                ("FORMAT", format.name().into()),
                ("DENSE", u8::from(format.is_dense()).to_string()),
                ("TOKENS", tokens.to_string()),
            ],
            Self::Attention { size, queries } => {
                vec![("SIZE", size.to_string()), ("QUERIES", queries.to_string())]
            }
            Self::AttentionTiled { size } => vec![("SIZE", size.to_string())],
            _ => vec![],
        };
        defines.push(("THREADS", self.threads().to_string()));
        defines
    }

    pub fn launch(self, entry: &'static str, grid: [usize; 3], fields: Fields) -> Launch {
        Launch { source: self, entry, grid, fields }
    }
}

pub(super) struct Launch {
    pub source: Source,
    pub entry: &'static str,
    pub grid: [usize; 3],
    pub fields: Fields,
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.entry)?;
        match self.source {
            Source::MatVec { format, tokens } | Source::MatTiled { format, tokens } => {
                write!(f, " {} x{tokens}", format.name())
            }
            _ => Ok(()),
        }
    }
}

/// A kernel's struct of arguments, or a struct within it. See `Field` in common.cuh.
#[derive(Clone)]
pub(super) struct Fields(pub Vec<u64>);

macro_rules! fields {
    ($($field:expr),+ $(,)?) => {
        $crate::backend::cuda::kernel::Fields([$($crate::backend::cuda::kernel::Fields::from($field).0),+].concat())
    };
}
pub(super) use fields;

impl From<Pointer> for Fields {
    fn from(pointer: Pointer) -> Self {
        Self(vec![pointer.0])
    }
}

impl From<usize> for Fields {
    fn from(count: usize) -> Self {
        Self(vec![count as u64])
    }
}

impl From<bool> for Fields {
    fn from(flag: bool) -> Self {
        Self(vec![flag.into()])
    }
}

impl From<f32> for Fields {
    fn from(real: f32) -> Self {
        Self(vec![real.to_bits().into()])
    }
}

impl From<Activation> for Fields {
    fn from(activation: Activation) -> Self {
        let (kind, alpha, limit): (usize, f32, f32) = match activation {
            Activation::Silu => (0, 0.0, 0.0),
            Activation::Gelu => (1, 0.0, 0.0),
            Activation::Sigmoid => (2, 0.0, 0.0),
            Activation::ClampedSilu { alpha, limit } => (3, alpha, limit),
            Activation::GeluErf => (4, 0.0, 0.0),
            Activation::Identity => (5, 0.0, 0.0),
            Activation::ReluSquared => unreachable!("a graph with it does not load"),
        };
        fields![kind, alpha, limit]
    }
}
