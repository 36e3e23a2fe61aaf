//! A conversation, and what may be asked of its next reply.

mod openai;

use serde_json::{Map, Value as Json, json};

use crate::Image;

/// One turn of a conversation. All of it is read as plain text, even where it spells a control token.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `developer`, `user`, `assistant`, `tool`, or another role that the template knows.
    pub role: String,
    /// What they say.
    pub content: String,
    /// What they show. Images go before the text, unless [`Chat::from_json`] found them elsewhere.
    pub images: Vec<Image>,
    /// What the assistant thought first. Most templates show it only for the current turn.
    pub reasoning: String,
    /// The tools that the assistant called.
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    pub tool_call_id: Option<String>,
    /// The speaker's name, or the tool's.
    pub name: Option<String>,
    /// Where newlines in `content` join the parts that it was given as.
    pub(in crate::text) joints: Vec<usize>,
    /// For each image, how many of those parts come before it.
    pub(in crate::text) places: Vec<usize>,
}

pub(in crate::text) enum Part<'a> {
    Text(&'a str),
    Image(&'a Image),
}

impl Message {
    /// A message in any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), ..Self::default() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// A turn of the user's.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// An earlier reply of the model's.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }

    /// The result of the call with this id.
    pub fn tool(call_id: impl Into<String>, content: impl Into<String>) -> Self {
        Self { tool_call_id: Some(call_id.into()), ..Self::new("tool", content) }
    }

    /// With one more image.
    pub fn with_image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    /// Its `content` for a chat-completions request: the text, or with images a list of parts.
    pub fn content_to_json(&self) -> Json {
        let to_json = |part| match part {
            Part::Text(text) => json!({ "type": "text", "text": text }),
            Part::Image(image) => json!({ "type": "image_url", "image_url": { "url": image.to_data_url() } }),
        };
        if self.images.is_empty() {
            self.content.as_str().into()
        } else {
            self.all_parts().into_iter().map(to_json).collect()
        }
    }

    fn add_image(&mut self, image: Image) {
        self.places.push(if self.content.is_empty() { 0 } else { self.joints.len() + 1 });
        self.images.push(image);
    }

    /// Texts and images, in order.
    pub(in crate::text) fn all_parts(&self) -> Vec<Part<'_>> {
        let place = |index: usize| self.places.get(index).copied().unwrap_or(0);
        let images = self.images.iter().enumerate().map(|(index, image)| (place(index), Part::Image(image)));
        let texts = self.parts().into_iter().filter(|text| !text.is_empty()).map(Part::Text);
        let mut parts: Vec<_> = images.chain(texts.enumerate()).collect();
        parts.sort_by_key(|(place, _)| *place);
        parts.into_iter().map(|(_, part)| part).collect()
    }

    pub(in crate::text) fn add_part(&mut self, text: &str) {
        let end = self.content.len();
        self.joints.extend((end > 0 && !text.is_empty()).then_some(end));
        add_line(&mut self.content, text);
    }

    /// The parts that `content` was given as, or all of it if it has been replaced since.
    pub(in crate::text) fn parts(&self) -> Vec<&str> {
        if !self.joints.iter().all(|&joint| self.content.as_bytes().get(joint) == Some(&b'\n')) {
            return vec![&self.content];
        }
        let starts = std::iter::once(0).chain(self.joints.iter().map(|joint| joint + 1));
        let ends = self.joints.iter().copied().chain([self.content.len()]);
        starts.zip(ends).map(|(start, end)| &self.content[start..end]).collect()
    }
}

/// Without the newline, `x = 12` and `3 things` would read as 123 things.
fn add_line(text: &mut String, line: &str) {
    if !text.is_empty() && !line.is_empty() {
        text.push('\n');
    }
    *text += line;
}

/// The assistant's request to run a tool.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// What the result will refer to.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// The text of a JSON object.
    pub arguments: String,
}

impl ToolCall {
    /// A call whose `arguments` are the text of a JSON object.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into() }
    }
}

/// Whether a reply calls tools.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// As the model sees fit.
    #[default]
    Auto,
    /// It calls none, although the prompt lists them.
    None,
    /// It calls at least one.
    Required,
    /// It calls this one, once.
    Named(String),
}

/// Everything that a chat template turns into a prompt.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Chat {
    /// Oldest first.
    pub messages: Vec<Message>,
    /// In OpenAI's shape: `{"type": "function", "function": {"name", "description", "parameters"}}`.
    pub tools: Vec<Json>,
    /// Whether the reply calls them.
    pub tool_choice: ToolChoice,
    /// Whether the reply may hold several calls. On by default.
    pub parallel_tool_calls: bool,
    /// More variables for the template, such as `enable_thinking`.
    pub variables: Map<String, Json>,
    /// Whether the prompt asks for a reply. On by default.
    pub add_generation_prompt: bool,
    /// Whether that reply continues a final message of the assistant's, if it has no calls. On by default.
    pub continue_final_message: bool,
    /// As [`crate::EncodeOptions::context`], for [`crate::Request::chat`].
    pub context: Option<usize>,
    /// As [`crate::Request::cache_scope`], which it becomes. Only chats of one scope reuse each other's images.
    pub cache_scope: u64,
}

impl Chat {
    /// A conversation without tools.
    pub fn new(messages: Vec<Message>) -> Self {
        Self {
            messages,
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            parallel_tool_calls: true,
            variables: Map::new(),
            add_generation_prompt: true,
            continue_final_message: true,
            context: None,
            cache_scope: 0,
        }
    }

    /// The message that the reply continues.
    pub(super) fn prefill(&self) -> Option<&Message> {
        let continues = self.add_generation_prompt && self.continue_final_message;
        self.messages
            .last()
            .filter(|last| continues && last.role == "assistant" && last.tool_calls.is_empty())
    }
}

/// A shape that a reply's content must have. Its reasoning stays free.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Constraint {
    /// JSON that this schema accepts.
    JsonSchema(Json),
    /// Text that this pattern matches from start to end, in the `regex` crate's syntax.
    Regex(String),
    /// Text that this grammar in llama.cpp's GBNF derives from `root`.
    Gbnf(String),
}

impl Constraint {
    /// The keywords of a JSON schema that a reply cannot be held to, such as `uniqueItems`. All else is enforced.
    pub fn unenforced_keywords(&self) -> crate::Result<Vec<&'static str>> {
        Ok(super::Grammar::unenforced_in(self)?.into_iter().collect())
    }
}
