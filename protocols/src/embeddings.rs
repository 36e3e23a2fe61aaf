//! OpenAI's `/v1/embeddings`.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use sconce::{EmbeddingInput, EmbeddingOptions, EncodeOptions, Pooling, Purpose, RequestGroup};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Json, Plan, Writer, prompts};
use crate::Served;
use crate::body::Input;
use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::reply::{Reply, Usage};

pub const MAX_TEXTS: usize = 2048;

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    Float,
    Base64,
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    served.model.ensure_serves(Purpose::Embedding)?;
    fields.names.add("prompt", "input");
    fields.refuse(&[("embd_normalize", &["2"], "Embeddings always have a Euclidean length of 1")])?;
    let mut options = EmbeddingOptions::default();
    options.pooling = Some(pooling(served, fields)?);
    options.dimensions = fields.get("dimensions")?;
    options.prompt_name = fields.get("prompt_name")?;
    options.truncate = truncates(fields)?;
    let encoding = fields.get("encoding_format")?.unwrap_or_default();
    let items = prompts::split(fields, "input", MAX_TEXTS)?;
    let inputs: Vec<_> = items.map(|(path, item)| input(served, &path, item)).collect::<Result<_>>()?;
    let is_single = inputs.len() == 1;
    let mut requests = served
        .model
        .embedding_requests(inputs, &options, &served.engine)
        .map_err(|error| if is_single { error.into() } else { with_list_name(error.into(), "input") })?;
    share_prefixes(served, fields, &mut requests)?;
    Ok(Plan::Whole(requests, Box::new(Output { model: served.alias.clone(), encoding })))
}

fn pooling(served: &Served, fields: &mut Fields) -> Result<Pooling> {
    if let Some(name) = fields.get::<String>("pooling")? {
        return name.parse().map_err(|error| ApiError::invalid("pooling", error));
    }
    served.model.pooling().or(served.pooling).ok_or_else(|| {
        let message = "this model's files do not say how its embeddings pool. Set `pooling` to mean, cls or last, or \
                       start the server with --pooling";
        ApiError::unsupported("model", message)
    })
}

/// As in llama-server, the strings in a list of ids are tokenized in place.
fn input(served: &Served, path: &str, item: Input) -> Result<EmbeddingInput> {
    let pieces = match item {
        Input::Text(text) => return Ok(text.into()),
        Input::List(pieces) => pieces,
        _ => return Err(prompts::neither_text_nor_ids(path)),
    };
    let mut ids = vec![];
    let mut options = EncodeOptions::default();
    let context = served.engine.context_for(&served.model);
    options.context = Some(context);
    for piece in pieces {
        match piece {
            // What lies past the context is cut or refused.
            Input::Text(_) if ids.len() > context => {}
            Input::Text(text) => ids.extend(served.model.tokenizer()?.encode(&text, &options)?),
            other => ids.extend(prompts::ids(path, other)?),
        }
        options.add_bos = false;
    }
    Ok(EmbeddingInput::Tokens(ids))
}

pub fn truncates(fields: &mut Fields) -> Result<bool> {
    fields.refuse(&[(
        "truncation_direction",
        &[r#""right""#, r#""Right""#],
        "Texts are cut at their end",
    )])?;
    fields.flag("truncate")
}

pub fn share_prefixes(served: &Served, fields: &mut Fields, requests: &mut RequestGroup) -> Result<()> {
    requests.share_prefixes(fields.get("cache_prompt")?.unwrap_or(true), served.defaults.cache_scope);
    Ok(())
}

/// An error about one of the library's list of texts, as one about the same item of the request's list.
pub fn with_list_name(mut error: ApiError, name: &str) -> ApiError {
    if let Some((_, index)) = error.field.as_deref().and_then(|path| path.split_once('[')) {
        error.field = Some(format!("{name}[{index}"));
    }
    error
}

pub fn usage(replies: &[Reply]) -> Value {
    let tokens = Usage::of(replies, 1).prompt;
    json!({ "prompt_tokens": tokens, "total_tokens": tokens })
}

struct Output {
    model: String,
    encoding: Encoding,
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let Self { model, encoding } = *self;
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
        let body = json!({ "object": "list", "model": model, "data": null, "usage": usage(&replies) });
        Ok(Json::from(body).with("data", Json::list(replies.into_iter().enumerate().map(entry))))
    }
}
