//! The tree's nodes.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Node {
    Text(String),
    Element(Element),
}

#[derive(Serialize)]
pub struct Element {
    pub tag: &'static str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
    pub children: Vec<Node>,
}

impl Node {
    /// Empty for text.
    pub fn tag(&self) -> &'static str {
        match self {
            Self::Text(_) => "",
            Self::Element(element) => element.tag,
        }
    }
}

impl Element {
    pub fn new(tag: &'static str) -> Self {
        Self { tag, attributes: BTreeMap::new(), children: vec![] }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.attributes.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn with_text(mut self, text: &str) -> Self {
        self.push_text(text);
        self
    }

    pub fn push(&mut self, child: Self) {
        self.children.push(Node::Element(child));
    }

    pub fn push_text(&mut self, text: &str) {
        match self.children.last_mut() {
            Some(Node::Text(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.children.push(Node::Text(text.to_owned())),
        }
    }

    pub fn extend(&mut self, children: Vec<Node>) {
        for child in children {
            match child {
                Node::Text(text) => self.push_text(&text),
                Node::Element(element) => self.push(element),
            }
        }
    }
}
