//! The sampler's settings.

use crate::error::{Result, error};
use crate::format::Metadata;

/// How tokens are chosen. The steps, their order and their defaults are llama.cpp's: logit bias, penalties,
/// DRY, top-n-sigma, top-k, typical, top-p, min-p, XTC, temperature.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Added to these tokens' logits. Negative infinity bans a token.
    pub logit_bias: Vec<(u32, f32)>,
    /// Divides the positive logits of recent tokens, and multiplies their negative ones.
    pub repeat_penalty: f32,
    /// Taken from the logit of each recent token.
    pub presence_penalty: f32,
    /// Taken from it once for every time that it occurs.
    pub frequency_penalty: f32,
    /// How many tokens, the prompt's included, count as recent.
    pub repeat_last_n: usize,
    /// Taken from the logit of a token that would extend a repetition; 0 turns DRY off.
    pub dry_multiplier: f32,
    /// Multiplies that for each token by which the repetition is longer than allowed.
    pub dry_base: f32,
    /// The shortest repetition that DRY acts on.
    pub dry_allowed_length: usize,
    /// How many tokens DRY searches.
    pub dry_penalty_last_n: usize,
    /// Texts that no repetition reaches across.
    pub dry_sequence_breakers: Vec<String>,
    /// Keeps logits within so many standard deviations of the best; 0 or less keeps all.
    pub top_n_sigma: f32,
    /// Keeps so many of the most likely tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the tokens whose surprise is nearest the entropy, until they pass this probability.
    pub typical_p: f32,
    /// Keeps the most likely tokens that together reach this probability.
    pub top_p: f32,
    /// Keeps tokens that are at least this fraction as likely as the best.
    pub min_p: f32,
    /// How often XTC drops all but the least likely of the tokens that reach its threshold.
    pub xtc_probability: f32,
    /// That threshold, as a probability.
    pub xtc_threshold: f32,
    /// Typical, top-p, min-p and XTC leave at least so many tokens.
    pub min_keep: usize,
    /// 0 always takes the most likely token that is left.
    pub temperature: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            logit_bias: vec![],
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repeat_last_n: 64,
            dry_multiplier: 0.0,
            dry_base: 1.75,
            dry_allowed_length: 2,
            dry_penalty_last_n: usize::MAX,
            dry_sequence_breakers: ["\n", ":", "\"", "*"].map(String::from).into(),
            top_n_sigma: -1.0,
            top_k: 40,
            typical_p: 1.0,
            top_p: 0.95,
            min_p: 0.05,
            xtc_probability: 0.0,
            xtc_threshold: 0.1,
            min_keep: 0,
            temperature: 0.8,
        }
    }
}

/// They are searched for in every token, so their number and length are bounded.
const MOST_BREAKERS: usize = 256;

impl Sampling {
    pub(in crate::engine) fn recommended(metadata: &Metadata) -> Result<Self> {
        let get = |gguf: &str, name: &str| -> Result<Option<f64>> {
            Ok(metadata
                .get(&format!("general.sampling.{gguf}"))?
                .or(metadata.get(&format!("generation_config.{name}"))?))
        };
        let number = |gguf, name, default| Ok(get(gguf, name)?.map_or(default, |value| value as f32));
        let default = Self::default();
        Ok(Self {
            temperature: number("temp", "temperature", default.temperature)?,
            top_k: get("top_k", "top_k")?.map_or(default.top_k, |count| count as usize),
            typical_p: number("typical_p", "typical_p", default.typical_p)?,
            top_p: number("top_p", "top_p", default.top_p)?,
            min_p: number("min_p", "min_p", default.min_p)?,
            xtc_probability: number("xtc_probability", "", default.xtc_probability)?,
            xtc_threshold: number("xtc_threshold", "", default.xtc_threshold)?,
            repeat_penalty: number("penalty_repeat", "repetition_penalty", default.repeat_penalty)?,
            repeat_last_n: get("penalty_last_n", "")?
                .map_or(default.repeat_last_n, |count| if count < 0.0 { usize::MAX } else { count as usize }),
            ..default
        })
    }

    pub(super) fn penalizes(&self) -> bool {
        (self.repeat_penalty, self.presence_penalty, self.frequency_penalty) != (1.0, 0.0, 0.0)
    }

    pub(in crate::engine) fn validate(&self, vocabulary: usize) -> Result<()> {
        let refuse =
            |field: &str, message: String| Err(error!(InvalidRequest, "{message}").with_field(field));
        let share = (0.0..=1.0, "0 to 1");
        let moderate = (-1e6..=1e6, "a small number, such as 0.5");
        let checks = [
            ("temperature", "the temperature", self.temperature, &(0.0..=f32::MAX, "0 or more")),
            ("top_p", "top-p", self.top_p, &share),
            ("min_p", "min-p", self.min_p, &share),
            ("typical_p", "typical-p", self.typical_p, &share),
            ("xtc_probability", "XTC's probability", self.xtc_probability, &share),
            ("xtc_threshold", "XTC's threshold", self.xtc_threshold, &share),
            (
                "repeat_penalty",
                "the repeat penalty",
                self.repeat_penalty,
                &(1e-6..=1e6, "more than 0, such as 1.1"),
            ),
            ("presence_penalty", "the presence penalty", self.presence_penalty, &moderate),
            ("frequency_penalty", "the frequency penalty", self.frequency_penalty, &moderate),
            ("top_n_sigma", "top-n-sigma", self.top_n_sigma, &moderate),
            (
                "dry_multiplier",
                "DRY's multiplier",
                self.dry_multiplier,
                &(0.0..=1e6, "0 or more, such as 0.8"),
            ),
            ("dry_base", "DRY's base", self.dry_base, &(1.0..=1e6, "1 or more, such as 1.75")),
        ];
        for (field, name, value, (range, remedy)) in checks {
            if !range.contains(&value) {
                return refuse(field, format!("{name} is {value}. Use {remedy}"));
            }
        }
        for &(token, bias) in &self.logit_bias {
            if token as usize >= vocabulary {
                let message = format!(
                    "token {token} has a bias, but is not in the vocabulary. Use ids below {vocabulary}"
                );
                return refuse("logit_bias", message);
            }
            if !(f32::NEG_INFINITY..=1e30).contains(&bias) {
                return refuse(
                    "logit_bias",
                    format!("token {token} has a bias of {bias}. Use 100 to force a token"),
                );
            }
        }
        let breakers = &self.dry_sequence_breakers;
        if breakers.iter().map(String::len).chain([breakers.len()]).any(|size| size > MOST_BREAKERS) {
            let message = format!(
                "DRY's breakers are too many or too long. Use at most {MOST_BREAKERS}, of as many bytes"
            );
            return refuse("dry_sequence_breakers", message);
        }
        Ok(())
    }
}
