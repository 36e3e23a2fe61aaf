//! Requests that cannot be answered.

use super::*;

#[test]
fn an_overflow_is_a_400_with_both_counts_also_when_streamed() {
    let served = Served::with(|options| options.engine.context = Some(64));
    let body = json!({ "messages": [{ "role": "user", "content": "x".repeat(184) }], "stream": true });
    let error = served.post(CHAT, &body).refusal(400, &["200", "64"]);
    assert_eq!([&error["code"], &error["param"]], ["context_length_exceeded", "messages"]);
    assert_eq!(
        served.post("/v1/messages", &body).refusal(400, &["200", "64"])["type"],
        "invalid_request_error"
    );

    let filled = served.post(CHAT, &hello(json!({ "ignore_eos": true }))).json();
    assert_eq!(
        (&filled["choices"][0]["finish_reason"], &filled["usage"]["total_tokens"]),
        (&json!("length"), &json!(64))
    );
}

#[test]
fn errors_name_the_field() {
    let served = Served::new();
    let image =
        json!([{ "role": "user", "content": [{ "type": "image_url", "image_url": { "url": "data:," } }] }]);
    let bad_schema = json!({ "type": "json_schema", "json_schema": { "schema": { "type": "colour" } } });
    let chats = [
        (json!({ "messages": null }), "messages"),
        (json!({ "messages": image }), "messages[0].content[0].image_url.url"),
        (json!({ "temperature": "hot" }), "temperature"),
        (json!({ "top_p": 2 }), "top_p"),
        (json!({ "max_tokens": -7 }), "max_tokens"),
        (json!({ "seed": 0.5 }), "seed"),
        (json!({ "n": 0 }), "n"),
        (json!({ "n": 1_000_000 }), "n"),
        (json!({ "stop": ["a", 1] }), "stop[1]"),
        (json!({ "stop": "x".repeat(20_000) }), "stop"),
        (json!({ "logit_bias": [["x".repeat(200), 1]] }), "logit_bias"),
        (json!({ "top_logprobs": 3 }), "top_logprobs"),
        (json!({ "logit_bias": { "9999": 1 } }), "logit_bias"),
        (json!({ "logit_bias": { "-1": 1 } }), "logit_bias"),
        (json!({ "stream_options": { "include_usage": 1 } }), "stream_options.include_usage"),
        (json!({ "tool_choice": "required" }), "tool_choice"),
        (json!({ "grammar": "root ::= (" }), "grammar"),
        (json!({ "regex": "(" }), "regex"),
        (json!({ "regex": "a", "json_schema": {} }), "json_schema"),
        (json!({ "response_format": bad_schema }), "response_format"),
        (json!({ "mirostat": 2 }), "mirostat"),
        (json!({ "modalities": ["text", "audio"] }), "modalities"),
    ];
    let picture = json!([{ "role": "user", "content": [{ "type": "input_file" }] }]);
    let others = [
        ("/v1/completions", json!({ "prompt": "x", "suffix": "y" }), "suffix"),
        ("/v1/completions", json!({ "prompt": ["x", {}] }), "prompt[1]"),
        ("/v1/responses", json!({ "input": "x", "previous_response_id": "r" }), "previous_response_id"),
        ("/v1/responses", json!({ "input": picture }), "input[0].content[0].type"),
        ("/v1/responses", json!({ "input": "x", "tools": [{ "name": "f" }] }), "tools[0].type"),
        ("/completion", json!({}), "prompt"),
        ("/completion", json!({ "prompt": [1, -1] }), "prompt"),
        ("/completion", json!({ "prompt": "x", "tools": [{}] }), "tools"),
        ("/completion", json!({ "prompt": "x", "input_suffix": "y" }), "input_suffix"),
        ("/completion", json!({ "prompt": "x", "system_prompt": "y" }), "system_prompt"),
        ("/completion", json!({ "prompt": "x", "n": 2, "n_cmpl": 3 }), "n_cmpl"),
        ("/apply-template", hello(json!({ "chat_template": "x" })), "chat_template"),
        ("/apply-template", hello(json!({ "documents": [{}] })), "documents"),
        ("/detokenize", json!({ "tokens": [1, "x", 2] }), "tokens"),
        ("/detokenize", json!({ "tokens": [9999] }), "tokens"),
    ];
    for (path, body, field) in
        chats.map(|(fields, field)| (CHAT, hello(fields), field)).into_iter().chain(others)
    {
        for body in [streamed(&body), body] {
            assert_eq!(served.post(path, &body).refusal(400, &[field])["param"], field, "{body}");
        }
    }
    assert_eq!(served.metric("kv_pages_in_use"), 0);
}

#[test]
fn fields_without_effect_are_listed() {
    let served = Served::new();
    let harmless =
        hello(json!({ "max_tokens": 1, "model": "any", "user": "me", "mirostat": 0.0, "tools": null }));
    assert_eq!(served.post(CHAT, &harmless).header("x-sconce-ignored"), None);
    let answer = served.post(CHAT, &with(harmless, json!({ "temprature": 0, "é\n": 1 })));
    assert_eq!((answer.status, answer.header("x-sconce-ignored")), (200, Some("temprature, \\u{e9}\\n")));
}

#[test]
fn what_cannot_be_enforced_is_named_and_refused_only_if_strict() {
    let served = Served::new();
    let ask = |strict: bool| {
        let named =
            json!({ "name": "s", "strict": strict, "schema": { "type": "array", "uniqueItems": true } });
        let format = json!({ "type": "json_schema", "json_schema": named });
        let messages = json!([{ "role": "user", "content": "Hi", "id": 7 }]);
        served.post(CHAT, &json!({ "messages": messages, "max_tokens": 1, "response_format": format }))
    };
    let answer = ask(false);
    assert_eq!(
        (answer.status, answer.header("x-sconce-ignored")),
        (200, Some("messages.id, response_format.uniqueItems"))
    );
    ask(true).refusal(400, &["uniqueItems", "strict"]);
}

#[test]
fn bodies_are_limited_in_size_and_depth() {
    let served = Served::with(|options| options.max_body_bytes = 4000);
    let sized = |length: usize| format!(r#"{{"content":"{}"}}"#, "x".repeat(length - 14));
    let tokenize = |body: &str| served.send("POST", "/tokenize", &[], body);
    assert_eq!(tokenize(&sized(4000)).status, 200);
    for length in [4001, 20_000_000] {
        tokenize(&sized(length)).refusal(413, &[&length.to_string(), "4000", "--max-body"]);
    }
    let nested =
        |depth: usize| format!(r#"{{"content":"x","a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
    assert_eq!(tokenize(&nested(64)).status, 200);
    for depth in [65, 1900] {
        tokenize(&nested(depth)).refusal(400, &["nested", "64"]);
    }
    for body in ["", "{", "[]", "{\"content\":\"\\ud80\"}"] {
        assert_eq!(tokenize(body).refusal(400, &["JSON"])["code"], "invalid_json");
    }
}

#[test]
fn a_full_queue_gives_429_until_it_drains() {
    let served = Served::with(|options| {
        options.engine.sequences = 1;
        options.max_queue = 1;
        options.heartbeat = Duration::from_millis(20);
    });
    let body = streamed(&hello(json!({ "max_tokens": 2 })));
    served.steps.allow(0);
    let held = [(); 2].map(|()| {
        let mut connection = served.begin(CHAT, &body);
        connection.read_until(|received| received.contains("200 OK"));
        connection
    });
    let busy = served.post(CHAT, &body);
    assert_eq!(busy.refusal(429, &["--max-queue"])["type"], "rate_limit_error");
    assert_eq!(busy.header("retry-after"), Some("1"));
    served.steps.allow(UNLIMITED);
    assert!(held.into_iter().all(|connection| connection.read_to_end().contains("[DONE]")));
    assert_eq!(served.post(CHAT, &body).status, 200);
}

#[test]
fn a_prompt_far_over_the_context_is_not_counted_to_its_end() {
    let served = Served::with(|options| {
        (options.engine.context, options.pooling) = (Some(64), Some(sconce::Pooling::Last))
    });
    let messages = |role, text: &str| json!({ "messages": [{ "role": role, "content": text }] });
    // The second is so long that it is refused before the template sees it.
    for text in [40_000, 1_100_000].map(|length| "x".repeat(length)) {
        for (path, body) in [
            (CHAT, messages("user", &text)),
            ("/v1/messages", messages("assistant", &text)),
            ("/v1/responses", json!({ "input": text })),
            ("/v1/completions", json!({ "prompt": ["x", text] })),
            ("/completion", json!({ "prompt": [1, text] })),
        ] {
            served.post(path, &body).refusal(400, &["more than 32832 tokens", "context of 64"]);
        }
        served.post("/v1/embeddings", &json!({ "input": text })).refusal(400, &["more than the 64 tokens"]);
    }
    let counted = served.post("/v1/messages/count_tokens", &messages("user", &"x".repeat(40_000)));
    assert_eq!(counted.json()["input_tokens"], 40_016);
}

#[test]
fn bodies_are_limited_in_values() {
    let served = Served::new();
    let zeros = |count: usize| format!("[{}0]", "0,".repeat(count - 1));
    let send = |path, body: String| served.send("POST", path, &[], &body);
    assert_eq!(send("/tokenize", format!(r#"{{"content":"x","a":{}}}"#, zeros(131_071))).status, 200);
    for (path, field) in [("/tokenize", "a"), (CHAT, "messages"), ("/v1/responses", "input")] {
        send(path, format!(r#"{{"{field}":{}}}"#, zeros(131_072))).refusal(400, &["131072 JSON values"]);
    }
    send("/v1/embeddings", format!(r#"{{"input":[{}[]]}}"#, "[],".repeat(131_072)))
        .refusal(400, &["JSON values"]);
    send("/completion", format!(r#"{{"prompt":{}}}"#, zeros(200_000))).refusal(400, &["200000 tokens"]);

    let call = json!({ "id": "a", "function": { "name": "f", "arguments": format!(r#"{{"a":{}}}"#, zeros(70_000)) } });
    let calls = json!({ "messages": [{ "role": "assistant", "tool_calls": [call, call] }] });
    served.post(CHAT, &calls).refusal(400, &["131072 JSON values"]);

    let quoted = served.post(CHAT, &hello(json!({ "temperature": "hot".repeat(9999) })));
    assert!(quoted.refusal(400, &["temperature", "Use a number"])["message"].as_str().unwrap().len() < 2100);
}

#[test]
fn a_constraint_past_its_budget_is_refused() {
    let served = Served::new();
    let object = |count: usize| json!({ "properties": Value::from_iter((0..count).map(|name| (name.to_string(), true))) });
    // Each rule is twice as long as the next.
    let doubling: String = (0..17).map(|rule| format!("r{rule} ::= r{0} r{0}\n", rule + 1)).collect();
    for (field, constraint, cause) in [
        ("regex", json!("a".repeat(262_145)), "limit is 262144"),
        ("grammar", json!("#".repeat(262_145)), "limit is 262144"),
        ("json_schema", json!({ "const": "a".repeat(1 << 20) }), "limit is 1048576"),
        ("json_schema", object(2049), "2048 in an object"),
        ("json_schema", json!({ "prefixItems": vec![object(2000); 11] }), "20000 in all"),
        ("json_schema", json!({ "items": { "pattern": "(a|)".repeat(1025) } }), "1024 optional parts"),
        ("regex", json!("a?(b*c{0,2})".repeat(342)), "1024 optional parts"),
        ("grammar", json!(format!("root ::= r0\n{doubling}r17 ::= \"a\"?")), "1024 optional parts"),
    ] {
        assert_eq!(
            served.post(CHAT, &hello(json!({ field: constraint }))).refusal(400, &[cause])["param"],
            field
        );
    }
    let apart = json!({ "regex": "a?b".repeat(2000), "max_tokens": 2 });
    assert_eq!(served.post(CHAT, &hello(apart)).status, 200);
}

#[test]
fn tools_reach_an_applied_template_or_are_refused() {
    let body = hello(json!({ "tools": [{ "type": "function", "function": { "name": "f" } }] }));
    let prompt = Served::new().post("/apply-template", &body).json()["prompt"].take();
    assert_eq!(prompt, r#"tool {"name": "f"};user:Hi<end>assistant:"#);

    let mut options = ModelOptions::default();
    options.chat_template = Some("{{ messages[0].content }}".into());
    let served = Served::unloaded_on(&Model::from_files(tiny::files(), &options).unwrap(), |_| {});
    assert_eq!(served.post(CHAT, &body).refusal(400, &["would be lost"])["param"], "tools");
    assert_eq!(served.post("/apply-template", &body).header("x-sconce-ignored"), Some("tools"));
}
