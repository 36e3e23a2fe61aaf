use serde_json::json;

use super::families::*;
use super::*;
use crate::random;
use crate::text::{Chat, Constraint, Grammar, Piece, ReplyFormat, ToolChoice};

/// Wider than the vocabulary, as logits often are.
const WIDTH: u32 = 1100;

pub(super) fn grammar(
    tokenizer: &Tokenizer,
    format: &ReplyFormat,
    constraint: Option<&Constraint>,
) -> Result<Grammar> {
    let end = [id(tokenizer, "</s>")];
    Grammar::new(tokenizer, WIDTH as usize, &end, format, constraint).map(Option::unwrap)
}

pub(super) fn admits(
    tokenizer: &Tokenizer,
    format: &ReplyFormat,
    constraint: Option<&Constraint>,
    text: &str,
) -> bool {
    let mut grammar = grammar(tokenizer, format, constraint).unwrap();
    let tokens = tokenizer.encode(&format!("{text}</s>"), &WITHOUT_BOS).unwrap();
    tokens
        .into_iter()
        .all(|token| grammar.allowed().unwrap().unwrap().allows(token) && grammar.accept(token).is_ok())
}

#[track_caller]
fn assert_language(constraint: Constraint, admitted: &[&str], refused: &[&str]) {
    let tokenizer = load("qwen2");
    for text in admitted.iter().chain(refused) {
        let found = admits(&tokenizer, &ReplyFormat::default(), Some(&constraint), text);
        assert_eq!(found, admitted.contains(text), "{text:?} under {constraint:?}");
    }
}

/// A model that picks among the allowed tokens at random, and likes those that lead towards an end.
pub(super) fn ramble(
    tokenizer: &Tokenizer,
    family: &str,
    chat: &Chat,
    constraint: Option<&Constraint>,
    seed: u64,
) -> Piece {
    ramble_in(tokenizer, &format(family, tokenizer, chat).under(constraint), constraint, seed)
}

pub(super) fn ramble_in(
    tokenizer: &Tokenizer,
    format: &ReplyFormat,
    constraint: Option<&Constraint>,
    seed: u64,
) -> Piece {
    let mut grammar = grammar(tokenizer, format, constraint).unwrap();
    let closers = ["</think>", "[/THINK]", "<channel|>", "<|end|>", "\"", "<|\"|>", "\n</parameter>", "</s>"];
    let own = format.syntax.marker_texts();
    let closers = closers.into_iter().chain(own.iter().map(String::as_str)).chain(["')", "</v></use>"]);
    let closers = Vec::from_iter(closers.map(|text| tokenizer.encode(text, &WITHOUT_BOS).unwrap()));
    let mut tokens = Vec::new();
    let mut planned = [].iter();
    for step in 0..5000 {
        let mask = grammar.allowed().unwrap().unwrap();
        let bits = random::draw(seed, step) as usize;
        if planned.len() == 0 && bits.is_multiple_of(2) {
            planned = closers[(bits >> 8) % closers.len()].iter();
        }
        let allowed: Vec<u32> = (0..WIDTH).filter(|&token| mask.allows(token)).collect();
        let token = planned.next().copied().filter(|&token| mask.allows(token)).unwrap_or_else(|| {
            planned = [].iter();
            allowed[(bits >> 16) % allowed.len()]
        });
        if token == id(tokenizer, "</s>") {
            return read(tokenizer, format, &[], &tokens);
        }
        grammar.accept(token).unwrap();
        tokens.push(token);
    }
    panic!("it never ended: {:?}", tokenizer.decode(&tokens));
}

#[track_caller]
pub(super) fn assert_valid_calls(piece: &Piece) {
    for call in &piece.calls {
        let arguments: serde_json::Map<String, Json> = serde_json::from_str(&call.arguments).unwrap();
        let is_tag = |value: &Json| value == "a" || value == "b";
        let is_valid = |(key, value): (&String, &Json)| match key.as_str() {
            "code" => value.as_str().is_some_and(|code| code.chars().count() <= 40),
            "count" => value.as_u64().is_some_and(|count| (1..=50).contains(&count)),
            "tags" => value.as_array().is_some_and(|tags| tags.len() <= 2 && tags.iter().all(is_tag)),
            key => key == "unit" && (value.is_null() || is_tag(value)),
        };
        let is_complete =
            if call.name == "f" { arguments.contains_key("count") } else { arguments.is_empty() };
        assert!(is_complete && arguments.iter().all(is_valid), "{piece:?}");
    }
}

#[test]
fn any_model_is_made_to_call() {
    for (seed, tokenizer) in (0..).zip(&tokenizers()) {
        for family in every_family() {
            let named = Chat { tool_choice: ToolChoice::Named("f".into()), ..chat_with_tools() };
            let required = Chat { tool_choice: ToolChoice::Required, ..chat_with_tools() };
            let single = Chat { parallel_tool_calls: false, ..required.clone() };
            for (case, (chat, most)) in
                (0..).zip([(&named, 1), (&named, 1), (&required, usize::MAX), (&single, 1)])
            {
                let piece = ramble(tokenizer, family, chat, None, seed * 10 + case);
                assert!(
                    piece.text.is_empty() && (1..=most).contains(&piece.calls.len()),
                    "{family}: {piece:?}"
                );
                assert!(*chat != named || piece.calls[0].name == "f");
                assert_valid_calls(&piece);
            }
        }
    }
}

#[test]
fn a_schema_binds_the_content_and_leaves_a_choice_of_calls() {
    let schema =
        json!({ "type": "object", "properties": { "name": { "type": "string" } }, "required": ["name"] });
    let constraint = Constraint::JsonSchema(schema);
    for (seed, tokenizer) in (0..).zip(&tokenizers()) {
        for (family, case) in every_family().flat_map(|family| (0..4).map(move |case| (family, case))) {
            let piece = ramble(tokenizer, family, &chat_with_tools(), Some(&constraint), seed * 10 + case);
            let is_valid = serde_json::from_str(&piece.text).is_ok_and(|json: Json| json["name"].is_string());
            assert!(
                if piece.calls.is_empty() { is_valid } else { piece.text.is_empty() },
                "{family}: {piece:?}"
            );
            assert_valid_calls(&piece);
        }
    }
}

/// How each family's models write a thought and a call.
const REPLIES: [(&str, &str, &str); 7] = [
    (
        "qwen_json",
        "<think>\nhm {\n</think>\n\n",
        "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"code\": \"a\", \"count\": 3}}\n</tool_call>",
    ),
    (
        "qwen_xml",
        "hm {\n</think>\n\n",
        "<tool_call>\n<function=f>\n<parameter=code>\na\nb\n</parameter>\n<parameter=count>\n3\n</parameter>\n</function>\n</tool_call>",
    ),
    ("llama", "", "{\"name\": \"f\", \"parameters\": {\"count\": 3, \"tags\": [\"a\"]}}"),
    ("mistral_list", "", "[TOOL_CALLS][{\"name\": \"f\", \"arguments\": {\"count\": 3}}]"),
    ("mistral_args", "[THINK]hm {[/THINK]", "[TOOL_CALLS]f[ARGS]{\"count\": 3}"),
    (
        "gemma",
        "<|channel>thought\nhm {<channel|>",
        "<|tool_call>call:f{count:3,tags:[<|\"|>a<|\"|>]}<tool_call|>",
    ),
    (
        "harmony",
        "<|channel|>analysis<|message|>hm {<|end|><|start|>assistant",
        "<|channel|>commentary to=functions.f <|constrain|>json<|message|>{\"count\": 3}",
    ),
];

#[test]
fn each_tool_choice_admits_what_models_write() {
    let object = Constraint::JsonSchema(json!({ "type": "object" }));
    for tokenizer in &tokenizers() {
        for (family, thought, call) in REPLIES {
            let channel = if family == "harmony" { "<|channel|>final<|message|>" } else { "" };
            let prose = format!("{channel}Hi <b>");
            let answer = format!("{channel}{{\"name\": 1}}");
            let check = |tool_choice, parallel_tool_calls, constraint, text: &str| {
                let format = format(
                    family,
                    tokenizer,
                    &Chat { tool_choice, parallel_tool_calls, ..chat_with_tools() },
                );
                admits(tokenizer, &format, constraint, &format!("{thought}{text}"))
            };
            let twice = format!("{call}{call}");
            let repeats = !matches!(family, "llama" | "mistral_list" | "harmony");
            for (choice, is_parallel, constraint, text, expected) in [
                (ToolChoice::Required, true, None, call, true),
                (ToolChoice::Required, true, None, &twice, repeats),
                (ToolChoice::Required, true, None, &prose, false),
                (ToolChoice::Named("ping".into()), true, None, call, false),
                (ToolChoice::None, true, None, call, false),
                (ToolChoice::None, true, None, &prose, true),
                (ToolChoice::Auto, false, None, call, true),
                (ToolChoice::Auto, false, None, &prose, true),
                (ToolChoice::Auto, false, None, &twice, false),
                (ToolChoice::Auto, true, Some(&object), call, true),
                (ToolChoice::Auto, true, Some(&object), &answer, true),
                (ToolChoice::Auto, true, Some(&object), &prose, false),
            ] {
                assert_eq!(
                    check(choice.clone(), is_parallel, constraint, text),
                    expected,
                    "{family} {choice:?} {text:?}"
                );
            }
        }
    }
}

#[test]
fn a_free_reply_has_no_grammar() {
    let [tokenizer, ..] = &tokenizers();
    for format in [ReplyFormat::default(), format("gemma", tokenizer, &chat_with_tools())] {
        assert!(Grammar::new(tokenizer, 1100, &[], &format, None).unwrap().is_none());
    }
}

#[test]
fn constrained_content_holds_no_token_that_would_be_dropped() {
    let [tokenizer, ..] = &tokenizers();
    let anything = Constraint::Regex("(?s).*".into());
    let mask =
        grammar(tokenizer, &ReplyFormat::default(), Some(&anything)).unwrap().allowed().unwrap().unwrap();
    let silent: Vec<u32> =
        (0..WIDTH + 9).filter(|&token| mask.allows(token) && !tokenizer.is_text(token)).collect();
    assert_eq!(silent, [id(tokenizer, "</s>")]);
}

#[test]
fn json_has_bounded_white_space_and_no_invented_keys() {
    let schema = json!({ "properties": { "a": { "type": "integer" } }, "type": "object" });
    let padded = format!("{{{}}}", " ".repeat(30));
    let refused = [&padded, "{\n\n\n}", "{\"b\": 1}", "{\"a\": 1.5}", "{\"a\": 1", ""];
    assert_language(Constraint::JsonSchema(schema), &["{}", "{\"a\":1}", "{\n  \"a\": -2\n}"], &refused);
}

#[test]
fn a_regex_matches_the_whole_content() {
    assert_language(
        Constraint::Regex(r"^\d+/(é|\/)\$$".into()),
        &["12/é$", "1//$"],
        &["12/", "٣/é$", "1/é$ "],
    );
    assert_language(Constraint::Regex(String::new()), &[""], &["a"]);
    assert_language(Constraint::Regex("a?".into()), &["", "a"], &["aa"]);
}

#[test]
fn gbnf_means_what_it_says_whatever_a_lexer_would_do() {
    let gbnf = |source: &str| Constraint::Gbnf(source.to_owned());
    assert_language(gbnf(r#"root ::= [a-z]+ "s""#), &["cats", "ss"], &["s", "cat"]);
    assert_language(gbnf(r#"root ::= [a-z]+ "s" | "(" root ")""#), &["((cats))", "ss"], &["(s)", "(cats"]);
    assert_language(gbnf("root ::= w w | \"(\" root \")\"\nw ::= [a-z]+"), &["(ab)", "abc"], &["(a)"]);
    assert_language(gbnf(r#"root ::= "a" "bd" | "abc" | "(" root ")""#), &["abd", "(abc)"], &["ab"]);
    assert_language(gbnf("root ::= \"a\" loop | \"ab\" loop*\nloop ::= \"(\" loop"), &["ab"], &["a"]);
    let list = "# nested\nroot ::= \"[\" (\n root | # either\n text )* \"]\"\r\ntext ::= \"'\" letter* \"'\"\nletter ::= [^'\\\\] |\n \"\\\\\" .";
    assert_language(gbnf(list), &["[]", "[['a ]é\\'b']'']"], &["['a]", "[a]"]);
    let counted = r#"root ::= [\x41-\u0043_-]{2} "\U0001F56F"{1,} ("\n" | ){0,2} "x"{0}"#;
    assert_language(gbnf(counted), &["A-🕯", "C_🕯🕯\n\n"], &["A🕯", "AD🕯", "AB🕯\n\n\n", "AB🕯x"]);
    assert_language(
        gbnf(r#"root ::= <think> !</think>* </think> "a""#),
        &["<think>b c</think>a"],
        &["<think>b", "a"],
    );
}

#[test]
fn bad_constraints_name_their_fault() {
    let tokenizer = load("qwen2");
    let gbnf = |source: &str| Constraint::Gbnf(source.to_owned());
    let chain: String = (0..5000).map(|index| format!("r{index} ::= r{}\n", index + 1)).collect();
    for (constraint, mention) in [
        (Constraint::JsonSchema(json!("object")), "not an object"),
        (Constraint::JsonSchema(json!({ "type": "lamp" })), "lamp"),
        (Constraint::JsonSchema(json!({ "$ref": "#/$defs/lamp" })), "lamp"),
        (Constraint::JsonSchema(json!(false)), "no value"),
        (Constraint::Regex("(a".into()), "unclosed group"),
        (Constraint::Regex("a\\".into()), "regular expression"),
        (gbnf(""), "no rule `root`"),
        (gbnf("root ::= \"a\" root"), "never end"),
        (gbnf("root ::= lamp"), "no rule `lamp`"),
        (gbnf("root ::= \"a\"\nb ::= [z-a]"), "line 2, column 12"),
        (gbnf("root ::= \"a"), "not closed"),
        (gbnf("root ::= \"a\"{3,2}"), "ascending"),
        (gbnf("root ::= <lamp>"), "`<lamp>`"),
        (gbnf(&format!("root ::= {}", "(".repeat(9999))), "too deeply"),
        (gbnf(&format!("root ::= r0\n{chain}r5000 ::= \"a\"")), "too deeply"),
    ] {
        let result = grammar(&tokenizer, &ReplyFormat::default(), Some(&constraint));
        assert_fails(result.map(drop), ErrorKind::InvalidRequest, mention);
    }
}
