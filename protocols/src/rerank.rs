//! llama-server's `/v1/rerank`: Jina's shape, or with `texts` that of Text Embeddings Inference.

use serde_json::{Value, json};

use super::embeddings::{MAX_TEXTS, share_prefixes, truncates, usage, with_list_name};
use super::{Json, Plan, Writer};
use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::reply::Reply;

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    served.model.ensure_serves(sconce::Purpose::Reranking)?;
    let is_tei = fields.value("texts").is_some();
    if is_tei && fields.value("documents").is_some() {
        return Err(ApiError::invalid("texts", "the request also has `documents`. Send one of the two"));
    }
    let name = if is_tei { "texts" } else { "documents" };
    fields.names.add("prompt", name);
    let query = text("query", required(fields, "query")?)?;
    let documents = documents(name, required(fields, name)?)?;
    let top_n = fields.count("top_n", 0, i32::MAX as usize)?.unwrap_or(usize::MAX);
    let returns_texts = fields.flag(if is_tei { "return_text" } else { "return_documents" })?;
    let mut requests = (served.model)
        .rerank_requests(&query, &documents, truncates(fields)?, &served.engine)
        .map_err(|error| with_list_name(error.into(), name))?;
    share_prefixes(served, fields, &mut requests)?;
    let texts = returns_texts.then_some(documents);
    Ok(Plan::Whole(requests, Box::new(Output { model: served.alias.clone(), is_tei, top_n, texts })))
}

fn required<'a>(fields: &'a mut Fields, name: &'static str) -> Result<&'a Value> {
    fields.value(name).ok_or_else(|| ApiError::invalid(name, "this field is missing. Add it to the request"))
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
