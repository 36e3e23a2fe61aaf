//! Code blocks, coloured within a budget of work.

use synoptic::TokOpt;

use crate::node::Element;

/// How much of one text's code is coloured.
const MAX_BYTES: usize = 128 << 10;
/// What setting up for a block counts as.
const BYTES_PER_BLOCK: usize = 1024;
const MAX_LINE_BYTES: usize = 1000;

#[derive(Default)]
pub struct Colourer {
    spent: usize,
}

impl Colourer {
    /// `info` is what follows the opening fence.
    pub fn figure(&mut self, info: &str, code: &str) -> Element {
        let mut figure = Element::new("figure").with("info", info);
        let language = info.split([' ', ',', ':', '{']).next().unwrap_or_default().to_lowercase();
        let cost = BYTES_PER_BLOCK + code.len();
        if language.is_empty() || self.spent + cost > MAX_BYTES {
            return figure.with_text(code);
        }
        self.spent += cost;
        // A tab is one character wide, so that tokens can be counted off the line as it was written.
        let Some(mut highlighter) = synoptic::from_extension(extension(&language), 1) else {
            return figure.with_text(code);
        };
        for (number, line) in code.split_inclusive('\n').enumerate() {
            let read = if line.len() <= MAX_LINE_BYTES { line.trim_end_matches('\n') } else { "" };
            highlighter.append(read);
            let mut rest = line;
            for token in highlighter.line(number, read) {
                let length = rest.chars().take(token.text().chars().count()).map(char::len_utf8).sum();
                let (text, after) = rest.split_at(length);
                rest = after;
                match class(&token) {
                    Some(class) => figure.push(Element::new("span").with("class", class).with_text(text)),
                    None => figure.push_text(text),
                }
            }
            figure.push_text(rest);
        }
        figure
    }
}

fn extension(language: &str) -> &str {
    match language {
        "assembly" | "nasm" => "asm",
        "c#" | "csharp" => "cs",
        "cuda" | "glsl" | "hlsl" => "cpp",
        "console" | "dockerfile" | "shell" | "zsh" => "sh",
        "golang" => "go",
        "haskell" => "hs",
        "ini" => "toml",
        "javascript" | "jsx" | "mjs" => "js",
        "jsonc" | "jsonl" => "json",
        "kotlin" => "kt",
        "latex" => "tex",
        "matlab" => "m",
        "mysql" | "postgresql" | "sqlite" => "sql",
        "patch" => "diff",
        "perl" => "pm",
        "python" | "python3" => "py",
        "rust" => "rs",
        "scss" => "css",
        "svg" => "xml",
        "typescript" => "ts",
        "vue" => "html",
        other => other,
    }
}

fn class(token: &TokOpt) -> Option<&'static str> {
    let TokOpt::Some(_, kind) = token else { return None };
    Some(match kind.as_str() {
        "comment" => "comment",
        "string" | "character" | "insertion" => "string",
        "keyword" | "tag" | "heading" | "header" | "table" | "deletion" => "keyword",
        "digit" | "boolean" => "literal",
        "function" | "macro" | "struct" | "type" | "attribute" | "key" | "namespace" => "name",
        _ => return None,
    })
}
