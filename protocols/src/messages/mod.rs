//! Anthropic's `/v1/messages`.

mod input;

use serde_json::{Value, json};

use self::input::Conversation;
pub use self::input::MessagesFields;
use super::streaming::PlainStreaming;
use super::{Frame, Identity, Json, Plan, Streamer, Writer, settings};
use crate::Served;
use crate::blocks::{Block, BlockKind, Blocks, Change};
use crate::error::{ApiError, Result};
use crate::fields::{Fields, Refusal};
use crate::reply::Reply;

const REFUSALS: &[Refusal] = &[
    ("container", &[], "Run tools in the client"),
    ("mcp_servers", &["[]"], "Run tools in the client"),
    ("output_format", &[], "Use `output_config.format`"),
    ("n", &["1"], "Send one request for each reply"),
];

fn read(served: &Served, fields: &mut Fields) -> Result<Conversation> {
    fields.names.add("prompt", "messages");
    fields.refuse(REFUSALS)?;
    // Prefixes are cached without being marked.
    fields.accept(&["cache_control"]);
    input::read(served, fields)
}

pub fn count_tokens(served: &Served, fields: &mut Fields) -> Result<Plan> {
    Ok(Plan::Answer(
        json!({ "input_tokens": settings::count_tokens(served, read(served, fields)?.chat)? }).into(),
    ))
}

pub fn plan(served: &Served, fields: &mut Fields) -> Result<Plan> {
    let Conversation { chat, format, reasoning_budget } = read(served, fields)?;
    let mut request = settings::chat_request(served, chat)?;
    request.reasoning_budget = request.reasoning_budget.or(reasoning_budget);
    if let Some(format) = format {
        format.bind("output_config.format", fields, &mut request)?;
    }
    let request = settings::apply(served, fields, request)?;
    request.check(&served.model, &served.engine)?;
    let output = Output { identity: Identity::new(served, "msg_"), blocks: Blocks::default() };
    Ok(Plan::generate(fields.take::<PlainStreaming>()?.stream, request.into(), output))
}

struct Output {
    identity: Identity,
    /// What has been streamed.
    blocks: Blocks,
}

fn stop_reason(reply: &Reply) -> Option<&'static str> {
    reply.is_finished().then(|| match (reply.stop_string(), reply.calls().next()) {
        _ if reply.filled_context() => "model_context_window_exceeded",
        _ if reply.is_cut_short() => "max_tokens",
        (Some(_), _) => "stop_sequence",
        (None, Some(_)) => "tool_use",
        (None, None) => "end_turn",
    })
}

/// Unlike OpenAI's, Anthropic's count of input leaves out what was cached.
fn usage(reply: &Reply) -> Value {
    json!({
        "input_tokens": reply.prompt_tokens - reply.cached_tokens(),
        "cache_read_input_tokens": reply.cached_tokens(),
        "cache_creation_input_tokens": 0,
        "output_tokens": reply.tokens.len(),
    })
}

fn block_json(kind: &BlockKind, text: &str, input: Value) -> Value {
    match kind {
        BlockKind::Text => json!({ "type": "text", "text": text }),
        BlockKind::Reasoning => json!({ "type": "thinking", "thinking": text, "signature": "" }),
        BlockKind::Call { id, name } => json!({ "type": "tool_use", "id": id, "name": name, "input": input }),
    }
}

impl Output {
    fn message(&self, reply: &Reply, content: Vec<Value>) -> Value {
        json!({
            "id": self.identity.id,
            "type": "message",
            "role": "assistant",
            "model": self.identity.model,
            "content": content,
            "stop_reason": stop_reason(reply),
            "stop_sequence": reply.stop_string(),
            "usage": usage(reply),
        })
    }

    fn frames(&self, changes: Vec<Change>) -> Vec<Frame> {
        let event = |change| match change {
            Change::Opened(index) => {
                let block = block_json(&self.blocks.list[index].kind, "", json!({}));
                json!({ "type": "content_block_start", "index": index, "content_block": block })
            }
            Change::Grew { index, text, .. } => {
                let delta = match self.blocks.list[index].kind {
                    BlockKind::Text => json!({ "type": "text_delta", "text": text }),
                    BlockKind::Reasoning => json!({ "type": "thinking_delta", "thinking": text }),
                    BlockKind::Call { .. } => json!({ "type": "input_json_delta", "partial_json": text }),
                };
                json!({ "type": "content_block_delta", "index": index, "delta": delta })
            }
            Change::Closed(index) => json!({ "type": "content_block_stop", "index": index }),
        };
        changes.into_iter().map(event).map(Frame::typed).collect()
    }
}

impl Writer for Output {
    fn whole(self: Box<Self>, replies: Vec<Reply>) -> Result<Json> {
        let block = |Block { kind, text, .. }: &Block| {
            let input = match kind {
                BlockKind::Call { name, .. } => serde_json::from_str(text).map_err(|cause| {
                    ApiError::internal(format!(
                        "the model called `{name}` with bad JSON ({cause}). Try again"
                    ))
                })?,
                _ => Value::Null,
            };
            Ok(block_json(kind, text, input))
        };
        let content = Blocks::of(&replies[0]).list.iter().map(block).collect::<Result<_>>()?;
        Ok(self.message(&replies[0], content).into())
    }
}

impl Streamer for Output {
    fn start(&mut self, replies: &[Reply]) -> Vec<Frame> {
        vec![Frame::typed(json!({ "type": "message_start", "message": self.message(&replies[0], vec![]) }))]
    }

    fn token(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let changes = replies[choice].tokens.last().map(|token| self.blocks.push(token));
        self.frames(changes.unwrap_or_default())
    }

    fn finished(&mut self, choice: usize, replies: &[Reply]) -> Vec<Frame> {
        let reply = &replies[choice];
        let changes = self.blocks.finish();
        let delta = json!({ "stop_reason": stop_reason(reply), "stop_sequence": reply.stop_string() });
        let mut frames = self.frames(changes);
        frames.push(Frame::typed(json!({ "type": "message_delta", "delta": delta, "usage": usage(reply) })));
        frames.push(Frame::typed(json!({ "type": "message_stop" })));
        frames
    }

    fn failed(&mut self, error: &ApiError) -> Vec<Frame> {
        vec![Frame::typed(error.to_anthropic())]
    }
}
