//! Turns a conversation into a prompt with the model's own chat template.

mod builtin;
mod calls;
mod conventions;
mod definitions;
mod derive;
mod images;
mod instructions;
pub(super) mod jinja;
mod marks;
mod pairs;
mod parts;
mod python;
mod repairs;
mod source;
mod tojson;
mod tool_support;
mod turns;
mod variables;

#[cfg(not(target_family = "wasm"))]
pub(super) use source::{find as find_source, find_for_tools};

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use minijinja::Environment;
use serde_json::Value as Json;

pub use self::builtin::{builtin_chat_template, builtin_chat_templates};
use self::conventions::Conventions;
use self::images::{ImageMarker, Labels};
use self::marks::Marker;
pub(crate) use self::marks::Prompt;
use self::parts::ContentShapes;
use self::repairs::Repairs;
use self::tool_support::ToolSupport;
use super::reply::{ReplyFormat, Syntax};
use super::{Chat, Message, Tokenizer, ToolChoice};
use crate::error::{Error, Result, ensure, error};
use crate::format::Checkpoint;

pub(crate) struct ChatTemplate {
    source: String,
    /// A fault in the source must not stop raw prompts, so it waits until the template is used.
    compiled: OnceLock<Result<Environment<'static>>>,
    content_shapes: OnceLock<ContentShapes>,
    tool_support: OnceLock<ToolSupport>,
    conventions: OnceLock<Conventions>,
    syntax: OnceLock<Arc<Syntax>>,
    /// The model's other template, which takes over where a chat has tools.
    for_tools: Option<Box<Self>>,
}

/// Renders some tools and messages as they are, with a chat's variables. It is told whether to open a turn.
type Render<'a> = &'a dyn Fn(&Chat, &[Json], &[Message], bool) -> Result<String>;

impl ChatTemplate {
    /// `None` if the model has no template and is given none.
    pub fn from_checkpoint(checkpoint: &Checkpoint, replacement: Option<&str>) -> Result<Option<Self>> {
        if let Some(source) = replacement {
            return Ok(Some(Self::new(source.into())));
        }
        let for_tools = source::find_for_tools(checkpoint)?.map(|source| Box::new(Self::new(source)));
        Ok(source::find(checkpoint)?.map(|source| Self { for_tools, ..Self::new(source) }))
    }

    pub(super) fn new(source: String) -> Self {
        Self {
            source,
            compiled: OnceLock::new(),
            content_shapes: OnceLock::new(),
            tool_support: OnceLock::new(),
            conventions: OnceLock::new(),
            syntax: OnceLock::new(),
            for_tools: None,
        }
    }

    fn for_chat(&self, chat: &Chat) -> &Self {
        self.for_tools.as_deref().filter(|_| !chat.tools.is_empty()).unwrap_or(self)
    }

    /// How the model writes replies.
    pub(super) fn syntax(&self, tokenizer: &Tokenizer) -> &Arc<Syntax> {
        self.syntax.get_or_init(|| {
            let render = |chat: &Chat| {
                let work = |chat: &Chat, render: Render<'_>, _| {
                    render(chat, &chat.tools, &chat.messages, chat.add_generation_prompt)
                };
                Some(self.render_by(tokenizer, chat, work).ok()?.text)
            };
            Arc::new(derive::syntax(&self.source, tokenizer, &render))
        })
    }

    pub fn missing() -> Error {
        error!(
            InvalidRequest[PlainText, ChatTemplate],
            "this model has no chat template. Give it plain text to continue, or a template"
        )
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt, and how to read the reply to it.
    pub fn prompt_and_format(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<(Prompt, ReplyFormat)> {
        check_length(tokenizer, chat)?;
        let prompt = self.render_with_tools(tokenizer, chat)?;
        let format = ReplyFormat::new(self.for_chat(chat).syntax(tokenizer).clone(), chat, &prompt.text)?;
        Ok((prompt, format))
    }

    /// The same with the prompt as tokens, for a chat without images.
    pub fn prepare(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<(Vec<u32>, ReplyFormat)> {
        let (prompt, format) = self.prompt_and_format(tokenizer, chat)?;
        Ok((prompt.encode(tokenizer, chat.context)?, format))
    }

    /// Fails if the template leaves out tools that the reply may call, unless it knows calls. They then go into the
    /// system message.
    pub fn render_with_tools(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<Prompt> {
        let template = self.for_chat(chat);
        let prompt = template.render(tokenizer, chat)?;
        if chat.tools.is_empty() || chat.tool_choice == ToolChoice::None {
            return Ok(prompt);
        }
        let without_tools = template.render(tokenizer, &Chat { tools: Vec::new(), ..chat.clone() });
        if !without_tools.is_ok_and(|other| other.text == prompt.text) {
            return Ok(prompt);
        }
        let syntax = template.syntax(tokenizer);
        if syntax.calls.is_some() && !syntax.is_harmony {
            return template.render(tokenizer, &definitions::as_instructions(chat));
        }
        Err(Error::in_field(
            "tools",
            "would be lost, as the model's chat template has no place for them. Use a model that was trained to \
             call tools, or give another template",
        )
        .with_remedies([crate::Remedy::ChatTemplate]))
    }

    pub fn render(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<Prompt> {
        ensure!(
            !chat.messages.is_empty(),
            InvalidRequest,
            "the conversation is empty. Give at least one message"
        );
        variables::check(chat)?;
        self.render_by(tokenizer, chat, |chat, render, tag| {
            let support = if calls::has_any(&chat.messages) {
                let probe = || ToolSupport::probe(|probe| render(probe, &probe.tools, &probe.messages, true));
                *self.tool_support.get_or_init(probe)
            } else {
                ToolSupport::default()
            };
            Repairs::search(chat, support, |repairs| {
                let tools = repairs.tools(&chat.tools);
                lay_out(chat, tag, |messages, opens_turn| {
                    render(chat, &tools, &repairs.messages(messages), opens_turn)
                })
            })
        })
    }

    /// Makes a prompt of what `work` renders. That gets the chat with labels for its images, and a tag that no text holds.
    fn render_by(
        &self,
        tokenizer: &Tokenizer,
        chat: &Chat,
        work: impl FnOnce(&Chat, Render<'_>, char) -> Result<String>,
    ) -> Result<Prompt> {
        let environment = self.compiled.get_or_init(|| jinja::compile(&self.source));
        let environment = environment.as_ref().map_err(Error::clone)?;
        let marker = Marker::new(tokenizer, chat, &self.source)?;
        let (labels, chat) = Labels::apply(chat, marker.sign, ImageMarker::of(tokenizer))?;
        let chat = &*chat;
        let shapes = self.content_shapes.get_or_init(|| {
            let plain = Chat::new(vec![]);
            ContentShapes::probe(labels.marker.map(|marker| marker.token), |messages| {
                jinja::render(
                    environment,
                    variables::all(&plain, &[], marker.value(messages), false, &marker),
                )
            })
        });
        let is_harmony = derive::is_harmony(&self.source);
        let render =
            |conventions: Conventions, chat: &Chat, tools: &[Json], messages: &[Message], opens_turn| {
                let mut order = vec![];
                let shape = |message: Cow<'_, Message>| {
                    variables::message(
                        &message,
                        (conventions, is_harmony),
                        shapes.of(&message.role),
                        &marker,
                        (&labels, &mut order),
                    )
                };
                let messages = conventions.turns(messages).map(shape).collect();
                let text =
                    jinja::render(environment, variables::all(chat, tools, messages, opens_turn, &marker))?;
                labels.restore(text, &order)
            };
        let conventions = if chat.messages.iter().any(|message| message.role == "assistant") {
            let render = |conventions, probe: &Chat| {
                render(conventions, probe, &probe.tools, &probe.messages, probe.add_generation_prompt).ok()
            };
            *self.conventions.get_or_init(|| Conventions::probe(render))
        } else {
            Conventions::default()
        };
        let render = |chat: &Chat, tools: &[Json], messages: &[Message], opens_turn| {
            render(conventions, chat, tools, messages, opens_turn)
        };
        let marked = work(chat, &render, marker.tag)?;
        marker.unmark(&marked, &labels)
    }
}

/// The prompt up to where the reply starts. `render` is told whether to open a turn for it.
fn lay_out(chat: &Chat, tag: char, render: impl Fn(&[Message], bool) -> Result<String>) -> Result<String> {
    let mut messages = instructions::arrange(&chat.messages, tag, |probe| render(probe, false))?;
    match chat.prefill() {
        None => render(&messages, chat.add_generation_prompt),
        Some(last) if last.content.is_empty() && last.reasoning.is_empty() && messages.len() > 1 => {
            render(&messages[..messages.len() - 1], true)
        }
        Some(_) => {
            let last = messages.to_mut().iter_mut().rfind(|message| message.role == "assistant");
            last.into_iter().for_each(|last| last.content.extend([tag, ' ']));
            cut_at(tag, &render(&messages, false)?)
        }
    }
}

/// Rendering copies a conversation several times, so a huge one is measured first. What the assistant said does not
/// count, as templates drop parts of that.
fn check_length(tokenizer: &Tokenizer, chat: &Chat) -> Result<()> {
    const HUGE_BYTES: usize = 1 << 20;
    let texts = chat.messages.iter().filter(|it| it.role != "assistant").map(|it| it.content.trim());
    match chat.context {
        Some(context) if texts.clone().map(str::len).sum::<usize>() > HUGE_BYTES => {
            tokenizer.check_parts(texts, context)
        }
        _ => Ok(()),
    }
}

/// Leaves the last message open. As in transformers, it is trimmed if the template trims the space after `tag`.
fn cut_at(tag: char, text: &str) -> Result<String> {
    let (before, after) = text.split_once(tag).ok_or_else(|| {
        Error::in_field(
            "messages",
            "ends with a message of the assistant's that the model's chat template leaves out, so it cannot \
             be continued. Remove it",
        )
    })?;
    Ok(if after.starts_with(' ') { before } else { before.trim_end() }.to_owned())
}
