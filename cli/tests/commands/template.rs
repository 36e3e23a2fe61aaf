use super::*;

#[test]
fn the_prompt_is_printed_exactly() {
    let folder = Folder::new();
    let request = json!({
        "messages": [{ "role": "system", "content": "a" }, { "role": "user", "content": [{ "type": "text", "text": "b\n" }] }],
        "chat_template_kwargs": { "mood": { "z": "<é&'", "a": [1, 2] } },
    });
    folder.write("request.json", request.to_string());
    assert_eq!(folder.sconce("template request.json").stdout, "sa<end>ub\n<end>>");
    assert_eq!(folder.json("template request.json"), "sa<end>ub\n<end>>");

    folder.write("other.jinja", "{{ mood | tojson }}{{ eos_token }}");
    let mut command = folder.command("template - --chat-template-file other.jinja");
    let outcome = finish(&mut command, request.to_string().as_bytes());
    assert_eq!(outcome.stdout, r#"{"z": "<é&'", "a": [1, 2]}<end>"#);
}

#[test]
fn a_bad_request_is_refused() {
    let folder = Folder::new();
    folder.sconce("template absent.json").assert_refused(1, &["absent.json"]);
    folder.write("request.json", "{");
    folder.sconce("template request.json").assert_refused(1, &["not JSON", "line 1"]);
    folder.write("request.json", r#"{"messages": [{"role": "user", "content": 3}]}"#);
    folder.sconce("template request.json").assert_refused(2, &["messages[0].content"]);
}
