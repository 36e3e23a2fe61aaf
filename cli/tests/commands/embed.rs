#[path = "../../../tests/common/encoders.rs"]
mod encoders;

use self::encoders::{answers, assert_embeddings, assert_ranking, samples};
use super::*;

fn texts() -> Vec<String> {
    serde_json::from_value(samples()["texts"].take()).unwrap()
}

fn long_text() -> String {
    samples()["long_text"].as_str().unwrap().into()
}

/// `call` is split at spaces, and `more` is not.
fn with_model(folder: &Folder, model: &str, call: &str, more: &[String], input: &str) -> Outcome {
    let mut command = folder.bare_command(call);
    finish(command.args(["--device", "cpu"]).arg(encoders::folder(model)).args(more), input.as_bytes())
}

#[test]
fn texts_from_anywhere_get_the_embeddings_of_sentence_transformers() {
    let folder = Folder::new();
    let answers = answers("bert");
    let lines = texts().join("\r\n");
    let embed = |call: &str, more: &[String], input: &str| with_model(&folder, "bert", call, more, input);
    let utf16: Vec<u8> = format!("\u{FEFF}{lines}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    folder.write("texts", utf16);
    for outcome in [
        embed("embed --json", &texts(), ""),
        embed("embed --json", &[], &lines),
        embed("embed --json -f texts", &[], ""),
    ] {
        assert_embeddings(&outcome.json(), &answers["plain"], None);
    }
    let cut = embed("embed --json --dimensions 3 --prompt-name query", &texts(), "");
    assert_embeddings(&cut.json(), &answers["prompted"], Some(3));
    assert_embeddings(
        &embed("embed --json --truncate", &[long_text()], "").json(),
        &answers["truncated"],
        None,
    );

    let entry = |(index, line): (usize, &str)| json!({ "index": index, "embedding": Vec::from_iter(line.split(' ').map(|word| word.parse::<f64>().unwrap())) });
    let data: Value = embed("embed", &texts(), "").stdout.lines().enumerate().map(entry).collect();
    assert_embeddings(&json!({ "data": data }), &answers["plain"], None);
}

#[test]
fn a_long_file_keeps_its_order_and_names_the_line_that_is_too_long() {
    let folder = Folder::new();
    let lines = "lamp\n".repeat(513) + &texts()[0] + "\n";
    let plain = &answers("bert")["plain"];
    let expected: Value = std::iter::repeat_n(&plain[1], 513).chain([&plain[0]]).cloned().collect();
    assert_embeddings(&with_model(&folder, "bert", "embed --json", &[], &lines).json(), &expected, None);
    let failed = with_model(&folder, "bert", "embed", &[], &(lines + &long_text()));
    let message = "line 515 of standard input has more than the 64 tokens";
    assert!(failed.status == Some(1) && failed.stderr.contains(message), "{}", failed.stderr);
}

#[test]
fn a_query_ranks_the_texts() {
    let folder = Folder::new();
    let answers = answers("bert_reranker");
    let mut more = texts();
    more.extend(["--query".into(), answers["query"].as_str().unwrap().into()]);
    let results = with_model(&folder, "bert_reranker", "embed --json", &more, "").json()["results"].take();
    assert_ranking(&results, "relevance_score", &answers["plain"], 4);
    let best = with_model(&folder, "bert_reranker", "embed --top-n 1", &more, "").stdout;
    let score = results[0]["relevance_score"].as_f64().unwrap();
    let index = results[0]["index"].as_u64().unwrap();
    assert_eq!(best, format!("{score:.4}\t{}\n", texts()[index as usize]));
}

#[test]
fn wrong_calls_say_what_to_do() {
    let folder = Folder::new();
    let refused = |model, call, more: &[String]| with_model(&folder, model, call, more, "");
    let lamp = &["lamp".to_owned()];
    refused("bert", "embed", &[]).assert_refused(2, &["there is no text"]);
    refused("bert", "embed", &["lamp".into(), long_text()])
        .assert_refused(1, &["text 2 has more", "--truncate"]);
    refused("bert", "embed --dimensions 999", lamp).assert_refused(2, &["dimensions", "999"]);
    refused("bert", "embed --embd-normalize 1", lamp).assert_refused(2, &["length of 1"]);
    refused("bert", "embed --query a", lamp).assert_refused(2, &["is an embedding model"]);
    refused("bert_reranker", "embed", lamp).assert_refused(2, &["is a reranker"]);
    refused("bert", "run", lamp).assert_refused(2, &["is an embedding model"]);
    refused("bert", "chat", &[]).assert_refused(2, &["is an embedding model"]);
    refused("bert", "serve --port 0 --pooling rank", &[]).assert_refused(2, &["use a reranker"]);
    folder.sconce("embed lamp").assert_refused(2, &["--pooling"]);
    assert_eq!(
        folder.json("embed lamp --pooling last")["data"][0]["embedding"].as_array().unwrap().len(),
        64
    );
}
