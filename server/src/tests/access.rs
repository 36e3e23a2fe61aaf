//! Routes, and who may use them.

use std::collections::BTreeSet;

use super::*;

const POSTS: &str = "/v1/chat/completions /chat/completions /v1/completions /v1/responses /responses /v1/embeddings \
    /v1/rerank /rerank /v1/reranking /reranking \
    /v1/messages /v1/messages/count_tokens /completion /completions /tokenize /detokenize /apply-template \
    /v1/chat/completions/input_tokens /chat/completions/input_tokens /v1/responses/input_tokens /responses/input_tokens \
    /infill /embedding /embeddings /api/chat /api/generate /api/embed /api/embeddings /api/show /api/pull";
const GETS: &str = "/v1/models /models /v1/models/{model} /props /metrics /openapi.json /health /v1/health \
    /slots /api/tags /api/ps /api/version";

fn routes() -> BTreeSet<(&'static str, &'static str)> {
    POSTS.split(' ').map(|path| ("POST", path)).chain(GETS.split(' ').map(|path| ("GET", path))).collect()
}

#[test]
fn the_openapi_document_lists_exactly_the_routes() {
    let served = Served::with(|options| options.alias = "owner/name".into());
    let document = served.get("/openapi.json").json();
    let paths = document["paths"].as_object().unwrap();
    // That one never ends, and has a test of its own.
    assert!(paths.contains_key("/models/sse"));
    assert!(paths["/lora-adapters"].as_object().unwrap().keys().eq(["get", "post"]));
    assert_eq!(paths.len(), routes().len() + 2);
    for (method, path) in routes() {
        assert!(paths[path].as_object().unwrap().keys().eq([&method.to_lowercase()]), "{path}");
        let path = path.replace("{model}", "owner/name");
        let other = if method == "GET" { "POST" } else { "GET" };
        assert_eq!(
            served.send(method, &path, &[], "").status,
            if method == "GET" { 200 } else { 400 },
            "{path}"
        );
        let wrong = served.send(other, &path, &[], "");
        assert!(wrong.status == 405 && wrong.body.contains(other), "{path}");
    }
    for reference in document.to_string().split("\"#").skip(1) {
        assert!(document.pointer(reference.split('"').next().unwrap()).is_some(), "{reference}");
    }
    let sampling = &document["components"]["schemas"]["SamplingFields"]["properties"];
    assert_eq!(sampling["temperature"]["type"], json!(["number", "null"]));
    served.get("/v1/nothing").refusal(404, &["/v1/nothing"]);
    served.get("/v1/models/other").refusal(404, &["owner/name"]);
    assert_eq!(served.metric(r#"http_responses_total{route="/props",status="200"}"#), 1);
}

#[test]
fn every_route_but_health_needs_a_key() {
    let served = Served::with(|options| options.api_keys = vec!["first".into(), "second".into()]);
    for (method, path) in routes() {
        let status = served.send(method, &path.replace("{model}", "llama"), &[], "{}").status;
        assert_eq!(status, if path.ends_with("/health") { 200 } else { 401 }, "{path}");
    }
    for (header, status) in [
        (("authorization", "Bearer first"), 200),
        (("authorization", "bearer second"), 200),
        (("x-api-key", "second"), 200),
        (("authorization", "Bearer firs"), 401),
        (("authorization", "Basic first"), 401),
        (("x-api-key", ""), 401),
    ] {
        assert_eq!(served.send("GET", "/props", &[header], "").status, status, "{header:?}");
    }
    let anthropic: Value = serde_json::from_str(&served.post("/v1/messages", &json!({})).body).unwrap();
    assert_eq!([&anthropic["type"], &anthropic["error"]["type"]], ["error", "authentication_error"]);

    let mut options = ServerOptions::new(&MODEL);
    options.api_keys = vec![String::new()];
    assert!(Server::start(&MODEL, options).is_err_and(|error| error.to_string().contains("empty")));
}

#[test]
fn only_known_host_names_are_answered() {
    let served = Served::with(|options| options.allowed_hosts = vec!["llm.test".into()]);
    for host in ["localhost", "LOCALHOST:1", "app.localhost", "127.0.0.1:8080", "[::1]:8080", "llm.test:80"] {
        assert_eq!(served.send("GET", "/health", &[("host", host)], "").status, 200, "{host}");
    }
    for host in ["other.test", "localhost.other.test", "127.0.0.1.other.test:8080", "notlocalhost"] {
        served.send("GET", "/health", &[("host", host)], "").refusal(403, &[host, "--allow-host"]);
    }
}

#[test]
fn other_sites_need_cors() {
    const SITE: &str = "https://site.test";
    let from = |served: &Served, origin: &str| {
        served.send("POST", "/tokenize", &[("origin", origin)], r#"{"content":""}"#)
    };
    let preflight = |served: &Served| {
        let asks = [
            ("origin", SITE),
            ("access-control-request-method", "POST"),
            ("access-control-request-headers", "x-api-key"),
        ];
        served.send("OPTIONS", CHAT, &asks, "")
    };

    let closed = Served::new();
    for answer in [from(&closed, SITE), from(&closed, "null"), preflight(&closed)] {
        answer.refusal(403, &["--cors"]);
        assert_eq!(answer.header("access-control-allow-origin"), None);
    }
    assert_eq!(from(&closed, &format!("http://{}", closed.address)).status, 200);

    let open = Served::with(|options| {
        (options.cors_origins, options.api_keys) = (vec![SITE.into()], vec!["k".into()])
    });
    let asked = preflight(&open);
    let keyless = from(&open, SITE);
    assert_eq!((asked.status, asked.header("access-control-allow-headers")), (200, Some("x-api-key")));
    assert_eq!((keyless.status, keyless.header("access-control-allow-origin")), (401, Some(SITE)));
    from(&open, "https://other.test").refusal(403, &["--cors"]);
}

#[test]
fn the_router_works_under_a_prefix() {
    let served = Served::new();
    let app = axum::Router::new().route("/", axum::routing::get("home")).nest("/llm", served.server.router());
    let listener = served.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let client = Client { address: listener.local_addr().unwrap().to_string() };
    served.runtime.spawn(axum::serve(listener, app).into_future());

    assert_eq!(client.get("/").body, "home");
    assert_eq!(contents(&client.post("/llm/v1/chat/completions", &hello(script(&["ok", "<end>"])))), ["ok"]);
    assert!(client.post("/llm/v1/messages", &json!({})).body.starts_with(r#"{"type":"error""#));
}
