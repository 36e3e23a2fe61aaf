//! Links: those in Markdown, and bare addresses.

use crate::node::{Element, Node};

/// The link that `source` spells, if it leads to the web or to mail. `target` is as the parser saw it in `masked`.
pub fn anchor(source: &str, masked: &str, target: &str) -> Option<Element> {
    let start = masked.rfind(&format!("]({target}"))? + "](".len();
    let (href, rest) = source.get(start..)?.split_at_checked(target.len())?;
    let is_allowed =
        |scheme: &str| href.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    let anchor = ["http://", "https://", "mailto:"].into_iter().any(is_allowed).then(|| Element::new("a"))?;
    let title = rest.strip_suffix(')')?.trim().trim_matches('"');
    Some(if title.is_empty() { anchor } else { anchor.with("title", title) }.with("href", href))
}

/// Makes links of the bare addresses in prose.
pub fn link_addresses(element: &mut Element) {
    if matches!(element.tag, "a" | "code" | "figure" | "math") {
        return;
    }
    for child in std::mem::take(&mut element.children) {
        match child {
            Node::Text(text) => push_linked(element, &text),
            Node::Element(mut child) => {
                link_addresses(&mut child);
                element.push(child);
            }
        }
    }
}

fn push_linked(parent: &mut Element, mut text: &str) {
    while let Some(start) = text.find("http") {
        let (before, rest) = text.split_at(start);
        parent.push_text(before);
        let length =
            ["http://", "https://"].into_iter().find(|scheme| rest.starts_with(scheme)).map(str::len);
        let address = length.map(|length| address(rest, length)).filter(|it| Some(it.len()) > length);
        match address {
            Some(address) => parent.push(Element::new("a").with("href", address).with_text(address)),
            None => parent.push_text("http"),
        }
        text = &rest[address.map_or("http".len(), str::len)..];
    }
    parent.push_text(text);
}

/// The address that `text` begins with, less the sentence's punctuation.
fn address(text: &str, scheme_length: usize) -> &str {
    let mut depth = 0;
    let length = text[scheme_length..].find(|character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth < 0 || character.is_whitespace() || "<>\"。，、；：！？（）「」".contains(character)
    });
    text[..length.map_or(text.len(), |length| scheme_length + length)]
        .trim_end_matches(['.', ',', ';', ':', '!', '?', ']', '\'', '*'])
}
