//! `sconce chat`

mod conversation;
mod input;
mod saved;
mod slash;
mod speaker;
mod turn;

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use sconce::Message;

use self::conversation::Conversation;
use self::input::Input;
use self::slash::Slash;
use self::speaker::Speaker;
use crate::arguments::Setting;
use crate::options::{DraftArgs, EngineArgs, NamedModelArgs, ReplyArgs, SystemArgs};
use crate::{image_file, output, remedies, text_file};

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

struct Session {
    speaker: Speaker,
    /// Those of `/set`, oldest first.
    changes: Vec<Setting>,
    conversation: Conversation,
    /// The files and images that go before the next message.
    attached: Message,
    /// How often the last message was asked again, so that a fixed seed still gives another reply.
    attempt: u64,
}

pub fn run(args: Args) -> Result<()> {
    let mut speaker = Speaker::open(args.model.merged(), &[])?;
    speaker.engine()?;
    let mut input = Input::open()?;
    let conversation = Conversation::new(speaker.system.clone());
    let mut session =
        Session { speaker, changes: vec![], conversation, attached: Message::user(""), attempt: 0 };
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
            output::status(format_args!("error: {}", remedies::describe(&error)));
            *failures += 1;
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Session {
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
                self.attached = Message::user("");
                output::note("the conversation is cleared");
            }
            Some(Slash::Read(path)) => {
                let text = text_file::read(&path)?;
                self.attached.content += &format!("{}\n\n", text.trim_end_matches('\n'));
                output::note(format_args!("{} goes with your next message", path.display()));
            }
            Some(Slash::Image(path)) => {
                let image = image_file::read(&path)?;
                self.speaker.request(vec![Message::user("").with_image(image.clone())])?;
                self.attached.images.push(image);
                output::note(format_args!("{} goes with your next message", path.display()));
            }
            Some(Slash::System("")) => {
                output::status(self.conversation.system.as_deref().unwrap_or("there is no system message"));
            }
            Some(Slash::System(text)) => {
                let system = (text != "-").then(|| text.to_owned());
                self.speaker.check(system.as_deref())?;
                output::note(if system.is_some() {
                    "the system message is set"
                } else {
                    "the system message is removed"
                });
                self.conversation.system = system;
            }
            Some(Slash::Model("")) => {
                output::status(format_args!("this is {}", self.speaker.named.name()));
                let entries = self.speaker.named.library.open()?.entries();
                entries.iter().for_each(|entry| output::status(format_args!("  {}", entry.listing.name)));
            }
            Some(Slash::Model(name)) => self.switch_to(name)?,
            Some(Slash::Set(None)) if self.changes.is_empty() => {
                output::status("nothing is set. Try /set temp 0.2")
            }
            Some(Slash::Set(None)) => self.changes.iter().flat_map(Setting::words).for_each(output::status),
            Some(Slash::Set(Some(setting))) => {
                let earlier = self.changes.iter().filter(|earlier| earlier.name != setting.name);
                let changes: Vec<_> = earlier.chain([&setting]).cloned().collect();
                self.speaker.change(&changes)?;
                self.changes = changes;
                output::note(format_args!("{} is set", setting.name));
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

    /// The conversation stays. If the other model does not load, this one goes on.
    fn switch_to(&mut self, name: &str) -> Result<()> {
        let mut speaker = Speaker::open(self.speaker.named.other(name), &self.changes)?;
        // There may be room for only one.
        self.speaker.unload();
        speaker.engine()?;
        if self.conversation.system == self.speaker.system {
            self.conversation.system.clone_from(&speaker.system);
        }
        self.conversation.recall_all();
        self.speaker = speaker;
        Ok(())
    }

    fn say(&mut self, text: &str) -> Result<()> {
        let mut conversation = self.conversation.clone();
        // Taken whatever happens: a file that is too long would otherwise spoil every later message.
        let mut question = std::mem::replace(&mut self.attached, Message::user(""));
        question.content += text;
        conversation.ask(question);
        self.answer(conversation, 0)
    }

    /// `conversation` becomes the session's only if this succeeds.
    fn answer(&mut self, mut conversation: Conversation, attempt: u64) -> Result<()> {
        let context = self.speaker.engine()?.context();
        let mut request = conversation.fit(context, |messages| self.speaker.request(messages))?;
        request.choice = attempt;
        if let Some(reply) = turn::stream(self.speaker.engine()?, request)? {
            conversation.add_reply(reply);
        }
        self.conversation = conversation;
        self.attempt = attempt;
        Ok(())
    }
}
