use std::sync::LazyLock;

use serde_json::json;

use super::families::*;
use super::*;
use crate::random;
use crate::text::{Chat, Message, Piece, ReplyStream};

static TOKENIZERS: LazyLock<[Tokenizer; 3]> = LazyLock::new(tokenizers);

/// Reads a reply as one token, as its own tokens and a byte at a time, with each kind of marker.
#[track_caller]
fn parse(family: &str, chat: &Chat, reply: &str) -> Piece {
    let (whole, token) = as_one_token(reply);
    let format = format(family, &TOKENIZERS[2], chat);
    let piece = read(&whole, &format, &[], &[token]);
    for tokenizer in &*TOKENIZERS {
        for tokens in [tokenizer.encode(reply, &WITHOUT_BOS).unwrap(), bytewise(tokenizer, reply)] {
            assert_eq!(read(tokenizer, &format, &[], &tokens), piece, "{family}: {reply:?}");
        }
    }
    piece
}

#[track_caller]
fn assert_reads(family: &str, reply: &str, reasoning: &str, content: &str, calls: Json) {
    let piece = parse(family, &chat_with_tools(), reply);
    let call =
        |call: &crate::ToolCall| json!([call.name, serde_json::from_str::<Json>(&call.arguments).unwrap()]);
    let found: Json = piece.calls.iter().map(call).collect();
    assert_eq!(
        (piece.reasoning.as_str(), piece.text.as_str(), found),
        (reasoning, content, calls),
        "{reply:?}"
    );
}

#[test]
fn content_keeps_its_spacing() {
    let text = "Hi. \n\n\n\nA  b \n";
    for (family, before) in [
        ("qwen_json", ""),
        ("qwen_json", "<think>\nhm\n</think>\n\n"),
        ("qwen_xml", "hm\n</think>\n\n"),
        ("llama", "\n"),
        ("mistral_list", ""),
        ("mistral_args", "[THINK]hm[/THINK]"),
        ("gemma", "<|channel>thought\nhm\n<channel|>"),
        ("harmony", "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("harmony", ""),
    ] {
        for text in [text, &format!("\n {text}")] {
            assert_reads(
                family,
                &format!("{before}{text}"),
                if before.trim().is_empty() { "" } else { "hm" },
                text,
                json!([]),
            );
        }
    }
}

#[test]
fn reasoning_opens_only_at_the_start_of_a_turn() {
    assert_reads("qwen_json", "Use <think>a</think>", "", "Use <think>a</think>", json!([]));
    assert_reads("qwen_json", "<think>cut off\n</th", "cut off\n</th", "", json!([]));
    let mut chat = chat_with_tools();
    chat.variables.insert("enable_thinking".into(), false.into());
    assert_eq!(parse("qwen_json", &chat, "<think>a").text, "<think>a");
    let prefilled = |text| Chat::new(vec![Message::user("Hi"), Message::assistant(text)]);
    assert_eq!(parse("qwen_json", &prefilled("<think>a"), "\nb</think>c").reasoning, "\nb");
    assert_eq!(parse("qwen_xml", &prefilled("So"), "\n\nyes").text, "\n\nyes");
    assert_eq!(parse("harmony", &prefilled("So"), " to=me").text, " to=me");
}

#[test]
fn a_reply_that_ends_within_the_closing_of_a_call_leaves_no_content() {
    for (family, call, closing) in [
        ("qwen_json", "<tool_call>\n{\"name\": \"ping\"}", "\n</tool_call>"),
        ("qwen_xml", "</think><tool_call>\n<function=ping>\n</function>", "\n</tool_call>"),
        ("gemma", "<|tool_call>call:ping{}", "<tool_call|>"),
    ] {
        for length in 0..closing.len() {
            assert_reads(family, &format!("{call}{}", &closing[..length]), "", "", json!([["ping", {}]]));
        }
    }
}

#[test]
fn every_syntax_gives_its_calls() {
    let code = "}]\"<\\";
    let arguments = json!({ "code": code, "count": 3 });
    let two = json!([["f", arguments], ["ping", {}]]);
    let object = json!({ "name": "f", "arguments": arguments });
    let xml = format!(
        "<function=f>\n<parameter=code>\n{code}\n</parameter>\n<parameter=count>\n3\n</parameter>\n</function>"
    );
    for (family, reply) in [
        ("qwen_json", format!("Ok\n<tool_call>\n{object}\n</tool_call>\n<tool_call>{{\"name\": \"ping\"}}")),
        (
            "qwen_xml",
            format!(
                "</think>Ok\n\n<tool_call>\n{xml}\n</tool_call>\n<tool_call><function=ping></function></tool_call>\n"
            ),
        ),
        (
            "mistral_list",
            format!("Ok[TOOL_CALLS] [{object}, {{\"name\": \"ping\", \"arguments\": \"{{}}\"}}]"),
        ),
        (
            "mistral_args",
            format!("Ok[TOOL_CALLS]f[ARGS]{arguments}[TOOL_CALLS]ping[CALL_ID]a1b2c3d4e[ARGS]{{}}"),
        ),
        (
            "gemma",
            format!(
                "Ok<|tool_call>call:f{{code:<|\"|>{code}<|\"|>,count:3}}<tool_call|><|tool_call>call:ping{{}}<tool_call|>"
            ),
        ),
    ] {
        assert_reads(family, &reply, "", "Ok", two.clone());
        let calls = parse(family, &chat_with_tools(), &reply).calls;
        assert_ne!(calls[0].id, calls[1].id);
        assert!(calls.iter().all(|call| call.id.len() == 9 && call.id.chars().all(char::is_alphanumeric)));
    }
    let quoted = json!({ "name": "f", "arguments": { "code": "</tool_call>" } });
    assert_reads(
        "qwen_json",
        &format!("<tool_call>{quoted}</tool_call>"),
        "",
        "",
        json!([["f", quoted["arguments"]]]),
    );
    let llama = json!({ "name": "f", "parameters": arguments });
    for tag in ["", "<|python_tag|>"] {
        assert_reads("llama", &format!("{tag}{llama}"), "", "", json!([["f", arguments]]));
    }
}

#[test]
fn harmony_headers_may_vary() {
    for header in [
        " to=functions.f<|channel|>commentary json",
        "<|channel|>commentary to=functions.f <|constrain|>json",
        "<|channel|>analysis to=functions.f<|constrain|>json",
        "<|channel|>analysis<|message|><|end|><|start|>assistant to=functions.f<|channel|>analysis",
    ] {
        for end in ["", "<|call|>"] {
            let reply = format!("{header}<|message|>{{\"count\": 1}}{end}");
            assert_reads("harmony", &reply, "", "", json!([["f", { "count": 1 }]]));
        }
    }
    assert_reads("harmony", "<|channel|>commentary?<|message|>Hi<|return|>", "", "Hi", json!([]));
    assert_reads("harmony", "<|channel|>analysis<|message|>hm<|end|><|start|>assist", "hm", "", json!([]));
}

#[test]
fn a_call_within_reasoning_counts_only_if_it_ends_the_turn() {
    let call = "<tool_call>\n<function=ping>\n</function>\n</tool_call>";
    assert_reads(
        "qwen_xml",
        &format!("hm\n\n{call}\n{call}\n"),
        "hm",
        "",
        json!([["ping", {}], ["ping", {}]]),
    );
    for thought in
        ["Use <tool_call> here", &format!("Try\n{call}"), &format!("{call} or not"), "<tool_call><function=f"]
    {
        assert_reads("qwen_xml", &format!("{thought}\n</think>\n\nNo"), thought, "No", json!([]));
    }
    assert_reads("qwen_xml", &format!("{call} no"), &format!("{call} no"), "", json!([]));
}

#[test]
fn a_mention_of_a_call_holds_nothing_back() {
    let tokenizer = &TOKENIZERS[0];
    let mut stream =
        ReplyStream::new(tokenizer, &[], &[], &format("qwen_xml", tokenizer, &chat_with_tools()), 0);
    let tokens = tokenizer.encode("Use <tool_call> here", &WITHOUT_BOS).unwrap();
    let streamed: String = tokens.iter().map(|&token| stream.push(tokenizer, token).reasoning).collect();
    assert_eq!(streamed, "Use <tool_call> here");
}

#[test]
fn arguments_stream_as_they_are_written() {
    let tokenizer = &TOKENIZERS[0];
    for (family, start, expected) in [
        ("qwen_json", "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"code\": \"a}é", "{\"code\": \"a}é"),
        (
            "qwen_xml",
            "</think><tool_call>\n<function=f>\n<parameter=code>\na\"é\n</para",
            "{\"code\": \"a\\\"é",
        ),
        ("llama", "{\"name\": \"f\", \"parameters\": {\"count\": 1", "{\"count\": 1"),
        (
            "mistral_list",
            "[TOOL_CALLS][{\"name\": \"f\", \"arguments\": {\"count\": 1}, \"id",
            "{\"count\": 1}",
        ),
        ("mistral_args", "[TOOL_CALLS]f[ARGS]{\"code\": \"a", "{\"code\": \"a"),
        ("gemma", "<|tool_call>call:f{code:<|\"|>a\"b", "{\"code\":\"a\\\"b"),
        ("harmony", "<|channel|>commentary to=functions.f<|message|>{\"code\":\"a", "{\"code\":\"a"),
        (
            "pairs",
            "</muse><use>f<k>count</k><v>1</v><k>code</k><v>a</v>b</v",
            "{\"count\": 1, \"code\": \"a</v>b",
        ),
        ("python", "<|code|>[f(tags=['a'], code='it's!", "{\"tags\": [\"a\"], \"code\": \"it's!"),
        ("keyed", " tools[{\"f\": {'code': 'a", "{\"code\": \"a"),
    ] {
        let mut stream =
            ReplyStream::new(tokenizer, &[], &[], &format(family, tokenizer, &chat_with_tools()), 0);
        let tokens = bytewise(tokenizer, start);
        let fragments: Vec<_> =
            tokens.iter().flat_map(|&token| stream.push(tokenizer, token).call_fragments).collect();
        assert!(
            fragments.len() > 1 && fragments.iter().all(|it| it.id == fragments[0].id && it.name == "f"),
            "{family}"
        );
        assert_eq!(fragments.into_iter().map(|fragment| fragment.arguments).collect::<String>(), expected);
    }
}

#[test]
fn xml_values_take_their_types_from_the_schema() {
    for (parameters, arguments) in [
        (vec![("count", "\n30\n"), ("code", "\n007\n")], json!({ "count": 30, "code": "007" })),
        (vec![("code", "\n  x\n\n")], json!({ "code": "  x\n" })),
        (
            vec![("code", "30"), ("tags", "[\"a\"]"), ("unit", "None")],
            json!({ "code": "30", "tags": ["a"], "unit": null }),
        ),
        (vec![("count", "many"), ("other", "True")], json!({ "count": "many", "other": true })),
    ] {
        let elements: String =
            parameters.iter().map(|(key, text)| format!("<parameter={key}>{text}</parameter>\n")).collect();
        let reply = format!("</think><tool_call>\n<function=f>\n{elements}</function>\n</tool_call>");
        assert_reads("qwen_xml", &reply, "", "", json!([["f", arguments]]));
    }
}

#[test]
fn gemma_strings_arrive_unchanged() {
    let text = "echo \"a,b}\"\n<tool_call|>\\n é";
    let reply = format!(
        "<|tool_call>call:f{{code:'{text}',tags:['{text}',''], x y:{{z:[1.5,true,None]}}}}<tool_call|>"
    );
    let arguments = json!({ "code": text, "tags": [text, ""], "x y": { "z": [1.5, true, null] } });
    assert_reads("gemma", &reply.replace('\'', "<|\"|>"), "", "", json!([["f", arguments]]));
}

#[test]
fn a_broken_call_becomes_content() {
    for (family, reply) in [
        ("qwen_json", "a\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"co"),
        ("qwen_json", "<tool_call>{\"name\": 3}</tool_call> b"),
        ("llama", "{\"name\": \"Ada\", \"parameters\": {}} is a person"),
        ("llama", "<|python_tag|>print(1)"),
        ("mistral_list", "[TOOL_CALLS][]"),
        ("mistral_args", "[TOOL_CALLS]f[ARGS]{\"a\": }"),
        ("gemma", "<|tool_call>call:f{code:<|\"|>a"),
        ("harmony", "<|channel|>commentary to=functions.f<|message|>{\"a\""),
        ("harmony", "<|channel|>analysis to=python<|message|>print(1)"),
        ("harmony", "<|channel|>final Hello"),
    ] {
        assert_reads(family, reply, "", reply, json!([]));
    }
    let call = "<tool_call>{\"name\": \"ping\"}</tool_call>";
    assert_eq!(parse("qwen_json", &Chat::new(vec![Message::user("Hi")]), call).text, call);
}

#[test]
fn stops_watch_only_the_content() {
    let tokenizer = &TOKENIZERS[0];
    let reply = "<think>\na\nb\n</think>\n\nc\nd<tool_call>{\"name\": \"ping\"}</tool_call>";
    let format = format("qwen_json", tokenizer, &chat_with_tools());
    let piece = read(tokenizer, &format, &["\nd".into()], &bytewise(tokenizer, reply));
    assert_eq!(
        piece,
        Piece { text: "c".into(), reasoning: "a\nb".into(), stop: Some("\nd".into()), ..Piece::default() }
    );
}

#[test]
fn no_jumble_of_markers_depends_on_how_it_is_cut() {
    let words = [
        "\n",
        " ",
        "é",
        "{",
        "}",
        "[",
        "]",
        "\"",
        "\\",
        "{\"name\": \"ping\"}",
        "<function=ping>",
        "</function>",
        "<parameter=a>",
        "</parameter>",
        "call:ping{}",
        "ping",
        "{}",
        "analysis",
        " to=functions.ping",
        "thought",
    ];
    for (seed, family) in (0..).zip(every_family()) {
        let markers = format(family, &TOKENIZERS[2], &chat_with_tools()).syntax.marker_texts();
        let markers = markers.iter().flat_map(|text| text.split_inclusive(['>', ']']));
        let words: Vec<&str> = markers.flat_map(|marker| [marker; 3]).chain(words).collect();
        for case in 0..40u64 {
            let word = |place: u64| words[random::draw(seed, case * 10 + place) as usize % words.len()];
            parse(family, &chat_with_tools(), &(0..10).map(word).collect::<String>());
        }
    }
}
