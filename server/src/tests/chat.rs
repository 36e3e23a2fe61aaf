//! Chat completions.

use super::*;

#[test]
fn content_arrays_render_as_strings_do_in_every_role() {
    let served = Served::new();
    let conversation = |content: Value| {
        let roles = ["system", "user", "assistant", "tool", "user", "assistant"];
        json!({ "messages": roles.map(|role| json!({ "role": role, "content": content })), "max_tokens": 1 })
    };
    let expected = "system:Hi<end>user:Hi<end>assistant:Hi<end>tool:Hi<end>user:Hi<end>assistant:Hi";
    for body in [json!("Hi"), json!([{ "type": "text", "text": "Hi" }])].map(conversation) {
        assert_eq!(served.post("/apply-template", &body).json()["prompt"], expected);
        assert_eq!(
            served.post(CHAT, &body).json()["usage"]["prompt_tokens"],
            expected.replace("<end>", "|").len()
        );
    }
}

#[test]
fn max_completion_tokens_counts_reasoning() {
    let served = Served::new();
    let body = with(script(&["<think>", "hm", "!", "</think>", "ok"]), json!({ "max_completion_tokens": 3 }));
    let reply = served.post(CHAT, &hello(body)).json();
    assert_eq!(reply["usage"]["completion_tokens"], 3);
    assert_eq!(reply["choices"][0]["finish_reason"], "length");
    assert_eq!(reply["choices"][0]["message"]["reasoning_content"], "hm!");
    assert_eq!(reply["choices"][0]["message"]["content"], "");
}

#[test]
fn the_usage_chunk_comes_only_when_asked_for() {
    let served = Served::new();
    let body = streamed(&hello(script(&["ok", "!", "<end>"])));
    let plain = served.post(CHAT, &body).events();
    let [chunks @ .., last, done] = &plain[..] else { panic!("{plain:?}") };
    assert_eq!(done, "[DONE]");
    assert!(
        chunks.iter().chain([last]).all(|chunk| chunk["usage"].is_null() && chunk["choices"][0].is_object())
    );
    assert_eq!(
        (&last["choices"][0]["finish_reason"], &last["timings"]["predicted_n"]),
        (&json!("stop"), &json!(3))
    );

    let counted =
        served.post(CHAT, &with(body, json!({ "stream_options": { "include_usage": true } }))).events();
    let [chunks @ .., last, done] = &counted[..] else { panic!("{counted:?}") };
    assert_eq!((done, &last["choices"], chunks.len()), (&json!("[DONE]"), &json!([]), plain.len() - 1));
    assert!(chunks.iter().all(|chunk| chunk["usage"].is_null()));
    let counts = ["prompt_tokens", "completion_tokens", "total_tokens"].map(|name| &last["usage"][name]);
    assert_eq!(counts, [18, 3, 21]);
}

#[test]
fn spacing_is_the_same_in_every_protocol_streamed_or_not() {
    const TEXT: &str = "Hi. \n\n\n\nA  b";
    let served = Served::new();
    // The bias keeps it from reasoning first, which no constraint binds.
    let forced = json!({ "regex": r"Hi\. \n{4}A  b", "logit_bias": [["H", 100]] });
    for (path, prompt, whole, piece) in [
        (CHAT, hello(json!({})), "/choices/0/message/content", "/choices/0/delta/content"),
        ("/v1/completions", json!({ "prompt": "x" }), "/choices/0/text", "/choices/0/text"),
        ("/completion", json!({ "prompt": "x" }), "/content", "/content"),
        ("/v1/responses", json!({ "input": "x" }), "/output/0/content/0/text", "/delta"),
        ("/v1/messages", hello(json!({})), "/content/0/text", "/delta/text"),
    ] {
        let body = with(prompt, forced.clone());
        assert_eq!(served.post(path, &body).json().pointer(whole).unwrap(), TEXT, "{path}");
        assert_eq!(joined(&served.post(path, &streamed(&body)).events(), piece), TEXT, "{path}");
    }
}

#[test]
fn reasoning_text_and_calls_arrive_apart() {
    let served = Served::new();
    let reply =
        script(&["<think>", "hm", "</think>", "ok", "<tool_call>", tiny::CALL, "</tool_call>", "<end>"]);
    let function = json!({ "name": "f", "parameters": { "properties": { "a": { "type": "integer" } } } });
    let body = hello(with(reply, json!({ "tools": [{ "type": "function", "function": function }] })));

    let choice = served.post(CHAT, &body).json()["choices"][0].take();
    let chunks = served.post(CHAT, &streamed(&body)).events();
    for (field, expected) in
        [("reasoning_content", "hm"), ("content", "ok"), ("tool_calls/0/function/name", "f")]
    {
        assert_eq!(choice.pointer(&format!("/message/{field}")).unwrap(), expected);
        assert_eq!(joined(&chunks, &format!("/choices/0/delta/{field}")), expected);
    }
    let arguments = joined(&chunks, "/choices/0/delta/tool_calls/0/function/arguments");
    assert_eq!(choice["message"]["tool_calls"][0]["function"]["arguments"], arguments);
    assert_eq!(serde_json::from_str::<Value>(&arguments).unwrap(), json!({ "a": 1 }));
    assert_eq!(choice["finish_reason"], "tool_calls");
    assert_eq!(joined(&chunks, "/choices/0/finish_reason"), "tool_calls");
}

#[test]
fn every_protocols_schema_binds_the_reply() {
    let served = Served::new();
    let schema = json!({
        "type": "object", "properties": { "a": { "enum": [7] } }, "required": ["a"], "additionalProperties": false,
    });
    let format = json!({ "type": "json_schema", "schema": schema });
    let nested = json!({ "type": "json_schema", "json_schema": { "name": "n", "schema": schema } });
    let unspaced = json!({ "logit_bias": [[" ", -50], ["\n", -50], ["{", 50]], "seed": 1 });
    for (path, body, pointer) in [
        (CHAT, hello(json!({ "response_format": nested })), "/choices/0/message/content"),
        ("/v1/responses", json!({ "input": "x", "text": { "format": format } }), "/output/0/content/0/text"),
        ("/v1/messages", hello(json!({ "output_config": { "format": format } })), "/content/0/text"),
        ("/completion", json!({ "prompt": "x", "json_schema": schema }), "/content"),
        ("/completion", json!({ "prompt": "x", "grammar": r#"root ::= "{\"a\":" [7] "}""# }), "/content"),
    ] {
        let text = joined(&[served.post(path, &with(body, unspaced.clone())).json()], pointer);
        assert_eq!(serde_json::from_str::<Value>(&text).ok(), Some(json!({ "a": 7 })), "{path}: {text}");
    }
}

#[test]
fn logprobs_carry_the_bytes_of_split_characters() {
    let served = Served::new();
    let fields = json!({ "logprobs": true, "top_logprobs": 2, "max_tokens": 2 });
    let body = hello(with(script(&["Ã", "©"]), fields));
    let choice = served.post(CHAT, &body).json()["choices"][0].take();
    assert_eq!(choice["message"]["content"], "é");
    let entries = choice["logprobs"]["content"].as_array().unwrap();
    assert_eq!(entries.iter().map(|entry| &entry["bytes"][0]).collect::<Vec<_>>(), [0xc3, 0xa9]);
    assert!(entries.iter().all(|entry| entry["top_logprobs"].as_array().unwrap().len() == 2));
    let chunks = served.post(CHAT, &streamed(&body)).events();
    let pieces = chunks.iter().filter_map(|chunk| chunk.pointer("/choices/0/logprobs/content/0"));
    assert!(pieces.eq(entries));
}

#[test]
fn a_repeated_prompt_reports_its_cached_tokens() {
    let served = Served::new();
    let body = json!({ "messages": [{ "role": "user", "content": "x".repeat(100) }], "max_tokens": 4, "temperature": 0 });
    let uncached = with(body.clone(), json!({ "cache_prompt": false }));
    let replies = [&body, &body, &uncached].map(|body| served.post(CHAT, body).json());
    let cached = replies
        .each_ref()
        .map(|reply| reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap());
    assert!(cached[0] == 0 && cached[1] >= 96 && cached[2] == 0, "{cached:?}");
    assert_eq!(replies[1]["timings"]["prompt_n"], 116 - cached[1]);
    assert_eq!(replies[0]["choices"], replies[1]["choices"]);
}
