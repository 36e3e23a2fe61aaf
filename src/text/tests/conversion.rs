//! Folders' tokenizers as GGUF describes them.

use serde_json::json;

use super::*;
use crate::format::{Dialect, Metadata};
use crate::model::VocabularyLayout;
use crate::text::describe_tokenizer;

fn converted(name: &str, folder: &Checkpoint, padding: usize) -> Result<Checkpoint> {
    let mut metadata = Metadata::default();
    let layout = VocabularyLayout { lists_merges: name == "gemma4", shown: &[] };
    let rows = Tokenizer::from_checkpoint(folder, None)?.vocabulary_size() + padding;
    describe_tokenizer(folder, None, rows, layout, None, &mut metadata, &mut vec![])?;
    Checkpoint::new(Dialect::Gguf, metadata, vec![])
}

#[test]
fn converted_tokenizers_give_transformers_ids() {
    for name in TWINS {
        let ours = converted(name, &open(name), 5).unwrap();
        let theirs = open(&format!("{name}.gguf"));
        let scheme = |file: &Checkpoint| file.metadata.0["tokenizer.ggml.model"].clone();
        assert_eq!(scheme(&ours), scheme(&theirs), "{name}");
        let tokenizer = Tokenizer::from_checkpoint(&ours, None).unwrap();
        let folder = load(name);
        assert_eq!(tokenizer.vocabulary_size(), folder.vocabulary_size() + 5, "{name}");
        assert_eq!(
            (tokenizer.opening(), tokenizer.end_tokens()),
            (folder.opening(), folder.end_tokens()),
            "{name}"
        );
        for case in list(&expected(name)["texts"]) {
            let encoded =
                tokenizer.encode(case["text"].as_str().unwrap(), &EncodeOptions::default()).unwrap();
            assert_eq!(encoded, ids(&case["ids"]), "{name}: {}", case["text"]);
            assert_eq!(tokenizer.decode(&encoded).unwrap(), folder.decode(&encoded).unwrap(), "{name}");
        }
    }
}

#[test]
fn each_pre_tokenizer_is_recognized_by_how_it_splits() {
    use crate::text::named_splits::{NAMED_SPLITS, NamedSplit};
    for named in NAMED_SPLITS {
        let folder = with_edited_file("qwen2", "tokenizer.json", |json| {
            let split =
                |pattern| json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated" });
            let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "use_regex": false });
            json["pre_tokenizer"]["pretokenizers"] =
                named.patterns.iter().map(split).chain([bytes]).collect();
        });
        let file = converted("llama", &folder, 0).unwrap();
        let chosen = NamedSplit::named(file.metadata.get("tokenizer.ggml.pre").unwrap()).unwrap();
        assert_eq!(chosen.patterns, named.patterns, "{}", named.names[0]);
    }
}

/// As Phi-4's, OLMo 3's and Granite 4's files do.
#[test]
fn a_pattern_may_name_the_words_to_keep() {
    let folder = with_edited_file("qwen2", "tokenizer.json", |json| {
        let pattern = json!({ "Regex": crate::text::named_splits::LLAMA3_WORDS });
        json["normalizer"] = Json::Null;
        json["pre_tokenizer"]["pretokenizers"] = json!([
            { "type": "Split", "pattern": pattern, "behavior": "Removed", "invert": true },
            { "type": "ByteLevel", "add_prefix_space": false, "use_regex": false },
        ]);
    });
    let file = converted("llama", &folder, 0).unwrap();
    assert_eq!(file.metadata.get("tokenizer.ggml.pre").unwrap(), Some("dbrx"));
}

#[test]
fn a_tokenizer_that_gguf_cannot_name_is_refused() {
    assert_fails(
        converted("llama", &open("unusual"), 0).map(|_| ()),
        ErrorKind::Unsupported,
        "nearest pre-tokenizer",
    );
}

#[test]
fn named_templates_and_further_end_tokens_carry_over() {
    let templates =
        json!([{ "name": "default", "template": "plain" }, { "name": "tool use", "template": "tools" }]);
    let folder = with_edited_file("qwen2", "tokenizer_config.json", |json| json["chat_template"] = templates);
    let file =
        converted("qwen2", &with_key(folder, "generation_config.eos_token_id", Value::Int(40)), 0).unwrap();
    assert_eq!(file.metadata.get("tokenizer.chat_template").unwrap(), Some("plain"));
    assert_eq!(file.metadata.get("tokenizer.chat_template.tool_use").unwrap(), Some("tools"));
    assert!(Tokenizer::from_checkpoint(&file, None).unwrap().end_tokens().contains(&40));
}
