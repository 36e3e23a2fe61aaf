//! Replies as JSON whose long lists are made while they are written.
//!
//! As a [`Value`], a list of tokens or of log-probabilities takes twenty times the memory of its text.

use std::ops::Range;

use serde_json::Value;

/// Chunks end at the first chance after so many bytes.
const CHUNK_BYTES: usize = 32 << 10;

pub enum Json {
    Value(Value),
    Object(Vec<(String, Json)>),
    List(Box<dyn Iterator<Item = Json> + Send>),
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<Json> for Value {
    fn from(json: Json) -> Self {
        match json {
            Json::Value(value) => value,
            Json::Object(members) => members.into_iter().collect(),
            Json::List(items) => items.collect(),
        }
    }
}

impl Json {
    pub fn list(items: impl IntoIterator<Item: Into<Json> + 'static, IntoIter: Send + 'static>) -> Self {
        Self::List(Box::new(items.into_iter().map(Into::into)))
    }

    pub fn object() -> Self {
        Self::Object(vec![])
    }

    /// Sets a member of an object. One that it has already keeps its place.
    pub fn with(self, name: &str, value: impl Into<Json>) -> Self {
        let mut members = match self {
            Self::Object(members) => members,
            Self::Value(Value::Object(members)) => {
                members.into_iter().map(|(name, it)| (name, it.into())).collect()
            }
            _ => unreachable!("only objects have members"),
        };
        match members.iter_mut().find(|(own, _)| own == name) {
            Some((_, own)) => *own = value.into(),
            None => members.push((name.into(), value.into())),
        }
        Self::Object(members)
    }

    pub fn chunks(self) -> Chunks {
        Chunks { left: vec![Part::Whole(self)] }
    }
}

/// The text of some JSON, a piece at a time.
pub struct Chunks {
    /// What comes next is last.
    left: Vec<Part>,
}

enum Part {
    Whole(Json),
    /// Of an object, or without names of a list.
    Members {
        rest: Box<dyn Iterator<Item = (Option<String>, Json)> + Send>,
        has_begun: bool,
        closer: u8,
    },
    /// A long string, and what is left of it.
    Text(String, Range<usize>),
}

impl Chunks {
    pub fn is_done(&self) -> bool {
        self.left.is_empty()
    }

    /// Writes the start of a part, and leaves the rest of it for later.
    fn write(&mut self, part: Part, chunk: &mut Vec<u8>) -> serde_json::Result<()> {
        match part {
            Part::Whole(Json::Value(Value::String(text))) if text.len() > CHUNK_BYTES => {
                chunk.push(b'"');
                let all = 0..text.len();
                self.left.push(Part::Text(text, all));
            }
            Part::Whole(Json::Value(value)) => serde_json::to_writer(chunk, &value)?,
            Part::Whole(Json::Object(members)) => {
                chunk.push(b'{');
                let rest = Box::new(members.into_iter().map(|(name, value)| (Some(name), value)));
                self.left.push(Part::Members { rest, has_begun: false, closer: b'}' });
            }
            Part::Whole(Json::List(items)) => {
                chunk.push(b'[');
                let rest = Box::new(items.map(|item| (None, item)));
                self.left.push(Part::Members { rest, has_begun: false, closer: b']' });
            }
            Part::Members { mut rest, has_begun, closer } => match rest.next() {
                None => chunk.push(closer),
                Some((name, value)) => {
                    chunk.extend(has_begun.then_some(b','));
                    if let Some(name) = name {
                        serde_json::to_writer(&mut *chunk, &name)?;
                        chunk.push(b':');
                    }
                    self.left.push(Part::Members { rest, has_begun: true, closer });
                    self.write(Part::Whole(value), chunk)?;
                }
            },
            Part::Text(_, left) if left.is_empty() => chunk.push(b'"'),
            Part::Text(text, left) => {
                let end = text.ceil_char_boundary(left.start + CHUNK_BYTES);
                let quoted = serde_json::to_vec(&text[left.start..end])?;
                chunk.extend_from_slice(&quoted[1..quoted.len() - 1]);
                self.left.push(Part::Text(text, end..left.end));
            }
        }
        Ok(())
    }
}

impl Iterator for Chunks {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut chunk = vec![];
        while chunk.len() < CHUNK_BYTES
            && let Some(part) = self.left.pop()
        {
            self.write(part, &mut chunk).expect("every value has a text, and memory takes it");
        }
        Some(chunk).filter(|chunk| !chunk.is_empty())
    }
}
