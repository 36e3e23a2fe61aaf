//! Images on every route.

use sconce::Image;

use super::*;

fn seeing(change: impl FnOnce(&mut ServerOptions)) -> Served {
    let model = Model::open(fixture("towers/qwen3_vl/folder"), &ModelOptions::default()).unwrap();
    Served::on(&model, |options| {
        (options.defaults.sampling.temperature, options.defaults.max_tokens) = (0.0, Some(6));
        change(options);
    })
}

fn picture(name: &str) -> Vec<u8> {
    std::fs::read(fixture("images").join(name)).unwrap()
}

fn url(name: &str) -> String {
    Image::new(picture(name)).unwrap().to_data_url()
}

fn asking(url: &str) -> Value {
    let content =
        json!([{ "type": "image_url", "image_url": { "url": url } }, { "type": "text", "text": "what" }]);
    json!({ "messages": [{ "role": "user", "content": content }] })
}

#[test]
fn every_protocol_shows_the_model_the_same() {
    let served = seeing(|_| {});
    let address = url("square.png");
    let data = address.split_once(',').unwrap().1;
    let reply = served.post(CHAT, &asking(&address)).json();
    let expected = &reply["choices"][0]["message"]["content"];
    assert_ne!(*expected, contents(&served.post(CHAT, &asking(&url("wide.png"))))[0]);

    let block =
        json!({ "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": data } });
    let anthropic =
        json!({ "messages": [{ "role": "user", "content": [block, { "type": "text", "text": "what" }] }] });
    let parts =
        json!([{ "type": "input_image", "image_url": address }, { "type": "input_text", "text": "what" }]);
    let turn = json!({ "role": "user", "content": "what", "images": [data] });
    for (route, body, text) in [
        ("/v1/messages", anthropic.clone(), "/content/0/text"),
        (
            "/v1/responses",
            json!({ "input": [{ "role": "user", "content": parts }] }),
            "/output/0/content/0/text",
        ),
        ("/api/chat", json!({ "messages": [turn], "stream": false }), "/message/content"),
        ("/api/generate", json!({ "prompt": "what", "images": [data], "stream": false }), "/response"),
    ] {
        assert_eq!(served.post(route, &body).json().pointer(text), Some(expected), "{route}");
    }
    let count = |body: &Value| {
        served.post("/v1/messages/count_tokens", body).json()["input_tokens"].as_u64().unwrap()
    };
    assert_eq!(reply["usage"]["prompt_tokens"], count(&anthropic));

    let after_a_call = |result: Value| {
        let call = json!({ "type": "tool_use", "id": "a", "name": "look", "input": {} });
        json!({ "messages": [
            { "role": "user", "content": "look" },
            { "role": "assistant", "content": [call] },
            { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "a", "content": result }] },
        ] })
    };
    // Six by six, between two markers.
    assert_eq!(count(&after_a_call(json!([block]))) - count(&after_a_call(json!(""))), 38);

    assert_eq!(served.get("/props").json()["modalities"]["vision"], true);
    assert!(served.post("/api/show", &json!({ "model": "any" })).body.contains("vision"));
}

#[test]
fn an_address_is_fetched_only_through_the_servers_source() {
    let address = "https://example.invalid/square.png";
    seeing(|_| {}).post(CHAT, &asking(address)).refusal(400, &["fetches no address"]);
    let served = seeing(|options| options.image_source = Some(Arc::new(|_, _| Ok(picture("square.png")))));
    assert_eq!(
        contents(&served.post(CHAT, &asking(address))),
        contents(&served.post(CHAT, &asking(&url("square.png"))))
    );
}

#[test]
fn an_image_that_cannot_be_used_gets_its_cause() {
    let served = seeing(|_| {});
    let whole = url("wide.png");
    served.post(CHAT, &asking(&whole[..22 + 1000])).refusal(400, &["damaged"]);
    served.post(CHAT, &asking("data:image/heic;base64,AAAAGGZ0eXBoZWljAAAAAA==")).refusal(400, &["HEIC"]);
    Served::new().post(CHAT, &asking(&whole)).refusal(400, &["reads only text"]);
}
