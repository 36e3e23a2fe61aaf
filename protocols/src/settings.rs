//! The fields that say how to generate, which every protocol shares. Their names are llama-server's.

use schemars::JsonSchema;
use sconce::{Chat, Message, Request, RequestGroup};
use serde::Deserialize;
use serde_json::Value;

use super::constraints::constrain;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Refusal, count_within, typed};
use crate::{Served, adapters, body, sampling};

/// In one request, over all its prompts.
pub const MAX_CHOICES: usize = 128;
pub const MAX_LOGPROBS: usize = 100;
/// Of stop strings, or of DRY's breakers. The engine searches for them, and other requests wait meanwhile.
const MAX_PATTERN_BYTES: usize = 16 << 10;
/// llama-server's way to write -1.
const FRESH_SEED: u64 = u32::MAX as u64;

const REFUSALS: &[Refusal] = &[
    ("mirostat", &["0"], "Use `min_p` or `top_p`"),
    ("dynatemp_range", &["0"], "Use a fixed `temperature`"),
    ("adaptive_target", &["-1"], "Use `min_p` or `top_p`"),
    ("grammar_lazy", &["false"], "A grammar binds the whole reply; use `tools` for calls"),
    ("n_indent", &["0"], "Use `stop`"),
    ("t_max_predict_ms", &["-1", "0"], "Limit the number of tokens, or close the connection"),
    ("image_data", &["[]"], "Send images to /v1/chat/completions"),
    ("multimodal_data", &["[]"], "Send images to /v1/chat/completions"),
    (
        "preserved_tokens",
        &["[]"],
        "Control tokens are left out of the text; ask for `return_tokens` or `logprobs`",
    ),
    ("system_prompt", &[r#""""#], "Put it in the prompt, or in a `system` message"),
];

#[derive(Deserialize, JsonSchema)]
pub struct Settings {
    /// The most tokens of the reply, reasoning included. -1 is the server's default.
    max_tokens: Option<i64>,
    /// Like `max_tokens`.
    max_completion_tokens: Option<i64>,
    /// Like `max_tokens`.
    max_output_tokens: Option<i64>,
    /// Like `max_tokens`.
    n_predict: Option<i64>,
    /// -1 takes a fresh one.
    #[schemars(with = "Option<i64>")]
    seed: Option<Value>,
    /// A text that ends the reply, or a list of them.
    #[schemars(extend("type" = ["string", "array"]))]
    stop: Option<Value>,
    /// Like `stop`.
    #[schemars(extend("type" = ["string", "array"]))]
    stop_sequences: Option<Value>,
    ignore_eos: Option<bool>,
    /// false reuses no prefix.
    cache_prompt: Option<bool>,
    /// The most tokens of reasoning. -1 is the server's default.
    reasoning_budget_tokens: Option<i64>,
    /// Like `reasoning_budget_tokens`.
    thinking_budget_tokens: Option<i64>,
    /// Gives the probabilities that the samplers leave, in place of the model's log-probabilities.
    post_sampling_probs: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Choices {
    /// Replies to each prompt.
    n: Option<i64>,
    /// Like `n`.
    n_cmpl: Option<i64>,
}

/// Sets the server's defaults on `request`, and the fields over them.
pub fn apply(served: &Served, fields: &mut Fields, mut request: Request) -> Result<Request> {
    fields.refuse(REFUSALS)?;
    let given: Settings = fields.take()?;
    let defaults = &served.defaults;
    request.cache_scope = defaults.cache_scope;
    request.adapters = adapters::read(served, fields)?;
    request.sampling = sampling::read(served, fields)?;
    request.seed = given.seed.as_ref().map_or(Ok(defaults.seed), seed)?;
    request.max_tokens = given.max_tokens()?.or(defaults.max_tokens);
    request.ignore_eos = given.ignore_eos.unwrap_or(defaults.ignore_eos);
    request.reuse_prefix = given.cache_prompt.unwrap_or(true);
    request.logprobs_after_sampling = given.post_sampling_probs == Some(true);
    let budget = given.reasoning_budget_tokens.or(given.thinking_budget_tokens);
    let budget = budget.and_then(|tokens| tokens.try_into().ok());
    request.reasoning_budget = request.reasoning_budget.or(budget).or(defaults.reasoning_budget);
    for (name, stops) in [("stop", given.stop), ("stop_sequences", given.stop_sequences)] {
        request.stop.extend(match stops {
            None => vec![],
            Some(Value::String(stop)) => vec![stop],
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

/// Without a context, since clients count to learn by how much they are over it.
pub fn count_tokens(served: &Served, chat: Chat) -> Result<usize> {
    Ok(Request::chat(&served.model, &for_template(served, chat)?)?.prompt_tokens().len())
}

/// Checks what the template will parse, and adds the server's variables and system message.
pub fn for_template(served: &Served, mut chat: Chat) -> Result<Chat> {
    let calls = chat.messages.iter().flat_map(|message| &message.tool_calls);
    body::check_quoted(calls.map(|call| call.arguments.as_str()))?;
    chat.cache_scope = served.defaults.cache_scope;
    for (name, value) in &served.template_variables {
        chat.variables.entry(name).or_insert_with(|| value.clone());
    }
    let instructs = |message: &Message| matches!(message.role.as_str(), "system" | "developer");
    if let Some(system) = served.system.as_ref().filter(|_| !chat.messages.iter().any(instructs)) {
        chat.messages.insert(0, Message::system(system));
    }
    Ok(chat)
}

pub fn check_patterns(field: &str, patterns: &[String]) -> Result<()> {
    match patterns.iter().map(|pattern| pattern.len().max(1)).sum::<usize>() {
        ..=MAX_PATTERN_BYTES => Ok(()),
        bytes => {
            Err(ApiError::invalid(field, format!("it has {bytes} bytes. Use at most {MAX_PATTERN_BYTES}")))
        }
    }
}

/// The fields that would ask for these settings again.
pub fn describe(request: &Request) -> Value {
    let length = request.max_tokens.and_then(|count| i64::try_from(count).ok()).unwrap_or(-1);
    let mut fields = sampling::describe(&request.sampling);
    fields["seed"] = request.seed.unwrap_or(FRESH_SEED).into();
    fields["n_predict"] = length.into();
    fields["max_tokens"] = length.into();
    fields["stop"] = request.stop.clone().into();
    fields["ignore_eos"] = request.ignore_eos.into();
    fields
}

/// 0.8 rather than 0.800000011920929.
pub fn decimal(number: f32) -> Value {
    number.to_string().parse::<f64>().ok().into()
}

/// `None` asks for a fresh one.
fn seed(value: &Value) -> Result<Option<u64>> {
    let seed = value.as_u64().map_or_else(|| typed("seed", value).map(i64::cast_unsigned), Ok)?;
    Ok(Some(seed).filter(|_| value != -1 && seed != FRESH_SEED))
}

impl Settings {
    /// Clients may send several spellings at once. The first that sets a limit counts.
    fn max_tokens(&self) -> Result<Option<usize>> {
        let mut limit = None;
        for (name, given) in [
            ("max_completion_tokens", self.max_completion_tokens),
            ("max_output_tokens", self.max_output_tokens),
            ("n_predict", self.n_predict),
            ("max_tokens", self.max_tokens),
        ] {
            if let Some(count @ ..-2) = given {
                return Err(ApiError::invalid(
                    name,
                    format!("it is {count}. Use 0 or more, or -1 for the default"),
                ));
            }
            limit = limit.or(given.and_then(|count| count.try_into().ok()));
        }
        Ok(limit)
    }
}

/// A request for each choice of each prompt, and how many choices a prompt has.
pub fn choices(
    served: &Served,
    fields: &mut Fields,
    settings: Request,
    prompts: Vec<Vec<u32>>,
) -> Result<(RequestGroup, usize)> {
    let Choices { n, n_cmpl } = fields.take()?;
    let count = match (count_within("n", n, 1, MAX_CHOICES)?, count_within("n_cmpl", n_cmpl, 1, MAX_CHOICES)?)
    {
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
