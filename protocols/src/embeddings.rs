//! OpenAI's `/v1/embeddings`.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use sconce::{Request, RequestGroup};
use serde::Deserialize;
use serde_json::json;

use super::prompts::{self, Prompts};
use super::{Json, Plan, Writer};
use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::reply::{Reply, Usage};

const MAX_INPUTS: usize = 2048;

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    Float,
    Base64,
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.names.add("prompt", "input");
    fields.refuse(&[("embd_normalize", &["2"], "Embeddings always have a Euclidean length of 1")])?;
    let pooling = served.model.pooling().or(served.pooling).ok_or_else(|| {
        let message = "this model's file does not say how its embeddings pool. Start the server with --pooling mean \
                       or --pooling last";
        ApiError::unsupported("model", message)
    })?;
    let width = served.model.embedding_width();
    if fields.get::<usize>("dimensions")?.is_some_and(|dimensions| dimensions != width) {
        let message =
            format!("this model's embeddings have {width} dimensions, and are not cut. Leave it out");
        return Err(ApiError::unsupported("dimensions", message));
    }
    let encoding = fields.get("encoding_format")?.unwrap_or_default();
    let Prompts { ids: mut inputs, texts } = prompts::read(served, fields, "input", MAX_INPUTS)?;
    for (ids, _) in inputs.iter_mut().zip(texts).filter(|(_, text)| text.is_some()) {
        let closing = served.model.tokenizer()?.closing_token();
        ids.extend(closing.filter(|closing| ids.last() != Some(closing)));
    }
    let mut settings = Request::embedding(vec![], pooling);
    settings.cache_scope = served.defaults.cache_scope;
    fields.update("cache_prompt", &mut settings.reuse_prefix)?;
    let requests = RequestGroup::new(settings, inputs, 1);
    requests.check(&served.model, &served.engine)?;
    Ok(Plan::Whole(requests, Box::new(Output { model: served.alias.clone(), encoding })))
}

struct Output {
    model: String,
    encoding: Encoding,
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let (Self { model, encoding }, tokens) = (*self, Usage::of(&replies, 1).prompt);
        let entry = move |(index, Reply { embedding, .. }): (usize, Reply)| {
            let embedding = match encoding {
                Encoding::Float => json!(embedding),
                Encoding::Base64 => {
                    let bytes: Vec<_> = embedding.iter().flat_map(|number| number.to_le_bytes()).collect();
                    BASE64_STANDARD.encode(bytes).into()
                }
            };
            json!({ "object": "embedding", "index": index, "embedding": embedding })
        };
        let usage = json!({ "prompt_tokens": tokens, "total_tokens": tokens });
        let body = json!({ "object": "list", "model": model, "data": null, "usage": usage });
        Ok(Json::from(body).with("data", Json::list(replies.into_iter().enumerate().map(entry))))
    }
}
