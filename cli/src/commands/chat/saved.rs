//! The file of a saved conversation: OpenAI's `messages`, with a format version.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sconce::{Chat, Message, ToolCall};
use serde_json::{Value, json};

use crate::text_file;

const FORMAT: &str = "sconce-chat";
/// Version 2 has images. A chat without any is written as version 1, which every release reads.
const VERSION: u64 = 2;

/// A chat-completions request will do too.
pub fn read(path: &Path) -> Result<Vec<Message>> {
    let not_a_chat = || format!("{} is not a saved conversation", path.display());
    let json: Value = serde_json::from_str(&text_file::read(path)?).with_context(not_a_chat)?;
    ensure!(
        json["format"] != FORMAT
            || json["version"].as_u64().is_some_and(|version| (1..=VERSION).contains(&version)),
        "{} has version {} of the format, and this Sconce reads up to version {VERSION}. Update Sconce",
        path.display(),
        json["version"]
    );
    if json["messages"] == json!([]) {
        return Ok(Vec::new());
    }
    Ok(Chat::from_json(&json).with_context(not_a_chat)?.messages)
}

pub fn write(path: &Path, messages: &[Message]) -> Result<()> {
    ensure!(
        may_replace(path),
        "{} exists and is not a saved conversation. Choose another name",
        path.display()
    );
    let version = if messages.iter().all(|message| message.images.is_empty()) { 1 } else { VERSION };
    let messages: Vec<Value> = messages.iter().map(message).collect();
    let text = format!("{:#}\n", json!({ "format": FORMAT, "version": version, "messages": messages }));
    replace(path, &text).with_context(|| format!("cannot write {}. Check the path", path.display()))
}

/// `/save` typed for `/read` must not destroy a document.
fn may_replace(path: &Path) -> bool {
    let Ok(metadata) = fs::metadata(path) else { return true };
    let json = || serde_json::from_str(&text_file::read(path).ok()?).ok();
    metadata.is_file() && (metadata.len() == 0 || json().is_some_and(|json: Value| json["format"] == FORMAT))
}

/// A failure leaves the old file whole.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let draft = path.with_added_extension(format!("{}.tmp", std::process::id()));
    let mut file = File::create_new(&draft)?;
    let kept = fs::metadata(&path).map_or(Ok(()), |old| file.set_permissions(old.permissions()));
    let written = kept.and_then(|()| file.write_all(text.as_bytes())).and_then(|()| file.sync_all());
    drop(file);
    written.and_then(|()| fs::rename(&draft, &path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn message(message: &Message) -> Value {
    let mut json = json!({ "role": message.role, "content": message.content_to_json() });
    let reasoning = Some(&message.reasoning).filter(|reasoning| !reasoning.is_empty());
    let texts = [
        ("reasoning_content", reasoning),
        ("tool_call_id", message.tool_call_id.as_ref()),
        ("name", message.name.as_ref()),
    ];
    for (key, text) in texts.into_iter().filter(|(_, text)| text.is_some()) {
        json[key] = json!(text);
    }
    if !message.tool_calls.is_empty() {
        let call = |ToolCall { id, name, arguments, .. }: &ToolCall| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
        json["tool_calls"] = message.tool_calls.iter().map(call).collect();
    }
    json
}
