//! Replies in Ollama's shapes, whole or a line at a time.

use sconce::ToolCall;
use serde_json::{Value, json};

use crate::error::{ApiError, Result};
use crate::logprobs::Logprobs;
use crate::reply::{Reply, Token};
use crate::{Frame, Json, Served, Streamer, Writer, rfc3339, unix_time};

pub enum Shape {
    Chat,
    /// With the prompt, if the reply gives the `context` for the next.
    Generate {
        context: Option<Vec<u32>>,
    },
}

pub struct Output {
    model: String,
    shape: Shape,
    logprobs: Option<Logprobs>,
    calls_sent: usize,
}

impl Output {
    pub fn new(served: &Served, shape: Shape, logprobs: Option<Logprobs>) -> Self {
        Self { model: served.alias.clone(), shape, logprobs, calls_sent: 0 }
    }

    /// The answer to a request that only loads the model.
    pub fn loaded(served: &Served, shape: Shape) -> Json {
        Self::new(served, shape, None).part(&[]).with("done", json!(true)).with("done_reason", json!("load"))
    }

    /// Calls come whole, as their arguments are objects here.
    fn part(&mut self, tokens: &[Token]) -> Json {
        let text: String = tokens.iter().map(|token| token.text.as_str()).collect();
        let thinking: String = tokens.iter().map(|token| token.reasoning.as_str()).collect();
        let calls: Vec<_> =
            tokens.iter().flat_map(|token| &token.calls).zip(self.calls_sent..).map(call).collect();
        self.calls_sent += calls.len();

        let mut part = json!({ "model": self.model, "created_at": rfc3339(unix_time()) });
        let holder = match self.shape {
            Shape::Chat => {
                part["message"] = json!({ "role": "assistant", "content": text });
                &mut part["message"]
            }
            Shape::Generate { .. } => {
                part["response"] = text.into();
                &mut part
            }
        };
        if !thinking.is_empty() {
            holder["thinking"] = thinking.into();
        }
        if !calls.is_empty() {
            holder["tool_calls"] = calls.into();
        }
        let part = Json::from(part).with("done", json!(false));
        match self.logprobs.as_ref().filter(|_| !tokens.is_empty()) {
            Some(logprobs) => {
                part.with("logprobs", logprobs.entries(tokens.iter().map(|token| &token.scored)))
            }
            None => part,
        }
    }

    fn last(&mut self, reply: &Reply, tokens: &[Token]) -> Json {
        let [prompt_time, reply_time] = reply.times().map(|time| time.as_nanos());
        let summary = [
            ("done", json!(true)),
            ("done_reason", json!(if reply.is_cut_short() { "length" } else { "stop" })),
            ("total_duration", json!(prompt_time + reply_time)),
            ("load_duration", json!(0)),
            ("prompt_eval_count", json!(reply.prompt_tokens)),
            ("prompt_eval_duration", json!(prompt_time)),
            ("eval_count", json!(reply.tokens.len())),
            ("eval_duration", json!(reply_time)),
        ];
        let last = summary.into_iter().fold(self.part(tokens), |last, (name, value)| last.with(name, value));
        let Shape::Generate { context: Some(context) } = &mut self.shape else { return last };
        context.extend(reply.tokens.iter().map(|token| token.scored.id));
        last.with("context", Json::list(std::mem::take(context).into_iter().map(Value::from)))
    }
}

fn call((call, index): (&ToolCall, usize)) -> Value {
    let arguments: Value = serde_json::from_str(&call.arguments).expect("a call's arguments are an object");
    json!({ "id": call.id, "function": { "index": index, "name": call.name, "arguments": arguments } })
}

impl Writer for Output {
    fn whole(mut self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        Ok(self.last(&replies[0], &replies[0].tokens))
    }
}

impl Streamer for Output {
    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let is_silent =
            |token: &Token| token.text.is_empty() && token.reasoning.is_empty() && token.calls.is_empty();
        let token =
            replies[choice].tokens.last().filter(|token| self.logprobs.is_some() || !is_silent(token));
        Vec::from_iter(token.map(|token| Frame::Data(self.part(std::slice::from_ref(token)))))
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        vec![Frame::Data(self.last(&replies[choice], &[]))]
    }

    fn failed(&mut self, error: &ApiError) -> Vec<Frame> {
        vec![Frame::Data(error.to_ollama().into())]
    }
}
