//! Schemas as pydantic, zod and OpenAPI's generators write them. The verdicts are those of Python's `jsonschema`, or of
//! the generator where a keyword is its own.

use serde_json::json;

use super::families::*;
use super::grammars::{admits, grammar, ramble};
use super::*;
use crate::text::{Chat, Constraint, ReplyFormat, ToolChoice};

const ZOD_EMAIL: &str =
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$";
const PYDANTIC_DECIMAL: &str = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$";

/// Each case is a schema, the keywords that are not enforced, values that it takes, and values that it refuses.
#[track_caller]
fn assert_schemas(cases: Json) {
    let tokenizer = load("qwen2");
    for case in cases.as_array().unwrap() {
        let constraint = Constraint::JsonSchema(case[0].clone());
        assert_eq!(json!(constraint.unenforced_keywords().unwrap()), case[1], "{}", case[0]);
        for (values, expected) in [(&case[2], true), (&case[3], false)] {
            for value in values.as_array().unwrap() {
                let found =
                    admits(&tokenizer, &ReplyFormat::default(), Some(&constraint), &value.to_string());
                assert_eq!(found, expected, "{value} under {}", case[0]);
            }
        }
    }
}

fn text(keyword: &str, value: &str) -> Json {
    json!({ "type": "string", keyword: value })
}

#[test]
fn any_format_is_taken() {
    let format = |name| text("format", name);
    assert_schemas(json!([
        [format("uuid4"), [], ["3fa85f64-5717-4562-b3fc-2c963f66afa6"], ["3fa85f64-5717-1562-b3fc-2c963f66afa6"]],
        [format("date"), [], ["2024-02-29", "2000-02-29", "2023-12-31"], ["2023-02-29", "1900-02-29", "2024-04-31"]],
        [format("date-time"), [], ["2024-01-02T03:04:05.6+01:00"], ["2024-01-02T24:00:00Z"]],
        [format("duration"), [], ["P1Y2M", "PT5M", "P2W"], ["P", "PT"]],
        [format("email"), [], ["a.b+c@example.org"], ["a..b@example.org", "a@"]],
        [format("ipv6"), [], ["::", "::1", "fe80::1:2", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2:3"]],
        [format("uri"), [], ["https://a.org:80/b?c=d#e", "urn:a:b", "file:///a/b"], ["a/b", "http://a b"]],
        [format("uri-reference"), [], ["../a?b", "", "/", "https://a.org"], ["a b"]],
        [format("byte"), [], ["YWI="], ["YWI"]],
        [format("password"), [], ["any thing"], [1]],
        [{ "type": "string", "format": "cuid2", "pattern": "^[0-9a-z]+$" }, [], ["a1"], ["A"]],
        [format("color"), ["format"], ["any thing"], [1]],
        [{ "type": "integer", "format": "int32" }, [], [-2147483648i64, 2147483647], [2147483648i64]],
    ]));
}

#[test]
fn patterns_mean_what_they_do_in_javascript() {
    let pattern = |source| text("pattern", source);
    assert_schemas(json!([
        [{ "type": "string", "format": "email", "pattern": ZOD_EMAIL }, [], ["a.b@c.org"], [".a@c.org", "a..b@c.org"]],
        [pattern(PYDANTIC_DECIMAL), [], ["-1.50", ".5", "7"], ["", "-", "+.", "1e3"]],
        [pattern(r"^(?=.*[A-Z])(?=.*\d).{4,}$"), [], ["aB3é"], ["ab3d", "aBcd", "aB3"]],
        [pattern(r"^(?!\s*$).+"), [], [" é"], [" ", "\u{a0}"]],
        [pattern(r"^[\w-.[]+\/{id}\<[^]\u00e9$"), [], ["a-.[/{id}<\né"], ["a,/{id}<.é"]],
        [pattern(r"^(?<stop>a)b$|^c"), [], ["ab", "cd"], ["abd", "dc"]],
        [pattern(r"^\bab(?<!x)c$"), ["pattern"], ["abc"], ["ab"]],
        [pattern(r"^(a|b)\1$"), ["pattern"], ["aa"], [1]],
    ]));
}

#[test]
fn bounds_of_any_size_are_enforced() {
    assert_schemas(json!([
        [{ "type": "integer", "minimum": -9007199254740991i64, "maximum": 9007199254740991i64 }, [], [0, -7], [9007199254740992i64]],
        [{ "type": "integer", "minimum": 0, "maximum": u64::MAX }, [], [0, 1i64 << 62], [-1]],
        [{ "type": "integer", "minimum": i64::MIN, "maximum": i64::MAX }, [], [-5, 1i64 << 62], [0.5]],
        [{ "type": "number", "minimum": -f64::MAX, "maximum": f64::MAX }, [], [-2.5, 123456.75], ["1"]],
        [{ "type": "number", "minimum": 0, "exclusiveMinimum": true, "maximum": 1 }, [], [0.25, 1], [0, 1.5]],
        [{ "type": "number", "exclusiveMinimum": 1e-7, "multipleOf": 0.01 }, [], [0.25, 3], [0, 0.255]],
        [{ "type": "number", "multipleOf": 1e-7 }, [], [0.9999999], [0.99999999]],
        [{ "type": "number", "multipleOf": 1e-9 }, ["multipleOf"], [0.5], ["a"]],
        [{ "type": "string", "minLength": 1, "maxLength": 2147483647 }, [], ["a"], [""]],
        [{ "type": "array", "items": { "type": "null" }, "maxItems": 2147483647 }, [], [[], [null]], [[1]]],
    ]));
}

#[test]
fn names_sets_and_negations() {
    let number = json!({ "type": "integer" });
    let record =
        |names: Json| json!({ "type": "object", "propertyNames": names, "additionalProperties": number });
    let set = |items: Json| json!({ "type": "array", "items": items, "uniqueItems": true });
    assert_schemas(json!([
        [record(json!({ "type": "string" })), [], [{ "a": 1 }], [{ "a": "b" }]],
        [record(json!({ "enum": ["a", "b"] })), [], [{ "a": 1, "b": 2 }, {}], [{ "c": 1 }, { "a": "b" }]],
        [record(json!({ "pattern": "^x-" })), [], [{ "x-a": 1 }], [{ "a": 1 }]],
        [record(json!({ "maxLength": 2 })), [], [{ "ab": 1 }], [{ "abc": 1 }]],
        [record(json!({ "maxLength": 2, "pattern": "^a" })), ["propertyNames"], [{ "ab": 1 }], [{ "b": 1 }]],
        [{ "type": "object", "patternProperties": { "a": number, "b": number } }, ["patternProperties"], [{ "ab": 1 }], [1]],
        [{ "type": "object", "properties": { "a": {}, "b": {} }, "minProperties": 1 }, [], [{ "b": 1 }], [{}]],
        [{ "type": "object", "properties": { "a": {}, "b": {}, "c": {} }, "maxProperties": 2 }, ["maxProperties"], [{}], [1]],
        [set(json!({ "enum": ["a", "b", "c"] })), [], [[], ["c", "a"]], [["a", "b", "a"]]],
        [set(number.clone()), ["uniqueItems"], [[1, 2]], [["a"]]],
        [{ "anyOf": [{ "not": {} }, number] }, [], [1], ["a"]],
        [{ "not": { "type": ["null", "number"] } }, [], ["a", []], [null, 1]],
        [{ "type": "string", "not": { "enum": ["root", "ro"] } }, [], ["r", "roo", "roots", "é"], ["ro", "root"]],
        [{ "type": "string", "not": { "pattern": "ab" } }, [], ["ba", "aa"], ["xaaby"]],
        [{ "enum": [1, 2], "not": { "const": 2 } }, [], [1], [2]],
        [{ "type": "integer", "not": { "multipleOf": 2 } }, ["not"], [1], ["a"]],
        [{ "type": "object", "if": { "required": ["a"] }, "then": { "required": ["b"] } }, ["if"], [{}], [1]],
    ]));
}

#[test]
fn unions_and_references() {
    let pet = |kind: &str| json!({ "type": "object", "properties": { "kind": { "const": kind, "default": kind } } });
    let pets = json!({
        "$defs": { "Cat": pet("cat"), "Page[Dog]": pet("dog") },
        "oneOf": [{ "$ref": "#/$defs/Cat" }, { "$ref": "#/$defs/Page%5BDog%5D" }],
        "discriminator": { "propertyName": "kind" },
    });
    let list = json!({ "$id": "List", "type": "object", "properties": { "next": { "type": "object", "$ref": "List" } } });
    let openapi = json!({ "$ref": "#/components/schemas/A", "components": { "schemas": { "A": { "type": "string", "nullable": true } } } });
    assert_schemas(json!([
        [pets, [], [{ "kind": "cat" }, { "kind": "dog" }], [{}, { "kind": "cow" }]],
        [{ "oneOf": [{ "type": "string" }, { "type": "integer" }] }, [], ["a", 1], [null]],
        [{ "oneOf": [{ "type": "number" }, { "type": "integer" }] }, ["oneOf"], [1.5], [null]],
        [list, [], [{ "next": { "next": {} } }], [{ "next": 1 }]],
        [openapi, [], ["a", null], [1]],
        [{ "type": "array", "items": [{ "const": 1 }], "additionalItems": false }, [], [[1]], [[1, 2]]],
        [{ "allOf": [pet("cat"), { "properties": { "age": { "type": "integer" } } }] }, [], [{ "kind": "cat", "age": 1 }], [1]],
    ]));
}

#[test]
fn a_reply_never_enters_a_part_that_has_no_end() {
    let endless =
        json!({ "type": "object", "properties": { "a": { "$ref": "#/$defs/endless" } }, "required": ["a"] });
    let definitions = json!({ "endless": endless, "never": { "not": {} } });
    let properties = json!({ "a": { "$ref": "#/$defs/endless" }, "b": { "$ref": "#/$defs/never" } });
    let schema = json!({ "$defs": definitions, "type": "object", "properties": properties });
    let tokenizer = load("qwen2");
    let mut optional =
        grammar(&tokenizer, &ReplyFormat::default(), Some(&Constraint::JsonSchema(schema))).unwrap();
    optional.accept(id(&tokenizer, "{")).unwrap();
    assert!(!optional.allowed().unwrap().unwrap().allows(id(&tokenizer, "\"")));

    let required = Constraint::JsonSchema(json!({ "$defs": definitions, "$ref": "#/$defs/endless" }));
    assert_fails(required.unenforced_keywords().map(drop), ErrorKind::InvalidRequest, "no value");
}

#[test]
fn a_chain_of_references_is_refused_past_the_limit() {
    let tokenizer = load("qwen2");
    let chain = |length: usize| {
        let link = |index| json!({ "type": "object", "properties": { "x": { "$ref": format!("#/$defs/{}", index + 1) } } });
        let links = (0..length)
            .map(|index| (index.to_string(), link(index)))
            .chain([(length.to_string(), json!({}))]);
        let schema = json!({ "$defs": Json::from_iter(links), "$ref": "#/$defs/0" });
        grammar(&tokenizer, &ReplyFormat::default(), Some(&Constraint::JsonSchema(schema))).map(drop)
    };
    chain(120).unwrap();
    assert_fails(chain(1000), ErrorKind::InvalidRequest, "nested too deeply");
}

fn chat_with(parameters: Json, is_strict: bool) -> Chat {
    let function = json!({ "name": "f", "parameters": parameters, "strict": is_strict });
    let tools = vec![json!({ "type": "function", "function": function })];
    Chat { tools, tool_choice: ToolChoice::Named("f".into()), ..chat_with_tools() }
}

#[test]
fn every_syntax_of_calls_enforces_formats_and_patterns() {
    let [tokenizer, ..] = &tokenizers();
    let properties = json!({ "day": text("format", "date"), "code": text("pattern", "^(?!a)[ab]$|^c$"), "none": { "not": {} }, "sign": text("pattern", "^(?!a)[ab]$") });
    let mut chat = chat_with(json!({ "properties": properties, "required": ["day", "code", "sign"] }), false);
    chat.tools[0]["function"]["parameters"]["properties"]["code"]["maxLength"] = 9.into();
    for (seed, family) in (0..).zip(FAMILIES) {
        let arguments: Json =
            serde_json::from_str(&ramble(tokenizer, family, &chat, None, seed).calls[0].arguments).unwrap();
        let is_day = arguments["day"].as_str().unwrap().parse::<chrono::NaiveDate>().is_ok();
        let has_code = ["a", "b", "c"].iter().any(|code| arguments["code"] == *code);
        assert!(
            is_day && has_code && arguments["sign"] == "b" && arguments.get("none").is_none(),
            "{family}: {arguments}"
        );
    }
}

#[test]
fn only_a_strict_tool_is_refused_for_what_cannot_be_enforced() {
    let [tokenizer, ..] = &tokenizers();
    let parameters = json!({ "properties": { "tags": { "type": "array", "uniqueItems": true } } });
    let compile = |is_strict| {
        grammar(tokenizer, &format("qwen_json", tokenizer, &chat_with(parameters.clone(), is_strict)), None)
    };
    compile(false).unwrap();
    assert_fails(compile(true).map(drop), ErrorKind::InvalidRequest, "uniqueItems");
}
