//! A vocabulary with every family's markers, and the templates of tests/fixtures/templates.

use serde_json::json;

use super::*;
use crate::text::{Chat, ChatTemplate, Message, Piece, ReplyFormat, ReplyStream, reply::Syntax};

pub const FAMILIES: [&str; 7] =
    ["qwen_json", "qwen_xml", "llama", "mistral_list", "mistral_args", "gemma", "harmony"];

/// Markers as control tokens, as other added tokens, and as plain text.
pub fn tokenizers() -> [Tokenizer; 3] {
    [Some(true), Some(false), None].map(|is_control| {
        let checkpoint = with_edited_file("qwen2", "tokenizer.json", |json| {
            let added = json["added_tokens"].as_array_mut().unwrap();
            added.retain(|token| !token["content"].as_str().unwrap().contains("think"));
            let markers =
                Syntax::all_markers().filter(|marker| is_control.is_some() && *marker != "<|start|>");
            let token = |(id, text)| json!({ "id": id, "content": text, "special": is_control });
            added.extend((1000..).zip(markers).map(token));
        });
        Tokenizer::from_checkpoint(&checkpoint, None).unwrap()
    })
}

pub fn template(family: &str, tokenizer: &Tokenizer) -> ChatTemplate {
    let source = std::fs::read_to_string(fixture(&format!("../templates/{family}.jinja"))).unwrap();
    ChatTemplate::new(source, tokenizer)
}

pub fn chat_with_tools() -> Chat {
    let properties = json!({
        "code": { "type": "string", "maxLength": 40 },
        "count": { "type": "integer", "minimum": 1, "maximum": 50 },
        "tags": { "type": "array", "items": { "$ref": "#/$defs/tag" }, "maxItems": 2 },
        "unit": { "anyOf": [{ "$ref": "#/$defs/tag" }, { "type": "null" }] },
    });
    let parameters = json!({
        "type": "object", "properties": properties, "required": ["count"], "$defs": { "tag": { "enum": ["a", "b"] } },
    });
    let functions = [json!({ "name": "f", "parameters": parameters }), json!({ "name": "ping" })];
    let tools = functions.map(|function| json!({ "type": "function", "function": function })).into();
    Chat { tools, ..Chat::new(vec![Message::user("Hi")]) }
}

pub fn format(family: &str, tokenizer: &Tokenizer, chat: &Chat) -> ReplyFormat {
    template(family, tokenizer).prepare(tokenizer, chat).unwrap().1
}

pub fn bytewise(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    let letters = crate::text::alphabet::to_byte_level(text);
    letters.chars().map(|letter| id(tokenizer, letter.encode_utf8(&mut [0; 4]))).collect()
}

/// All pieces of a reply, joined.
pub fn read(tokenizer: &Tokenizer, format: &ReplyFormat, stops: &[String], tokens: &[u32]) -> Piece {
    let mut stream = ReplyStream::new(tokenizer, &[], stops, format, 7);
    let pieces: Vec<Piece> = tokens.iter().map(|&token| stream.push(tokenizer, token)).collect();
    let mut streamed = std::collections::HashMap::<String, String>::new();
    pieces.into_iter().chain([stream.finish()]).fold(Piece::default(), |mut whole, piece| {
        for fragment in piece.call_fragments {
            *streamed.entry(fragment.id).or_default() += &fragment.arguments;
        }
        for call in &piece.calls {
            assert_eq!(streamed[&call.id], call.arguments, "the fragments make up the call");
        }
        whole.text += &piece.text;
        whole.reasoning += &piece.reasoning;
        whole.calls.extend(piece.calls);
        Piece { stop: piece.stop, ..whole }
    })
}
