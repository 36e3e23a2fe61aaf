//! The fields of the sampler chain. Their names are llama-server's.

use schemars::JsonSchema;
use sconce::{EncodeOptions, ErrorKind, Sampling};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, typed};
use crate::settings::{check_patterns, decimal};

const SAMPLERS: [&str; 9] =
    ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"];

#[derive(Deserialize, JsonSchema)]
pub struct SamplingFields {
    temperature: Option<f32>,
    /// 0 or less keeps all.
    top_k: Option<i64>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    typical_p: Option<f32>,
    top_n_sigma: Option<f32>,
    min_keep: Option<usize>,
    xtc_probability: Option<f32>,
    xtc_threshold: Option<f32>,
    repeat_penalty: Option<f32>,
    /// -1 is all.
    repeat_last_n: Option<i64>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    dry_multiplier: Option<f32>,
    dry_base: Option<f32>,
    dry_allowed_length: Option<usize>,
    /// -1 is all.
    dry_penalty_last_n: Option<i64>,
    dry_sequence_breakers: Option<Vec<String>>,
    /// {"ID": bias} or [[ID, bias]]. Text stands for each of its tokens, and false bans.
    #[schemars(extend("type" = ["object", "array"]))]
    logit_bias: Option<Value>,
    /// Those that apply, in llama.cpp's default order.
    samplers: Option<Vec<String>>,
}

/// The server's defaults, and the fields over them.
pub fn read(served: &Served, fields: &mut Fields) -> Result<Sampling> {
    let given: SamplingFields = fields.take()?;
    let mut sampling = served.defaults.sampling.clone();
    for (target, number) in [
        (&mut sampling.temperature, given.temperature),
        (&mut sampling.top_p, given.top_p),
        (&mut sampling.min_p, given.min_p),
        (&mut sampling.typical_p, given.typical_p),
        (&mut sampling.top_n_sigma, given.top_n_sigma),
        (&mut sampling.xtc_probability, given.xtc_probability),
        (&mut sampling.xtc_threshold, given.xtc_threshold),
        (&mut sampling.repeat_penalty, given.repeat_penalty),
        (&mut sampling.presence_penalty, given.presence_penalty),
        (&mut sampling.frequency_penalty, given.frequency_penalty),
        (&mut sampling.dry_multiplier, given.dry_multiplier),
        (&mut sampling.dry_base, given.dry_base),
    ] {
        *target = number.unwrap_or(*target);
    }
    for (target, count) in [
        (&mut sampling.repeat_last_n, window("repeat_last_n", given.repeat_last_n)?),
        (&mut sampling.dry_penalty_last_n, window("dry_penalty_last_n", given.dry_penalty_last_n)?),
        (&mut sampling.top_k, given.top_k.map(|count| count.try_into().unwrap_or(0))),
        (&mut sampling.min_keep, given.min_keep),
        (&mut sampling.dry_allowed_length, given.dry_allowed_length),
    ] {
        *target = count.unwrap_or(*target);
    }
    if let Some(breakers) = given.dry_sequence_breakers {
        check_patterns("dry_sequence_breakers", &breakers)?;
        sampling.dry_sequence_breakers = breakers;
    }
    if let Some(biases) = &given.logit_bias {
        sampling.logit_bias = logit_bias(served, biases)?;
    }
    if let Some(mut names) = given.samplers {
        if names.pop_if(|name| name == "infill").is_some() {
            fields.ignore("samplers.infill");
        }
        keep_only(&names, &mut sampling)?;
    }
    Ok(sampling)
}

/// A count of recent tokens, where -1 means all.
fn window(name: &str, given: Option<i64>) -> Result<Option<usize>> {
    match given {
        Some(count @ ..-1) => Err(ApiError::invalid(name, format!("it is {count}. Use -1 or more"))),
        _ => Ok(given.map(|count| count.try_into().unwrap_or(usize::MAX))),
    }
}

fn keep_only(names: &[String], sampling: &mut Sampling) -> Result<()> {
    let mut order = SAMPLERS.iter();
    if !names.iter().all(|name| order.any(|known| known == name)) {
        let message =
            format!("`samplers` is not supported in this order. List some of {}", SAMPLERS.join(", "));
        return Err(ApiError::unsupported("samplers", message));
    }
    for missing in SAMPLERS.into_iter().filter(|known| !names.iter().any(|name| name == known)) {
        match missing {
            "penalties" => sampling.repeat_last_n = 0,
            "dry" => sampling.dry_multiplier = 0.0,
            "top_n_sigma" => sampling.top_n_sigma = -1.0,
            "top_k" => sampling.top_k = 0,
            "typ_p" => sampling.typical_p = 1.0,
            "top_p" => sampling.top_p = 1.0,
            "min_p" => sampling.min_p = 0.0,
            "xtc" => sampling.xtc_probability = 0.0,
            _ => sampling.temperature = 1.0,
        }
    }
    Ok(())
}

/// As llama-server shows it.
pub fn describe(sampling: &Sampling) -> Value {
    let signed = |count: usize| i64::try_from(count).unwrap_or(-1);
    json!({
        "samplers": SAMPLERS,
        "temperature": decimal(sampling.temperature),
        "top_k": sampling.top_k,
        "top_p": decimal(sampling.top_p),
        "min_p": decimal(sampling.min_p),
        "typical_p": decimal(sampling.typical_p),
        "top_n_sigma": decimal(sampling.top_n_sigma),
        "min_keep": sampling.min_keep,
        "xtc_probability": decimal(sampling.xtc_probability),
        "xtc_threshold": decimal(sampling.xtc_threshold),
        "repeat_penalty": decimal(sampling.repeat_penalty),
        "repeat_last_n": signed(sampling.repeat_last_n),
        "presence_penalty": decimal(sampling.presence_penalty),
        "frequency_penalty": decimal(sampling.frequency_penalty),
        "dry_multiplier": decimal(sampling.dry_multiplier),
        "dry_base": decimal(sampling.dry_base),
        "dry_allowed_length": sampling.dry_allowed_length,
        "dry_penalty_last_n": signed(sampling.dry_penalty_last_n),
        "dry_sequence_breakers": sampling.dry_sequence_breakers,
        "logit_bias": Value::from_iter(sampling.logit_bias.iter().map(|(token, bias)| json!({ "token": token, "bias": bias }))),
    })
}

fn logit_bias(served: &Served, biases: &Value) -> Result<Vec<(u32, f32)>> {
    let key = |name: &str| name.parse::<i64>().map_or_else(|_| name.into(), Value::from);
    let pairs: Vec<(Value, Value)> = match biases {
        Value::Object(object) => object.iter().map(|(name, bias)| (key(name), bias.clone())).collect(),
        list => typed("logit_bias", list)?,
    };
    let tokenizer = served.model.tokenizer()?;
    let mut list = vec![];
    let too_many =
        || ApiError::invalid("logit_bias", "it names more tokens than the model has. Name each once");
    let mut plain = EncodeOptions::default();
    plain.add_bos = false;
    plain.parse_special = false;
    plain.context = Some(tokenizer.vocabulary_size());
    for (token, bias) in pairs {
        let bias = if bias == false { f32::NEG_INFINITY } else { typed("logit_bias", &bias)? };
        let ids = match &token {
            Value::String(text) => match tokenizer.encode(text, &plain) {
                Err(error) if error.kind() == ErrorKind::ContextOverflow => return Err(too_many()),
                ids => ids?,
            },
            id => vec![typed("logit_bias", id)?],
        };
        list.extend(ids.into_iter().map(|id| (id, bias)));
        if list.len() > tokenizer.vocabulary_size() {
            return Err(too_many());
        }
    }
    Ok(list)
}
