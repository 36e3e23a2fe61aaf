//! Reads a reply, as it streams, into reasoning, content and tool calls.

mod format;
mod syntax;

pub(crate) use format::ReplyFormat;
pub(super) use syntax::{CallSyntax, Syntax, Thinking};
