//! Ollama's routes. Its own client is in tests/clients.

use super::*;

/// Ollama has no `logit_bias`, but the server's fields work beside its own.
fn scripted(tokens: &[&str], fields: Value) -> Value {
    with(with(script(tokens), json!({ "model": "any" })), fields)
}

fn lines(answer: &Answer) -> Vec<Value> {
    assert_eq!(answer.header("content-type"), Some("application/x-ndjson"), "{}", answer.body);
    answer.body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_chat_streams_lines_by_default_with_thinking_and_whole_calls() {
    let served = Served::new();
    let tools = json!([{ "type": "function", "function": { "name": "f" } }]);
    let tokens = ["<think>", "hm", "</think>", "ok", "<tool_call>", tiny::CALL, "</tool_call>", "<end>"];
    let body = hello(scripted(&tokens, json!({ "tools": tools })));
    let parts = lines(&served.post("/api/chat", &body));
    assert_eq!([joined(&parts, "/message/thinking"), joined(&parts, "/message/content")], ["hm", "ok"]);
    assert_eq!(joined(&parts, "/message/tool_calls/0/function/name"), "f");
    assert_eq!(
        parts.iter().map(|part| part["done"] == true).collect::<Vec<_>>(),
        [false, false, false, true]
    );

    let whole = served.post("/api/chat", &with(body, json!({ "stream": false }))).json();
    assert_eq!(whole["message"]["tool_calls"][0]["function"]["arguments"], json!({ "a": 1 }));
    assert_eq!((&whole["done_reason"], &whole["eval_count"]), (&json!("stop"), &json!(8)));
}

#[test]
fn options_and_format_act_as_the_servers_fields() {
    let served = Served::new();
    let options = json!({ "seed": 3, "temperature": 1.5, "top_k": 9, "num_predict": 12, "num_ctx": 99 });
    let answer = served.post("/api/chat", &hello(json!({ "stream": false, "options": options })));
    let same = hello(json!({ "seed": 3, "temperature": 1.5, "top_k": 9, "max_tokens": 12 }));
    assert_eq!(answer.json()["message"]["content"], contents(&served.post(CHAT, &same))[0]);
    assert_eq!(answer.header("x-sconce-ignored"), Some("options.num_ctx"));

    let body = hello(json!({ "stream": false, "think": false, "format": { "enum": ["yes"] } }));
    assert_eq!(served.post("/api/chat", &body).json()["message"]["content"], r#""yes""#);
}

#[test]
fn generate_applies_the_template_unless_raw_and_goes_on_from_a_context() {
    let served = Served::new();
    let generate = |fields| {
        let body = with(json!({ "prompt": "Hi", "stream": false }), fields);
        served.post("/api/generate", &scripted(&["ok", "<end>"], body)).json()
    };
    let first = generate(json!({}));
    let text = |ids: &Value| served.post("/detokenize", &json!({ "tokens": ids })).json()["content"].take();
    assert_eq!(text(&first["context"]), "user:Hi<end>assistant:ok<end>");
    let second = generate(json!({ "context": first["context"], "system": "S" }));
    assert_eq!(
        text(&second["context"]),
        "user:Hi<end>assistant:ok<end>system:S<end>user:Hi<end>assistant:ok<end>"
    );
    assert_eq!(generate(json!({ "raw": true }))["prompt_eval_count"], 2);
}

#[test]
fn embeddings_are_openais_and_are_cut_by_default() {
    let served = Served::with(|options| {
        options.pooling = Some(sconce::Pooling::Mean);
        options.engine.context = Some(32);
    });
    let expected =
        served.post("/v1/embeddings", &json!({ "input": "ab" })).json()["data"][0]["embedding"].take();
    assert_eq!(served.post("/api/embed", &json!({ "input": "ab" })).json()["embeddings"][0], expected);
    assert_eq!(served.post("/api/embeddings", &json!({ "prompt": "ab" })).json()["embedding"], expected);
    assert_eq!(served.post("/embeddings", &json!({ "content": "ab" })).json()[0]["embedding"][0], expected);
    let long = json!({ "input": ["x".repeat(99)] });
    assert_eq!(served.post("/api/embed", &long).json()["prompt_eval_count"], 32);
    assert_eq!(served.post("/api/embed", &with(long, json!({ "truncate": false }))).status, 400);
}

#[test]
fn a_model_is_shown_with_its_capabilities_and_errors_are_plain_texts() {
    let served = Served::new();
    let shown = served.post("/api/show", &json!({ "name": "any" })).json();
    assert_eq!(shown["capabilities"], json!(["completion", "tools", "thinking"]));
    assert_eq!(shown["model_info"]["llama.context_length"], MODEL.context_length());
    assert_eq!(served.get("/api/tags").json()["models"][0]["name"], "llama");

    let answer = served.post("/api/generate", &json!({ "prompt": "Hi", "images": ["AA=="] }));
    let error: Value = serde_json::from_str(&answer.body).unwrap();
    assert!(answer.status == 400 && error["error"].as_str().unwrap().contains("`images[0]`"), "{error}");
}
