//! What one client's requests can do to another's, and learn of them.

use sconce::Pooling;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::*;
use crate::intake::SMALL_BODY_BYTES;

/// Takes all that is left of a lane's threads, or of its room for bodies.
fn occupy(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.clone().try_acquire_many_owned(semaphore.available_permits() as u32).unwrap()
}

fn large(body: Value) -> Value {
    with(body, json!({ "user": "x".repeat(SMALL_BODY_BYTES) }))
}

#[track_caller]
fn assert_answers(served: &Served) {
    assert_eq!(contents(&served.post(CHAT, &hello(script(&["ok", "<end>"])))), ["ok"]);
}

#[test]
fn keys_share_no_prefixes_on_any_route() {
    let served = Served::with(|options| {
        options.api_keys = vec!["a".into(), "b".into()];
        options.pooling = Some(Pooling::Last);
    });
    let routes = [CHAT, "/v1/completions", "/v1/responses", "/v1/embeddings", "/v1/messages", "/completion"];
    for (number, path) in routes.into_iter().enumerate() {
        let text = number.to_string().repeat(100);
        let mut body = json!({ "prompt": text, "input": text, "max_tokens": 1 });
        if path.ends_with("messages") || path == CHAT {
            body["messages"] = json!([{ "role": "user", "content": text }]);
        }
        if path.ends_with("responses") {
            body["prompt"].take();
        }
        let total = || {
            let page = served.send("GET", "/metrics", &[("x-api-key", "a")], "").body;
            page.lines().find(|line| line.starts_with("sconce_cached_tokens_total")).unwrap().to_owned()
        };
        let reuses = |header| {
            let before = total();
            served.send("POST", path, &[header], &body.to_string()).json();
            total() != before
        };
        let reused = [("x-api-key", "a"), ("x-api-key", "b"), ("authorization", "Bearer a")].map(reuses);
        assert_eq!(reused, [false, false, true], "{path}");
    }
}

#[test]
fn a_request_with_many_sequences_makes_way_for_a_later_one() {
    let endless = json!({ "ignore_eos": true, "n": 128 });
    for (path, body) in [
        (CHAT, hello(endless.clone())),
        ("/completion", with(endless, json!({ "prompt": ["a", "b"], "n": 64 }))),
        ("/v1/embeddings", json!({ "input": vec!["x".repeat(100); 2048] })),
    ] {
        let served = Served::with(|options| options.pooling = Some(Pooling::Mean));
        served.steps.allow(2);
        let _many = served.begin(path, &body);
        wait_until(|| served.metric("sequences_waiting") > 100);
        let accepted = served.metric("sequences_accepted_total");
        let later = served.begin(CHAT, &streamed(&hello(json!({ "max_tokens": 1 }))));
        wait_until(|| {
            served.steps.allow(1);
            served.metric("sequences_accepted_total") > accepted
        });
        // Its prompt gets a step at once, or once the other's last step is paid for.
        served.steps.allow(20);
        assert!(later.read_to_end().contains("[DONE]"), "{path}");
        assert!(served.metric("sequences_waiting") > 100, "{path}");
    }
}

#[test]
fn neither_a_grammar_nor_a_large_body_holds_up_other_requests() {
    let served = Served::new();
    let intake = &served.server.0.intake;
    let stalls = [&intake.compiler, &intake.large.lane].map(|lane| occupy(&lane.threads));
    let places = || intake.compiler.places.available_permits() + intake.large.lane.places.available_permits();
    let free = places();
    let held = [hello(json!({ "regex": "ok", "n": 3 })), large(hello(script(&["ok", "<end>"])))];
    let held = held.map(|body| served.begin(CHAT, &body));
    wait_until(|| places() == free - 2);

    assert_answers(&served);
    assert_eq!(served.metric("sequences_accepted_total"), 1);
    drop(stalls);
    assert!(held.into_iter().all(|connection| connection.read_to_end().contains(r#""content":"ok""#)));
}

#[test]
fn waiting_bodies_count_against_the_queue() {
    let served = Served::with(|options| (options.engine.sequences, options.max_queue) = (1, 1));
    let lane = &served.server.0.intake.large.lane;
    let body = large(json!({ "content": "x" }));
    let stall = occupy(&lane.threads);
    let held: Vec<_> =
        (0..lane.places.available_permits()).map(|_| served.begin("/tokenize", &body)).collect();
    wait_until(|| lane.places.available_permits() == 0);
    served.post("/tokenize", &body).refusal(429, &["--max-queue"]);
    assert_answers(&served);
    drop(stall);
    assert!(held.into_iter().all(|connection| connection.read_to_end().contains("200 OK")));
}

#[test]
fn unfinished_bodies_count_against_a_limit_on_memory() {
    let size = SMALL_BODY_BYTES + 100;
    let served = Served::with(|options| options.max_body_bytes = size);
    let start = |framing: String| format!("POST /tokenize HTTP/1.1\r\n{framing}{}", " ".repeat(size - 1));
    let sized = start(format!("Content-Length: {size}\r\n\r\n"));
    let chunked = start(format!("Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n"));
    let held: Vec<_> = [&sized, &chunked].repeat(4).into_iter().map(|start| served.connect(start)).collect();
    let room = || served.server.0.intake.large.bytes.available_permits();
    wait_until(|| room() == 8);

    for start in [&sized, &chunked] {
        served
            .connect(start)
            .read_until(|received| received.contains(" 429 ") && received.contains("--max-body"));
    }
    assert_answers(&served);
    drop(held);
    wait_until(|| room() == 8 * size);
}

#[test]
fn a_body_that_is_announced_too_large_is_refused_before_it_is_sent() {
    let served = Served::new();
    let mut connection = served.connect("POST /tokenize HTTP/1.1\r\nContent-Length: 99000000\r\n\r\n");
    connection.read_until(|received| received.contains(" 413 ") && received.contains("99000000"));
}

#[test]
fn long_replies_are_sent_in_pieces_and_are_whole() {
    let served = Served::new();
    let text = "é\"\\\n".repeat(30_000);
    let answer = served.post("/tokenize", &json!({ "content": text }));
    assert_eq!(answer.header("transfer-encoding"), Some("chunked"));
    assert_eq!(served.post("/detokenize", &answer.json()).json()["content"], text);

    let wordy = json!({ "input": "x", "top_logprobs": 100, "max_output_tokens": 20, "seed": 1, "regex": "[a-z]{99}" });
    let whole = served.post("/v1/responses", &wordy);
    let events = served.post("/v1/responses", &streamed(&wordy)).events();
    let logprobs = "/output/0/content/0/logprobs";
    assert!(whole.body.len() > 100_000);
    assert_eq!(
        whole.json().pointer(logprobs).unwrap(),
        events.last().unwrap()["response"].pointer(logprobs).unwrap()
    );
}
