//! Seeds, biases and stops.

use std::collections::HashSet;

use super::*;

fn hot(fields: Value) -> Value {
    let markers = ["<end>", "<think>"].map(|marker| (tiny::id(marker), false));
    hello(with(json!({ "temperature": 1.5, "min_p": 0, "max_tokens": 32, "logit_bias": markers }), fields))
}

fn distinct(texts: impl IntoIterator<Item = String>) -> usize {
    texts.into_iter().collect::<HashSet<_>>().len()
}

#[test]
fn fresh_servers_give_fresh_text() {
    for seed in [json!(null), json!(-1), json!(u32::MAX)] {
        let texts = (0..2).flat_map(|_| contents(&Served::new().post(CHAT, &hot(json!({ "seed": seed })))));
        assert_eq!(distinct(texts), 2, "{seed}");
    }
}

#[test]
fn the_reported_seed_repeats_every_choice() {
    let served = Served::new();
    let first = served.post(CHAT, &hot(json!({ "n": 2 })));
    let seed = first.json()["seed"].as_u64().unwrap();
    assert!(seed < 1 << 53);
    assert_eq!(contents(&served.post(CHAT, &hot(json!({ "n": 2, "seed": seed })))), contents(&first));
}

#[test]
fn rows_of_a_batch_draw_their_own_numbers() {
    let served = Served::new();
    // Neither can finish until both are in the engine.
    served.steps.allow(0);
    let connections = [(); 2].map(|()| served.begin(CHAT, &streamed(&hot(json!({})))));
    wait_until(|| {
        served.steps.allow(1);
        served.metric("sequences_accepted_total") == 2
    });
    served.steps.allow(UNLIMITED);
    let text =
        |connection: Connection| joined(&events(&connection.read_to_end()), "/choices/0/delta/content");
    assert_eq!(distinct(connections.map(text)), 2);

    let body = hot(json!({ "n": 3, "seed": 7 }));
    let whole = contents(&served.post(CHAT, &body));
    assert_eq!(distinct(whole.clone()), 3);
    let chunks = served.post(CHAT, &streamed(&body)).events();
    for (index, text) in whole.iter().enumerate() {
        let own: Vec<_> =
            chunks.iter().filter(|chunk| chunk["choices"][0]["index"] == index).cloned().collect();
        assert_eq!(&joined(&own, "/choices/0/delta/content"), text);
    }
}

#[test]
fn a_bias_lifts_an_unlikely_token_in_either_spelling() {
    let served = Served::new();
    let ask = |fields| {
        let body = json!({ "prompt": "Hi", "n_predict": 1, "n_probs": 100, "temperature": 0 });
        served.post("/completion", &with(body, fields)).json()["completion_probabilities"][0].take()
    };
    let likely = ask(json!({}));
    let ranked: Vec<_> =
        likely["top_logprobs"].as_array().unwrap().iter().map(|entry| &entry["id"]).collect();
    let unlikely = (0..163).find(|&id| !ranked.contains(&&json!(id))).unwrap();
    for bias in [json!({ unlikely.to_string(): 100 }), json!([[unlikely, 100]])] {
        assert_eq!(ask(json!({ "logit_bias": bias }))["id"], unlikely);
    }
    assert_eq!(&ask(json!({ "logit_bias": [[likely["id"], false]] }))["id"], ranked[1]);
}

#[test]
fn a_stop_inside_a_token_neither_loses_nor_repeats_text() {
    let served = Served::new();
    for (pieces, stop, text, stop_type) in
        [(&["ok", "?Ċ", "!"][..], "\n", "ok?", "word"), (&["A", "l", "!", "<end>"], "Al:", "Al!", "eos")]
    {
        let body = with(script(pieces), json!({ "prompt": "x", "stop": stop }));
        let reply = served.post("/completion", &body).json();
        assert_eq!([&reply["content"], &reply["stop_type"]], [text, stop_type]);
        assert_eq!(reply["stopping_word"], if stop_type == "word" { stop } else { "" });
        let chunks = served.post(CHAT, &streamed(&hello(body))).events();
        assert_eq!(joined(&chunks, "/choices/0/delta/content"), text);
    }
}

#[test]
fn empty_stops_are_no_stops() {
    let served = Served::new();
    for stop in [json!([]), json!([""]), json!(""), json!(null)] {
        let body = with(script(&["ok", "!", "<end>"]), json!({ "stop": stop }));
        assert_eq!(contents(&served.post(CHAT, &hello(body))), ["ok!"], "{stop}");
    }
}

#[test]
fn requests_override_the_servers_defaults() {
    let served = Served::with(|ServerOptions { defaults, .. }| {
        (defaults.max_tokens, defaults.seed, defaults.sampling.top_k) = (Some(2), Some(5), 7)
    });
    let ask = |fields| {
        served.post("/completion", &with(json!({ "prompt": "x", "ignore_eos": true }), fields)).json()
    };
    let used = |reply: Value| {
        ["/tokens_predicted", "/generation_settings/seed", "/generation_settings/top_k"]
            .map(|pointer| reply.pointer(pointer).unwrap().clone())
    };
    assert_eq!(used(ask(json!({ "n_predict": -1 }))), [2, 5, 7]);
    assert_eq!(used(ask(json!({ "n_predict": 3, "seed": 6, "top_k": 8 }))), [3, 6, 8]);

    let defaults = served.get("/props").json()["default_generation_settings"].take();
    assert_eq!((&defaults["n_ctx"], &defaults["params"]["temperature"]), (&json!(256), &json!(0.8)));
    assert_eq!(used(ask(defaults["params"].clone())), [2, 5, 7]);
}
