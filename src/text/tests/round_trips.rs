//! Replies that transformers has rendered are read back. They come from tests/oracle/replies.py.

use serde_json::json;

use super::families::*;
use super::grammars::{admits, assert_valid_calls, ramble_in};
use super::*;
use crate::text::{Chat, ChatTemplate, Piece, ToolChoice};

/// Whether a template renders this part of any reply.
fn has(entry: &Json, part: &str) -> bool {
    entry["cases"].as_object().unwrap().values().any(|case| !case[part].is_null())
}

/// What went wrong with each case of a template.
fn faults(file: &Json, entry: &Json, template: &ChatTemplate) -> Vec<String> {
    let tags = Vec::from_iter(entry["tags"].as_array().unwrap().iter().filter_map(Json::as_str));
    let tokenizers = [with_markers(&[], false), with_markers(&tags, true)];
    let mut faults = vec![];
    for (name, case) in entry["cases"].as_object().unwrap() {
        let mut request = json!({ "messages": [file["question"]], "tools": file["tools"] });
        request["chat_template_kwargs"] = json!({ "enable_thinking": case["thinks"] });
        let mut chat = Chat::from_json(&request).unwrap();
        if !has(entry, "calls") {
            chat.tools.clear();
        }
        if let Err(fault) = check(template, &tokenizers, &chat, name, case) {
            faults.push(format!("{name}: {fault}"));
        }
    }
    // A model that picks its tokens at random is made to call.
    let forced = Chat { tool_choice: ToolChoice::Required, ..chat_with_tools() };
    for (seed, tokenizer) in (0..).zip(&tokenizers) {
        let Ok((_, format)) = template.prepare(tokenizer, &forced) else { continue };
        let piece = ramble_in(tokenizer, &format, None, seed);
        if piece.calls.is_empty() || !piece.text.is_empty() {
            faults.push(format!("a forced call gave {piece:?}"));
        }
        assert_valid_calls(&piece);
    }
    faults
}

fn check(
    template: &ChatTemplate,
    [plain, with_tags]: &[Tokenizer; 2],
    chat: &Chat,
    name: &str,
    case: &Json,
) -> Result<(), String> {
    let format =
        |chat: &Chat| Ok::<_, String>(template.prepare(plain, chat).map_err(|error| error.to_string())?.1);
    let text = case["text"].as_str().unwrap();
    let (whole, token) = as_one_token(text);
    let own_tokens = with_tags.encode(text, &WITHOUT_BOS).unwrap();
    let cuts = [(&whole, vec![token]), (plain, bytewise(plain, text)), (with_tags, own_tokens)];
    let free = format(chat)?;
    for (tokenizer, tokens) in cuts {
        let Piece { text: content, reasoning, calls, .. } = read(tokenizer, &free, &[], &tokens);
        let arguments = |text| serde_json::from_str::<Json>(text).unwrap();
        let calls =
            calls.iter().map(|call| json!({ "name": call.name, "arguments": arguments(&call.arguments) }));
        let found = (content.as_str(), reasoning.as_str(), Vec::from_iter(calls));
        let part = |key| case[key].as_str().unwrap_or_default();
        if found
            != (part("content"), part("reasoning"), case["calls"].as_array().cloned().unwrap_or_default())
        {
            return Err(format!("{text:?} in {} tokens gave {found:?}", tokens.len()));
        }
    }
    // A grammar admits the template's own text too. But it writes no Python, and one call of gpt-oss's.
    let has_two = !case["calls"][1].is_null();
    if chat.tools.is_empty() || text.contains("{'") || free.syntax.is_harmony && has_two {
        return Ok(());
    }
    let choices: &[ToolChoice] = match name {
        "no arguments" | "plain calls" => &[ToolChoice::Required],
        "value '42'" => &[ToolChoice::Required, ToolChoice::Auto],
        "content" | "reasoning" => &[ToolChoice::None, ToolChoice::Auto],
        "content and call" if !text.ends_with(case["content"].as_str().unwrap_or("\0")) => {
            &[ToolChoice::Auto]
        }
        _ => &[],
    };
    for choice in choices {
        let bound =
            format(&Chat { tool_choice: choice.clone(), parallel_tool_calls: has_two, ..chat.clone() })?;
        if ![plain, with_tags].iter().all(|tokenizer| admits(tokenizer, &bound, None, text)) {
            return Err(format!("the grammar of {choice:?} refuses {text:?}"));
        }
    }
    Ok(())
}

#[test]
fn rendered_replies_read_back() {
    let file = expected("../replies/cases");
    let mut found = vec![];
    for family in every_family() {
        let entry = &file["templates"][family];
        assert!(has(entry, "calls"), "{family}");
        found
            .extend(faults(&file, entry, &template(family)).iter().map(|fault| format!("{family}, {fault}")));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
#[ignore = "needs published templates: see docs/templates.md"]
fn published_templates_read_back() {
    let path = std::env::var("SCONCE_REPLIES").expect("SCONCE_REPLIES names the output of replies.py");
    let file: Json = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let (mut with_calls, mut with_reasoning, mut failed) = (0, 0, 0);
    for (name, entry) in file["templates"].as_object().unwrap() {
        let template = ChatTemplate::new(entry["source"].as_str().unwrap().into());
        with_calls += usize::from(has(entry, "calls"));
        with_reasoning += usize::from(has(entry, "reasoning"));
        let faults = faults(&file, entry, &template);
        failed += usize::from(!faults.is_empty());
        faults.iter().for_each(|fault| println!("{name}, {fault}"));
        if !has(entry, "calls") {
            let takes_tools = template.prepare(&load("qwen2"), &chat_with_tools()).is_ok();
            println!(
                "{name} renders no calls, and tools are {}",
                if takes_tools { "taken" } else { "refused" }
            );
        }
    }
    println!("{with_calls} templates have calls, {with_reasoning} have reasoning, and {failed} fail");
    assert!(with_calls > 0 && failed == 0);
}
