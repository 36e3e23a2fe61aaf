//! Which format each matrix gets when a model is quantized.

use std::fmt;
use std::str::FromStr;

use super::Format;
use crate::error::{Error, error};

/// A type to quantize a model to, parsed from its name, such as `Q8_0` or `Q4_K_M`.
///
/// As in llama.cpp, a name stands for a mix: the matrices that suffer most get more bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quantization(Format);

/// What a matrix does, as far as that decides its format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The output head, and an embedding that is tied to it.
    Head,
    /// The value and down projections.
    Sensitive {
        layer: usize,
        layers: usize,
    },
    /// Routers and other small projections that steer the rest.
    Gate,
    Other,
}

impl Quantization {
    /// The format that it is named after.
    pub(crate) fn main_format(self) -> Format {
        self.0
    }

    pub(crate) fn format(self, role: Role, columns: usize) -> Format {
        let mut format = match (self.0, role) {
            (_, Role::Gate) => Format::F32,
            (format, _) if format.is_dense() || format == Format::Q8_0 => format,
            (_, Role::Head) => Format::Q6_K,
            (Format::Q4_K, Role::Sensitive { layer, layers })
                if layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2 =>
            {
                Format::Q6_K
            }
            (format, _) => format,
        };
        while !columns.is_multiple_of(format.block_values()) {
            format = match format {
                Format::Q4_K => Format::Q5_0,
                Format::Q6_K => Format::Q8_0,
                _ => Format::F16,
            };
        }
        format
    }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let wanted = if name.eq_ignore_ascii_case("Q4_K_M") { "Q4_K" } else { name };
        let writable = || Format::ALL.iter().copied().filter(|format| format.encoder().is_some());
        writable().find(|format| format.name().eq_ignore_ascii_case(wanted)).map(Self).ok_or_else(|| {
            let names: Vec<_> = writable().map(Format::name).collect();
            error!(InvalidRequest, "cannot quantize to `{name}`. Choose one of {}", names.join(", "))
        })
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.name())
    }
}
