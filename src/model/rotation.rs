//! Rotary frequencies, with the scalings that stretch a model's context.

use std::f64::consts::TAU;

use super::settings::{CONTEXT, Settings};
use super::tensors::Tensors;
use crate::error::{Result, ensure, error};
use crate::format::FromValue;
use crate::graph::{Pairing, Rotation};

/// Where to read one rotation from.
pub(super) struct Rope<'a> {
    pub settings: Settings<'a>,
    pub head_size: usize,
    pub pairing: Pairing,
    /// Whether it is that of windowed layers, in a family where they have their own.
    pub local: bool,
    /// Whether the family heeds `partial_rotary_factor`.
    pub partial: bool,
    /// Whether YaRN's ramp is rounded to whole pairs, where the settings do not say.
    pub whole_ramp: bool,
}

impl<'a> Rope<'a> {
    pub fn new(settings: Settings<'a>, head_size: usize) -> Self {
        Self { settings, head_size, pairing: Pairing::Halves, local: false, partial: false, whole_ramp: true }
    }

    /// transformers has kept these settings in several places over time.
    pub fn get<T: FromValue<'a>>(&self, gguf: &str, name: &str) -> Result<Option<T>> {
        let (suffix, places): (_, &[_]) = match self.local {
            true => ("_swa", &["rope_parameters.sliding_attention."]),
            false => ("", &["rope_scaling.", "rope_parameters.full_attention.", "rope_parameters.", ""]),
        };
        for place in places {
            if let Some(value) =
                self.settings.get([&format!("rope.{gguf}{suffix}"), &format!("{place}{name}")])?
            {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    pub fn positive(&self, gguf: &str, name: &str) -> Result<Option<f64>> {
        Ok(self.get(gguf, name)?.filter(|&value: &f64| value > 0.0))
    }

    fn require(&self, gguf: &str, name: &str) -> Result<f64> {
        self.positive(gguf, name)?.ok_or_else(|| {
            error!(InvalidModel, "the model's RoPE scaling lacks `{name}`. Download or convert it again")
        })
    }

    pub fn scaling(&self) -> Result<Option<&'a str>> {
        Ok(self.get("scaling.type", "rope_type")?.or(self.get("", "type")?))
    }

    /// For a family in which transformers would fill in one released model's scaling.
    pub fn ensure_stated(&self) -> Result<()> {
        let has = |place| self.settings.metadata.under(place).next().is_some();
        ensure!(
            self.settings.is_gguf() || has("rope_parameters.") || has("rope_scaling."),
            InvalidModel,
            "the model lacks `rope_parameters`. Download it again, or save it with transformers"
        );
        Ok(())
    }

    /// transformers drops all of `rope_parameters`, even the base, where there is a `rope_scaling` too.
    fn ensure_stated_once(&self) -> Result<()> {
        let metadata = self.settings.metadata;
        if metadata.under("rope_scaling.").next().is_none() {
            return Ok(());
        }
        for (name, value) in metadata.under("rope_parameters.").filter(|(name, _)| !name.contains('.')) {
            let used = metadata.stated(&format!("rope_scaling.{name}")).or(metadata.stated(name));
            ensure!(
                used == Some(value) || name.ends_with("type"),
                InvalidModel,
                "the model has both `rope_scaling` and `rope_parameters`, and only one of them says what its \
                 `{name}` is. Join the two in config.json, as `rope_parameters`"
            );
        }
        Ok(())
    }

    pub fn original_context(&self) -> Result<f64> {
        const NAME: &str = "original_max_position_embeddings";
        // Unlike the others, this one counts most outside the scaling.
        let outer = self.settings.get(["", NAME])?.filter(|&length: &f64| length > 0.0);
        match outer.or(self.positive("scaling.original_context_length", NAME)?) {
            Some(length) => Ok(length),
            None => self.settings.require(CONTEXT),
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
        if self.get("scaling.yarn_truncate", "truncate")?.unwrap_or(self.whole_ramp) {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(2.0 * pairs - 1.0));
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            let scaled = ((pair as f64 - low) / if high == low { 0.001 } else { high - low }).clamp(0.0, 1.0);
            *frequency *= 1.0 - scaled + scaled / factor;
        }
        let own = self.positive("", "mscale")?.or(self.settings.is_gguf().then_some(1.0));
        let strengths = own.zip(self.positive("scaling.yarn_log_multiplier", "mscale_all_dim")?);
        Ok(self.stated_magnitude()?.unwrap_or(yarn_magnitude(factor, strengths)))
    }

    /// llama.cpp's converter fills `yarn_attn_factor` from `attn_factor` too, which transformers ignores, and llama.cpp
    /// never reads the key. So it counts only in the files of Sconce 0.1, which put `attention_factor` there.
    fn stated_magnitude(&self) -> Result<Option<f64>> {
        let has = |key| self.settings.metadata.stated(key).is_some();
        let is_ours = self.settings.has(["rope.scaling.yarn_truncate", ""])
            && has("general.type")
            && has("general.quantization_version")
            && !has("general.size_label");
        self.positive(if is_ours { "scaling.yarn_attn_factor" } else { "" }, "attention_factor")
    }

    pub fn base(&self) -> Result<f64> {
        let mut base = self.get("freq_base", "rope_theta")?;
        if self.local && base.is_none() {
            base = self.settings.get(["", "rope_local_base_freq"])?;
        }
        let base = base.unwrap_or(10_000.0f64);
        ensure!(
            base > 0.0,
            InvalidModel,
            "the model is corrupt: its RoPE base (`rope_theta`) is {base}. Download or convert it again"
        );
        Ok(base)
    }

    pub fn read(&self, tensors: &mut Tensors<'_>) -> Result<Rotation> {
        self.ensure_stated_once()?;
        let base = self.base()?;
        let part =
            (self.positive("", "partial_rotary_factor")?.unwrap_or(1.0) * self.head_size as f64) as usize;
        let rotated =
            self.get("dimension_count", "")?.unwrap_or(if self.partial { part } else { self.head_size });
        ensure!(
            rotated <= self.head_size && rotated.is_multiple_of(2),
            InvalidModel,
            "the model is corrupt: it cannot rotate {rotated} values of heads of {}. Download or convert it again",
            self.head_size
        );
        let mut frequencies: Vec<f64> =
            (0..rotated / 2).map(|pair| base.powf(-2.0 * pair as f64 / rotated as f64)).collect();
        // GGUF stores Llama 3's scaling, and Gemma 4's still pairs, as a divisor for each pair.
        if !self.local
            && let Some(divisors) =
                tensors.optional_vector(["rope_freqs", ""], ".weight", &[frequencies.len()])?
        {
            frequencies
                .iter_mut()
                .zip(&*divisors)
                .for_each(|(frequency, &divisor)| *frequency /= f64::from(divisor));
        }
        let stated = self.positive("scaling.factor", "factor")?.or(self.positive("scale_linear", "")?);
        let factor = || stated.map_or_else(|| self.require("scaling.factor", "factor"), Ok);
        let mut magnitude = self.positive("scaling.attn_factor", "")?.unwrap_or(1.0);
        match self.scaling()?.unwrap_or(if stated.is_some() { "linear" } else { "none" }) {
            // Dynamic scaling begins only beyond the trained context.
            "none" | "default" | "dynamic" => {}
            "linear" => {
                let factor = factor()?;
                frequencies.iter_mut().for_each(|frequency| *frequency /= factor);
            }
            "proportional" => {
                for (pair, frequency) in frequencies.iter_mut().enumerate() {
                    *frequency = if pair < part / 2 { *frequency / stated.unwrap_or(1.0) } else { 0.0 };
                }
            }
            "llama3" => self.llama3(factor()?, &mut frequencies)?,
            "yarn" => magnitude *= self.yarn(factor()?, base, &mut frequencies)?,
            other => {
                return Err(error!(
                    Unsupported,
                    "RoPE scaling `{other}` is not supported. Use a model with linear, llama3 or yarn"
                ));
            }
        }
        let beta =
            self.settings.get(["attention.temperature_scale", ""])?.or(self.get("", "llama_4_scaling_beta")?);
        let growth = beta.map(|beta| Ok((beta, self.original_context()?.max(1.0) as usize))).transpose()?;
        Ok(Rotation { frequencies, magnitude, growth, pairing: self.pairing, axes: vec![] })
    }
}

/// What YaRN multiplies rotated values by. `strengths` are `mscale` and `mscale_all_dim`.
pub(super) fn yarn_magnitude(factor: f64, strengths: Option<(f64, f64)>) -> f64 {
    let magnitude = |strength: f64| 1.0 + 0.1 * strength * factor.max(1.0).ln();
    strengths.map_or(magnitude(1.0), |(own, all)| magnitude(own) / magnitude(all))
}
