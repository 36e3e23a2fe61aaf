//! A server of several models: names, loading, making room and failures.

use std::sync::Mutex;

use super::*;
use crate::{Catalog, KeepAlive, Listing};

/// The tiny model under several names.
struct Names(Mutex<Vec<String>>);

impl Catalog for Names {
    fn list(&self) -> Vec<Listing> {
        self.0.lock().unwrap().iter().map(Listing::new).collect()
    }

    fn open(&self, name: &str, options: &mut ServerOptions) -> io::Result<Model> {
        match name {
            "damaged" => return Err(io::Error::other("its file is cut short")),
            "brief" => options.keep_alive = KeepAlive::For(Duration::from_millis(30)),
            _ => {}
        }
        Ok(MODEL.clone())
    }

    fn pull(&self, name: &str, progress: &dyn Fn(u64, u64)) -> io::Result<()> {
        progress(1, 2);
        self.0.lock().unwrap().push(name.into());
        Ok(())
    }
}

fn many(change: impl FnOnce(&mut ServerOptions)) -> Served {
    let names = ["a", "b", "c", "lamp:latest", "owner/torch:Q4_0", "brief", "damaged"].map(String::from);
    let start = |options| Server::with_catalog(Names(Mutex::new(names.into())), options);
    let served = Served::of(ServerOptions::default(), change, start);
    served.loads.allow(UNLIMITED);
    served
}

fn greeting(model: &str) -> Value {
    hello(with(script(&["ok", "<end>"]), json!({ "model": model })))
}

fn loaded(served: &Served) -> Vec<String> {
    let models = served.get("/api/ps").json()["models"].take();
    let mut names: Vec<_> =
        models.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

#[test]
fn a_name_loads_its_model_and_an_unknown_one_gets_the_nearest() {
    let served = many(|_| {});
    assert_eq!(served.get("/health").status, 200);
    assert_eq!(served.get("/v1/models").json()["data"].as_array().unwrap().len(), 7);
    assert_eq!(served.post("/tokenize", &json!({ "model": "a", "content": "x" })).status, 200);
    served.post(CHAT, &json!({ "model": "b", "messages": [] })).refusal(400, &["messages"]);
    assert!(loaded(&served).is_empty());

    for (asked, name) in
        [("LAMP", "lamp:latest"), ("a:latest", "a"), ("hf.co/owner/torch", "owner/torch:Q4_0")]
    {
        assert_eq!(served.post(CHAT, &greeting(asked)).json()["model"], name);
    }
    assert_eq!(loaded(&served), ["a", "lamp:latest", "owner/torch:Q4_0"]);
    let error = served.post(CHAT, &greeting("owner/torche")).refusal(404, &["are `owner/torch:Q4_0`"]);
    assert_eq!(error["code"], "model_not_found");
    served.post(CHAT, &hello(json!({}))).refusal(400, &["`model`", "/v1/models"]);
    assert_eq!(many(|it| it.default_model = Some("b".into())).post(CHAT, &greeting("")).json()["model"], "b");
}

#[test]
fn the_least_recently_used_model_makes_room() {
    let one = many(|_| {});
    one.post(CHAT, &greeting("a")).json();
    let bytes = one.metric("model_bytes");
    let served = many(|options| options.max_memory = Some(bytes * 5 / 2));
    for (model, after) in [("a", "a"), ("b", "a b"), ("a", "a b"), ("c", "a c"), ("b", "b c")] {
        assert_eq!(contents(&served.post(CHAT, &greeting(model))), ["ok"]);
        assert_eq!(loaded(&served).join(" "), after);
    }
    assert_eq!(served.metric("model_bytes"), 2 * bytes);
}

#[test]
fn requests_in_flight_finish_first_and_later_ones_wait_their_turn() {
    let served = many(|options| options.max_models = 1);
    let long = hello(json!({ "model": "a", "ignore_eos": true, "max_tokens": 40, "stream": true }));
    served.steps.allow(1);
    let mut first = served.begin(CHAT, &long);
    first.read_until(|received| received.contains("assistant"));
    let other = served.begin(CHAT, &greeting("b"));
    wait_until(|| served.server.0.generator.submitted() == 2);
    let later = served.begin(CHAT, &greeting("a"));
    wait_until(|| served.server.0.generator.submitted() == 3);
    served.steps.allow(UNLIMITED);

    assert_eq!(joined(&events(&first.read_to_end()), "/choices/0/finish_reason"), "length");
    assert!(
        [other, later].map(Connection::read_to_end).iter().all(|answer| answer.contains(r#""content":"ok""#))
    );
    assert_eq!(served.metric("loads_total"), 3, "the later request did not go before the other model's");
    assert_eq!(loaded(&served), ["a"]);
}

#[test]
fn an_idle_model_unloads_after_its_time() {
    let served = many(|_| {});
    served.post(CHAT, &greeting("a")).json();
    served.post(CHAT, &greeting("brief")).json();
    served.post(CHAT, &with(greeting("b"), json!({ "keep_alive": 0 }))).json();
    wait_until(|| loaded(&served) == ["a"]);

    let only = |model, keep_alive: Value| {
        served.post("/api/generate", &json!({ "model": model, "keep_alive": keep_alive }))
    };
    assert_eq!(only("c", "-1m".into()).json()["done_reason"], "load");
    assert_eq!(only("a", "0s".into()).json()["done_reason"], "unload");
    assert_eq!(only("b", 0.into()).json()["done_reason"], "unload");
    assert_eq!((loaded(&served), served.metric("loads_total")), (vec!["c".into()], 4));
    assert!(served.get("/api/ps").json()["models"][0]["expires_at"].as_str().unwrap().starts_with("9999"));
    assert_eq!(only("c", "soon".into()).status, 400);
}

#[test]
fn the_only_model_can_be_unloaded_and_comes_back() {
    let served = Served::new();
    served.post("/api/generate", &json!({ "model": "any", "keep_alive": 0 })).json();
    assert!(loaded(&served).is_empty() && served.get("/health").status == 200);
    assert_eq!(contents(&served.post(CHAT, &greeting("any other"))), ["ok"]);
}

#[test]
fn a_model_that_fails_takes_no_other_down() {
    let served = many(|_| {});
    served.post(CHAT, &greeting("a")).json();
    served.post(CHAT, &greeting("damaged")).refusal(500, &["`damaged`", "cut short"]);
    served.loads.fail(1);
    served.post(CHAT, &greeting("b")).refusal(500, &["`b`", "planted failure"]);
    served.steps.fail(1);
    assert_eq!(served.post(CHAT, &greeting("c")).refusal(500, &["planted failure"])["code"], "device_lost");
    assert_eq!(loaded(&served), ["a"]);
    for model in ["a", "b", "c"] {
        assert_eq!(contents(&served.post(CHAT, &greeting(model))), ["ok"]);
    }
}

#[test]
fn only_a_server_that_allows_it_downloads() {
    let body = json!({ "model": "new" });
    let closed = many(|_| {});
    assert_eq!(closed.post("/api/pull", &body).status, 403);
    assert_eq!(closed.post(CHAT, &greeting("new")).status, 404);

    let open = many(|options| options.allow_pull = true);
    assert!(open.post("/api/pull", &body).body.ends_with("{\"status\":\"success\"}\n"));
    assert_eq!(contents(&open.post(CHAT, &greeting("new"))), ["ok"]);
}

#[test]
fn loads_and_unloads_are_announced_until_the_server_stops() {
    let mut served = many(|options| options.max_models = 1);
    served.post(CHAT, &greeting("a")).json();
    let mut events = served.connect("GET /models/sse HTTP/1.0\r\n\r\n");
    let event =
        |name, status| format!(r#""model":"{name}","event":"status_change","data":{{"status":"{status}""#);
    events.read_until(|text| text.contains(&event("a", "loaded")));
    served.post(CHAT, &greeting("b")).json();
    events.read_until(|text| text.contains(&event("a", "unloaded")) && text.contains(&event("b", "loaded")));
    served.stop.notify_one();
    assert_eq!(events.read_to_end().matches("data: ").count(), 3);
    served.outcome().unwrap();
}
