//! llama-server's `/v1/rerank`: Jina's shape, or with `texts` that of Text Embeddings Inference.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::embeddings::{MAX_TEXTS, TextOptions, usage, with_list_name};
use super::{Json, Plan, Writer};
use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, count_within, required};
use crate::reply::Reply;

#[derive(Deserialize, JsonSchema)]
pub struct RerankFields {
    /// A text, or {"text": …}.
    #[schemars(required, extend("type" = ["string", "object"]))]
    query: Option<Value>,
    /// Each like the query.
    #[schemars(with = "Option<Vec<Value>>")]
    documents: Option<Value>,
    /// In place of `documents`, for the shape of Text Embeddings Inference.
    #[schemars(with = "Option<Vec<Value>>")]
    texts: Option<Value>,
    /// Keeps only the best results.
    top_n: Option<i64>,
    #[serde(default)]
    return_documents: bool,
    #[serde(default)]
    return_text: bool,
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    served.model.ensure_serves(sconce::Purpose::Reranking)?;
    let given: RerankFields = fields.take()?;
    let shared = TextOptions::read(fields)?;
    let is_tei = given.texts.is_some();
    if is_tei && given.documents.is_some() {
        return Err(ApiError::invalid("texts", "the request also has `documents`. Send one of the two"));
    }
    let name = if is_tei { "texts" } else { "documents" };
    fields.names.add("prompt", name);
    let query = text("query", &required("query", given.query)?)?;
    let documents = documents(name, &required(name, given.texts.or(given.documents))?)?;
    let top_n = count_within("top_n", given.top_n, 0, i32::MAX as usize)?.unwrap_or(usize::MAX);
    let mut requests = (served.model)
        .rerank_requests(&query, &documents, shared.truncate == Some(true), &served.engine)
        .map_err(|error| with_list_name(error.into(), name))?;
    shared.apply(served, fields, &mut requests)?;
    let texts = (given.return_documents || given.return_text).then_some(documents);
    Ok(Plan::Whole(requests, Box::new(Output { model: served.alias.clone(), is_tei, top_n, texts })))
}

fn documents(name: &str, value: &Value) -> Result<Vec<String>> {
    let refusal = match value.as_array() {
        Some(items) if items.len() > MAX_TEXTS => {
            format!("it has {} texts. Send at most {MAX_TEXTS} at a time", items.len())
        }
        Some(items) if !items.is_empty() => {
            return items
                .iter()
                .enumerate()
                .map(|(index, item)| text(&format!("{name}[{index}]"), item))
                .collect();
        }
        _ => "it is no list of texts, or an empty one. Send one text or more in an array".into(),
    };
    Err(ApiError::invalid(name, refusal))
}

/// A string, or an object that has nothing but one as its `text`.
fn text(path: &str, value: &Value) -> Result<String> {
    let inside = value.as_object().filter(|object| object.len() == 1).and_then(|object| object.get("text"));
    let text = inside.unwrap_or(value).as_str().map(String::from);
    text.ok_or_else(|| ApiError::invalid(path, "it is not a text. Use a string, or {\"text\": \"…\"} alone"))
}

struct Output {
    model: String,
    is_tei: bool,
    top_n: usize,
    /// If the reply repeats them.
    texts: Option<Vec<String>>,
}

impl Output {
    fn result(&self, index: usize, score: f32) -> Value {
        let mut result = json!({ "index": index });
        result[if self.is_tei { "score" } else { "relevance_score" }] = score.into();
        match &self.texts {
            Some(texts) if self.is_tei => result["text"] = json!(texts[index]),
            Some(texts) => result["document"] = json!({ "text": texts[index] }),
            None => {}
        }
        result
    }
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let mut ranking: Vec<(usize, f32)> = replies.iter().map(|reply| reply.score).enumerate().collect();
        // Stable, so that the earlier document wins a tie.
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranking.truncate(self.top_n);
        let envelope = json!({ "object": "list", "model": self.model, "usage": usage(&replies) });
        let is_bare = self.is_tei;
        let results = Json::list(ranking.into_iter().map(move |(index, score)| self.result(index, score)));
        Ok(if is_bare { results } else { Json::from(envelope).with("results", results) })
    }
}
