//! Ollama's GGUF files look like llama.cpp's but are not, and are refused by name.

use sconce::{ErrorKind, Model, ModelOptions};

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A file of one tensor of eight F32 zeros. A setting of several numbers is a list.
fn gguf(architecture: &str, settings: &[(&str, &[u32])], tensor: &str) -> Vec<u8> {
    const NUMBER: u32 = 4;
    const TEXT: u32 = 8;
    const LIST: u32 = 9;
    let mut file = [b"GGUF".to_vec(), words(&[3, 1, 0, 1 + settings.len() as u32, 0])].concat();
    file.extend([text("general.architecture"), words(&[TEXT]), text(architecture)].concat());
    for (key, numbers) in settings {
        let kind: &[u32] =
            if numbers.len() == 1 { &[NUMBER] } else { &[LIST, NUMBER, numbers.len() as u32, 0] };
        file.extend([text(&format!("{architecture}.{key}")), words(kind), words(numbers)].concat());
    }
    file.extend([text(tensor), words(&[1, 8, 0, 0, 0, 0])].concat());
    file.resize(file.len().next_multiple_of(32) + 32, 0);
    file
}

fn is_called_ollamas(architecture: &str, sections: &[u32], kv_heads: &[u32], tensor: &str) -> bool {
    let settings = [
        ("block_count", &[4][..]),
        ("embedding_length", &[8]),
        ("rope.dimension_sections", sections),
        ("attention.head_count_kv", kv_heads),
    ];
    let files = [("model.gguf".into(), gguf(architecture, &settings, tensor))];
    let Err(error) = Model::from_files(files, &ModelOptions::default()) else { panic!("it has no weights") };
    println!("{error}");
    error.kind() == ErrorKind::Unsupported && error.to_string().contains("Ollama's layout")
}

#[test]
fn each_sign_of_ollamas_layout_is_enough() {
    let sections = &[11, 11, 10, 0];
    let embedding = "token_embd.weight";
    assert!(!is_called_ollamas("gpt-oss", sections, &[2], embedding));
    assert!(is_called_ollamas("gptoss", sections, &[2], embedding));
    for architecture in ["qwen35", "qwen35moe"] {
        assert!(!is_called_ollamas(architecture, sections, &[2], embedding));
        assert!(is_called_ollamas(architecture, &sections[..3], &[2], embedding));
        assert!(is_called_ollamas(architecture, sections, &[0, 0, 0, 2], embedding));
        assert!(is_called_ollamas(architecture, sections, &[2], "v.patch_embed.weight"));
    }
}
