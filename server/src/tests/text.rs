//! Text completions, embeddings and tokens.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use sconce::Pooling;

use super::*;

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

#[test]
fn an_echoed_prompt_has_the_scores_that_generating_it_gave() {
    let served = Served::new();
    let ask = |body| {
        served.post("/v1/completions", &with(json!({ "logprobs": 1 }), body)).json()["choices"][0].take()
    };
    let generated = ask(with(script(&["Ã", "©", "!"]), json!({ "prompt": "x", "max_tokens": 3 })));
    let echo = json!({ "prompt": "xé!", "max_tokens": 0, "echo": true });
    let echoed = ask(echo.clone());

    assert_eq!([&generated["text"], &echoed["text"]], ["é!", "xé!"]);
    let mut table = echoed["logprobs"].clone();
    assert_eq!(table["tokens"], json!(["x", "bytes:\\xc3", "bytes:\\xa9", "!"]));
    assert_eq!(table["text_offset"], json!([0, 1, 2, 2]));
    assert!(
        table["token_logprobs"].as_array_mut().unwrap().remove(0).is_null()
            && table["top_logprobs"][0].is_null()
    );
    let pairs =
        numbers(&table["token_logprobs"]).into_iter().zip(numbers(&generated["logprobs"]["token_logprobs"]));
    assert_eq!(
        pairs.filter(|(echoed, generated)| (echoed - generated).abs() < 1e-3 && *echoed < 0.0).count(),
        3
    );

    let chunks = served.post("/v1/completions", &streamed(&with(echo, json!({ "logprobs": 1 })))).events();
    assert_eq!(chunks[0]["choices"][0], echoed);
}

#[test]
fn choices_are_numbered_by_prompt_and_prompts_count_once() {
    let prompts = json!(["xy", [tiny::id("z")], [tiny::id("z"), "w"]]);
    let body = with(script(&["ok"]), json!({ "prompt": prompts, "n": 2, "max_tokens": 1, "echo": true }));
    let reply = Served::new().post("/v1/completions", &body).json();
    let texts: Vec<_> = (0..6).map(|index| &reply["choices"][index]["text"]).collect();
    assert_eq!(texts, ["xyok", "xyok", "zok", "zok", "zwok", "zwok"]);
    assert_eq!([&reply["usage"]["prompt_tokens"], &reply["usage"]["completion_tokens"]], [5, 6]);
}

#[test]
fn base64_embeddings_are_the_float_ones() {
    let served = Served::with(|options| options.pooling = Some(Pooling::Mean));
    let ask = |format| {
        served
            .post("/v1/embeddings", &json!({ "input": ["Hi", "Bye now"], "encoding_format": format }))
            .json()
    };
    let floats = ask("float");
    let packed = ask("base64");
    assert_eq!(floats["usage"]["prompt_tokens"], 9);
    assert_ne!(floats["data"][0]["embedding"], floats["data"][1]["embedding"]);
    for index in 0..2 {
        let vector = numbers(&floats["data"][index]["embedding"]);
        assert_eq!(vector.len(), 64);
        assert!((vector.iter().map(|number| number * number).sum::<f64>() - 1.0).abs() < 1e-5);
        let bytes = BASE64_STANDARD.decode(packed["data"][index]["embedding"].as_str().unwrap()).unwrap();
        assert_eq!(
            bytes,
            vector.iter().flat_map(|&number| (number as f32).to_le_bytes()).collect::<Vec<_>>()
        );
    }
    served
        .post("/v1/embeddings", &json!({ "input": "Hi", "dimensions": 65 }))
        .refusal(400, &["dimensions", "64"]);
    Served::new().post("/v1/embeddings", &json!({ "input": "Hi" })).refusal(400, &["--pooling"]);
}

#[test]
fn text_goes_to_tokens_and_back() {
    let served = Served::new();
    let tokens = |fields| {
        served.post("/tokenize", &with(json!({ "content": "é<end>" }), fields)).json()["tokens"].take()
    };
    let ids = ["Ã", "©", "<end>"].map(tiny::id);
    assert_eq!(tokens(json!({})), json!(ids));
    assert_eq!(tokens(json!({ "parse_special": false })).as_array().unwrap().len(), 7);
    let pieces = tokens(json!({ "with_pieces": true }));
    assert_eq!(
        [&pieces[0], &pieces[2]["piece"]],
        [&json!({ "id": ids[0], "piece": [0xc3] }), &json!("<end>")]
    );
    assert_eq!(served.post("/detokenize", &json!({ "tokens": ids })).json()["content"], "é<end>");
}

#[test]
fn a_lone_surrogate_becomes_the_replacement_character() {
    // Arguments are JSON of their own.
    let body = r#"{"\udc00": 1, "messages": [{
        "role": "assistant",
        "content": "a\ud83d \ude00\ud83d\ude00\\ud83d",
        "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{\"b\": \"\\ud83d\"}"}}]
    }]}"#;
    let prompt = Served::new().send("POST", "/apply-template", &[], body).json()["prompt"].take();
    let call = "<tool_call>{\"name\": \"f\", \"arguments\": {\"b\": \"\u{fffd}\"}}</tool_call>";
    assert_eq!(prompt, format!("assistant:a\u{fffd} \u{fffd}😀\\ud83d{call}<end>assistant:"));
}
