//! The fuzz target for replies. The first byte is the syntax of calls, the second the other settings, and the rest
//! the reply, in which a byte from 0xe0 on that is not UTF-8 stands for a marker.

use serde_json::{Value as Json, json};

use super::parser::{Parser, Part};
use super::{CallSyntax, Opening, ReplyFormat, Syntax, Thinking, Tool};
use crate::fuzzing::Target;

pub(crate) const REPLY_TARGET: Target = Target { run, seeds };

const EXAMPLES: [(CallSyntax, &str); 7] = [
    (
        CallSyntax::QwenJson,
        r#"<think>a</think><tool_call>{"name": "f", "arguments": {"a": "é"}}</tool_call>"#,
    ),
    (
        CallSyntax::QwenXml,
        "b<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>\n</function>\n</tool_call>",
    ),
    (CallSyntax::Llama, r#"{"name": "f", "parameters": {"n": 1}}"#),
    (CallSyntax::MistralList, r#"[TOOL_CALLS][{"name": "f", "arguments": {"a": [1]}}]"#),
    (CallSyntax::MistralArgs, r#"[TOOL_CALLS]f[ARGS]{"a": null}"#),
    (CallSyntax::Gemma, r#"<|tool_call>call:f{a:<|"|>x<|"|>,n:[1,{b:true}]}<tool_call|>"#),
    (CallSyntax::Harmony, r#"<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"n": 1}"#),
];

fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(EXAMPLES).map(|(index, (_, reply))| [&[index, 0], reply.as_bytes()].concat()).collect()
}

/// Accepts a reply with a call. How the text is cut must not matter, and arguments must be JSON objects.
fn run(bytes: &[u8]) -> bool {
    let [syntax, settings, reply @ ..] = bytes else { return false };
    let calls = EXAMPLES[usize::from(*syntax) % EXAMPLES.len()].0;
    let field = |shift: u8| usize::from(settings >> shift & 3);
    let thinking = [Some(Thinking::Tags), Some(Thinking::Mistral), Some(Thinking::Gemma), None][field(0)];
    let thinking = thinking.filter(|_| calls != CallSyntax::Harmony);
    let opening = [Opening::Turn, Opening::Content, Opening::Reasoning, Opening::WithinReasoning];
    let parameters =
        json!({ "type": "object", "properties": { "a": { "type": "string" }, "n": { "type": "integer" } } });
    let format = ReplyFormat {
        syntax: Syntax { thinking, expects_thinking: true, takes_thinking_parts: false, calls: Some(calls) },
        opening: opening[field(2) % if thinking.is_some() { 4 } else { 2 }],
        tools: [Tool { name: "f".into(), parameters, is_strict: false }].into(),
        parallel_calls: field(4) < 2,
        is_constrained: field(6) == 3,
        ..ReplyFormat::default()
    };
    let markers = Vec::from_iter(Syntax::all_markers());
    let mut text = String::new();
    for chunk in reply.utf8_chunks() {
        text += chunk.valid();
        text.extend(
            chunk
                .invalid()
                .iter()
                .filter_map(|byte| markers.get(usize::from(byte.wrapping_sub(0xe0))).copied()),
        );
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
