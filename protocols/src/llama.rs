//! llama-server's own routes.

use schemars::JsonSchema;
use sconce::{EncodeOptions, Purpose, Request};
use serde::Deserialize;
use serde_json::{Value, json};

use super::logprobs::{Logprobs, token_bytes};
use super::{BUILD, Frame, Json, Plan, Streamer, Streaming, Writer, chat, prompts, settings};
use crate::Served;
use crate::body::Input;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, count_within};
use crate::reply::{Reply, Scored, Token};

const MAX_RESPONSE_FIELDS: usize = 256;

#[derive(Deserialize, JsonSchema)]
pub struct TokenizeOptions {
    /// Adds the start token.
    #[serde(default)]
    add_special: bool,
    /// false reads the names of control tokens as text.
    parse_special: Option<bool>,
    #[serde(default)]
    with_pieces: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LlamaOptions {
    /// How many of the likeliest tokens to list.
    n_probs: Option<i64>,
    /// Like `n_probs`.
    logprobs: Option<i64>,
    return_tokens: bool,
    /// The only fields of the result, each a name or a path such as generation_settings/n_predict.
    response_fields: Vec<String>,
}

pub fn props(served: &Served) -> Value {
    let purpose = match served.model.purpose() {
        Purpose::Embedding => "embedding",
        Purpose::Reranking => "reranking",
        _ => "generation",
    };
    json!({
        "default_generation_settings": {
            "n_ctx": served.engine.context_for(&served.model),
            "params": settings::describe(&served.defaults),
        },
        "total_slots": served.engine.sequences,
        "model_alias": served.alias,
        "model_path": served.file,
        "purpose": purpose,
        "prompt_names": Vec::from_iter(served.model.prompt_names()),
        "modalities": { "vision": served.model.sees_images(), "audio": false },
        "chat_template": served.model.chat_template(),
        "build_info": BUILD,
        "device": served.device,
        "is_sleeping": served.device.is_none(),
    })
}

pub fn tokenize(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let mut options = EncodeOptions::default();
    let TokenizeOptions { add_special, parse_special, with_pieces } = fields.take()?;
    options.add_bos = add_special;
    options.parse_special = parse_special.unwrap_or(options.parse_special);
    let model = served.model.clone();
    let ids = prompts::encode(served, "content", fields.take_input("content")?, &options)?;
    let entry = move |id: u32| {
        if !with_pieces {
            return id.into();
        }
        let piece = String::from_utf8(token_bytes(&model, id));
        json!({ "id": id, "piece": piece.map_or_else(|error| error.into_bytes().into(), Value::from) })
    };
    Ok(Plan::Answer(Json::object().with("tokens", Json::list(ids.into_iter().map(entry)))))
}

pub fn detokenize(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let Input::List(items) = fields.take_input("tokens")? else {
        return Err(ApiError::invalid("tokens", "it has the wrong type. Use an array"));
    };
    // Anything but one run of ids is an error.
    let ids = items.into_iter().try_fold(vec![], |_, item| prompts::ids("tokens", item))?;
    let text = served.model.tokenizer()?.decode(&ids).map_err(|error| ApiError::invalid("tokens", error))?;
    Ok(Plan::Answer(Json::object().with("content", Value::from(text))))
}

pub fn apply_template(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let mut chat = settings::for_template(served, chat::read_chat(served, fields)?)?;
    let prompt = match served.model.render_chat(&chat) {
        // Nothing is generated, and what a template does with tools is what its caller has come to see.
        Err(error) if error.field() == Some("tools") => {
            fields.ignore("tools");
            chat.tools.clear();
            served.model.render_chat(&chat)?
        }
        prompt => prompt?,
    };
    Ok(Plan::Answer(Json::object().with("prompt", Value::from(prompt))))
}

pub fn completion(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let prompts = prompts::read_raw(served, fields, "")?.ids;
    complete(served, fields, prompts)
}

pub(crate) fn complete(served: &Served, fields: &mut Fields, prompts: Vec<Vec<u32>>) -> Result<Plan> {
    let mut request = settings::apply(served, fields, Request::default())?;
    let streaming = Streaming::read(fields, &mut request)?;
    let options: LlamaOptions = fields.take()?;
    let rivals = count_within("n_probs", options.n_probs, 0, settings::MAX_LOGPROBS)?;
    let rivals = rivals.or(count_within("logprobs", options.logprobs, 0, settings::MAX_LOGPROBS)?);
    if options.response_fields.len() > MAX_RESPONSE_FIELDS {
        return Err(ApiError::invalid(
            "response_fields",
            format!("it is too long. Name at most {MAX_RESPONSE_FIELDS}"),
        ));
    }
    let logprobs = rivals
        .filter(|&rivals| rivals > 0)
        .map(|rivals| Logprobs::request(&served.model, rivals, &mut request));
    let described = settings::describe(&request);
    let (requests, choices) = settings::choices(served, fields, request, prompts)?;
    let tokenizer = served.model.tokenizer()?;
    let output = Output {
        model: served.alias.clone(),
        settings: described,
        prompts: requests
            .prompts()
            .step_by(choices)
            .map(|ids| tokenizer.decode(ids))
            .collect::<Result<_, _>>()?,
        choices,
        logprobs,
        streaming,
        options,
    };
    Ok(Plan::generate(streaming.stream, requests, output))
}

struct Output {
    model: String,
    settings: Value,
    prompts: Vec<String>,
    /// For each prompt.
    choices: usize,
    logprobs: Option<Logprobs>,
    streaming: Streaming,
    options: LlamaOptions,
}

impl Output {
    fn with_probabilities<'a>(&self, object: Value, tokens: impl IntoIterator<Item = &'a Scored>) -> Json {
        match &self.logprobs {
            Some(logprobs) => Json::from(object).with("completion_probabilities", logprobs.entries(tokens)),
            None => object.into(),
        }
    }

    /// With only the fields that were asked for.
    fn selected(&self, result: Json) -> Json {
        if self.options.response_fields.is_empty() {
            return result;
        }
        let all = Value::from(result);
        let found = |path: &String| Some((path.clone(), all.pointer(&format!("/{path}"))?.clone()));
        Value::from_iter(self.options.response_fields.iter().filter_map(found)).into()
    }

    fn chunk(&self, choice: usize, reply: &Reply, token: Option<&Token>) -> Value {
        json!({
            "index": choice,
            "content": token.map_or("", |token| &token.text),
            "tokens": Vec::from_iter(token.map(|token| token.scored.id)),
            "stop": false,
            "tokens_predicted": reply.tokens.len(),
            "tokens_evaluated": reply.prompt_tokens,
        })
    }

    /// How the reply ended, without its content.
    fn summary(&self, choice: usize, reply: &Reply) -> Value {
        let stop_type = match reply.stop_string() {
            _ if reply.is_cut_short() => "limit",
            Some(_) => "word",
            None => "eos",
        };
        let mut settings = self.settings.clone();
        settings["seed"] = reply.seed.into();
        json!({
            "index": choice,
            "content": "",
            "tokens": [],
            "stop": true,
            "model": self.model,
            "prompt": self.prompts[choice / self.choices],
            "generation_settings": settings,
            "tokens_predicted": reply.tokens.len(),
            "tokens_evaluated": reply.prompt_tokens,
            "tokens_cached": (reply.prompt_tokens + reply.tokens.len()).saturating_sub(1).max(reply.prompt_tokens),
            "has_new_line": reply.text().contains('\n'),
            "truncated": reply.filled_context(),
            "stop_type": stop_type,
            "stopping_word": reply.stop_string().unwrap_or_default(),
            "timings": reply.timings(),
        })
    }
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let result = move |choice: usize, reply: &Reply| {
            let scored = reply.tokens.iter().map(|token| &token.scored);
            let mut result = self.summary(choice, reply);
            result["content"] = reply.text().into();
            if self.options.return_tokens {
                result["tokens"] = scored.clone().map(|scored| scored.id).collect();
            }
            self.selected(self.with_probabilities(result, scored))
        };
        Ok(match &replies[..] {
            [only] => result(0, only),
            _ => {
                Json::list(replies.into_iter().enumerate().map(move |(choice, reply)| result(choice, &reply)))
            }
        })
    }
}

impl Streamer for Output {
    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        let Some(token) = reply.tokens.last() else { return vec![] };
        let chunk = self.with_probabilities(self.chunk(choice, reply, Some(token)), [&token.scored]);
        vec![Frame::Data(self.streaming.token_chunk(chunk, reply))]
    }

    fn prompt(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        Vec::from_iter(
            self.streaming.progress_chunk(self.chunk(choice, reply, None).into(), reply).map(Frame::Data),
        )
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        vec![Frame::Data(self.selected(self.summary(choice, &replies[choice]).into()))]
    }
}
