//! llama-server's own routes.

use sconce::{EncodeOptions, Request};
use serde_json::{Value, json};

use super::logprobs::{Logprobs, token_bytes};
use super::{Frame, Plan, Streamer, Writer, chat, prompts, settings};
use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::reply::Reply;

pub fn props(served: &Served) -> Value {
    json!({
        "default_generation_settings": {
            "n_ctx": served.engine.context_for(&served.model),
            "params": settings::describe(&served.defaults),
        },
        "total_slots": served.engine.sequences,
        "model_alias": served.alias,
        "modalities": { "vision": false, "audio": false },
        "chat_template": served.model.chat_template(),
        "build_info": concat!("sconce ", env!("CARGO_PKG_VERSION")),
        "device": served.device,
    })
}

pub fn tokenize(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let mut options = EncodeOptions::default();
    options.add_bos = fields.flag("add_special")?;
    fields.update("parse_special", &mut options.parse_special)?;
    let ids = prompts::encode(served, "content", &fields.require("content")?, &options)?;
    let with_piece = |id: u32| {
        let piece = String::from_utf8(token_bytes(&served.model, id));
        json!({ "id": id, "piece": piece.map_or_else(|error| error.into_bytes().into(), Value::from) })
    };
    let tokens: Value =
        if fields.flag("with_pieces")? { ids.into_iter().map(with_piece).collect() } else { ids.into() };
    Ok(Plan::Answer(json!({ "tokens": tokens })))
}

pub fn detokenize(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let text = served.model.tokenizer()?.decode(&fields.require::<Vec<u32>>("tokens")?);
    Ok(Plan::Answer(json!({ "content": text.map_err(|error| ApiError::invalid("tokens", error))? })))
}

pub fn apply_template(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let chat = settings::with_variables(served, chat::read_chat(fields)?);
    Ok(Plan::Answer(json!({ "prompt": served.model.render_chat(&chat)? })))
}

pub fn completion(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let prompts = prompts::read(served, fields, "prompt")?.ids;
    let mut request = settings::apply(served, fields, Request::default())?;
    let rivals = fields.count("n_probs", 0, settings::MAX_LOGPROBS)?.filter(|&rivals| rivals > 0);
    let logprobs = rivals.map(|rivals| Logprobs::request(&served.model, rivals, &mut request));
    let (requests, choices) = settings::choices(served, fields, &request, &prompts)?;
    let tokenizer = served.model.tokenizer()?;
    let output = Output {
        model: served.alias.clone(),
        settings: settings::describe(&request),
        prompts: prompts.iter().map(|ids| tokenizer.decode(ids)).collect::<Result<_, _>>()?,
        choices,
        logprobs,
        wants_tokens: fields.flag("return_tokens")?,
    };
    Plan::generate(fields, requests, output)
}

struct Output {
    model: String,
    settings: Value,
    prompts: Vec<String>,
    /// For each prompt.
    choices: usize,
    logprobs: Option<Logprobs>,
    wants_tokens: bool,
}

impl Output {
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
    fn whole(&self, replies: &[Reply]) -> Result<Value> {
        let result = |(choice, reply): (usize, &Reply)| {
            let scored = reply.tokens.iter().map(|token| &token.scored);
            let mut result = self.summary(choice, reply);
            result["content"] = reply.text().into();
            if self.wants_tokens {
                result["tokens"] = scored.clone().map(|scored| scored.id).collect();
            }
            if let Some(logprobs) = &self.logprobs {
                result["completion_probabilities"] = logprobs.entries(scored);
            }
            result
        };
        Ok(match replies {
            [only] => result((0, only)),
            several => several.iter().enumerate().map(result).collect(),
        })
    }
}

impl Streamer for Output {
    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        let Some(token) = reply.tokens.last() else { return vec![] };
        let mut chunk = json!({
            "index": choice,
            "content": token.text,
            "tokens": [token.scored.id],
            "stop": false,
            "tokens_predicted": reply.tokens.len(),
            "tokens_evaluated": reply.prompt_tokens,
        });
        if let Some(logprobs) = &self.logprobs {
            chunk["completion_probabilities"] = logprobs.entries([&token.scored]);
        }
        vec![Frame::Data(chunk)]
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        vec![Frame::Data(self.summary(choice, &replies[choice]))]
    }
}
