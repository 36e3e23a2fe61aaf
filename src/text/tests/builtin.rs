use super::families::{chat_with_tools, read};
use super::*;
use crate::text::{Chat, ChatTemplate, Message, builtin_chat_template, builtin_chat_templates};

fn builtin(name: &str) -> ChatTemplate {
    ChatTemplate::new(builtin_chat_template(name).unwrap().into())
}

#[test]
fn builtin_templates_have_llama_cpps_formats() {
    let formats = [
        (
            "chatml",
            "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\nA<|im_end|>\n\
             <|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n",
        ),
        (
            "command-r",
            "<|START_OF_TURN_TOKEN|><|SYSTEM_TOKEN|>S<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|USER_TOKEN|>U\
             <|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>A<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|>\
             <|USER_TOKEN|>V<|END_OF_TURN_TOKEN|><|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>",
        ),
        (
            "gemma",
            "<start_of_turn>user\nS\n\nU<end_of_turn>\n<start_of_turn>model\nA<end_of_turn>\n\
             <start_of_turn>user\nV<end_of_turn>\n<start_of_turn>model\n",
        ),
        (
            "granite",
            "<|start_of_role|>system<|end_of_role|>S<|end_of_text|>\n<|start_of_role|>user<|end_of_role|>U\
             <|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>A<|end_of_text|>\n<|start_of_role|>user\
             <|end_of_role|>V<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>",
        ),
        ("llama2", "[INST] S\nU [/INST]A</s>[INST] V [/INST]"),
        ("llama2-sys", "[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST]A</s>[INST] V [/INST]"),
        (
            "llama3",
            "<|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nU\
             <|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|><|start_header_id|>user\
             <|end_header_id|>\n\nV<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        ("mistral-v7", "[SYSTEM_PROMPT] S[/SYSTEM_PROMPT][INST] U[/INST] A</s>[INST] V[/INST]"),
        ("mistral-v7-tekken", "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]U[/INST]A</s>[INST]V[/INST]"),
        (
            "phi3",
            "<|system|>\nS<|end|>\n<|user|>\nU<|end|>\n<|assistant|>\nA<|end|>\n<|user|>\nV<|end|>\n<|assistant|>\n",
        ),
        (
            "phi4",
            "<|im_start|>system<|im_sep|>S<|im_end|><|im_start|>user<|im_sep|>U<|im_end|><|im_start|>assistant\
             <|im_sep|>A<|im_end|><|im_start|>user<|im_sep|>V<|im_end|><|im_start|>assistant<|im_sep|>",
        ),
        (
            "zephyr",
            "<|system|>\nS<|endoftext|>\n<|user|>\nU<|endoftext|>\n<|assistant|>\nA<|endoftext|>\n\
             <|user|>\nV<|endoftext|>\n<|assistant|>\n",
        ),
    ];
    assert!(builtin_chat_templates().eq(formats.map(|(name, _)| name)));
    assert_eq!(builtin_chat_template("lantern"), None);
    let tokenizer = load("qwen2");
    for (name, expected) in formats {
        for role in ["system", "developer"] {
            let messages = vec![
                Message::new(role, "S"),
                Message::user("U"),
                Message::assistant("A"),
                Message::user("V"),
            ];
            let prompt = builtin(name).render(&tokenizer, &Chat::new(messages)).unwrap();
            assert_eq!(prompt.text, expected, "{name}, {role}");
        }
    }
}

#[test]
fn chatml_writes_calls_as_it_reads_them() {
    let tokenizer = load("qwen2");
    let template = builtin("chatml");
    let mut chat = chat_with_tools();
    let (_, format) = template.prepare(&tokenizer, &chat).unwrap();
    let written = "<tool_call>\n{\"name\": \"f\", \"arguments\": {\"count\": 2}}\n</tool_call>";
    let tool_calls = read(&tokenizer, &format, &[], &tokenizer.encode(written, &WITHOUT_BOS).unwrap()).calls;
    let result = Message::tool(&tool_calls[0].id, "Two");
    chat.messages.extend([Message { tool_calls, ..Message::assistant("") }, result]);

    let prompt = template.render(&tokenizer, &chat).unwrap().text;
    let end = format!(
        "assistant\n{written}<|im_end|>\n<|im_start|>user\n<tool_response>\nTwo\n</tool_response><|im_end|>\n\
         <|im_start|>assistant\n"
    );
    assert!(prompt.contains("{\"name\": \"ping\"}") && prompt.ends_with(&end), "{prompt}");
}
