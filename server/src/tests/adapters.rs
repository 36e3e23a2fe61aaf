//! The three ways to choose adapters.

use sconce::Adapter;

use super::*;

#[test]
fn a_request_its_model_and_the_route_each_choose_adapters() {
    let scratch = tempfile::tempdir().unwrap();
    tiny::files()
        .into_iter()
        .for_each(|(name, bytes)| std::fs::write(scratch.path().join(name), bytes).unwrap());
    let mut options = ModelOptions::default();
    options.adapters =
        ["few", "plain"].map(|name| Adapter::new(fixture("adapters/llama3").join(name))).into();
    let served = Served::on(&Model::open(scratch.path(), &options).unwrap(), |_| {});
    let says = |served: &Served, fields| {
        let request = with(hello(json!({ "temperature": 0, "max_tokens": 12, "ignore_eos": true })), fields);
        contents(&served.post(CHAT, &request)).remove(0)
    };
    let both = says(&served, json!({}));
    let none = says(&served, json!({ "lora": [{ "id": 0, "scale": 0 }] }));
    let second = says(&served, json!({ "lora": [{ "id": 1, "scale": 1 }] }));
    assert!(both != none && both != second && second != none);
    assert_eq!(none, says(&Served::new(), json!({})));
    assert_eq!(second, says(&served, json!({ "model": "plain" })));
    assert_eq!(second, says(&served, json!({ "lora": [{ "name": "plain" }] })));

    served.post("/lora-adapters", &json!([{ "id": 1, "scale": 1 }])).json();
    assert_eq!(second, says(&served, json!({})));
    assert_eq!(
        served.get("/lora-adapters").json()[0],
        json!({ "id": 0, "name": "few", "path": "few", "scale": 0.0 })
    );
    let listed = &served.get("/v1/models").json()["data"];
    assert_eq!((&listed[2]["id"], &listed[2]["parent"]), (&json!("plain"), &listed[0]["id"]));

    served.post(CHAT, &hello(json!({ "lora": [{ "id": 2 }] }))).refusal(400, &["no such adapter"]);
    served.post("/lora-adapters", &json!({ "id": 0 })).refusal(400, &["no list"]);
    Served::new().post(CHAT, &hello(json!({ "lora": [{ "id": 0 }] }))).refusal(400, &["--lora"]);
}
