//! Finds what a `$ref` names, within its own schema.

use std::cell::OnceCell;
use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value as Json;

use super::subschemas;
use crate::error::{Result, error};

pub(super) struct References<'a> {
    root: &'a Json,
    /// By `$id`, and by `$anchor` after a `#`.
    named: OnceCell<HashMap<String, &'a Json>>,
}

impl<'a> References<'a> {
    pub fn new(root: &'a Json) -> Self {
        Self { root, named: OnceCell::new() }
    }

    pub fn find(&self, reference: &str) -> Result<&'a Json> {
        let named = |name: &str| self.named.get_or_init(|| names(self.root)).get(name).copied();
        let (document, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let target = match percent_decode_str(fragment).decode_utf8_lossy() {
            anchor if !anchor.is_empty() && !anchor.starts_with('/') => named(&format!("#{anchor}")),
            pointer if document.is_empty() => self.root.pointer(&pointer),
            pointer => named(document).and_then(|document| document.pointer(&pointer)),
        };
        target.ok_or_else(|| {
            let shown: String = reference.chars().take(100).collect();
            error!(
                InvalidRequest,
                "the JSON schema refers to `{shown}`, which is not in it. Add that to its `$defs`"
            )
        })
    }
}

fn names(root: &Json) -> HashMap<String, &Json> {
    let mut named = HashMap::new();
    let mut unseen = vec![root];
    while let Some(schema) = unseen.pop() {
        named.extend(schema["$id"].as_str().or(schema["id"].as_str()).map(|id| (id.to_owned(), schema)));
        named.extend(schema["$anchor"].as_str().map(|anchor| (format!("#{anchor}"), schema)));
        unseen.extend(subschemas(schema));
    }
    named
}
