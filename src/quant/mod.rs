//! Weight formats. Each is one module here and one file in `shaders/formats`.

mod bfloat16;
mod block;
mod codebook;
mod encode;
mod f8_e4m3;
mod f8_scaled;
mod float16;
mod float32;
mod iq1_m;
mod iq1_s;
mod iq2_s;
mod iq2_xs;
mod iq2_xxs;
mod iq3_s;
mod iq3_xxs;
mod iq4_nl;
mod iq4_xs;
mod mix;
mod mxfp4;
mod nvfp4;
mod q1_0;
mod q2_0;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;
#[cfg(test)]
mod tests;
mod tq1_0;
mod tq2_0;

use std::ops::Range;

pub(crate) use block::{Block, Dense, GROUP, Group, Quantized, Tile};
pub(crate) use encode::{Encoder, Plain};
pub(crate) use f8_e4m3::NAN as F8_NAN;
pub use mix::Quantization;
pub(crate) use mix::{Role, Site, Traits};

/// Code that is generic over a format's type; see [`Format::visit`].
pub(crate) trait Visitor {
    type Output;

    fn dense<B: Dense>(self) -> Self::Output;
    fn quantized<B: Quantized>(self) -> Self::Output;
}

/// The facts of [`Block`], as data.
struct Spec {
    name: &'static str,
    gguf_type: u32,
    is_dense: bool,
    values: usize,
    bytes: usize,
    short_field: Range<usize>,
    quads: Range<usize>,
    codebook: &'static [u32],
    decode: fn(&[u8], &mut [f32]),
    encode: Option<Encoder>,
    module: &'static str,
    wgsl: &'static str,
}

macro_rules! formats {
    ($($kind:ident $name:ident in $module:ident = $gguf_type:literal,)+) => {
        /// How a tensor's values are stored. The names are ggml's, but for F8_SCALED.
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum Format {
            $($name,)+
        }

        impl Format {
            pub const ALL: &[Self] = &[$(Self::$name,)+];

            pub fn visit<V: Visitor>(self, visitor: V) -> V::Output {
                match self {
                    $(Self::$name => visitor.$kind::<$module::Layout>(),)+
                }
            }
        }

        const SPECS: &[Spec] = &[$(Spec {
            name: stringify!($name),
            gguf_type: $gguf_type,
            is_dense: matches!(stringify!($kind).as_bytes(), b"dense"),
            values: $module::Layout::VALUES,
            bytes: $module::Layout::BYTES,
            short_field: $module::Layout::SHORT_FIELD,
            quads: $module::Layout::QUADS,
            codebook: $module::Layout::CODEBOOK,
            decode: $module::Layout::decode_all,
            encode: $module::Layout::ENCODE,
            module: stringify!($module),
            wgsl: include_str!(concat!("../../shaders/formats/", stringify!($module), ".wgsl")),
        },)+];
    };
}

formats! {
    dense F32 in float32 = 0,
    dense F16 in float16 = 1,
    dense BF16 in bfloat16 = 30,
    quantized Q8_0 in q8_0 = 8,
    quantized Q4_0 in q4_0 = 2,
    quantized Q5_0 in q5_0 = 6,
    quantized Q4_K in q4_k = 12,
    quantized Q6_K in q6_k = 14,
    quantized MXFP4 in mxfp4 = 39,
    quantized Q4_1 in q4_1 = 3,
    quantized Q5_1 in q5_1 = 7,
    quantized Q2_K in q2_k = 10,
    quantized Q3_K in q3_k = 11,
    quantized Q5_K in q5_k = 13,
    quantized IQ4_NL in iq4_nl = 20,
    quantized IQ4_XS in iq4_xs = 23,
    quantized IQ3_XXS in iq3_xxs = 18,
    quantized IQ3_S in iq3_s = 21,
    quantized IQ2_XXS in iq2_xxs = 16,
    quantized IQ2_XS in iq2_xs = 17,
    quantized IQ2_S in iq2_s = 22,
    quantized IQ1_S in iq1_s = 19,
    quantized IQ1_M in iq1_m = 29,
    quantized NVFP4 in nvfp4 = 40,
    quantized Q2_0 in q2_0 = 42,
    quantized Q1_0 in q1_0 = 41,
    quantized TQ2_0 in tq2_0 = 35,
    quantized TQ1_0 in tq1_0 = 34,
    dense F8_E4M3 in f8_e4m3 = 43,
    // Only a cluster's workers see its number.
    dense F8_SCALED in f8_scaled = 1043,
}

impl Format {
    fn spec(self) -> &'static Spec {
        &SPECS[self as usize]
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn writable() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|format| format.encoder().is_some())
    }

    /// Those that a GGUF file may hold.
    pub fn of_gguf() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|format| format.in_gguf() == *format)
    }

    /// Itself, or what takes its place in a GGUF file.
    pub fn in_gguf(self) -> Self {
        if self == Self::F8_SCALED { Self::BF16 } else { self }
    }

    #[cfg(feature = "cluster")]
    pub fn from_gguf_type(id: u32) -> Option<Self> {
        Self::ALL.iter().copied().find(|format| format.spec().gguf_type == id)
    }

    pub fn gguf_type(self) -> u32 {
        self.spec().gguf_type
    }

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    pub fn block_values(self) -> usize {
        self.spec().values
    }

    pub fn block_bytes(self) -> usize {
        self.spec().bytes
    }

    /// See [`Dense`].
    pub fn is_dense(self) -> bool {
        self.spec().is_dense
    }

    /// Whether values are stored together, so that a row can be cut only between blocks.
    pub fn has_blocks(self) -> bool {
        self.block_values() > 1
    }

    pub fn row_bytes(self, columns: usize) -> usize {
        columns / self.block_values() * self.block_bytes()
    }

    /// See [`Block::SHORT_FIELD`].
    pub fn short_field(self) -> Range<usize> {
        self.spec().short_field.clone()
    }

    /// See [`Block::QUADS`].
    pub fn quads(self) -> Range<usize> {
        self.spec().quads.clone()
    }

    /// See [`Block::CODEBOOK`].
    pub fn codebook(self) -> &'static [u32] {
        self.spec().codebook
    }

    /// See [`Quantized::HALVES`].
    pub fn has_halves(self) -> bool {
        struct Halves;

        impl Visitor for Halves {
            type Output = bool;

            fn dense<B: Dense>(self) -> bool {
                false
            }

            fn quantized<B: Quantized>(self) -> bool {
                B::HALVES
            }
        }

        self.visit(Halves)
    }

    /// The name of its module, and of its file in `shaders/formats`.
    pub fn module(self) -> &'static str {
        self.spec().module
    }

    pub fn wgsl(self) -> &'static str {
        self.spec().wgsl
    }

    /// Decodes whole blocks, exactly as ggml does.
    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        (self.spec().decode)(bytes, values);
    }

    /// The greatest magnitude of a weight that it is sure to hold. Most formats have f16 scales and offsets.
    pub fn largest_weight(self) -> f32 {
        match self {
            Self::F32 => f32::MAX,
            Self::BF16 | Self::MXFP4 => half::bf16::MAX.to_f32(),
            _ => half::f16::MAX.to_f32(),
        }
    }

    /// The format of smaller blocks that stands in for this one in rows of `columns`, if its own do not fit.
    pub fn fitting(self, columns: usize) -> Self {
        use Format::*;
        match self {
            _ if columns.is_multiple_of(self.block_values()) => self,
            _ if !columns.is_multiple_of(GROUP) => F16,
            Q2_K | Q3_K => Q4_0,
            Q4_K => Q5_0,
            Q5_K => Q5_1,
            Q6_K => Q8_0,
            _ => IQ4_NL,
        }
    }

    /// Whether ggml defines how weights round to it, so that no search is needed.
    #[cfg(not(target_family = "wasm"))]
    pub fn has_defined_rounding(self) -> bool {
        use Format::*;
        self.is_dense() || matches!(self, Q8_0 | Q5_1 | Q5_0 | Q4_1 | Q4_0 | MXFP4)
    }

    /// The function that encodes whole rows, if this format can be written.
    pub fn encoder(self) -> Option<Encoder> {
        self.spec().encode
    }
}
