//! Embedding models and rerankers.

#[path = "../../../tests/common/encoders.rs"]
mod encoders;

use self::encoders::{answers, assert_embeddings, assert_ranking, samples};
use super::*;

const EMBEDDINGS: &str = "/v1/embeddings";
const RERANK: &str = "/v1/rerank";

fn serving(name: &str) -> Served {
    let model = Model::open(encoders::folder(name), &ModelOptions::default()).unwrap();
    let served = Served::unloaded_on(&model, |_| {});
    served.loads.allow(UNLIMITED);
    served.runtime.block_on(served.server.loaded()).unwrap();
    served
}

#[test]
fn embeddings_are_those_of_sentence_transformers() {
    let served = serving("bert");
    let answers = answers("bert");
    let ask = |fields| served.post(EMBEDDINGS, &with(json!({ "input": samples()["texts"] }), fields)).json();
    assert_embeddings(&ask(json!({})), &answers["plain"], None);
    assert_embeddings(&ask(json!({ "dimensions": 5 })), &answers["plain"], Some(5));
    assert_embeddings(&ask(json!({ "prompt_name": "query" })), &answers["prompted"], None);
    assert_ne!(ask(json!({ "pooling": "cls" }))["data"], ask(json!({}))["data"]);
    let long = ask(json!({ "input": samples()["long_text"], "truncate": true }));
    assert_embeddings(&long, &answers["truncated"], None);
    assert_eq!(long["usage"]["prompt_tokens"], 64);

    let sample = &answers["tokens"]["texts"][2];
    assert_eq!(
        ask(json!({ "input": sample["ids"] }))["data"],
        ask(json!({ "input": sample["text"] }))["data"]
    );
}

#[test]
fn bad_requests_for_embeddings_name_their_field() {
    let served = serving("bert");
    for (fields, param, words) in [
        (json!({ "input": ["a", "b", samples()["long_text"]] }), "input[2]", &["64 tokens", "truncate"][..]),
        (json!({ "input": [[5], vec![5; 65]] }), "input[1]", &["64 tokens"]),
        (json!({ "input": samples()["long_text"] }), "input", &["64 tokens"]),
        (json!({ "input": [] }), "input", &["empty"]),
        (json!({ "input": ["a", {}] }), "input[1]", &["neither text nor"]),
        (json!({ "dimensions": 0 }), "dimensions", &["Use 1 to"]),
        (json!({ "prompt_name": "passage" }), "prompt_name", &["passage", "query"]),
        (json!({ "pooling": "max" }), "pooling", &["mean"]),
        (json!({ "truncation_direction": "left" }), "truncation_direction", &["at their end"]),
    ] {
        let error = served.post(EMBEDDINGS, &with(json!({ "input": "a" }), fields)).refusal(400, words);
        assert_eq!(error["param"], param);
    }
}

#[test]
fn documents_are_ranked_in_both_shapes() {
    let served = serving("bert_reranker");
    let answers = answers("bert_reranker");
    let texts = &samples()["texts"];
    let ask = |path, fields| served.post(path, &with(json!({ "query": answers["query"] }), fields)).json();
    for path in [RERANK, "/rerank", "/v1/reranking", "/reranking"] {
        let reply = ask(path, json!({ "documents": texts }));
        assert_ranking(&reply["results"], "relevance_score", &answers["plain"], 4);
        assert!(
            reply["usage"]["prompt_tokens"].as_u64() > Some(4) && reply["results"][0]["document"].is_null()
        );
    }
    let objects: Value = texts.as_array().unwrap().iter().map(|text| json!({ "text": text })).collect();
    let best =
        ask(RERANK, json!({ "documents": objects, "top_n": 2, "return_documents": true }))["results"].take();
    assert_ranking(&best, "relevance_score", &answers["plain"], 2);
    assert_eq!(best[0]["document"]["text"], texts[best[0]["index"].as_u64().unwrap() as usize]);

    let bare = ask(RERANK, json!({ "texts": texts, "top_n": 9, "return_text": true }));
    assert_ranking(&bare, "score", &answers["plain"], 4);
    assert_eq!(bare[0]["text"], best[0]["document"]["text"]);
    let long = ask(RERANK, json!({ "documents": [samples()["long_text"]], "truncate": true }));
    assert_ranking(&long["results"], "relevance_score", &answers["truncated"], 1);
}

#[test]
fn bad_requests_to_rerank_name_their_field() {
    let served = serving("bert_reranker");
    for (fields, param, words) in [
        (json!({ "documents": ["a", samples()["long_text"]] }), "documents[1]", "truncate"),
        (json!({ "documents": null, "texts": [samples()["long_text"]] }), "texts[0]", "truncate"),
        (json!({ "documents": [] }), "documents", "one text or more"),
        (json!({ "documents": "a" }), "documents", "array"),
        (json!({ "documents": vec!["a"; 2049] }), "documents", "2048"),
        (json!({ "documents": ["a", { "text": "b", "image": "c" }] }), "documents[1]", "not a text"),
        (json!({ "documents": null }), "documents", "missing"),
        (json!({ "texts": ["a"] }), "texts", "one of the two"),
        (json!({ "query": 1 }), "query", "not a text"),
        (json!({ "top_n": -1 }), "top_n", "-1"),
    ] {
        let body = with(json!({ "query": "a", "documents": ["b"] }), fields);
        assert_eq!(served.post(RERANK, &body).refusal(400, &[words])["param"], param);
    }
}

#[test]
fn a_request_for_another_purpose_says_what_the_model_is_for() {
    let chat = hello(json!({ "max_tokens": 1, "input": "a" }));
    let body = json!({ "input": "a", "query": "a", "documents": ["b"] });
    let chats = [CHAT, "/v1/responses", "/v1/messages", "/v1/messages/count_tokens", "/apply-template"];
    for (name, purpose, words, other) in [
        ("bert", "embedding", "is an embedding model", RERANK),
        ("bert_reranker", "reranking", "is a reranker", EMBEDDINGS),
    ] {
        let served = serving(name);
        assert_eq!(served.get("/props").json()["purpose"], purpose);
        for path in chats {
            served.post(path, &chat).refusal(400, &[words]);
        }
        served.post(other, &body).refusal(400, &[words]);
        for path in ["/v1/completions", "/completion"] {
            served.post(path, &json!({ "prompt": "a" })).refusal(400, &[words]);
        }
    }
    Served::new().post(RERANK, &body).refusal(400, &["is a language model", "use a reranker"]);
}

#[test]
fn without_pooling_each_token_has_an_embedding_whose_mean_is_the_texts() {
    let model = Model::open(encoders::folder("bert"), &ModelOptions::default()).unwrap();
    let served = Served::unloaded_on(&model, |options| {
        (options.pooling, options.engine.scored_tokens) = (Some(sconce::Pooling::None), 1);
    });
    served.loads.allow(UNLIMITED);
    served.runtime.block_on(served.server.loaded()).unwrap();
    let body = json!({ "input": samples()["texts"] });
    served.post(EMBEDDINGS, &body).refusal(400, &["each token", "/embeddings"]);
    let pooled = |text: &Value| {
        let rows: Vec<Vec<f64>> = serde_json::from_value(text["embedding"].clone()).unwrap();
        let sum: Vec<f64> =
            (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column]).sum()).collect();
        let length = sum.iter().map(|value| value * value).sum::<f64>().sqrt();
        json!({ "index": text["index"], "embedding": Vec::from_iter(sum.iter().map(|value| value / length)) })
    };
    let data: Value =
        served.post("/embeddings", &body).json().as_array().unwrap().iter().map(pooled).collect();
    assert_embeddings(&json!({ "data": data }), &answers("bert")["plain"], None);
}
