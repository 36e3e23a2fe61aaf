//! The sampler's flags, as llama.cpp spells them.

use sconce::Sampling;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (the model's own recommendations replace these defaults)")]
pub struct SamplingArgs {
    /// Temperature; 0 always takes the most likely token [default: 0.8]
    #[arg(long, alias = "temperature", value_name = "T", allow_negative_numbers = true)]
    temp: Option<f32>,
    /// Keep the K most likely tokens; 0 keeps all [default: 40]
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    top_k: Option<i64>,
    /// Keep the most likely tokens that together reach probability P [default: 0.95]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Keep tokens at least P times as likely as the best [default: 0.05]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Keep the most typical tokens that together pass probability P [default: 1]
    #[arg(long, alias = "typical-p", value_name = "P", allow_negative_numbers = true)]
    typical: Option<f32>,
    /// Keep logits within N standard deviations of the best [default: -1, all]
    #[arg(long, alias = "top-nsigma", value_name = "N", allow_negative_numbers = true)]
    top_n_sigma: Option<f32>,
    /// How often to drop the most likely tokens [default: 0]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    xtc_probability: Option<f32>,
    /// The probability from which XTC drops them [default: 0.1]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    xtc_threshold: Option<f32>,
    /// Make recent tokens less likely; 1 does not [default: 1]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    repeat_penalty: Option<f32>,
    /// Take X from the logit of each recent token [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// Take X from it for every time that it occurs [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
    /// How many tokens count as recent; -1 for all [default: 64]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    repeat_last_n: Option<i64>,
    /// Take X from a token that would extend a repetition [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    dry_multiplier: Option<f32>,
    /// Multiply that by X for each further repeated token [default: 1.75]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    dry_base: Option<f32>,
    /// The shortest repetition that DRY acts on [default: 2]
    #[arg(long, value_name = "N")]
    dry_allowed_length: Option<usize>,
    /// How many tokens DRY searches [default: -1, all]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    dry_penalty_last_n: Option<i64>,
    /// No repetition reaches across TEXT; may be repeated, or `none` [default: newline, :, " and *]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    dry_sequence_breaker: Vec<String>,
    /// Change a token's logit, as 15043+1 or 15043-inf; may be repeated
    #[arg(short, long, value_name = "ID±BIAS", value_parser = bias)]
    logit_bias: Vec<(u32, f32)>,
}

fn bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parsed =
        text.find(['+', '-']).and_then(|sign| text[..sign].parse().ok().zip(text[sign..].parse().ok()));
    parsed.ok_or("give a token id and a signed number, such as 15043+1")
}

impl SamplingArgs {
    pub fn over(&self, mut sampling: Sampling) -> Sampling {
        let numbers = [
            (&mut sampling.temperature, self.temp),
            (&mut sampling.top_p, self.top_p),
            (&mut sampling.min_p, self.min_p),
            (&mut sampling.typical_p, self.typical),
            (&mut sampling.top_n_sigma, self.top_n_sigma),
            (&mut sampling.xtc_probability, self.xtc_probability),
            (&mut sampling.xtc_threshold, self.xtc_threshold),
            (&mut sampling.repeat_penalty, self.repeat_penalty),
            (&mut sampling.presence_penalty, self.presence_penalty),
            (&mut sampling.frequency_penalty, self.frequency_penalty),
            (&mut sampling.dry_multiplier, self.dry_multiplier),
            (&mut sampling.dry_base, self.dry_base),
        ];
        for (setting, given) in numbers {
            *setting = given.unwrap_or(*setting);
        }
        let or_all = |count: i64| count.try_into().unwrap_or(usize::MAX);
        sampling.top_k = self.top_k.map_or(sampling.top_k, |count| count.try_into().unwrap_or(0));
        sampling.repeat_last_n = self.repeat_last_n.map_or(sampling.repeat_last_n, or_all);
        sampling.dry_penalty_last_n = self.dry_penalty_last_n.map_or(sampling.dry_penalty_last_n, or_all);
        sampling.dry_allowed_length = self.dry_allowed_length.unwrap_or(sampling.dry_allowed_length);
        if !self.dry_sequence_breaker.is_empty() {
            let breakers = self.dry_sequence_breaker.iter().filter(|text| *text != "none");
            sampling.dry_sequence_breakers = breakers.cloned().collect();
        }
        sampling.logit_bias.extend(&self.logit_bias);
        sampling
    }
}
