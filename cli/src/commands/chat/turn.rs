//! Streams one reply to the terminal.

use std::time::{Duration, Instant};

use anyhow::Result;
use sconce::{Engine, Event, FinishReason, Message, Request};

use super::input::take_interrupt;
use crate::output;

struct Turn {
    reply: Message,
    thoughts: output::Thoughts,
    tokens: usize,
    /// Why it ended and how much of the prompt was cached, unless it was interrupted.
    ending: Option<(FinishReason, usize)>,
    /// Until the first token, and from then on.
    times: [Duration; 2],
}

/// `None` if it was interrupted before any content.
pub fn stream(engine: &mut Engine, request: Request) -> Result<Option<Message>> {
    let prompt = request.prompt_tokens().len();
    let ticket = engine.submit(request)?;
    let mut turn = Turn {
        reply: Message::assistant(""),
        thoughts: Default::default(),
        tokens: 0,
        ending: None,
        times: Default::default(),
    };
    let outcome = turn.generate(engine);
    engine.cancel(ticket.id);
    turn.thoughts.end();
    if turn.tokens > 0 && !turn.reply.content.ends_with('\n') {
        output::line("")?;
    }
    outcome?;
    let Some((reason, cached)) = turn.ending else {
        output::note("stopped; /regen answers again");
        return Ok(Some(turn.reply).filter(|reply| !reply.content.is_empty()));
    };
    if reason == FinishReason::ContextFull {
        output::note("the reply is cut short: the context is full (-c)");
    }
    let rate = |count: usize, time: Duration| match count {
        0 => String::new(),
        _ => format!(", {:.1} tok/s", count as f64 / time.as_secs_f64()),
    };
    let new = prompt - cached;
    let tokens = turn.tokens;
    output::status(format_args!(
        "[prompt: {new} new, {cached} cached{}; reply: {tokens} token{}{}; seed {}]",
        rate(new, turn.times[0]),
        if tokens == 1 { "" } else { "s" },
        // The first token comes with the prompt.
        rate(tokens.saturating_sub(1), turn.times[1]),
        ticket.seed
    ));
    Ok(Some(turn.reply))
}

impl Turn {
    fn generate(&mut self, engine: &mut Engine) -> Result<()> {
        while !engine.is_idle() && !take_interrupt() {
            let started = Instant::now();
            let events = pollster::block_on(engine.step())?;
            self.times[usize::from(self.tokens > 0)] += started.elapsed();
            for event in events {
                match event {
                    Event::Token { text, reasoning, .. } => self.show(&reasoning, &text)?,
                    Event::Finished { reason, cached_tokens, .. } => {
                        self.ending = Some((reason, cached_tokens))
                    }
                    Event::Failed { error, .. } => return Err(error.into()),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn show(&mut self, reasoning: &str, text: &str) -> Result<()> {
        self.tokens += 1;
        self.reply.reasoning += reasoning;
        self.reply.content += text;
        self.thoughts.write(reasoning);
        if !text.is_empty() {
            self.thoughts.end();
        }
        output::write(text)
    }
}
