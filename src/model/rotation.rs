//! Rotary frequencies, with the scalings that stretch a model's context.

use std::f64::consts::TAU;

use super::net::Net;
use super::settings::Settings;
use crate::error::{Result, ensure, error};
use crate::format::FromValue;
use crate::graph::{Pairing, Rotation};

/// The settings of one rotation, which transformers has kept in three places over time.
struct Rope<'a>(Settings<'a>);

impl<'a> Rope<'a> {
    fn get<T: FromValue<'a>>(&self, gguf: &str, name: &str) -> Result<Option<T>> {
        for place in ["rope_parameters.", "rope_scaling.", ""] {
            if let Some(value) = self.0.get([&format!("rope.{gguf}"), &format!("{place}{name}")])? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn positive(&self, gguf: &str, name: &str) -> Result<Option<f64>> {
        Ok(self.get(gguf, name)?.filter(|&value: &f64| value > 0.0))
    }

    fn require(&self, gguf: &str, name: &str) -> Result<f64> {
        self.positive(gguf, name)?.ok_or_else(|| {
            error!(InvalidModel, "the model's RoPE scaling lacks `{name}`. Download or convert it again")
        })
    }

    fn original_context(&self) -> Result<f64> {
        match self.positive("scaling.original_context_length", "original_max_position_embeddings")? {
            Some(length) => Ok(length),
            None => self.0.require(["context_length", "max_position_embeddings"]),
        }
    }

    /// Slow pairs are divided by the factor, fast ones kept, and those between blended by their turns.
    fn llama3(&self, factor: f64, frequencies: &mut [f64]) -> Result<()> {
        let (low, high) = (self.require("", "low_freq_factor")?, self.require("", "high_freq_factor")?);
        let context = self.original_context()?;
        for frequency in frequencies {
            let kept = ((context * *frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
            *frequency *= kept + (1.0 - kept) / factor;
        }
        Ok(())
    }

    /// Like [`Self::llama3`], but blended by index. Returns the magnitude.
    fn yarn(&self, factor: f64, base: f64, frequencies: &mut [f64]) -> Result<f64> {
        let (context, pairs) = (self.original_context()?, frequencies.len() as f64);
        let pair_with_turns = |turns: f64| pairs * (context / (turns * TAU)).ln() / base.ln();
        let mut low = pair_with_turns(self.positive("scaling.yarn_beta_fast", "beta_fast")?.unwrap_or(32.0));
        let mut high = pair_with_turns(self.positive("scaling.yarn_beta_slow", "beta_slow")?.unwrap_or(1.0));
        if self.get("", "truncate")?.unwrap_or(true) {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(2.0 * pairs - 1.0));
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            let scaled = ((pair as f64 - low) / if high == low { 0.001 } else { high - low }).clamp(0.0, 1.0);
            *frequency *= 1.0 - scaled + scaled / factor;
        }
        let magnitude = |strength: f64| 1.0 + 0.1 * strength * factor.max(1.0).ln();
        let strengths = self.positive("", "mscale")?.zip(self.positive("", "mscale_all_dim")?);
        let default = strengths.map_or(magnitude(1.0), |(own, all)| magnitude(own) / magnitude(all));
        Ok(self.positive("scaling.yarn_attn_factor", "attention_factor")?.unwrap_or(default))
    }
}

pub(super) fn read(net: &mut Net<'_>, head_size: usize, pairing: Pairing) -> Result<Rotation> {
    let rope = Rope(net.settings);
    let base = rope.positive("freq_base", "rope_theta")?.unwrap_or(10_000.0);
    let rotated = rope.get("dimension_count", "")?.unwrap_or(head_size);
    ensure!(
        rotated <= head_size && rotated.is_multiple_of(2),
        InvalidModel,
        "the model is corrupt: it cannot rotate {rotated} values of heads of {head_size}. Download or convert it again"
    );
    let mut frequencies: Vec<f64> =
        (0..rotated / 2).map(|pair| base.powf(-2.0 * pair as f64 / rotated as f64)).collect();
    // GGUF stores Llama 3's scaling as a divisor for each pair.
    if let Some(divisors) = net.optional_vector(["rope_freqs", ""], ".weight", frequencies.len())? {
        frequencies
            .iter_mut()
            .zip(&*divisors)
            .for_each(|(frequency, &divisor)| *frequency /= f64::from(divisor));
    }
    let factor =
        rope.positive("scaling.factor", "factor")?.or(rope.positive("scale_linear", "")?).unwrap_or(1.0);
    let mut magnitude = rope.positive("scaling.attn_factor", "")?.unwrap_or(1.0);
    match rope.get("scaling.type", "rope_type")?.or(rope.get("", "type")?).unwrap_or("linear") {
        // Dynamic scaling begins only beyond the trained context.
        "none" | "default" | "dynamic" => {}
        "linear" => frequencies.iter_mut().for_each(|frequency| *frequency /= factor),
        "llama3" => rope.llama3(factor, &mut frequencies)?,
        "yarn" => magnitude *= rope.yarn(factor, base, &mut frequencies)?,
        other => {
            return Err(error!(
                Unsupported,
                "RoPE scaling `{other}` is not supported. Use a model with linear, llama3 or yarn"
            ));
        }
    }
    Ok(Rotation { frequencies, magnitude, growth: None, pairing })
}
