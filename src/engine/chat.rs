//! From a conversation to a request.

use super::{Model, Purpose, Request};
use crate::error::{Result, ensure};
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

    /// Whether its template takes tools, and Sconce reads its calls.
    pub fn calls_tools(&self) -> bool {
        let mut chat = Chat::new(vec![Message::user("Hi")]);
        chat.tools.push(serde_json::json!({ "type": "function", "function": { "name": "lamp" } }));
        Request::chat(self, &chat).is_ok()
    }

    /// Whether it may reason before it answers.
    pub fn reasons(&self) -> bool {
        Request::chat(self, &Chat::new(vec![Message::user("Hi")]))
            .is_ok_and(|request| request.format.reasons())
    }

    /// The prompt for a conversation, as text. [`Request::chat`] also keeps the messages from becoming
    /// control tokens, which encoding this text would not.
    pub fn render_chat(&self, chat: &Chat) -> Result<String> {
        Ok(self.required_template()?.render_with_tools(self.tokenizer()?, chat)?.text)
    }

    /// The prompt that asks for the assistant's next message. Images need [`Request::chat`].
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        ensure!(
            !has_images(messages),
            InvalidRequest,
            "token ids cannot hold the conversation's images. Use `Request::chat`"
        );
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
    /// into reasoning, content and tool calls. Where `enable_thinking` is false, the budget for reasoning is 0.
    ///
    /// Images are decoded and resized here, and go into [`Self::segments`].
    pub fn chat(model: &Model, chat: &Chat) -> Result<Self> {
        let (template, tokenizer) = (model.required_template()?, model.tokenizer()?);
        let (prompt, segments, format) = if has_images(&chat.messages) {
            model.vision()?;
            let (text, format) = template.prompt_and_format(tokenizer, chat)?;
            let (prompt, segments) = model.with_images(&text, chat)?;
            (prompt, segments, format)
        } else {
            let (prompt, format) = template.prepare(tokenizer, chat)?;
            (prompt, vec![], format)
        };
        // Many templates do not know the variable.
        let reasoning_budget =
            chat.variables.get("enable_thinking").filter(|&is_on| is_on == false).map(|_| 0);
        let cache_scope = chat.cache_scope;
        Ok(Self {
            segments,
            sampling: model.sampling(),
            format,
            reasoning_budget,
            cache_scope,
            ..Self::new(prompt)
        })
    }
}

fn has_images(messages: &[Message]) -> bool {
    messages.iter().any(|message| !message.images.is_empty())
}
