//! What coding agents and editors send, and look for.

use super::*;

fn function(name: &str) -> Value {
    json!({ "type": "function", "name": name, "parameters": { "type": "object", "properties": {} } })
}

fn body(answer: &Answer) -> Value {
    serde_json::from_str(&answer.body).unwrap()
}

#[test]
fn an_overflow_has_the_words_by_which_clients_compact() {
    let served = Served::with(|options| options.engine.context = Some(32));
    let long = json!({ "messages": [{ "role": "user", "content": "x".repeat(84) }] });
    let words = ["maximum context length is 32 tokens", "exceeds the available context size"];
    let error = served.post(CHAT, &long).refusal(400, &words);
    let found = ["code", "type", "n_prompt_tokens", "n_ctx"].map(|name| error[name].clone());
    assert_eq!(json!(found), json!(["context_length_exceeded", "exceed_context_size_error", 100, 32]));
    served.post("/v1/messages", &long).refusal(400, &["prompt is too long: 100 tokens > 31 maximum"]);
}

#[test]
fn a_request_may_be_as_long_as_the_model_was_trained_for() {
    let served = Served::with(|options| options.engine.first_pool_tokens = 32);
    assert_eq!(served.get("/props").json()["default_generation_settings"]["n_ctx"], MODEL.context_length());
    let pages = served.metric("kv_pages");
    let body = json!({ "prompt": vec![1; 200], "max_tokens": 1 });
    assert_eq!(served.post("/v1/completions", &body).json()["usage"]["prompt_tokens"], 200);
    assert!(served.metric("kv_pages") > pages);
}

#[test]
fn codexs_tools_are_called_by_their_own_names() {
    let served = Served::with(|options| options.engine.context = Some(512));
    let custom = json!({ "type": "custom", "name": "patch", "format": { "type": "grammar", "definition": "start: X" } });
    let notes = json!({ "type": "namespace", "name": "mcp__notes__", "tools": [function("find")] });
    let call = |choice: Value, more: Value| {
        let bias = json!([[tiny::id("\""), 50], [tiny::id("<tool_call>"), 30], [tiny::id("}"), 20]]);
        let tools = json!([notes, custom, { "type": "web_search" }]);
        let body =
            json!({ "input": "Hi", "tools": tools, "tool_choice": choice, "logit_bias": bias, "seed": 1 });
        served.post("/v1/responses", &with(body, more))
    };
    let answer = call(json!({ "type": "function", "name": "find", "namespace": "mcp__notes__" }), json!({}));
    let item = &answer.json()["output"][0];
    assert_eq!(
        json!([item["type"], item["namespace"], item["name"]]),
        json!(["function_call", "mcp__notes__", "find"])
    );
    assert_eq!(answer.header("x-sconce-ignored"), Some("tools.format, tools.web_search"));

    let events = call(json!({ "type": "custom", "name": "patch" }), json!({ "stream": true })).events();
    let item = &events.last().unwrap()["response"]["output"][0];
    assert_eq!(json!([item["type"], item["name"], item["input"]]), json!(["custom_tool_call", "patch", ""]));
    assert!(joined(&events, "/type").contains("custom_tool_call_input.done"));

    let tokens = |input: Value| served.post("/v1/responses/input_tokens", &json!({ "input": input })).json();
    let as_custom = json!([
        { "type": "custom_tool_call", "call_id": "1", "namespace": "a", "name": "b", "input": "x" },
        { "type": "custom_tool_call_output", "call_id": "1", "output": "done" },
    ]);
    let as_function = json!([
        { "type": "function_call", "call_id": "1", "name": "a__b", "arguments": r#"{"input":"x"}"# },
        { "type": "function_call_output", "call_id": "1", "output": "done" },
    ]);
    assert_eq!(tokens(as_custom), tokens(as_function));
}

#[test]
fn claude_codes_changing_line_keeps_the_prefix_and_its_blocks_are_read() {
    let served = Served::new();
    let usage = |checksum: &str| {
        let line = format!("x-anthropic-billing-header: cc_version=2; cch={checksum};");
        let system =
            json!([{ "type": "text", "text": line }, { "type": "text", "text": "Be brief. ".repeat(12) }]);
        served.post("/v1/messages", &hello(json!({ "system": system, "max_tokens": 1 }))).json()["usage"]
            .take()
    };
    assert_eq!(usage("1a2b3")["cache_read_input_tokens"], 0);
    assert!(usage("9f8e7")["cache_read_input_tokens"].as_u64().unwrap() >= 128);

    let count = |block: Value| {
        let result = json!({ "type": "tool_result", "tool_use_id": "1", "content": [block] });
        let messages = json!([{ "role": "user", "content": [result] }]);
        served.post("/v1/messages/count_tokens", &json!({ "messages": messages })).json()
    };
    let as_text = count(json!({ "type": "text", "text": "The tool `f` is available." }));
    assert_eq!(count(json!({ "type": "tool_reference", "tool_name": "f" })), as_text);
    assert_eq!(
        count(json!({ "type": "tool_addition", "tool": { "type": "tool_reference", "name": "f" } })),
        as_text
    );
}

#[test]
fn arguments_stream_in_several_parts() {
    let served = Served::new();
    let schema = json!({ "properties": { "a": { "const": "lamp oil" } }, "required": ["a"], "additionalProperties": false });
    let fields = json!({ "stream": true, "seed": 1, "logit_bias": [[tiny::id("<tool_call>"), 50]] });
    let tools = json!([{ "type": "function", "function": { "name": "f", "parameters": schema } }]);
    let choice = json!({ "type": "function", "function": { "name": "f" } });
    let chat = hello(with(fields.clone(), json!({ "tools": tools, "tool_choice": choice })));
    let tools = json!([{ "name": "f", "input_schema": schema }]);
    let messages =
        hello(with(fields, json!({ "tools": tools, "tool_choice": { "type": "tool", "name": "f" } })));
    for (path, body, pointer) in [
        (CHAT, chat, "/choices/0/delta/tool_calls/0/function/arguments"),
        ("/v1/messages", messages, "/delta/partial_json"),
    ] {
        let events = served.post(path, &body).events();
        assert!(events.iter().filter(|event| event.pointer(pointer).is_some()).count() > 5, "{path}");
        assert_eq!(
            serde_json::from_str::<Value>(&joined(&events, pointer)).unwrap(),
            json!({ "a": "lamp oil" })
        );
    }
}

#[test]
fn reasoning_ends_at_its_budget_and_goes_where_it_is_asked() {
    let served = Served::new();
    let thinks = script(&["<think>", "X", "Y", "Z", "ok", "<end>"]);
    let reply = |fields: Value| {
        let message =
            served.post(CHAT, &hello(with(thinks.clone(), fields))).json()["choices"][0]["message"].take();
        json!([message["reasoning_content"], message["content"]])
    };
    // The marker that is written for the model takes a place in the script's window.
    let budget = |tokens| json!({ "reasoning_budget_tokens": tokens, "repeat_last_n": 7 });
    assert_eq!(reply(json!({})), json!(["XYZok", ""]));
    assert_eq!(reply(budget(2)), json!(["XY", "Zok"]));
    assert_eq!(reply(budget(0)), json!([null, "XYZok"]));
    assert_eq!(
        reply(with(budget(2), json!({ "reasoning_format": "none" }))),
        json!([null, "<think>XY</think>Zok"])
    );
    assert_eq!(
        reply(with(budget(2), json!({ "reasoning_format": "deepseek-legacy" }))),
        json!(["XY", "<think>XY</think>Zok"])
    );

    let thinking = json!({ "thinking": { "type": "enabled", "budget_tokens": 1 }, "repeat_last_n": 7 });
    let content = served.post("/v1/messages", &hello(with(thinks, thinking))).json()["content"].take();
    assert_eq!(json!([content[0]["thinking"], content[1]["text"]]), json!(["X", "YZok"]));
}

#[test]
fn progress_counts_from_the_cached_part_to_the_whole_prompt() {
    let served = Served::with(|options| {
        options.engine.batch_tokens = 32;
        options.engine.sequences = 1;
    });
    let read = |length: usize| {
        let body =
            json!({ "prompt": vec![1; length], "n_predict": 1, "stream": true, "return_progress": true });
        let events = served.post("/completion", &body).events();
        Vec::from_iter(events.iter().filter_map(|event| event["prompt_progress"]["processed"].as_u64()))
    };
    assert_eq!(read(64), [0, 32, 64]);
    assert_eq!(read(100), [64, 96, 100]);
}

#[test]
fn llama_servers_other_fields_and_routes_answer() {
    let served = Served::new();
    let complete =
        |fields| served.post("/completion", &with(json!({ "prompt": "Hi", "n_predict": 1 }), fields));
    let after =
        complete(json!({ "n_probs": 9, "post_sampling_probs": true, "top_k": 3, "samplers": ["top_k"] }))
            .json();
    let chances = after["completion_probabilities"][0]["top_probs"].as_array().unwrap();
    let total: f64 = chances.iter().map(|chance| chance["prob"].as_f64().unwrap()).sum();
    assert!(chances.len() == 3 && (total - 1.0).abs() < 1e-5, "{after}");
    let few = json!({ "prompt": { "prompt_string": "Ho" }, "response_fields": ["prompt", "generation_settings/n_predict"] });
    assert_eq!(complete(few).json(), json!({ "prompt": "Ho", "generation_settings/n_predict": 1 }));
    assert_eq!(served.post("/chat/completions/input_tokens", &hello(json!({}))).json()["input_tokens"], 18);
    assert!(served.get("/metrics").body.contains("\nllamacpp:tokens_predicted_total 2\n"));
    assert_eq!(
        served.post(CHAT, &hello(json!({ "store": true, "max_tokens": 1 }))).header("x-sconce-ignored"),
        Some("store")
    );

    let verbose = served.post(CHAT, &hello(json!({ "verbose": true, "max_tokens": 0 }))).json();
    assert_eq!(verbose["__verbose"]["prompt"], "user:Hi<end>assistant:");

    let infill = served.post("/infill", &json!({ "input_prefix": "a", "input_suffix": "b" }));
    assert_eq!((infill.status, &body(&infill)["error"]["code"]), (400, &json!("unsupported_parameter")));

    served.steps.allow(2);
    let _running = served.begin(CHAT, &hello(json!({ "ignore_eos": true })));
    wait_until(|| served.get("/slots").json()[0]["is_processing"] == true);
    assert_eq!(served.get("/slots").json()[1]["is_processing"], false);
}
