//! OpenAI's `/v1/chat/completions`.

use sconce::{Chat, ToolCall};
use serde_json::{Value, json};

use super::logprobs::Logprobs;
use super::{Frame, Identity, Json, Plan, Streamer, Writer, parts, settings, with_run_details};
use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Refusal};
use crate::reply::{Reply, Token};

const REFUSALS: &[Refusal] = &[
    ("audio", &[], "Replies are text only"),
    ("modalities", &[r#"["text"]"#], "Replies are text only"),
    ("functions", &["[]"], "Use `tools`"),
    ("function_call", &[], "Use `tool_choice`"),
    ("web_search_options", &[], "Offer a search as one of `tools`"),
    ("moderation", &[], "Leave it out"),
    ("store", &["false"], "The server keeps no replies"),
    ("images", &["[]"], "Send text only"),
    ("documents", &["[]"], "Put them in a message, or in `chat_template_kwargs`"),
    ("chat_template", &[], "Start the server with --chat-template-file"),
    ("reasoning_format", &[r#""auto""#, r#""deepseek""#], "Reasoning is always in `reasoning_content`"),
];

/// What [`Chat::from_json`] reads.
const CONVERSATION: &[&str] = &[
    "messages",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "chat_template_kwargs",
    "reasoning_effort",
    "add_generation_prompt",
    "continue_final_message",
];

/// And what it reads of each message.
const MESSAGE: &[&str] = &[
    "role",
    "content",
    "name",
    "refusal",
    "tool_calls",
    "tool_call_id",
    "reasoning_content",
    "reasoning",
    "thinking",
];

pub fn read_chat(fields: &mut Fields) -> Result<Chat> {
    fields.refuse(REFUSALS)?;
    let conversation = fields.extract(CONVERSATION);
    let messages = conversation["messages"].as_array().into_iter().flatten().filter_map(Value::as_object);
    for (name, value) in messages.flatten().filter(|(name, _)| !MESSAGE.contains(&name.as_str())) {
        if !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()) {
            fields.ignore(format!("messages.{name}"));
        }
    }
    Ok(Chat::from_json(&conversation)?)
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.names.add("prompt", "messages");
    let request = settings::chat_request(served, read_chat(fields)?)?;
    let mut request = settings::apply(served, fields, request)?;
    let logprobs = match (fields.flag("logprobs")?, fields.count("top_logprobs", 0, settings::MAX_LOGPROBS)?)
    {
        (true, rivals) => Some(Logprobs::request(&served.model, rivals.unwrap_or(0), &mut request)),
        (false, Some(1..)) => {
            return Err(ApiError::invalid("top_logprobs", "it needs `logprobs`. Set that to true"));
        }
        (false, _) => None,
    };
    let prompt = std::mem::take(&mut request.prompt);
    let (requests, choices) = settings::choices(served, fields, request, vec![prompt])?;
    let output = Output {
        identity: Identity::new(served, "chatcmpl-"),
        logprobs,
        wants_usage: settings::wants_usage(fields)?,
        calls_sent: vec![0; choices],
    };
    Plan::generate(fields, requests, output)
}

struct Output {
    identity: Identity,
    logprobs: Option<Logprobs>,
    wants_usage: bool,
    /// For each choice.
    calls_sent: Vec<usize>,
}

fn finish_reason(reply: &Reply) -> &'static str {
    match reply.calls().next() {
        _ if reply.is_cut_short() => "length",
        Some(_) => "tool_calls",
        None => "stop",
    }
}

fn call_json(call: &ToolCall) -> Value {
    parts::function_call(&call.id, &call.name, &call.arguments)
}

impl Output {
    fn logprobs(&self, tokens: &[Token]) -> Json {
        let Some(logprobs) = &self.logprobs else { return Value::Null.into() };
        let content = logprobs.entries(tokens.iter().map(|token| &token.scored));
        Json::object().with("content", content).with("refusal", Value::Null)
    }

    /// `token` is the one to give log-probabilities for.
    fn chunk(&self, choice: usize, delta: Value, token: Option<&Token>, reason: Option<&str>) -> Json {
        let mut choice =
            Json::from(json!({ "index": choice, "delta": delta, "logprobs": null, "finish_reason": reason }));
        if let Some(token) = token {
            choice = choice.with("logprobs", self.logprobs(std::slice::from_ref(token)));
        }
        self.identity.wrap("chat.completion.chunk", Json::list([choice]))
    }
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let identity = self.identity.clone();
        let choices = replies.len();
        Ok(identity.whole("chat.completion", replies, choices, move |index, reply| {
            let text = reply.text();
            let reasoning = reply.reasoning();
            let calls: Vec<_> = reply.calls().map(call_json).collect();
            let content = Some(text).filter(|text| !text.is_empty() || calls.is_empty());
            let mut message = json!({ "role": "assistant", "content": content, "refusal": null });
            if !reasoning.is_empty() {
                message["reasoning_content"] = reasoning.into();
            }
            if !calls.is_empty() {
                message["tool_calls"] = calls.into();
            }
            let choice = json!({ "index": index, "message": message, "logprobs": null, "finish_reason": finish_reason(reply) });
            Json::from(choice).with("logprobs", self.logprobs(&reply.tokens))
        }))
    }
}

impl Streamer for Output {
    fn start(&mut self, replies: &[Reply]) -> Vec<Frame> {
        let opening = |choice| self.chunk(choice, json!({ "role": "assistant", "content": "" }), None, None);
        (0..replies.len()).map(opening).map(Frame::Data).collect()
    }

    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let Some(token) = replies[choice].tokens.last() else { return vec![] };
        let mut delta = serde_json::Map::new();
        for (name, text) in [("reasoning_content", &token.reasoning), ("content", &token.text)] {
            if !text.is_empty() {
                delta.insert(name.into(), text.as_str().into());
            }
        }
        if !token.calls.is_empty() {
            let numbered = |(call, index): (&ToolCall, usize)| {
                let mut call = call_json(call);
                call["index"] = index.into();
                call
            };
            delta.insert(
                "tool_calls".into(),
                token.calls.iter().zip(self.calls_sent[choice]..).map(numbered).collect(),
            );
            self.calls_sent[choice] += token.calls.len();
        }
        if delta.is_empty() && self.logprobs.is_none() {
            return vec![];
        }
        vec![Frame::Data(self.chunk(choice, delta.into(), Some(token), None))]
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        let chunk = self.chunk(choice, json!({}), None, Some(finish_reason(reply)));
        vec![Frame::Data(with_run_details(chunk, reply))]
    }

    fn end(&mut self, replies: &[Reply]) -> Vec<Frame> {
        let usage = self
            .wants_usage
            .then(|| self.identity.usage_chunk("chat.completion.chunk", replies, replies.len()));
        usage.into_iter().chain([Frame::Done]).collect()
    }
}
