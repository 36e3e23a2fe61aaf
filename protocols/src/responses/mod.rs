//! OpenAI's `/v1/responses`, without its stored state.

mod input;

use serde_json::{Value, json};

use super::constraints::Format;
use super::logprobs::Logprobs;
use super::parts::Part;
use super::{Frame, Identity, Json, Plan, Streamer, Writer, settings, with_run_details};
use crate::Served;
use crate::blocks::{Block, BlockKind, Blocks, Change};
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Refusal};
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

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    fields.refuse(REFUSALS)?;
    fields.names.add("prompt", "input");
    let mut request = settings::chat_request(served, input::read(fields)?)?;
    let text = fields.value("text").cloned().unwrap_or_default();
    if let Some(format) = Part::new("text", &text).at("format").read::<Option<Format>>()? {
        format.bind("text.format", fields, &mut request)?;
    }
    let mut request = settings::apply(served, fields, request)?;
    if !text["verbosity"].is_null() {
        fields.ignore("text.verbosity");
    }
    let included: Vec<String> = fields.get("include")?.unwrap_or_default();
    let rivals = fields.count("top_logprobs", 0, settings::MAX_LOGPROBS)?.unwrap_or(0);
    let wants_logprobs = rivals > 0 || included.iter().any(|name| name == "message.output_text.logprobs");
    let logprobs = wants_logprobs.then(|| Logprobs::request(&served.model, rivals, &mut request));
    request.check(&served.model, &served.engine)?;

    let identity = Identity::new(served, "resp_");
    let mut given = |name, default: Value| fields.value(name).cloned().unwrap_or(default);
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
        "instructions": given("instructions", Value::Null),
        "metadata": given("metadata", json!({})),
        "tools": given("tools", json!([])),
        "tool_choice": given("tool_choice", "auto".into()),
        "parallel_tool_calls": given("parallel_tool_calls", true.into()),
        "text": given("text", json!({ "format": { "type": "text" } })),
    });
    let output = Output { identity, envelope, logprobs, blocks: Blocks::default(), events_sent: 0 };
    Plan::generate(fields, request.into(), output)
}

struct Output {
    identity: Identity,
    /// The response before it has any output.
    envelope: Value,
    logprobs: Option<Logprobs>,
    /// What has been streamed.
    blocks: Blocks,
    events_sent: usize,
}

impl Output {
    fn logprobs(&self, tokens: &[Scored]) -> Json {
        self.logprobs.as_ref().map_or(json!([]).into(), |logprobs| logprobs.entries(tokens))
    }

    fn item_id(&self, index: usize) -> String {
        format!("{}_{index}", self.identity.id.replace("resp_", "item_"))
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
        let id = self.item_id(index);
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
            BlockKind::Call { id: call, name } => json!({
                "type": "function_call", "id": id, "status": status,
                "call_id": call, "name": name, "arguments": if is_done { &block.text } else { "" },
            })
            .into(),
        }
    }

    fn finished_item(&self, index: usize, blocks: &Blocks, reply: &Reply) -> Json {
        let block = &blocks.list[index];
        let is_whole = index + 1 < blocks.list.len() || matches!(block.kind, BlockKind::Call { .. });
        self.item(index, block, if reply.is_cut_short() && !is_whole { "incomplete" } else { "completed" })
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
        let (stream, has_part) = match kind {
            BlockKind::Text => ("output_text", true),
            BlockKind::Reasoning => ("reasoning_text", true),
            BlockKind::Call { .. } => ("function_call_arguments", false),
        };
        let of_item = |name: &str, item: Json| {
            (name.to_owned(), Json::from(json!({ "output_index": index })).with("item", item))
        };
        let within_item = |name: &str, event: Json| {
            let event = event.with("item_id", json!(self.item_id(index))).with("output_index", json!(index));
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
            Change::Grew { text, tokens, .. } => {
                let delta = Json::from(json!({ "delta": text })).with("logprobs", self.logprobs(tokens));
                vec![Some(within_item(&format!("{stream}.delta"), delta))]
            }
            Change::Closed(_) => {
                let all = match kind {
                    BlockKind::Call { name, .. } => json!({ "name": name, "arguments": block.text }).into(),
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
        events.into_iter().map(|(name, event)| self.numbered(format!("response.{name}"), event)).collect()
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

    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let changes = replies[choice].tokens.last().map(|token| self.blocks.push(token));
        self.frames(changes.unwrap_or_default(), &replies[choice])
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        let changes = self.blocks.finish();
        let mut frames = self.frames(changes, reply);
        let name = if reply.is_cut_short() { "response.incomplete" } else { "response.completed" };
        let event = Json::object().with("response", self.response(&self.blocks, reply));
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
