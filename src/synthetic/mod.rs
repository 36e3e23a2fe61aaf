//! Models with the shapes of published ones and seeded random weights, which are made as they are read.

mod keys;
mod layout;
mod noise;
mod shapes;
#[cfg(all(test, not(target_family = "wasm")))]
mod tests;

use std::fmt;
use std::str::FromStr;

#[cfg(test)]
pub(crate) use self::noise::{Noise, Spread};
use self::shapes::{Family, SHAPES, Shape};
use crate::error::{Error, Result, ensure, error};
use crate::format::Checkpoint;
use crate::quant::{Format, Quantization};

/// A model for measuring speed and memory: a published one's shapes, with random weights and no vocabulary.
///
/// It parses from `NAME:QUANT`, such as `llama-3-8b:Q4_K_M`. [`Model::synthetic`](crate::Model::synthetic)
/// opens it.
#[derive(Debug, Clone, Copy)]
pub struct Synthetic {
    shape: &'static Shape,
    quantization: Quantization,
    layers: usize,
}

impl Synthetic {
    /// The same model with only so many layers.
    pub fn with_layers(self, layers: usize) -> Result<Self> {
        let Shape { name, layers: most, .. } = *self.shape;
        ensure!(
            (1..=most).contains(&layers),
            InvalidRequest,
            "{name} cannot be cut to {layers} layers. Ask for 1 to {most}"
        );
        Ok(Self { layers, ..self })
    }

    /// Writes it as a GGUF file, which llama.cpp also loads. The file appears only once it is complete.
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<()> {
        self.checkpoint()?.save_gguf(path.as_ref())
    }

    pub(crate) fn checkpoint(&self) -> Result<Checkpoint> {
        layout::checkpoint(self)
    }
}

impl FromStr for Synthetic {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, quantization) =
            text.rsplit_once(':').map_or((text, None), |(name, mix)| (name, Some(mix)));
        let letters = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
        let shape = SHAPES.iter().find(|shape| letters(shape.name) == letters(name)).ok_or_else(|| {
            let names: Vec<_> = SHAPES.iter().map(|shape| shape.name).collect();
            error!(InvalidRequest, "there is no synthetic model `{name}`. Choose one of {}", names.join(", "))
        })?;
        let has_experts = shape.family.experts()[0] > 0;
        let quantization: Quantization = quantization
            .ok_or_else(|| {
                let usual = if shape.family == Family::GptOss { "MXFP4" } else { "Q4_K_M" };
                error!(InvalidRequest, "`{text}` names no quantization. Write it as {}:{usual}", shape.name)
            })?
            .parse()?;
        ensure!(
            has_experts || quantization.main_format() != Format::MXFP4,
            InvalidRequest,
            "MXFP4 is a format for experts, and {} has none. Use Q4_K_M, Q4_0 or Q8_0",
            shape.name
        );
        Ok(Self { shape, quantization, layers: shape.layers })
    }
}

impl fmt::Display for Synthetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "synthetic {}", self.shape.name)?;
        if self.layers < self.shape.layers {
            write!(f, ", {} of {} layers", self.layers, self.shape.layers)?;
        }
        Ok(())
    }
}
