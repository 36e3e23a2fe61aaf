use super::*;
use crate::text::{Piece, ReplyFormat, ReplyStream};

/// The text of each push, then that of `finish`; and whether a stop was met.
fn stream(tokenizer: &Tokenizer, prompt: &[u32], tokens: &[u32], stops: &[&str]) -> (Vec<String>, bool) {
    let stops: Vec<String> = stops.iter().map(|&stop| stop.to_owned()).collect();
    let mut stream = ReplyStream::new(tokenizer, prompt, &stops, &ReplyFormat::default(), 0);
    let pieces: Vec<Piece> = tokens.iter().map(|&token| stream.push(tokenizer, token)).collect();
    let stopped = pieces.last().is_some_and(|piece| piece.stop.is_some());
    (pieces.into_iter().map(|piece| piece.text).chain([stream.finish().text]).collect(), stopped)
}

#[track_caller]
fn assert_streams(pieces: &[&str], stops: &[&str], texts: &[&str], stopped: bool) {
    let checkpoint = with_edited_file("qwen2", "tokenizer.json", |json| {
        let added = (1000..).zip(pieces).map(|(id, text)| serde_json::json!({"id": id, "content": text}));
        json["added_tokens"] = added.collect();
    });
    let tokenizer = Tokenizer::from_checkpoint(&checkpoint, None).unwrap();
    let tokens: Vec<u32> = (1000..).take(pieces.len()).collect();
    let streamed = stream(&tokenizer, &[], &tokens, stops);
    assert_eq!(streamed.0, texts);
    assert_eq!(streamed.1, stopped);
}

#[test]
fn a_stop_inside_a_token_neither_loses_nor_repeats_text() {
    assert_streams(&["ok", "?\n"], &["\n"], &["ok", "?", ""], true);
    assert_streams(&["A", "l", "!"], &["Al:"], &["", "", "Al!", ""], false);
    assert_streams(&["xa", "a", "abc", "more"], &["aab"], &["x", "", "a", "", ""], true);
}

#[test]
fn the_stop_that_is_complete_first_wins_however_the_text_is_cut() {
    assert_streams(&["abcd"], &["abcd", "bc"], &["a", ""], true);
    assert_streams(&["ab", "c"], &["abcd", "bc"], &["", "a", ""], true);
}

#[test]
fn held_text_comes_out_at_the_end() {
    assert_streams(&["é灯", "火"], &["灯火!"], &["é", "", "灯火"], false);
}

#[test]
fn empty_stops_act_as_if_absent() {
    assert_streams(&["a", "b"], &[], &["a", "b", ""], false);
    assert_streams(&["a", "b"], &[""], &["a", "b", ""], false);
}

#[test]
fn characters_stay_whole_and_invalid_bytes_are_replaced() {
    let tokenizer = load("gemma3.gguf");
    let texts = |bytes: &[u8]| {
        let tokens: Vec<u32> = bytes.iter().map(|byte| id(&tokenizer, &format!("<0x{byte:02X}>"))).collect();
        stream(&tokenizer, &[], &tokens, &[]).0
    };
    assert_eq!(texts("🕯".as_bytes()), ["", "", "", "🕯", ""]);
    assert_eq!(texts(b"\xFF\xE6a\xE6\xAD"), ["\u{FFFD}", "", "\u{FFFD}a", "", "", "\u{FFFD}"]);
}

#[test]
fn control_tokens_and_padding_rows_are_left_out() {
    let tokenizer = load("llama3.gguf");
    let mut tokens = tokenizer.encode("a<|start|><think>", &WITHOUT_BOS).unwrap();
    tokens.push(tokenizer.vocabulary_size() as u32);
    assert_eq!(stream(&tokenizer, &[], &tokens, &[]).0, ["a", "", "<think>", "", ""]);
}

#[test]
fn leading_spaces_equal_sentencepiece_wherever_the_prompt_ends() {
    for model in ["llama2", "llama2.gguf", "mistral"] {
        let tokenizer = load(model);
        let decode = |ids: &[u32]| tokenizer.decode(ids).unwrap().replace("<s>", "");
        for case in list(&expected("leading_spaces")) {
            let tokens = ids(&case["ids"]);
            for (prompt, reply) in (0..=tokens.len()).map(|at| tokens.split_at(at)) {
                let streamed = stream(&tokenizer, prompt, reply, &[]).0.concat();
                assert_eq!(decode(prompt) + &streamed, case["text"], "{model}: {prompt:?} {reply:?}");
            }
        }
    }
}
