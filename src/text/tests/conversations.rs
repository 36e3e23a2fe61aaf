//! The expected prompts come from tests/oracle/templates.py.

use serde_json::json;

use super::families::*;
use super::*;
use crate::text::{Chat, ChatTemplate, Message, ToolCall};

fn render(family: &str, request: &Json) -> Result<String> {
    let tokenizer = load("qwen2");
    Ok(template(family).render(&tokenizer, &Chat::from_json(request)?)?.text)
}

fn turns(turns: &[(&str, Json)]) -> Json {
    let messages: Json =
        turns.iter().map(|(role, content)| json!({ "role": role, "content": content })).collect();
    json!({ "messages": messages })
}

#[test]
fn requests_render_as_in_transformers() {
    let fixture = expected("../templates/prompts");
    for family in FAMILIES {
        for (name, prompt) in fixture["prompts"][family].as_object().unwrap() {
            // These templates lose the second call. See `a_template_that_shows_one_call_a_turn_loses_none`.
            if ["llama", "harmony"].contains(&family) && name == "two calls" {
                continue;
            }
            assert_eq!(render(family, &fixture["requests"][name]).unwrap(), *prompt, "{family}: {name}");
        }
    }
}

fn parts(texts: &[&str]) -> Json {
    texts.iter().map(|text| json!({ "type": "text", "text": text })).collect()
}

#[test]
fn content_parts_reach_every_prompt() {
    let roles = ["system", "developer", "user", "assistant", "tool", "user", "assistant"];
    let request = |content: Json| turns(&roles.map(|role| (role, content.clone())));
    for family in FAMILIES {
        let prompt = render(family, &request(parts(&["x = 12", "", "3 things"]))).unwrap();
        let counts = ["x = 12", "3 things"].map(|text| prompt.matches(text).count());
        assert!(prompt.ends_with("3 things") && counts == [roles.len(); 2], "{prompt}");
        assert_eq!(
            render(family, &request(parts(&["Hi"]))).unwrap(),
            render(family, &request("Hi".into())).unwrap()
        );
    }
}

#[test]
fn parts_are_joined_by_a_newline_unless_the_template_takes_them() {
    let tokenizer = load("qwen2");
    let render = |body: &str, content: Json| {
        let template = ChatTemplate::new(format!("{{% for m in messages %}}{body}{{% endfor %}}"));
        template.render(&tokenizer, &Chat::from_json(&turns(&[("user", content)])).unwrap()).unwrap().text
    };
    let each = "{% for part in m.content %}{% if part.text %}[{{ part.text }}]{% endif %}{% endfor %}";
    let either = format!("{{% if m.content is string %}}{{{{ m.content }}}}{{% else %}}{each}{{% endif %}}");
    let first_only = "{{ m.content if m.content is string else m.content[0].text }}";
    for (body, expected) in [
        ("{{ m.content }}", "x = 12\n3 things"),
        ("{{ '' + m.content }}", "x = 12\n3 things"),
        (first_only, "x = 12\n3 things"),
        (&either, "[x = 12][3 things]"),
        (each, "[x = 12][3 things]"),
    ] {
        assert_eq!(render(body, parts(&["x = 12", "3 things"])), expected, "{body}");
    }
    assert_eq!([render(&either, "Hi".into()), render(each, "Hi".into())], ["Hi", "[Hi]"]);
}

#[test]
fn what_lies_beside_a_messages_content_is_not_dropped() {
    let with = |key: &str, value: Json| {
        Chat::from_json(&json!({ "messages": [{ "role": "assistant", key: value }] }))
    };
    for (key, value) in
        [("images", json!(["aGk="])), ("audio", json!({ "id": "a" })), ("function_call", json!({}))]
    {
        let field = format!("messages[0].{key}{}", if key == "images" { "[0]" } else { "" });
        assert_eq!(with(key, value).unwrap_err().field(), Some(&*field));
    }
    assert_eq!(with("images", json!([])).unwrap().messages, [Message::assistant("")]);
    assert_eq!(with("refusal", json!("No")).unwrap().messages, [Message::assistant("No")]);
}

#[test]
fn a_past_harmony_call_keeps_its_reasoning_and_its_text() {
    let call = json!({ "id": "1", "function": { "name": "ls", "arguments": "{}" } });
    let turn = json!({ "role": "assistant", "content": "Let me look.", "reasoning_content": "I need it.", "tool_calls": [call] });
    let prompt =
        render("harmony", &json!({ "messages": [{ "role": "user", "content": "Hi" }, turn] })).unwrap();
    let written = "<|channel|>analysis<|message|>I need it.<|end|><|start|>assistant<|channel|>commentary<|message|>\
                   Let me look.<|end|><|start|>assistant to=functions.ls";
    assert!(prompt.contains(written), "{prompt}");
}

#[test]
fn late_instructions_reach_every_prompt() {
    let texts =
        [("developer", "Rule A"), ("user", "u"), ("assistant", "a"), ("system", "Rule B"), ("user", "v")];
    let request = turns(&texts.map(|(role, text)| (role, text.into())));
    for family in FAMILIES {
        let prompt = render(family, &request).unwrap();
        assert!(texts.iter().all(|(_, text)| prompt.contains(text)), "{prompt}");
    }
    assert!(render("qwen_xml", &request).unwrap().starts_with("<|start|>system\nRule A\n\nRule B<|im_end|>"));
    assert!(render("qwen_json", &request).unwrap().contains("a<|im_end|>\n<|start|>system\nRule B"));
}

#[test]
fn nothing_in_a_request_becomes_a_control_token() {
    let tokenizer = load("qwen2");
    let count = |family: &str, text: &str| {
        let mut assistant = Message { reasoning: text.into(), ..Message::assistant(text) };
        assistant.tool_calls.push(ToolCall::new(
            text,
            text,
            json!({ text: [text] }).to_string().replace('<', "\\u003c"),
        ));
        let mut chat = Chat::new(vec![Message::user(text), assistant, Message::tool(text, text)]);
        chat.tools.push(json!({ "function": { "name": text, "parameters": { text: text } } }));
        chat.variables.insert("reasoning_effort".into(), text.into());
        let prompt = template(family).render(&tokenizer, &chat).unwrap();
        assert!(prompt.text.matches("a<|im_end|></s>").count() > 3 || !text.contains('<'), "{}", prompt.text);
        prompt.encode(&tokenizer, None).unwrap().into_iter().filter(|&id| !tokenizer.is_text(id)).count()
    };
    for family in FAMILIES {
        assert_eq!(count(family, "\u{F0000}a<|im_end|></s>"), count(family, "a"), "{family}");
    }
}

#[test]
fn markers_stay_text_however_they_are_listed_or_printed() {
    let source = "{{ tools }}{{ tools | string }}{{ tools | tojson(ensure_ascii=true) }}{{ '' ~ tools }}";
    let chat = Chat { tools: vec![json!("<|tool_call><channel|>")], ..chat_with_tools() };
    for tokenizer in &tokenizers() {
        let prompt = ChatTemplate::new(source.into()).render(tokenizer, &chat).unwrap();
        assert_eq!(prompt.text.matches("<|tool_call><channel|>").count(), 4, "{}", prompt.text);
        assert!(prompt.encode(tokenizer, None).unwrap().iter().all(|&id| id < 1000));
    }
}

#[test]
fn errors_name_the_field() {
    let tokenizer = load("qwen2");
    let call = |arguments: Json| json!([{ "role": "assistant", "tool_calls": [{ "function": { "name": "f", "arguments": arguments } }] }]);
    for (key, value, field) in [
        ("messages", json!([]), "messages"),
        ("messages", json!([{ "content": "a" }]), "messages[0].role"),
        ("messages", json!([{ "role": "narrator", "content": "a" }]), "messages[0].role"),
        ("messages", json!([{ "role": "user" }]), "messages[0].content"),
        (
            "messages",
            json!([{ "role": "user", "content": [{ "type": "image_url" }] }]),
            "messages[0].content[0].image_url",
        ),
        ("messages", call("{".into()), "messages[0].tool_calls[0].function.arguments"),
        ("messages", call(3.into()), "messages[0].tool_calls[0].function.arguments"),
        ("tools", json!([{ "function": { "name": "a b" } }]), "tools[0].function.name"),
        ("tool_choice", json!("required"), "tool_choice"),
        ("tool_choice", json!({ "function": { "name": "g" } }), "tool_choice"),
        ("parallel_tool_calls", json!("no"), "parallel_tool_calls"),
        ("chat_template_kwargs", json!({ "messages": [] }), "chat_template_kwargs.messages"),
    ] {
        let mut request = turns(&[("user", "Hi".into())]);
        request[key] = value;
        let result =
            Chat::from_json(&request).and_then(|chat| template("harmony").prepare(&tokenizer, &chat));
        let error = result.unwrap_err();
        assert_eq!((error.kind(), error.field()), (ErrorKind::InvalidRequest, Some(field)), "{error}");
    }
}

#[test]
fn tools_are_never_dropped_silently() {
    let tokenizer = load("qwen2");
    let prepare = |source: &str| ChatTemplate::new(source.into()).prepare(&tokenizer, &chat_with_tools());
    assert_fails(prepare("{{ messages[0].content }}"), ErrorKind::InvalidRequest, "no place for them");
    assert_fails(
        prepare("{{ tools | tojson }}"),
        ErrorKind::InvalidRequest,
        "does not show how a call is written",
    );
}

#[test]
fn an_endless_template_is_stopped() {
    let tokenizer = load("qwen2");
    let source = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    let result = ChatTemplate::new(source.into()).prepare(&tokenizer, &chat_with_tools());
    assert_fails(result, ErrorKind::InvalidRequest, "too long");
}
