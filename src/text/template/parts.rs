//! Finds out in which roles a template takes a message's content as a list of parts.

use serde_json::{Value as Json, json};

use crate::Result;

const ROLES: [&str; 4] = ["system", "user", "assistant", "tool"];
const WORDS: [&str; 2] = ["Lantern", "Candle"];

/// How a template takes the content of one role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Takes {
    Text,
    TextOrParts,
    /// It fails on a plain text, or leaves it out.
    Parts,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct ContentShapes([Shape; 4]);

#[derive(Debug, Clone, Copy)]
pub(super) struct Shape {
    pub takes: Takes,
    /// Whether it writes a marker for a part that is an image.
    pub shows_images: bool,
}

impl ContentShapes {
    /// `render` takes a list of messages.
    pub fn probe(image_marker: Option<&str>, render: impl Fn(&Json) -> Result<String>) -> Self {
        Self(ROLES.map(|role| {
            let prompt = |content| render(&conversation(role, content)).unwrap_or_default();
            let with_parts = prompt(WORDS.map(|text| json!({ "type": "text", "text": text })).into());
            // A template that expects a text prints the list itself, keys and all.
            let between = with_parts.split_once(WORDS[0]).and_then(|(_, rest)| rest.split_once(WORDS[1]));
            let takes = match between {
                Some((between, _)) if between.contains("type") => Takes::Text,
                Some(_) if prompt(WORDS[0].into()).contains(WORDS[0]) => Takes::TextOrParts,
                Some(_) => Takes::Parts,
                None => Takes::Text,
            };
            let with_image = || prompt(json!([{ "type": "image" }, { "type": "text", "text": WORDS[0] }]));
            Shape { takes, shows_images: image_marker.is_some_and(|marker| with_image().contains(marker)) }
        }))
    }

    pub fn of(self, role: &str) -> Shape {
        self.0[ROLES.iter().position(|&known| known == role).unwrap_or(0)]
    }
}

/// The shortest that templates accept with a message of `role`.
fn conversation(role: &str, content: Json) -> Json {
    const ID: &str = "a1b2c3d4e";
    let user = json!({ "role": "user", "content": "Hi" });
    let probed = json!({ "role": role, "content": content, "tool_call_id": ID });
    match role {
        "system" => json!([probed, user]),
        "user" => json!([probed]),
        "assistant" => json!([user, probed, user]),
        _ => {
            let call = json!({ "id": ID, "type": "function", "function": { "name": "f", "arguments": {} } });
            json!([user, { "role": "assistant", "content": "", "tool_calls": [call] }, probed])
        }
    }
}
