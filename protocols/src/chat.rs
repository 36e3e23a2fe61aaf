//! OpenAI's `/v1/chat/completions`.

use schemars::JsonSchema;
use sconce::{Chat, ToolCall};
use serde::Deserialize;
use serde_json::{Value, json};

use super::logprobs::Logprobs;
use super::{Frame, Identity, Json, Plan, Streamer, Streaming, Writer, parts, settings, with_run_details};
use crate::Served;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Object, Refusal, count_within};
use crate::reply::{Reply, Token};

const REFUSALS: &[Refusal] = &[
    ("audio", &[], "Replies are text only"),
    ("modalities", &[r#"["text"]"#], "Replies are text only"),
    ("functions", &["[]"], "Use `tools`"),
    ("function_call", &[], "Use `tool_choice`"),
    ("web_search_options", &[], "Offer a search as one of `tools`"),
    ("moderation", &[], "Leave it out"),
    ("images", &["[]"], "Put them in a message"),
    ("documents", &["[]"], "Put them in a message, or in `chat_template_kwargs`"),
    ("chat_template", &[], "Start the server with --chat-template-file"),
];

/// [`Chat::from_json`] checks the insides of these.
#[derive(Deserialize, JsonSchema)]
#[schemars(description = "")]
pub struct Conversation {
    /// Each has a `role` and a `content`, which is a text or a list of `text` and `image_url` parts.
    #[schemars(with = "Vec<Object>")]
    messages: Option<Value>,
    /// Each is {"type": "function", "function": {"name", "description", "parameters"}}.
    #[schemars(with = "Option<Vec<Object>>")]
    tools: Option<Value>,
    /// auto, none, required, or an object that names a function.
    #[schemars(extend("type" = ["string", "object"]))]
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    /// Variables for the chat template.
    chat_template_kwargs: Option<Object>,
    reasoning_effort: Option<String>,
    add_generation_prompt: Option<bool>,
    continue_final_message: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ChatOptions {
    logprobs: bool,
    top_logprobs: Option<i64>,
    /// auto and deepseek put reasoning into `reasoning_content`, none into `content`, and deepseek-legacy into both.
    reasoning_format: Option<String>,
    /// Nothing is stored, whatever it says.
    store: bool,
    /// Adds `__verbose`, with the prompt as the model got it.
    verbose: Option<bool>,
}

/// What [`Chat::from_json`] reads of each message.
const MESSAGE: &[&str] = &[
    "role",
    "content",
    "images",
    "name",
    "refusal",
    "tool_calls",
    "tool_call_id",
    "reasoning_content",
    "reasoning",
    "thinking",
];

pub fn read_chat(served: &Served, fields: &mut Fields) -> Result<Chat> {
    fields.refuse(REFUSALS)?;
    let mut given: Conversation = fields.take()?;
    if given.add_generation_prompt == Some(true) && given.continue_final_message == Some(true) {
        let message =
            "it asks for a new turn, and `continue_final_message` for the last to go on. Set one of them";
        return Err(ApiError::invalid("add_generation_prompt", message));
    }
    given.messages.iter_mut().for_each(spell_tool_references);
    let conversation = Value::from_iter([
        ("messages", Value::from(given.messages)),
        ("tools", given.tools.into()),
        ("tool_choice", given.tool_choice.into()),
        ("parallel_tool_calls", given.parallel_tool_calls.into()),
        ("chat_template_kwargs", given.chat_template_kwargs.into()),
        ("reasoning_effort", given.reasoning_effort.into()),
        ("add_generation_prompt", given.add_generation_prompt.into()),
        ("continue_final_message", given.continue_final_message.into()),
    ]);
    let messages = conversation["messages"].as_array().into_iter().flatten().filter_map(Value::as_object);
    for (name, value) in messages.flatten().filter(|(name, _)| !MESSAGE.contains(&name.as_str())) {
        if !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()) {
            fields.ignore(format!("messages.{name}"));
        }
    }
    Ok(served.read_chat(&conversation)?)
}

/// Proxies pass Anthropic's blocks on.
fn spell_tool_references(messages: &mut Value) {
    let lists =
        messages.as_array_mut().into_iter().flatten().filter_map(|it| it.get_mut("content")?.as_array_mut());
    for part in lists.flatten().filter(|part| part["type"] == "tool_reference") {
        if let Some(name) = part["name"].as_str().or(part["tool_name"].as_str()) {
            *part = parts::tool_notice(name, true);
        }
    }
}

pub fn count_tokens(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let tokens = settings::count_tokens(served, read_chat(served, fields)?)?;
    Ok(Plan::Answer(json!({ "object": "response.input_tokens", "input_tokens": tokens }).into()))
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.names.add("prompt", "messages");
    let request = settings::chat_request(served, read_chat(served, fields)?)?;
    let mut request = settings::apply(served, fields, request)?;
    let options: ChatOptions = fields.take()?;
    if options.store {
        fields.ignore("store");
    }
    request.reasoning_format = match options.reasoning_format {
        Some(name) => name.parse().map_err(|error| ApiError::invalid("reasoning_format", error))?,
        None => served.defaults.reasoning_format,
    };
    let streaming = Streaming::read(fields, &mut request)?;
    let rivals = count_within("top_logprobs", options.top_logprobs, 0, settings::MAX_LOGPROBS)?;
    let logprobs = match (options.logprobs, rivals) {
        (true, rivals) => Some(Logprobs::request(&served.model, rivals.unwrap_or(0), &mut request)),
        (false, Some(1..)) => {
            return Err(ApiError::invalid("top_logprobs", "it needs `logprobs`. Set that to true"));
        }
        (false, _) => None,
    };
    let is_verbose = options.verbose.unwrap_or(served.is_verbose);
    let shown_prompt =
        is_verbose.then(|| served.model.tokenizer()?.decode(&request.prompt_tokens())).transpose()?;
    let prompt = std::mem::take(&mut request.prompt);
    let (requests, choices) = settings::choices(served, fields, request, vec![prompt])?;
    let output = Output {
        identity: Identity::new(served, "chatcmpl-"),
        logprobs,
        streaming,
        shown_prompt,
        call_ids: vec![vec![]; choices],
    };
    Ok(Plan::generate(streaming.stream, requests, output))
}

struct Output {
    identity: Identity,
    logprobs: Option<Logprobs>,
    streaming: Streaming,
    shown_prompt: Option<String>,
    /// For each choice, the calls that its stream has begun.
    call_ids: Vec<Vec<String>>,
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
    fn whole(mut self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let identity = self.identity.clone();
        let choices = replies.len();
        let details = self.shown_prompt.take().map(|prompt| json!({ "prompt": prompt }));
        let whole = identity.whole("chat.completion", replies, choices, move |index, reply| {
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
        });
        Ok(details.into_iter().fold(whole, |whole, details| whole.with("__verbose", details)))
    }
}

impl Streamer for Output {
    fn start(&mut self, replies: &[Reply]) -> Vec<Frame> {
        let opening =
            |choice| self.chunk(choice, json!({ "role": "assistant", "content": null }), None, None);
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
        if !token.call_fragments.is_empty() {
            let ids = &mut self.call_ids[choice];
            let numbered = |fragment: &ToolCall| {
                let mut call = json!({ "function": { "arguments": fragment.arguments } });
                if ids.last() != Some(&fragment.id) {
                    ids.push(fragment.id.clone());
                    call = call_json(fragment);
                }
                call["index"] = (ids.len() - 1).into();
                call
            };
            delta.insert("tool_calls".into(), token.call_fragments.iter().map(numbered).collect());
        }
        if delta.is_empty() && self.logprobs.is_none() {
            return vec![];
        }
        let chunk = self.chunk(choice, delta.into(), Some(token), None);
        vec![Frame::Data(self.streaming.token_chunk(chunk, &replies[choice]))]
    }

    fn prompt(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let empty = self.chunk(choice, json!({}), None, None);
        Vec::from_iter(self.streaming.progress_chunk(empty, &replies[choice]).map(Frame::Data))
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        let chunk = self.chunk(choice, json!({}), None, Some(finish_reason(reply)));
        vec![Frame::Data(with_run_details(chunk, reply))]
    }

    fn end(&mut self, replies: &[Reply]) -> Vec<Frame> {
        let usage = self
            .streaming
            .wants_usage()
            .then(|| self.identity.usage_chunk("chat.completion.chunk", replies, replies.len()));
        usage.into_iter().chain([Frame::Done]).collect()
    }
}
