//! `sconce chat`

mod conversation;
mod input;
mod saved;
mod slash;
mod turn;

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use sconce::{Engine, Message, Model, Request};

use self::conversation::Conversation;
use self::input::Input;
use self::slash::Slash;
use crate::options::{DraftArgs, EngineArgs, NamedModelArgs, ReplyArgs, SystemArgs};
use crate::{output, text_file};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    system: SystemArgs,
    /// The first message
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    #[command(flatten)]
    model: NamedModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    reply: ReplyArgs,
    #[command(flatten)]
    draft: DraftArgs,
}

struct Session<'a> {
    model: Model,
    engine: Engine,
    context: usize,
    reply: &'a ReplyArgs,
    conversation: Conversation,
    /// Files that go before the next message.
    attached: String,
    /// How often the last message was asked again, so that a fixed seed still gives another reply.
    attempt: u64,
}

pub fn run(args: Args) -> Result<()> {
    let named = args.model.merged();
    let system = args.system.read()?;
    let model = named.open(true)?;
    let mut options = args.engine.options(&model);
    args.draft.apply(&mut options)?;
    // Before the weights load, which can take minutes.
    request(&model, &args.reply, greeting(system.as_deref()))?.check(&model, &options)?;
    let engine = pollster::block_on(Engine::new(&model, &options))?;
    let context = engine.context();
    output::status(format_args!("{} on {}, context {context}", named.describe(&model), engine.device()));

    let mut input = Input::open()?;
    let mut session = Session {
        model,
        engine,
        context,
        reply: &args.reply,
        conversation: Conversation::new(system),
        attached: String::new(),
        attempt: 0,
    };
    let mut failures = 0;
    if let Some(text) = &args.prompt {
        report(session.say(text), &mut failures)?;
    }
    while let Some(line) = input.line()? {
        if report(line.and_then(|line| session.obey(&line)), &mut failures)? == Some(ControlFlow::Break(())) {
            break;
        }
    }
    // A script cannot otherwise tell that a reply is missing, or was given without the file that it was about.
    ensure!(input.is_terminal() || failures == 0, "{failures} of the messages and commands failed");
    Ok(())
}

/// A failure ends the line, not the chat.
fn report<T>(outcome: Result<T>, failures: &mut usize) -> Result<Option<T>> {
    match outcome {
        Err(error) if !error.is::<output::StdoutClosed>() => {
            output::status(format_args!("error: {error:#}"));
            *failures += 1;
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// Shows early whether the template and the options work.
fn greeting(system: Option<&str>) -> Vec<Message> {
    system.map(Message::system).into_iter().chain([Message::user("Hi")]).collect()
}

fn request(model: &Model, reply: &ReplyArgs, messages: Vec<Message>) -> Result<Request> {
    let mut request = Request::chat(model, &reply.chat(messages))?;
    reply.apply(&mut request)?;
    Ok(request)
}

impl Session<'_> {
    fn obey(&mut self, line: &str) -> Result<ControlFlow<()>> {
        match Slash::parse(line)? {
            None if line.trim().is_empty() => {}
            None => self.say(line)?,
            Some(Slash::Exit) => return Ok(ControlFlow::Break(())),
            Some(Slash::Help) => output::status(slash::HELP),
            Some(Slash::Regenerate) => {
                let mut conversation = self.conversation.clone();
                ensure!(
                    conversation.withdraw_reply(),
                    "there is nothing to answer again. Say something first"
                );
                self.answer(conversation, self.attempt + 1)?;
            }
            Some(Slash::Clear) => {
                self.conversation = Conversation::new(self.conversation.system.take());
                self.attached.clear();
                output::note("the conversation is cleared");
            }
            Some(Slash::Read(path)) => {
                let text = text_file::read(&path)?;
                self.attached += &format!("{}\n\n", text.trim_end_matches('\n'));
                output::note(format_args!("{} goes with your next message", path.display()));
            }
            Some(Slash::System("")) => {
                output::status(self.conversation.system.as_deref().unwrap_or("there is no system message"));
            }
            Some(Slash::System(text)) => {
                let system = (text != "-").then(|| text.to_owned());
                request(&self.model, self.reply, greeting(system.as_deref()))?;
                output::note(if system.is_some() {
                    "the system message is set"
                } else {
                    "the system message is removed"
                });
                self.conversation.system = system;
            }
            Some(Slash::Save(path)) => {
                saved::write(&path, &self.conversation.all())?;
                output::note(format_args!("saved to {}", path.display()));
            }
            Some(Slash::Load(path)) => {
                let messages = saved::read(&path)?;
                output::note(format_args!("loaded {} messages from {}", messages.len(), path.display()));
                self.conversation = Conversation::from_messages(messages);
                self.attempt = 0;
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn say(&mut self, text: &str) -> Result<()> {
        let mut conversation = self.conversation.clone();
        // Taken whatever happens: a file that is too long would otherwise spoil every later message.
        conversation.ask(std::mem::take(&mut self.attached) + text);
        self.answer(conversation, 0)
    }

    /// `conversation` becomes the session's only if this succeeds.
    fn answer(&mut self, mut conversation: Conversation, attempt: u64) -> Result<()> {
        let mut request =
            conversation.fit(self.context, |messages| request(&self.model, self.reply, messages))?;
        request.choice = attempt;
        if let Some(reply) = turn::stream(&mut self.engine, request)? {
            conversation.add_reply(reply);
        }
        self.conversation = conversation;
        self.attempt = attempt;
        Ok(())
    }
}
