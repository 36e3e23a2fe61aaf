//! OpenAI's `/v1/embeddings`, and the same in llama-server's and Ollama's shapes.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use schemars::JsonSchema;
use sconce::{EmbeddingInput, EmbeddingOptions, EncodeOptions, Pooling, Purpose, RequestGroup};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Json, Plan, Writer, prompts};
use crate::Served;
use crate::body::Input;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, required};
use crate::reply::{Reply, Usage};

pub const MAX_TEXTS: usize = 2048;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    #[default]
    Float,
    Base64,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EmbeddingFields {
    encoding_format: Encoding,
    /// Keeps the first so many values.
    dimensions: Option<usize>,
    /// Puts one of the model's own prompts before each text.
    prompt_name: Option<String>,
    /// mean, cls or last.
    pooling: Option<String>,
}

/// What embedding and reranking share.
#[derive(Deserialize, JsonSchema)]
pub struct TextOptions {
    /// Cuts a text that is too long. By default that is an error, except on /api/embed.
    pub truncate: Option<bool>,
    /// false reuses no prefix.
    cache_prompt: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct LlamaEmbeddingFields {
    /// Like `input`, but only texts.
    #[schemars(extend("type" = ["string", "array"]))]
    content: Option<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    OpenAi,
    Llama,
    Ollama,
    /// Its older route, for one text.
    OllamaSingle,
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    served.model.ensure_serves(Purpose::Embedding)?;
    let texts = fields.take_input("input")?;
    embed(served, fields, "input", texts, Shape::OpenAi)
}

pub fn for_llama(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let LlamaEmbeddingFields { content } = fields.take()?;
    let content = content.map(|content| match content {
        Value::Array(texts) => Input::List(texts.into_iter().map(Input::from).collect()),
        text => text.into(),
    });
    let texts = required("input", fields.take_input("input").ok().or(content))?;
    embed(served, fields, "input", texts, Shape::Llama)
}

/// Without a text, it loads the model.
pub fn for_ollama(served: &Served, fields: &mut Fields) -> Result<Plan> {
    match fields.take_input("input").ok().filter(|texts| !texts.is_empty()) {
        Some(texts) => embed(served, fields, "input", texts, Shape::Ollama),
        None => Ok(Plan::Load(json!({ "model": served.alias, "embeddings": [] }).into())),
    }
}

pub fn one_for_ollama(served: &Served, fields: &mut Fields) -> Result<Plan> {
    match fields.take_input("prompt").ok().filter(|text| !text.is_empty()) {
        Some(text @ Input::Text(_)) => embed(served, fields, "prompt", text, Shape::OllamaSingle),
        Some(_) => Err(ApiError::invalid("prompt", "it is not a text. Send one string, or use /api/embed")),
        None => Ok(Plan::Load(json!({ "embedding": [] }).into())),
    }
}

fn embed(
    served: &Served,
    fields: &mut Fields,
    name: &'static str,
    texts: Input,
    shape: Shape,
) -> Result<Plan> {
    served.model.ensure_serves(Purpose::Embedding)?;
    fields.names.add("prompt", name);
    fields.refuse(&[("embd_normalize", &["2"], "Embeddings always have a Euclidean length of 1")])?;
    let given: EmbeddingFields = fields.take()?;
    let shared = TextOptions::read(fields)?;
    let mut options = EmbeddingOptions::default();
    options.pooling = Some(pooling(served, given.pooling)?);
    if options.pooling == Some(Pooling::None) && shape != Shape::Llama {
        let message = "this server gives an embedding for each token, which only /embeddings can hold. Use that, or set \
                       `pooling` to mean, cls or last";
        return Err(ApiError::invalid("pooling", message));
    }
    options.dimensions = given.dimensions;
    options.prompt_name = given.prompt_name;
    options.truncate = shared.truncate.unwrap_or(shape == Shape::Ollama);
    let items = prompts::split(texts, name, MAX_TEXTS)?;
    let inputs: Vec<_> = items.map(|(path, item)| input(served, &path, item)).collect::<Result<_>>()?;
    let is_single = inputs.len() == 1;
    let mut requests = served
        .model
        .embedding_requests(inputs, &options, &served.engine)
        .map_err(|error| if is_single { error.into() } else { with_list_name(error.into(), name) })?;
    shared.apply(served, fields, &mut requests)?;
    Ok(Plan::Whole(
        requests,
        Box::new(Output { model: served.alias.clone(), encoding: given.encoding_format, shape }),
    ))
}

fn pooling(served: &Served, given: Option<String>) -> Result<Pooling> {
    if let Some(name) = given {
        return name.parse().map_err(|error| ApiError::invalid("pooling", error));
    }
    let unpooled = served.pooling.filter(|&pooling| pooling == Pooling::None);
    unpooled.or(served.model.pooling()).or(served.pooling).ok_or_else(|| {
        let message = "this model's files do not say how its embeddings pool. Set `pooling` to mean, cls or last, or \
                       start the server with --pooling";
        ApiError::unsupported("model", message)
    })
}

/// As in llama-server, the strings in a list of ids are tokenized in place.
fn input(served: &Served, path: &str, item: Input) -> Result<EmbeddingInput> {
    let pieces = match prompts::unwrapped(item) {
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

impl TextOptions {
    pub fn read(fields: &mut Fields) -> Result<Self> {
        fields.refuse(&[(
            "truncation_direction",
            &[r#""right""#, r#""Right""#],
            "Texts are cut at their end",
        )])?;
        fields.take()
    }

    pub fn apply(&self, served: &Served, fields: &mut Fields, requests: &mut RequestGroup) -> Result<()> {
        requests.share_prefixes(self.cache_prompt.unwrap_or(true), served.defaults.cache_scope);
        requests.set_adapters(crate::adapters::read(served, fields)?);
        Ok(())
    }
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
    shape: Shape,
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let Self { model, encoding, shape } = *self;
        let usage = usage(&replies);
        let time = replies.iter().map(|reply| reply.times()[0]).max().unwrap_or_default();
        let encoded = move |embedding: &Vec<f32>| match encoding {
            Encoding::Float => json!(embedding),
            Encoding::Base64 => {
                let bytes: Vec<_> = embedding.iter().flat_map(|number| number.to_le_bytes()).collect();
                BASE64_STANDARD.encode(bytes).into()
            }
        };
        let mut vectors = replies.into_iter().map(move |Reply { embeddings, .. }| match shape {
            Shape::Llama => embeddings.iter().map(encoded).collect(),
            _ => embeddings.first().map(encoded).unwrap_or_default(),
        });
        Ok(match shape {
            Shape::OpenAi => {
                let entry =
                    |(index, vector)| json!({ "object": "embedding", "index": index, "embedding": vector });
                let body = json!({ "object": "list", "model": model, "data": null, "usage": usage });
                Json::from(body).with("data", Json::list(vectors.enumerate().map(entry)))
            }
            Shape::Llama => Json::list(
                vectors.enumerate().map(|(index, vector)| json!({ "index": index, "embedding": vector })),
            ),
            Shape::Ollama => {
                let tokens = &usage["prompt_tokens"];
                Json::from(
                    json!({ "model": model, "total_duration": time.as_nanos(), "prompt_eval_count": tokens }),
                )
                .with("embeddings", Json::list(vectors))
            }
            Shape::OllamaSingle => json!({ "embedding": vectors.next() }).into(),
        })
    }
}
