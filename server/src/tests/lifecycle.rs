//! Loading, stalls, lost devices, vanishing clients and stopping.

use super::*;

fn endless() -> Value {
    hello(json!({ "ignore_eos": true }))
}

#[test]
fn health_is_503_until_the_model_has_loaded() {
    let served = Served::unloaded(|_| {});
    served.get("/health").refusal(503, &["loading"]);
    served.post(CHAT, &streamed(&endless())).refusal(503, &["loading"]);
    served.loads.allow(1);
    wait_until(|| served.get("/health").status == 200);
}

#[test]
fn a_model_that_cannot_load_ends_the_server() {
    let mut served = Served::unloaded(|_| {});
    served.loads.fail(1);
    served.loads.allow(1);
    assert!(served.outcome().unwrap_err().to_string().contains("planted failure"));
}

#[test]
fn a_stalled_prefill_still_sends_headers_and_comments() {
    assert!(ServerOptions::new(&MODEL).heartbeat < Duration::from_secs(15));
    let served = Served::with(|options| options.heartbeat = Duration::from_millis(20));
    served.steps.allow(0);
    // The engine takes the first, and is then too busy even to look at the second.
    let connections = [(); 2].map(|()| {
        let mut connection = served.begin(CHAT, &streamed(&hello(script(&["ok", "<end>"]))));
        connection
            .read_until(|received| received.contains("200 OK") && received.matches(":\n\n").count() >= 3);
        connection
    });
    assert_eq!((served.metric("sequences_accepted_total"), served.metric("generated_tokens_total")), (1, 0));
    served.steps.allow(UNLIMITED);
    for connection in connections {
        assert_eq!(joined(&events(&connection.read_to_end()), "/choices/0/delta/content"), "ok");
    }
}

#[test]
fn a_lost_device_fails_what_is_in_flight_and_reloads() {
    let served = Served::new();
    let seeded = hello(json!({ "seed": 1, "max_tokens": 8 }));
    let before = contents(&served.post(CHAT, &seeded));
    served.steps.allow(0);
    let whole = served.begin(CHAT, &endless());
    let streams = [
        (CHAT, endless()),
        ("/v1/messages", endless()),
        ("/v1/responses", json!({ "input": "x", "ignore_eos": true })),
    ]
    .map(|(path, body)| served.begin(path, &streamed(&body)));
    wait_until(|| {
        served.steps.allow(1);
        served.metric("sequences_accepted_total") == 5
    });
    served.loads.allow(0);
    served.loads.fail(1);
    served.steps.fail(1);
    served.steps.allow(UNLIMITED);

    let whole = whole.read_to_end();
    assert!(whole.starts_with("HTTP/1.0 500") && whole.contains("device_lost"), "{whole}");
    for stream in streams.map(Connection::read_to_end) {
        let last = events(&stream).pop().unwrap();
        assert!(stream.starts_with("HTTP/1.0 200"), "{stream}");
        assert!(last["error"]["message"].as_str().unwrap().contains("planted failure"), "{last}");
    }
    served.get("/health").refusal(503, &["loading"]);
    served.loads.allow(UNLIMITED);
    wait_until(|| served.get("/health").status == 200);
    assert_eq!(contents(&served.post(CHAT, &seeded)), before);
    assert_eq!((served.metric("reloads_total"), served.metric("sequences_failed_total")), (1, 4));
}

#[test]
fn a_disconnect_frees_the_pages_streamed_or_not() {
    for stream in [false, true] {
        let served = Served::with(|options| options.engine.context = Some(4096));
        served.steps.allow(3);
        let connection = served.begin(CHAT, &with(endless(), json!({ "stream": stream, "n": 2 })));
        wait_until(|| served.metric("kv_pages_in_use") > 0);
        drop(connection);
        wait_until(|| {
            served.steps.allow(1);
            served.metric("kv_pages_in_use") == 0
        });
        assert_eq!(
            (served.metric("sequences_cancelled_total"), served.metric("sequences_finished_total")),
            (2, 0)
        );
    }
}

#[test]
fn a_client_that_never_reads_holds_nobody_up_and_is_dropped() {
    let served = Served::with(|options| {
        (options.engine.context, options.timeout) = (Some(1 << 16), Duration::from_secs(2))
    });
    let wordy = json!({ "stream": true, "n": 2, "logprobs": true, "top_logprobs": 100 });
    let _unread = served.begin(CHAT, &with(endless(), wordy));
    wait_until(|| served.metric("sequences_running") == 2);
    assert_eq!(contents(&served.post(CHAT, &hello(script(&["ok", "<end>"])))), ["ok"]);
    wait_until(|| served.metric("sequences_cancelled_total") == 2 && served.metric("kv_pages_in_use") == 0);
}

#[test]
fn unfinished_requests_time_out() {
    let served = Served::with(|options| options.timeout = Duration::from_secs(1));
    let headers = served.connect("POST /tokenize HTTP/1.1\r\nContent-");
    let body = served.connect("POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");
    assert_eq!(headers.read_to_end(), "");
    let answer = body.read_to_end();
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("--timeout"), "{answer}");
}

/// What a running stream receives when the server is told to stop.
fn stream_across_a_stop(grace: Duration, later_steps: usize) -> Vec<Value> {
    let mut served = Served::with(|options| options.grace = grace);
    served.steps.allow(1);
    let mut connection = served.begin(CHAT, &streamed(&hello(script(&["ok", "!", "<end>"]))));
    connection.read_until(|received| received.contains(r#""content":"ok""#));
    served.stop.notify_one();
    wait_until(|| TcpStream::connect(&served.address).is_err());
    served.steps.allow(later_steps);
    let events = events(&connection.read_to_end());
    served.steps.allow(UNLIMITED);
    served.outcome().unwrap();
    events
}

#[test]
fn stopping_lets_running_requests_finish() {
    let events = stream_across_a_stop(PATIENCE, UNLIMITED);
    assert_eq!(joined(&events, "/choices/0/delta/content"), "ok!");
    assert_eq!(events.last().unwrap(), "[DONE]");
}

#[test]
fn requests_that_outlast_the_grace_get_an_error() {
    assert!(joined(&stream_across_a_stop(Duration::ZERO, 0), "/error/message").contains("stopping"));
}
