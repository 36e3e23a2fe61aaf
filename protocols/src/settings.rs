//! The fields that say how to generate, which every protocol shares. Their names are llama-server's.

use sconce::{Chat, EncodeOptions, ErrorKind, Request, RequestGroup, Sampling};
use serde::Deserialize;
use serde_json::{Value, json};

use super::constraints::constrain;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Refusal, typed};
use crate::{Served, body};

/// In one request, over all its prompts.
pub const MAX_CHOICES: usize = 128;
pub const MAX_LOGPROBS: usize = 100;
/// Of stop strings, or of DRY's breakers. The engine searches for them, and other requests wait meanwhile.
const MAX_PATTERN_BYTES: usize = 16 << 10;
/// llama-server's way to write -1.
const FRESH_SEED: u64 = u32::MAX as u64;
const SAMPLERS: &str =
    r#"["penalties","dry","top_n_sigma","top_k","typ_p","top_p","min_p","xtc","temperature"]"#;

const REFUSALS: &[Refusal] = &[
    ("mirostat", &["0"], "Use `min_p` or `top_p`"),
    ("dynatemp_range", &["0"], "Use a fixed `temperature`"),
    ("adaptive_target", &["-1"], "Use `min_p` or `top_p`"),
    ("samplers", &[SAMPLERS], "Samplers have llama.cpp's default order; switch one off by its own field"),
    ("post_sampling_probs", &["false"], "Log-probabilities are the model's, before any sampler"),
    ("lora", &["[]"], "Merge the adapter into the model"),
    ("grammar_lazy", &["false"], "A grammar binds the whole reply; use `tools` for calls"),
    ("n_indent", &["0"], "Use `stop`"),
    ("t_max_predict_ms", &["-1", "0"], "Limit the number of tokens, or close the connection"),
    ("response_fields", &["[]"], "Leave it out to get every field"),
    ("image_data", &["[]"], "Send text only"),
    ("multimodal_data", &["[]"], "Send text only"),
    (
        "preserved_tokens",
        &["[]"],
        "Control tokens are left out of the text; ask for `return_tokens` or `logprobs`",
    ),
    ("system_prompt", &[r#""""#], "Put it in the prompt, or in a `system` message"),
];

/// Sets the server's defaults on `request`, and the fields over them.
pub fn apply(served: &Served, fields: &mut Fields, mut request: Request) -> Result<Request> {
    fields.refuse(REFUSALS)?;
    let defaults = &served.defaults;
    request.cache_scope = defaults.cache_scope;
    request.sampling = sampling(served, fields)?;
    request.seed = seed(fields)?.unwrap_or(defaults.seed);
    request.max_tokens = max_tokens(fields)?.or(defaults.max_tokens);
    request.ignore_eos = fields.get("ignore_eos")?.unwrap_or(defaults.ignore_eos);
    fields.update("cache_prompt", &mut request.reuse_prefix)?;
    for name in ["stop", "stop_sequences"] {
        request.stop.extend(match fields.value(name) {
            None => vec![],
            Some(Value::String(stop)) => vec![stop.clone()],
            Some(list) => typed(name, list)?,
        });
    }
    request.stop.retain(|stop| !stop.is_empty());
    check_patterns("stop", &request.stop)?;
    if request.stop.is_empty() {
        request.stop.clone_from(&defaults.stop);
    }
    constrain(fields, &mut request)?;
    request.constraint = request.constraint.or_else(|| defaults.constraint.clone());
    Ok(request)
}

/// The request for a conversation's next message, before [`apply`].
pub fn chat_request(served: &Served, mut chat: Chat) -> Result<Request> {
    chat.context = Some(served.engine.context_for(&served.model));
    Ok(Request::chat(&served.model, &for_template(served, chat)?)?)
}

/// Checks what the template will parse, and adds the server's variables.
pub fn for_template(served: &Served, mut chat: Chat) -> Result<Chat> {
    let calls = chat.messages.iter().flat_map(|message| &message.tool_calls);
    body::check_quoted(calls.map(|call| call.arguments.as_str()))?;
    for (name, value) in &served.template_variables {
        chat.variables.entry(name).or_insert_with(|| value.clone());
    }
    Ok(chat)
}

fn sampling(served: &Served, fields: &mut Fields) -> Result<Sampling> {
    let mut sampling = served.defaults.sampling.clone();
    for (name, number) in numbers(&mut sampling) {
        fields.update(name, number)?;
    }
    for (name, count) in windows(&mut sampling) {
        match fields.get::<i64>(name)? {
            Some(given @ ..-1) => {
                return Err(ApiError::invalid(name, format!("it is {given}. Use -1 or more")));
            }
            Some(given) => *count = given.try_into().unwrap_or(usize::MAX),
            None => {}
        }
    }
    if let Some(count) = fields.get::<i64>("top_k")? {
        sampling.top_k = count.try_into().unwrap_or(0);
    }
    fields.update("min_keep", &mut sampling.min_keep)?;
    fields.update("dry_allowed_length", &mut sampling.dry_allowed_length)?;
    fields.update("dry_sequence_breakers", &mut sampling.dry_sequence_breakers)?;
    check_patterns("dry_sequence_breakers", &sampling.dry_sequence_breakers)?;
    if let Some(biases) = fields.value("logit_bias") {
        sampling.logit_bias = logit_bias(served, biases)?;
    }
    Ok(sampling)
}

fn check_patterns(field: &str, patterns: &[String]) -> Result<()> {
    match patterns.iter().map(|pattern| pattern.len().max(1)).sum::<usize>() {
        ..=MAX_PATTERN_BYTES => Ok(()),
        bytes => {
            Err(ApiError::invalid(field, format!("it has {bytes} bytes. Use at most {MAX_PATTERN_BYTES}")))
        }
    }
}

fn numbers(sampling: &mut Sampling) -> [(&'static str, &mut f32); 12] {
    [
        ("temperature", &mut sampling.temperature),
        ("top_p", &mut sampling.top_p),
        ("min_p", &mut sampling.min_p),
        ("typical_p", &mut sampling.typical_p),
        ("top_n_sigma", &mut sampling.top_n_sigma),
        ("xtc_probability", &mut sampling.xtc_probability),
        ("xtc_threshold", &mut sampling.xtc_threshold),
        ("repeat_penalty", &mut sampling.repeat_penalty),
        ("presence_penalty", &mut sampling.presence_penalty),
        ("frequency_penalty", &mut sampling.frequency_penalty),
        ("dry_multiplier", &mut sampling.dry_multiplier),
        ("dry_base", &mut sampling.dry_base),
    ]
}

/// Counts of recent tokens, where -1 means all.
fn windows(sampling: &mut Sampling) -> [(&'static str, &mut usize); 2] {
    [("repeat_last_n", &mut sampling.repeat_last_n), ("dry_penalty_last_n", &mut sampling.dry_penalty_last_n)]
}

/// The fields that would ask for these settings again.
pub fn describe(request: &Request) -> Value {
    let mut sampling = request.sampling.clone();
    let signed = |count: usize| i64::try_from(count).unwrap_or(-1);
    let length = request.max_tokens.map_or(-1, signed);
    let mut fields = json!({
        "seed": request.seed.unwrap_or(FRESH_SEED),
        "n_predict": length,
        "max_tokens": length,
        "stop": request.stop,
        "ignore_eos": request.ignore_eos,
        "samplers": serde_json::from_str::<Value>(SAMPLERS).ok(),
        "top_k": sampling.top_k,
        "min_keep": sampling.min_keep,
        "dry_allowed_length": sampling.dry_allowed_length,
        "dry_sequence_breakers": sampling.dry_sequence_breakers,
    });
    for (name, number) in numbers(&mut sampling) {
        fields[name] = decimal(*number);
    }
    for (name, count) in windows(&mut sampling) {
        fields[name] = signed(*count).into();
    }
    fields
}

/// 0.8 rather than 0.800000011920929.
pub fn decimal(number: f32) -> Value {
    number.to_string().parse::<f64>().ok().into()
}

/// The inner `None` asks for a fresh seed.
fn seed(fields: &mut Fields) -> Result<Option<Option<u64>>> {
    let Some(value) = fields.value("seed") else { return Ok(None) };
    let seed = value.as_u64().map_or_else(|| typed("seed", value).map(i64::cast_unsigned), Ok)?;
    Ok(Some(Some(seed).filter(|_| value != -1 && seed != FRESH_SEED)))
}

/// Clients may send several spellings at once. The first that sets a limit counts.
fn max_tokens(fields: &mut Fields) -> Result<Option<usize>> {
    let mut limit = None;
    for name in ["max_completion_tokens", "max_output_tokens", "n_predict", "max_tokens"] {
        match fields.get::<i64>(name)? {
            Some(given @ ..-2) => {
                return Err(ApiError::invalid(
                    name,
                    format!("it is {given}. Use 0 or more, or -1 for the default"),
                ));
            }
            given => limit = limit.or(given.and_then(|count| count.try_into().ok())),
        }
    }
    Ok(limit)
}

/// `{"ID": bias}` or `[[ID, bias]]`. Text stands for each of its tokens, and `false` bans.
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

/// A request for each choice of each prompt, and how many choices a prompt has.
pub fn choices(
    served: &Served,
    fields: &mut Fields,
    settings: Request,
    prompts: Vec<Vec<u32>>,
) -> Result<(RequestGroup, usize)> {
    let count = match (fields.count("n", 1, MAX_CHOICES)?, fields.count("n_cmpl", 1, MAX_CHOICES)?) {
        (Some(one), Some(other)) if one != other => {
            return Err(ApiError::invalid(
                "n_cmpl",
                "it is another name for `n`, which differs. Give only one",
            ));
        }
        (one, other) => one.or(other).unwrap_or(1),
    };
    if prompts.len() * count > MAX_CHOICES {
        let message = format!(
            "{} prompts with {count} choices each are more than {MAX_CHOICES} replies. Send several requests",
            prompts.len()
        );
        return Err(ApiError::invalid("prompt", message));
    }
    let requests = RequestGroup::new(settings, prompts, count);
    requests.check(&served.model, &served.engine)?;
    Ok((requests, count))
}

pub fn wants_usage(fields: &mut Fields) -> Result<bool> {
    #[derive(Deserialize)]
    struct StreamOptions {
        include_usage: Option<bool>,
    }
    Ok(fields.get::<StreamOptions>("stream_options")?.and_then(|options| options.include_usage) == Some(true))
}
