//! From a conversation to a request.

use super::{Model, Purpose, Request};
use crate::error::Result;
use crate::text::{Chat, ChatTemplate, Message};

impl Model {
    /// Whether it was made for conversations.
    pub fn has_chat_template(&self) -> bool {
        !matches!(self.template(), Ok(None))
    }

    /// The Jinja source of its chat template.
    pub fn chat_template(&self) -> Option<&str> {
        Some(self.template().ok()??.source())
    }

    /// The prompt for a conversation, as text. [`Request::chat`] also keeps the messages from becoming
    /// control tokens, which encoding this text would not.
    pub fn render_chat(&self, chat: &Chat) -> Result<String> {
        Ok(self.required_template()?.render_with_tools(self.tokenizer()?, chat)?.text)
    }

    /// The prompt that asks for the assistant's next message.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        Ok(Request::chat(self, &Chat::new(messages.to_vec()))?.prompt)
    }

    fn required_template(&self) -> Result<&ChatTemplate> {
        self.ensure_serves(Purpose::Generation)?;
        self.tokenizer()?;
        self.template()?.ok_or_else(ChatTemplate::missing)
    }
}

impl Request {
    /// Asks for the assistant's next message, with the model's recommended sampling. The reply is parsed
    /// into reasoning, content and tool calls.
    pub fn chat(model: &Model, chat: &Chat) -> Result<Self> {
        let (prompt, format) = model.required_template()?.prepare(model.tokenizer()?, chat)?;
        Ok(Self { sampling: model.sampling(), format, ..Self::new(prompt) })
    }
}
