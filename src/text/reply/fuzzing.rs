//! The fuzz target for replies. The first byte is the template, the second the other settings, and the rest the
//! reply, in which a byte from 0xe0 on that is not UTF-8 stands for a marker.

use std::fs;
use std::sync::{Arc, LazyLock};

use serde_json::Value as Json;

use super::parser::{Parser, Part};
use super::{Opening, ReplyFormat, Syntax};
use crate::ModelOptions;
use crate::fuzzing::{Target, fixture};
use crate::text::{Chat, ChatTemplate, Message, Tokenizer};

pub(crate) const REPLY_TARGET: Target = Target { run, seeds };

static CASES: LazyLock<Json> = LazyLock::new(|| {
    serde_json::from_slice(&fs::read(fixture("replies/cases.json")).expect("a fixture")).expect("JSON")
});

/// The syntax of each template, and a reply with calls.
static EXAMPLES: LazyLock<Vec<(Arc<Syntax>, &str)>> = LazyLock::new(|| {
    let tokenizer = Tokenizer::open(fixture("text/qwen2"), &ModelOptions::default()).expect("a fixture");
    let example = |(name, entry): (&String, &'static Json)| {
        let read = |folder| fs::read_to_string(fixture(&format!("{folder}/{name}.jinja")));
        let template = ChatTemplate::new(read("replies").or_else(|_| read("templates")).expect("a fixture"));
        (template.syntax(&tokenizer).clone(), entry["cases"]["all"]["text"].as_str().expect("a reply"))
    };
    CASES["templates"].as_object().expect("templates").iter().map(example).collect()
});

fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(&*EXAMPLES).map(|(index, (_, reply))| [&[index, 0], reply.as_bytes()].concat()).collect()
}

/// Accepts a reply with a call. How the text is cut must not matter, and arguments must be JSON objects.
fn run(bytes: &[u8]) -> bool {
    let [template, settings, reply @ ..] = bytes else { return false };
    let syntax = &EXAMPLES[usize::from(*template) % EXAMPLES.len()].0;
    let openings =
        [Opening::Turn, Opening::Answer, Opening::Content, Opening::Reasoning, Opening::WithinReasoning];
    let tools = CASES["tools"].as_array().expect("tools").clone();
    let chat = Chat { tools, parallel_tool_calls: settings & 8 == 0, ..Chat::new(vec![Message::user("Hi")]) };
    let format = ReplyFormat {
        opening: openings[usize::from(settings & 7) % if syntax.reasoning.is_some() { 5 } else { 3 }],
        is_constrained: settings >> 6 == 3,
        ..ReplyFormat::new(syntax.clone(), &chat, "").expect("it has calls")
    };
    let markers = syntax.marker_texts();
    let mut text = String::new();
    for chunk in reply.utf8_chunks() {
        text += chunk.valid();
        let marker = |byte: &u8| markers.get(usize::from(byte.wrapping_sub(0xe0))).map(String::as_str);
        text.extend(chunk.invalid().iter().filter_map(marker));
    }
    let whole = read(&format, [&*text].into_iter());
    assert_eq!(read(&format, text.split_inclusive(|_| true)), whole, "{text:?} in {format:?}");
    assert!(
        whole
            .2
            .iter()
            .all(|(_, arguments)| serde_json::from_str(arguments).is_ok_and(|json: Json| json.is_object())),
        "{whole:?}"
    );
    !whole.2.is_empty()
}

/// The content, the reasoning, and each call's name and arguments.
fn read<'a>(
    format: &ReplyFormat,
    pieces: impl Iterator<Item = &'a str>,
) -> (String, String, Vec<(String, String)>) {
    let mut parser = Parser::new(format.clone());
    let mut all = (String::new(), String::new(), vec![]);
    for (piece, is_last) in pieces.map(|piece| (piece, false)).chain([("", true)]) {
        for part in parser.read(piece, is_last) {
            match part {
                Part::Content(text) => all.0 += &text,
                Part::Reasoning(text) => all.1 += &text,
                Part::Call(call) => all.2.push((call.name, call.arguments)),
            }
        }
    }
    all
}
