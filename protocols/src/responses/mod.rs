//! OpenAI's `/v1/responses`, without its stored state.

mod input;
mod tools;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::input::ResponseInput;
use self::tools::{Tools, custom_input};
use super::constraints::Format;
use super::logprobs::Logprobs;
use super::parts::Part;
use super::{Frame, Identity, Json, Plan, Streamer, Streaming, Writer, settings, with_run_details};
use crate::Served;
use crate::blocks::{Block, BlockKind, Blocks, Change};
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Object, Refusal, count_within};
use crate::reply::{Reply, Scored, Usage};

const STATELESS: &str = "The server keeps no responses, so send the whole conversation as `input`";
const REFUSALS: &[Refusal] = &[
    ("previous_response_id", &[], STATELESS),
    ("conversation", &[], STATELESS),
    ("store", &["false"], STATELESS),
    ("prompt", &[], "Send its text as `instructions` or `input`"),
    ("background", &["false"], "Wait for the response, or stream it"),
    ("truncation", &[r#""disabled""#], "Drop old turns from `input` yourself"),
    ("context_management", &["[]"], "Drop old turns from `input` yourself"),
    ("moderation", &[], "Leave it out"),
    ("n", &["1"], "Send one request for each reply"),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResponseOptions {
    /// Its `format` constrains the reply.
    #[schemars(with = "Object")]
    text: Value,
    /// message.output_text.logprobs adds those.
    include: Vec<String>,
    top_logprobs: Option<i64>,
    /// Comes back as it is.
    metadata: Object,
}

pub fn count_tokens(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.refuse(REFUSALS)?;
    let (chat, _) = fields.take::<ResponseInput>()?.read(served, fields)?;
    let tokens = settings::count_tokens(served, chat)?;
    Ok(Plan::Answer(json!({ "object": "response.input_tokens", "input_tokens": tokens }).into()))
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.refuse(REFUSALS)?;
    fields.names.add("prompt", "input");
    let input: ResponseInput = fields.take()?;
    let ResponseOptions { text, include: included, top_logprobs, metadata } = fields.take()?;
    let (chat, tools) = input.read(served, fields)?;
    let mut request = settings::chat_request(served, chat)?;
    if let Some(format) = Part::new("text", &text).at("format").read::<Option<Format>>()? {
        format.bind("text.format", fields, &mut request)?;
    }
    let mut request = settings::apply(served, fields, request)?;
    if !text["verbosity"].is_null() {
        fields.ignore("text.verbosity");
    }
    let rivals = count_within("top_logprobs", top_logprobs, 0, settings::MAX_LOGPROBS)?.unwrap_or(0);
    let wants_logprobs = rivals > 0 || included.iter().any(|name| name == "message.output_text.logprobs");
    let logprobs = wants_logprobs.then(|| Logprobs::request(&served.model, rivals, &mut request));
    let streaming = Streaming::read(fields, &mut request)?;
    request.check(&served.model, &served.engine)?;

    let identity = Identity::new(served, "resp_");
    let or = |given: Value, default: Value| if given.is_null() { default } else { given };
    let envelope = json!({
        "id": identity.id,
        "object": "response",
        "created_at": identity.created,
        "model": identity.model,
        "status": "in_progress",
        "output": [],
        "error": null,
        "incomplete_details": null,
        "store": false,
        "temperature": settings::decimal(request.sampling.temperature),
        "top_p": settings::decimal(request.sampling.top_p),
        "max_output_tokens": request.max_tokens,
        "instructions": input.instructions,
        "metadata": metadata,
        "tools": or(input.tools, json!([])),
        "tool_choice": or(input.tool_choice, "auto".into()),
        "parallel_tool_calls": input.parallel_tool_calls.unwrap_or(true),
        "text": or(text, json!({ "format": { "type": "text" } })),
    });
    let output =
        Output { identity, envelope, tools, streaming, logprobs, blocks: Blocks::default(), events_sent: 0 };
    Ok(Plan::generate(streaming.stream, request.into(), output))
}

struct Output {
    identity: Identity,
    /// The response before it has any output.
    envelope: Value,
    tools: Tools,
    streaming: Streaming,
    logprobs: Option<Logprobs>,
    /// What has been streamed.
    blocks: Blocks,
    events_sent: usize,
}

impl Output {
    fn logprobs(&self, tokens: &[Scored]) -> Json {
        self.logprobs.as_ref().map_or(json!([]).into(), |logprobs| logprobs.entries(tokens))
    }

    fn item_id(&self, index: usize, kind: &BlockKind) -> String {
        let prefix = match kind {
            BlockKind::Text => "msg_",
            BlockKind::Reasoning => "rs_",
            BlockKind::Call { .. } => "fc_",
        };
        format!("{}_{index}", self.identity.id.replace("resp_", prefix))
    }

    /// The one part of a message or of reasoning.
    fn part(&self, kind: &BlockKind, text: &str, tokens: &[Scored]) -> Json {
        match kind {
            BlockKind::Reasoning => json!({ "type": "reasoning_text", "text": text }).into(),
            _ => Json::from(json!({ "type": "output_text", "text": text, "annotations": [] }))
                .with("logprobs", self.logprobs(tokens)),
        }
    }

    /// It is empty while in progress, since its events carry its content.
    fn item(&self, index: usize, block: &Block, status: &str) -> Json {
        let id = self.item_id(index, &block.kind);
        let is_done = status != "in_progress";
        let with_content = |item: Value| {
            let part = is_done.then(|| self.part(&block.kind, &block.text, &block.tokens));
            Json::from(item).with("content", Json::list(part))
        };
        match &block.kind {
            BlockKind::Text => {
                with_content(json!({ "type": "message", "id": id, "status": status, "role": "assistant" }))
            }
            BlockKind::Reasoning => {
                with_content(json!({ "type": "reasoning", "id": id, "status": status, "summary": [] }))
            }
            BlockKind::Call { id: call, name } => {
                let origin = self.tools.origin(name);
                let arguments = if is_done { &block.text } else { "" };
                let mut item = match origin.is_custom {
                    true => json!({ "type": "custom_tool_call", "input": custom_input(arguments) }),
                    false => json!({ "type": "function_call", "arguments": arguments }),
                };
                let namespace = origin.namespace.map(|namespace| ("namespace", namespace));
                let members =
                    [("id", id), ("status", status.into()), ("call_id", call.clone()), ("name", origin.name)];
                members.into_iter().chain(namespace).for_each(|(name, text)| item[name] = text.into());
                item.into()
            }
        }
    }

    fn finished_item(&self, index: usize, blocks: &Blocks, reply: &Reply) -> Json {
        let block = &blocks.list[index];
        let is_whole = match block.kind {
            BlockKind::Call { .. } => block.is_whole_call,
            _ => index + 1 < blocks.list.len() || !reply.is_cut_short(),
        };
        self.item(index, block, if is_whole { "completed" } else { "incomplete" })
    }

    fn response(&self, blocks: &Blocks, reply: &Reply) -> Json {
        let mut response = self.envelope.clone();
        response["status"] = if reply.is_cut_short() { "incomplete" } else { "completed" }.into();
        response["incomplete_details"] =
            reply.is_cut_short().then(|| json!({ "reason": "max_output_tokens" })).into();
        let output: Vec<_> =
            (0..blocks.list.len()).map(|index| self.finished_item(index, blocks, reply)).collect();
        let usage = Usage::of(std::slice::from_ref(reply), 1);
        response["usage"] = json!({
            "input_tokens": usage.prompt,
            "input_tokens_details": { "cached_tokens": usage.cached, "cache_write_tokens": 0 },
            "output_tokens": usage.generated,
            "output_tokens_details": { "reasoning_tokens": usage.reasoning },
            "total_tokens": usage.prompt + usage.generated,
        });
        with_run_details(Json::from(response).with("output", Json::list(output)), reply)
    }

    /// Each with its name.
    fn events(&self, change: Change, reply: &Reply) -> Vec<(String, Json)> {
        let (Change::Opened(index) | Change::Grew { index, .. } | Change::Closed(index)) = change;
        let block @ Block { kind, .. } = &self.blocks.list[index];
        let is_custom = matches!(kind, BlockKind::Call { name, .. } if self.tools.origin(name).is_custom);
        let (stream, has_part) = match kind {
            BlockKind::Text => ("output_text", true),
            BlockKind::Reasoning => ("reasoning_text", true),
            BlockKind::Call { .. } => ("function_call_arguments", false),
        };
        let of_item = |name: &str, item: Json| {
            (name.to_owned(), Json::from(json!({ "output_index": index })).with("item", item))
        };
        let within_item = |name: &str, event: Json| {
            let event =
                event.with("item_id", json!(self.item_id(index, kind))).with("output_index", json!(index));
            (name.to_owned(), if has_part { event.with("content_index", json!(0)) } else { event })
        };
        let of_part = |name, text, tokens| {
            has_part.then(|| within_item(name, Json::object().with("part", self.part(kind, text, tokens))))
        };
        let events = match &change {
            Change::Opened(_) => vec![
                Some(of_item("output_item.added", self.item(index, block, "in_progress"))),
                of_part("content_part.added", "", &[]),
            ],
            // Its input is known only once the arguments around it are whole.
            Change::Grew { .. } if is_custom => vec![],
            Change::Closed(_) if is_custom => {
                let input = custom_input(&block.text);
                vec![
                    Some(within_item("custom_tool_call_input.delta", json!({ "delta": input }).into())),
                    Some(within_item("custom_tool_call_input.done", json!({ "input": input }).into())),
                    Some(of_item("output_item.done", self.finished_item(index, &self.blocks, reply))),
                ]
            }
            Change::Grew { text, tokens, .. } => {
                let delta = Json::from(json!({ "delta": text })).with("logprobs", self.logprobs(tokens));
                vec![Some(within_item(&format!("{stream}.delta"), delta))]
            }
            Change::Closed(_) => {
                let all = match kind {
                    BlockKind::Call { name, .. } => {
                        json!({ "name": self.tools.origin(name).name, "arguments": block.text }).into()
                    }
                    _ => Json::from(json!({ "text": block.text }))
                        .with("logprobs", self.logprobs(&block.tokens)),
                };
                vec![
                    Some(within_item(&format!("{stream}.done"), all)),
                    of_part("content_part.done", &block.text, &block.tokens),
                    Some(of_item("output_item.done", self.finished_item(index, &self.blocks, reply))),
                ]
            }
        };
        events.into_iter().flatten().collect()
    }

    fn frames(&mut self, changes: Vec<Change>, reply: &Reply) -> Vec<Frame> {
        let events: Vec<_> = changes.into_iter().flat_map(|change| self.events(change, reply)).collect();
        let streaming = self.streaming;
        let frame =
            |(name, event)| self.numbered(format!("response.{name}"), streaming.token_chunk(event, reply));
        events.into_iter().map(frame).collect()
    }

    fn numbered(&mut self, name: String, event: Json) -> Frame {
        let event = event.with("type", json!(name)).with("sequence_number", json!(self.events_sent));
        self.events_sent += 1;
        Frame::Named(name, event)
    }
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        Ok(self.response(&Blocks::of(&replies[0]), &replies[0]))
    }
}

impl Streamer for Output {
    fn start(&mut self, _replies: &[Reply]) -> Vec<Frame> {
        let names = ["response.created", "response.in_progress"];
        names.map(|name| self.numbered(name.into(), json!({ "response": self.envelope }).into())).into()
    }

    fn prompt(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let event =
            self.streaming.progress_chunk(json!({ "response": self.envelope }).into(), &replies[choice]);
        Vec::from_iter(event.map(|event| self.numbered("response.in_progress".into(), event)))
    }

    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let changes = replies[choice].tokens.last().map(|token| self.blocks.push(token));
        self.frames(changes.unwrap_or_default(), &replies[choice])
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        let changes = self.blocks.finish();
        let mut frames = self.frames(changes, reply);
        let name = if reply.is_cut_short() { "response.incomplete" } else { "response.completed" };
        let event = Json::object()
            .with("response", self.response(&self.blocks, reply))
            .with("timings", reply.timings());
        frames.push(self.numbered(name.into(), event));
        frames
    }

    /// Clients raise on `error`, whereas the API's own event has the same fields at its top.
    fn failed(&mut self, error: &ApiError) -> Vec<Frame> {
        let mut event = error.to_openai();
        for name in ["code", "message", "param"] {
            event[name] = event["error"][name].clone();
        }
        vec![self.numbered("error".into(), event.into())]
    }
}
