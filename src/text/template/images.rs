//! Brings images through a template.
//!
//! Each becomes a label in its message's text, so that whatever moves or joins messages keeps it. A template that takes
//! images gets them as parts, and its markers are then made labels again. Any other passes the labels on as text.

use std::borrow::Cow;

use serde_json::{Value as Json, json};

use crate::Image;
use crate::error::{Error, Result};
use crate::text::chat::Part;
use crate::text::{Chat, Tokenizer};

/// How a family's templates write an image.
#[derive(Debug, Clone, Copy)]
pub(super) struct ImageMarker {
    /// What the processor replaces.
    pub token: &'static str,
    around: [&'static str; 2],
}

const MARKERS: [ImageMarker; 5] = [
    ImageMarker { token: "<|image_pad|>", around: ["<|vision_start|>", "<|vision_end|>"] },
    ImageMarker { token: "<|image|>", around: ["", ""] },
    ImageMarker { token: "<start_of_image>", around: ["", ""] },
    ImageMarker { token: "[IMG]", around: ["", ""] },
    ImageMarker { token: "<image>", around: ["", ""] },
];

impl ImageMarker {
    pub fn of(tokenizer: &Tokenizer) -> Option<Self> {
        MARKERS.into_iter().find(|marker| tokenizer.id_of(marker.token).is_some())
    }
}

/// A conversation's images, each of which is labelled by its index between two of `sign`.
pub(super) struct Labels {
    pub sign: char,
    pub marker: Option<ImageMarker>,
    pub images: Vec<Image>,
}

impl Labels {
    pub fn apply(chat: &Chat, sign: char, marker: Option<ImageMarker>) -> Result<(Self, Cow<'_, Chat>)> {
        let mut labels = Self { sign, marker, images: vec![] };
        let mut labelled = Cow::Borrowed(chat);
        for (index, original) in chat.messages.iter().enumerate().filter(|(_, own)| !own.images.is_empty()) {
            if marker.is_none() {
                return Err(Error::in_field(
                    "messages",
                    "has an image, and this model reads only text. Use one that sees",
                ));
            }
            let message = &mut labelled.to_mut().messages[index];
            message.content.clear();
            message.joints.clear();
            message.images.clear();
            for part in original.all_parts() {
                match part {
                    Part::Text(text) => message.add_part(text),
                    Part::Image(image) => {
                        message.add_part(&labels.label(labels.images.len()));
                        labels.images.push(image.clone());
                    }
                }
            }
        }
        Ok((labels, labelled))
    }

    fn label(&self, index: impl std::fmt::Display) -> String {
        format!("{0}{index}{0}", self.sign)
    }

    /// A text as a template's parts. The labels of its images are added to `order`.
    pub fn parts(&self, text: &str, order: &mut Vec<String>) -> Vec<Json> {
        let pieces = text.split(self.sign).enumerate().filter(|(_, piece)| !piece.is_empty());
        let part = |(index, piece): (usize, &str)| match index % 2 {
            0 => json!({ "type": "text", "text": piece }),
            _ => {
                order.push(self.label(piece));
                json!({ "type": "image" })
            }
        };
        pieces.map(part).collect()
    }

    /// `rendered` has a marker for each label of `order`, and the others as they are. In the result, all are labels.
    pub fn restore(&self, rendered: String, order: &[String]) -> Result<String> {
        let Some(ImageMarker { token, around: [before, after] }) =
            self.marker.filter(|_| !self.images.is_empty())
        else {
            return Ok(rendered);
        };
        let wrap = |(index, piece): (usize, &str)| match index % 2 {
            0 => piece.to_owned(),
            _ => format!("{before}{}{after}", self.label(piece)),
        };
        let wrapped: String = rendered.split(self.sign).enumerate().map(wrap).collect();
        if wrapped.matches(token).count() != order.len() {
            return Err(lost());
        }
        let labels = order.iter().map(String::as_str).chain([""]);
        Ok(wrapped.split(token).zip(labels).flat_map(<[_; 2]>::from).collect())
    }

    /// The images in the order of a whole prompt, which must have each once.
    pub fn in_order(&self, prompt: &str) -> Result<Vec<Image>> {
        let mut left: Vec<_> = self.images.iter().cloned().map(Some).collect();
        let take = |label: &str| left.get_mut(label.parse::<usize>().ok()?)?.take();
        let found: Option<Vec<_>> = prompt.split(self.sign).skip(1).step_by(2).map(take).collect();
        found.filter(|found| found.len() == self.images.len()).ok_or_else(lost)
    }
}

fn lost() -> Error {
    Error::in_field(
        "messages",
        "has an image that the model's chat template leaves out. Put it into a message of the user's",
    )
}
