//! The Responses and Messages APIs.

use super::*;

const HISTORY: &str = concat!(
    r#"tool {"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}};system:S<end>user:U<end>"#,
    r#"assistant:<think>R</think>T<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call><end>"#,
    "tool:2<end>user:V<end>assistant:",
);

fn parameters() -> Value {
    json!({ "properties": { "a": { "type": "integer" } } })
}

fn thinks_speaks_and_calls() -> Value {
    script(&["<think>", "hm", "</think>", "ok", "<tool_call>", tiny::CALL, "</tool_call>", "<end>"])
}

fn types(events: &[Value]) -> String {
    events.iter().map(|event| event["type"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

/// Equal log-probabilities mean equal prompts.
fn assert_prompt_is_history(served: &Served, body: Value) {
    let fields = json!({ "max_tokens": 1, "top_logprobs": 1, "cache_prompt": false });
    let reply = served.post("/v1/responses", &with(with(body, script(&["ok"])), fields)).json();
    let raw = json!({ "prompt": HISTORY, "n_predict": 1, "n_probs": 1, "cache_prompt": false });
    let expected = served.post("/completion", &with(raw, script(&["ok"]))).json();
    assert_eq!(reply["usage"]["input_tokens"], expected["tokens_evaluated"]);
    assert_eq!(reply["output"][0]["content"][0]["logprobs"], expected["completion_probabilities"]);
}

#[test]
fn response_items_become_turns() {
    let input = json!([
        { "role": "user", "content": "U" },
        { "type": "reasoning", "summary": [], "content": [{ "type": "reasoning_text", "text": "R" }] },
        { "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": "T" }] },
        { "type": "function_call", "call_id": "c", "name": "f", "arguments": "{\"a\":1}" },
        { "type": "function_call_output", "call_id": "c", "output": "2" },
        { "role": "user", "content": [{ "type": "input_text", "text": "V" }] },
    ]);
    let tools = json!([{ "type": "function", "name": "f", "parameters": parameters() }]);
    assert_prompt_is_history(&Served::new(), json!({ "instructions": "S", "input": input, "tools": tools }));
}

#[test]
fn message_blocks_become_turns() {
    let messages = json!([
        { "role": "user", "content": "U" },
        { "role": "assistant", "content": [
            { "type": "thinking", "thinking": "R", "signature": "" },
            { "type": "text", "text": "T" },
            { "type": "tool_use", "id": "c", "name": "f", "input": { "a": 1 } },
        ] },
        { "role": "user", "content": [
            { "type": "tool_result", "tool_use_id": "c", "content": [{ "type": "text", "text": "2" }] },
            { "type": "text", "text": "V" },
        ] },
    ]);
    let tools = json!([{ "name": "f", "input_schema": parameters() }]);
    let body = json!({ "system": [{ "type": "text", "text": "S" }], "messages": messages, "tools": tools });
    let served = Served::new();
    let tokens =
        served.post("/tokenize", &json!({ "content": HISTORY })).json()["tokens"].as_array().unwrap().len();
    assert_eq!(served.post("/v1/messages/count_tokens", &body).json()["input_tokens"], tokens);

    // Only the same tokens can be reused.
    served.post("/completion", &json!({ "prompt": HISTORY, "n_predict": 1 })).json();
    let usage = served.post("/v1/messages", &with(body, json!({ "max_tokens": 1 }))).json()["usage"].take();
    let [computed, cached] =
        ["input_tokens", "cache_read_input_tokens"].map(|name| usage[name].as_u64().unwrap());
    assert!(computed <= 32 && computed + cached == tokens as u64, "{usage}");
}

#[test]
fn a_response_streams_one_item_at_a_time() {
    let served = Served::new();
    let tools = json!([{ "type": "function", "name": "f", "parameters": parameters() }]);
    let body = with(thinks_speaks_and_calls(), json!({ "input": "Hi", "tools": tools }));
    let events = served.post("/v1/responses", &streamed(&body)).events();
    let expected = "created in_progress \
        output_item.added content_part.added reasoning_text.delta reasoning_text.done content_part.done output_item.done \
        output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done \
        output_item.added function_call_arguments.delta function_call_arguments.done output_item.done completed";
    assert_eq!(types(&events).replace("response.", ""), expected);
    assert!(events.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    for response in [&served.post("/v1/responses", &body).json(), &events[events.len() - 1]["response"]] {
        let found = ["0/content/0/text", "1/content/0/text", "2/name"]
            .map(|path| response.pointer(&format!("/output/{path}")).unwrap());
        assert_eq!(found, ["hm", "ok", "f"]);
    }
    let short = served.post("/v1/responses", &with(body, json!({ "max_output_tokens": 2 }))).json();
    assert_eq!(
        [&short["status"], &short["incomplete_details"]["reason"]],
        ["incomplete", "max_output_tokens"]
    );
}

#[test]
fn a_message_streams_one_block_at_a_time() {
    let served = Served::new();
    let body = hello(with(
        thinks_speaks_and_calls(),
        json!({ "tools": [{ "name": "f", "input_schema": parameters() }] }),
    ));
    let answer = served.post("/v1/messages", &streamed(&body));
    let block = "content_block_start content_block_delta content_block_stop ";
    assert_eq!(
        types(&answer.events()),
        format!("message_start {}message_delta message_stop", block.repeat(3))
    );
    assert!(answer.body.starts_with("event: message_start\n"));
    assert_eq!(joined(&answer.events(), "/delta/thinking"), "hm");

    let message = served.post("/v1/messages", &body).json();
    let content = &message["content"];
    assert_eq!(
        [&content[0]["thinking"], &content[1]["text"], &message["stop_reason"]],
        ["hm", "ok", "tool_use"]
    );
    assert_eq!(content[2]["input"], json!({ "a": 1 }));

    let stopped = served
        .post("/v1/messages", &hello(with(script(&["ok", "!"]), json!({ "stop_sequences": ["!"] }))))
        .json();
    assert_eq!([&stopped["stop_reason"], &stopped["stop_sequence"]], ["stop_sequence", "!"]);
}
