//! A tiny model with random weights, a vocabulary of ASCII and a few words, and a chat template. The command's
//! tests use this file too.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

pub const CALL: &str = r#"{"name":"f","arguments":{"a":1}}"#;
const MARKERS: [&str; 5] = ["<end>", "<think>", "</think>", "<tool_call>", "</tool_call>"];
const TEMPLATE: &str = r#"
{%- for tool in tools or [] %}tool {{ tool.function | tojson }};{% endfor %}
{%- for message in messages %}{{ message.role }}:
    {%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
    {{- message.content }}
    {%- for call in message.tool_calls or [] -%}
        <tool_call>{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}</tool_call>
    {%- endfor %}<end>
{%- endfor %}
{%- if add_generation_prompt %}assistant:{% endif %}"#;

/// In the byte-level alphabet, where `Ġ` is a space, `Ċ` a newline, and `Ã©` the two bytes of `é`.
fn vocabulary() -> Vec<String> {
    let letters = ('!'..='~').chain(['Ġ', 'Ċ', 'Ã', '©']).map(String::from);
    let words = ["ok", "hm", "?Ċ", CALL].into_iter().chain(MARKERS).map(String::from);
    let filling = ('a'..='g').flat_map(|first| ('a'..='j').map(move |second| format!("{first}{second}")));
    letters.chain(words).chain(filling).take(163).collect()
}

pub fn id(token: &str) -> usize {
    vocabulary().iter().position(|known| known == token).unwrap()
}

/// By name and content.
pub fn files() -> Vec<(String, Vec<u8>)> {
    let bytes =
        json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true });
    let added = MARKERS.map(|marker| {
        json!({
            "id": id(marker), "content": marker, "special": marker == "<end>",
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let vocabulary: Value = vocabulary().into_iter().zip(0..).collect();
    let tokenizer = json!({
        "added_tokens": added, "pre_tokenizer": bytes, "decoder": bytes,
        "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
    });
    let config = json!({ "eos_token": "<end>", "chat_template": TEMPLATE });
    let text = [("tokenizer.json", tokenizer), ("tokenizer_config.json", config)];

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/models/llama3/folder");
    let read = |file: fs::DirEntry| (file.file_name().into_string().unwrap(), fs::read(file.path()).unwrap());
    let weights = fs::read_dir(folder).unwrap().map(Result::unwrap).map(read);
    weights.chain(text.map(|(name, json)| (name.into(), json.to_string().into()))).collect()
}
