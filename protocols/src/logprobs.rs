//! Log-probabilities as JSON.

use sconce::Model;
use serde_json::{Value, json};

use crate::Json;
use crate::reply::Scored;

/// Writes what a request asked for.
#[derive(Clone)]
pub struct Logprobs {
    model: Model,
    /// How many of the likeliest tokens to list.
    rivals: usize,
    /// After the samplers, llama-server gives plain probabilities.
    is_plain: bool,
}

impl Logprobs {
    /// The engine gives an exact figure for the chosen token only if it also ranks one.
    pub fn request(model: &Model, rivals: usize, request: &mut sconce::Request) -> Self {
        request.logprobs = rivals.max(1);
        Self { model: model.clone(), rivals, is_plain: request.logprobs_after_sampling }
    }

    pub fn bytes(&self, id: u32) -> Vec<u8> {
        token_bytes(&self.model, id)
    }

    /// In the shape of chat completions, with llama-server's `id`.
    pub fn entries<'a>(&self, tokens: impl IntoIterator<Item = &'a Scored>) -> Json {
        let this = self.clone();
        let tokens = Vec::from_iter(tokens.into_iter().cloned());
        Json::list(tokens.into_iter().map(move |scored| this.entry(&scored)))
    }

    fn entry(&self, scored: &Scored) -> Value {
        let (name, rivals) = if self.is_plain { ("prob", "top_probs") } else { ("logprob", "top_logprobs") };
        let entry = |id, logprob: f32| {
            let bytes = self.bytes(id);
            let figure = if self.is_plain { logprob.exp() } else { logprob };
            json!({ "id": id, "token": String::from_utf8_lossy(&bytes), "bytes": bytes, name: figure })
        };
        let mut chosen = entry(scored.id, scored.logprob);
        chosen[rivals] =
            scored.top.iter().take(self.rivals).map(|rival| entry(rival.token, rival.logprob)).collect();
        chosen
    }

    /// A token's name in text completions, where it is a key: parts of characters must not all become U+FFFD.
    pub fn name(&self, id: u32) -> String {
        String::from_utf8(self.bytes(id)).unwrap_or_else(|error| {
            error.as_bytes().iter().fold("bytes:".into(), |name: String, byte| format!("{name}\\x{byte:02x}"))
        })
    }

    /// In the shape of text completions: the likeliest tokens, and the chosen one.
    pub fn table(&self, scored: &Scored) -> Value {
        let rivals = scored.top.iter().take(self.rivals).map(|rival| (rival.token, rival.logprob));
        let mut table = serde_json::Map::new();
        for (id, logprob) in rivals.chain([(scored.id, scored.logprob)]) {
            table.entry(self.name(id)).or_insert(logprob.into());
        }
        table.into()
    }
}

/// Empty for the padding that some models have beyond their vocabulary.
pub fn token_bytes(model: &Model, id: u32) -> Vec<u8> {
    model.tokenizer().map(|tokenizer| tokenizer.token_bytes(id)).unwrap_or_default()
}
