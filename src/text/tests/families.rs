//! A vocabulary with every family's markers, and the templates of tests/fixtures/templates.

use serde_json::json;

use super::*;
use crate::text::{Chat, ChatTemplate, Message, Piece, ReplyFormat, ReplyStream};

pub const FAMILIES: [&str; 7] =
    ["qwen_json", "qwen_xml", "llama", "mistral_list", "mistral_args", "gemma", "harmony"];

/// Syntaxes that no code names, from tests/fixtures/replies.
const OTHERS: [&str; 10] =
    ["actions", "cdata", "escaped", "keyed", "messages", "nested", "numbered", "pairs", "python", "typed"];

pub fn every_family() -> impl Iterator<Item = &'static str> {
    FAMILIES.into_iter().chain(OTHERS)
}

/// Markers as control tokens, as other added tokens, and as plain text.
pub fn tokenizers() -> [Tokenizer; 3] {
    let markers = "<think> </think> [THINK] [/THINK] <|channel> <channel|> <tool_call> </tool_call> <|python_tag|> \
                   [TOOL_CALLS] [CALL_ID] [ARGS] <|tool_call> <tool_call|> <|\"|> <|channel|> <|constrain|> \
                   <|message|> <|end|> <|call|> <|return|> <|x|> <|code|> <|done|> <|body|> <|next|> <use> </use>";
    let markers = Vec::from_iter(markers.split(' '));
    [with_markers(&markers, true), with_markers(&markers, false), with_markers(&[], false)]
}

pub fn with_markers(markers: &[&str], is_control: bool) -> Tokenizer {
    let checkpoint = with_edited_file("qwen2", "tokenizer.json", |json| {
        let added = json["added_tokens"].as_array_mut().unwrap();
        added.retain(|token| !token["content"].as_str().unwrap().contains("think"));
        let is_new = |marker: &&&str| added.iter().all(|token| token["content"] != **marker);
        let token = |(id, text)| json!({ "id": id, "content": text, "special": is_control });
        added.extend(Vec::from_iter((1000..).zip(markers.iter().filter(is_new)).map(token)));
    });
    Tokenizer::from_checkpoint(&checkpoint, None).unwrap()
}

/// A vocabulary in which `text` is one token, and that token.
pub fn as_one_token(text: &str) -> (Tokenizer, u32) {
    let checkpoint = with_edited_file("qwen2", "tokenizer.json", |json| {
        json["added_tokens"] = json!([{ "id": 1000, "content": text }]);
    });
    (Tokenizer::from_checkpoint(&checkpoint, None).unwrap(), 1000)
}

pub fn template(family: &str) -> ChatTemplate {
    let folder = if OTHERS.contains(&family) { "replies" } else { "templates" };
    ChatTemplate::new(std::fs::read_to_string(fixture(&format!("../{folder}/{family}.jinja"))).unwrap())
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
    template(family).prepare(tokenizer, chat).unwrap().1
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
