//! The scalings that stretch a model's context.

use std::f64::consts::TAU;

use super::keys::{self, Keys, ORIGINAL_CONTEXT};
use super::{MAGNITUDE, RopeStyle};
use crate::error::{Result, error};
use crate::model::name::Name;
use crate::model::writer::Writer;

const KIND: Name<'_> = Name::new("scaling.type", "rope_type");
pub(super) const FACTOR: Name<'_> = Name::new("scaling.factor", "factor");
const FAST_TURNS: Name<'_> = Name::new("scaling.yarn_beta_fast", "beta_fast");
const SLOW_TURNS: Name<'_> = Name::new("scaling.yarn_beta_slow", "beta_slow");
const WHOLE_RAMP: Name<'_> = Name::new("scaling.yarn_truncate", "truncate");
const STRENGTH: Name<'_> = Name::new("scaling.yarn_log_multiplier", "mscale_all_dim");

pub(super) enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    /// Only the first pairs turn.
    Proportional {
        factor: f64,
        turning: usize,
    },
    Blended(Blend),
    Yarn(Yarn),
}

/// Pairs with few turns in the context are divided by the factor, those with many are kept, and those between are
/// blended by their turns.
pub(super) struct Blend {
    factor: f64,
    context: f64,
    few_turns: f64,
    many_turns: f64,
}

/// Blends by the pairs' indices instead, and multiplies rotated values by a magnitude.
pub(super) struct Yarn {
    blend: Blend,
    /// Whether the ramp is rounded to whole pairs.
    whole_ramp: bool,
    strength: Option<f64>,
    magnitude: f64,
}

impl Scaling {
    /// `turning` is the number of pairs that `partial_rotary_factor` gives.
    pub fn read(keys: Keys<'_>, style: RopeStyle, turning: usize) -> Result<Self> {
        let stated = keys.positive(FACTOR)?.or(keys.positive(Name::gguf("scale_linear"))?);
        let factor = || stated.map_or_else(|| keys.require(FACTOR), Ok);
        Ok(match kind(keys)?.unwrap_or(if stated.is_some() { "linear" } else { "none" }) {
            // Dynamic scaling begins only beyond the trained context.
            "none" | "default" | "dynamic" => Self::None,
            "linear" => Self::Linear { factor: factor()? },
            "proportional" => Self::Proportional { factor: stated.unwrap_or(1.0), turning },
            "llama3" => Self::Blended(Blend {
                factor: factor()?,
                context: keys.original_context()?,
                few_turns: keys.require(Name::folder("low_freq_factor"))?,
                many_turns: keys.require(Name::folder("high_freq_factor"))?,
            }),
            "yarn" => Self::Yarn(Yarn::read(keys, style, factor()?)?),
            other => {
                return Err(error!(
                    Unsupported,
                    "RoPE scaling `{other}` is not supported in this family. Use a model with linear, llama3 or yarn"
                ));
            }
        })
    }

    pub fn apply(&self, base: f64, frequencies: &mut [f64]) {
        match self {
            Self::None => {}
            Self::Linear { factor } => frequencies.iter_mut().for_each(|frequency| *frequency /= factor),
            Self::Proportional { factor, turning } => {
                for (pair, frequency) in frequencies.iter_mut().enumerate() {
                    *frequency = if pair < *turning { *frequency / factor } else { 0.0 };
                }
            }
            Self::Blended(Blend { factor, context, few_turns, many_turns }) => {
                for frequency in frequencies {
                    let turns = context * *frequency / TAU;
                    let kept = ((turns - few_turns) / (many_turns - few_turns)).clamp(0.0, 1.0);
                    *frequency *= kept + (1.0 - kept) / factor;
                }
            }
            Self::Yarn(yarn) => yarn.apply(base, frequencies),
        }
    }

    pub fn magnitude(&self) -> f64 {
        if let Self::Yarn(yarn) = self { yarn.magnitude } else { 1.0 }
    }
}

pub(super) fn kind<'a>(keys: Keys<'a>) -> Result<Option<&'a str>> {
    Ok(keys.get(KIND)?.or(keys.get(Name::folder("type"))?))
}

pub(super) fn write_kind(gguf: &mut Writer, kind: &str, factor: f64) {
    keys::set(gguf, KIND, kind);
    keys::set(gguf, FACTOR, factor as f32);
}

impl Yarn {
    fn read(keys: Keys<'_>, style: RopeStyle, factor: f64) -> Result<Self> {
        let is_gguf = keys.settings.is_gguf();
        let strength =
            keys.positive(STRENGTH)?.map(|own| if is_gguf && style.has_tenth { 10.0 * own } else { own });
        let own_strength =
            if is_gguf { assumed_strength(style, strength) } else { keys.positive(Name::folder("mscale"))? };
        Ok(Self {
            blend: Blend {
                factor,
                context: keys.original_context()?,
                few_turns: keys.positive(SLOW_TURNS)?.unwrap_or(1.0),
                many_turns: keys.positive(FAST_TURNS)?.unwrap_or(32.0),
            },
            whole_ramp: keys.non_null(WHOLE_RAMP)?.unwrap_or(!(is_gguf && style.smooth_ramp)),
            strength,
            magnitude: stated_magnitude(keys)?
                .unwrap_or(implied_magnitude(factor, own_strength.zip(strength))),
        })
    }

    pub fn write(&self, gguf: &mut Writer, style: RopeStyle) {
        let Blend { factor, context, few_turns, many_turns } = self.blend;
        write_kind(gguf, "yarn", factor);
        keys::set(gguf, ORIGINAL_CONTEXT, context as usize);
        keys::set(gguf, WHOLE_RAMP, self.whole_ramp);
        keys::set(gguf, SLOW_TURNS, few_turns as f32);
        keys::set(gguf, FAST_TURNS, many_turns as f32);
        let strength = self.strength.filter(|_| style.has_strength);
        if let Some(strength) = strength {
            keys::set(gguf, STRENGTH, if style.has_tenth { 0.1 * strength } else { strength } as f32);
        }
        // The general factor makes up for any other magnitude.
        let implied = implied_magnitude(factor, assumed_strength(style, strength).zip(strength));
        if self.magnitude != implied {
            keys::set(gguf, MAGNITUDE, (self.magnitude / implied) as f32);
        }
    }

    pub fn score_factor(&self) -> f64 {
        self.strength.map_or(1.0, |strength| magnitude(self.blend.factor, strength).powi(2))
    }

    fn apply(&self, base: f64, frequencies: &mut [f64]) {
        let Blend { factor, context, few_turns, many_turns } = self.blend;
        let pairs = frequencies.len() as f64;
        let pair_with = |turns: f64| pairs * (context / (turns * TAU)).ln() / base.ln();
        let mut low = pair_with(many_turns);
        let mut high = pair_with(few_turns);
        if self.whole_ramp {
            low = low.floor();
            high = high.ceil();
        }
        let low = low.max(0.0);
        let high = high.min(2.0 * pairs - 1.0);
        for (pair, frequency) in frequencies.iter_mut().enumerate() {
            let scaled = ((pair as f64 - low) / if high == low { 0.001 } else { high - low }).clamp(0.0, 1.0);
            *frequency *= 1.0 - scaled + scaled / factor;
        }
    }
}

/// The `mscale` of a GGUF file, which has no key for it.
fn assumed_strength(style: RopeStyle, of_all: Option<f64>) -> Option<f64> {
    if style.has_tenth { of_all } else { Some(1.0) }
}

fn magnitude(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

/// `strengths` are `mscale` and `mscale_all_dim`.
fn implied_magnitude(factor: f64, strengths: Option<(f64, f64)>) -> f64 {
    strengths.map_or(magnitude(factor, 1.0), |(own, all)| magnitude(factor, own) / magnitude(factor, all))
}

/// llama.cpp's converter fills `yarn_attn_factor` from `attn_factor` too, which transformers ignores, and llama.cpp
/// never reads the key. So it counts only in the files of Sconce 0.1, which put `attention_factor` there.
fn stated_magnitude(keys: Keys<'_>) -> Result<Option<f64>> {
    let has = |key| keys.settings.metadata.stated(key).is_some();
    let is_ours = keys.get::<bool>(WHOLE_RAMP)?.is_some()
        && has("general.type")
        && has("general.quantization_version")
        && !has("general.size_label");
    let gguf = is_ours.then_some("scaling.yarn_attn_factor");
    keys.positive(Name { gguf, ..Name::folder("attention_factor") })
}
