//! A request while the engine has it: a reply to generate, or a text to embed or to score.

use web_time::Instant;

use super::embedding::Pooler;
use super::group::Member;
use super::masks::Masks;
use super::overlap::PickRecord;
use super::prediction::Prediction;
use super::reply::{Ending, Reply};
use super::request::Goal;
use super::sampler::Sampler;
use super::scheduler::Sequence;
use super::{Event, FinishReason, Model, RequestId};
use crate::graph::{Output, Pick};

pub(crate) struct Task {
    pub id: RequestId,
    pub done: bool,
    pub(super) picks: PickRecord,
    work: Work,
    /// Absent unless it was asked for.
    progress: Option<PromptProgress>,
}

struct PromptProgress {
    total: usize,
    reported: Option<usize>,
}

enum Work {
    Reply(Box<Reply>),
    Pooling(Pooler),
}

impl Task {
    /// Also gives the first position whose output it needs.
    pub(super) fn new(
        model: &Model,
        context: usize,
        member: &Member<'_>,
        masks: Option<Masks>,
    ) -> (Self, usize) {
        let Member { ticket, settings, prompt, .. } = *member;
        let (wanted, work) = if settings.goal == Goal::Reply {
            let wanted = if settings.prompt_logprobs { 0 } else { prompt.tokens.len() - 1 };
            (wanted, Work::Reply(Box::new(Reply::new(model, context, member, masks))))
        } else {
            let positions = prompt.structure.pooled.clone().unwrap_or(0..prompt.tokens.len());
            (positions.start, Work::Pooling(Pooler::new(settings.goal, positions)))
        };
        let progress =
            settings.prompt_progress.then_some(PromptProgress { total: prompt.tokens.len(), reported: None });
        (Self { id: ticket.id, done: false, picks: PickRecord::default(), work, progress }, wanted)
    }

    pub(super) fn masks(&mut self) -> Option<&mut Masks> {
        let Work::Reply(reply) = &mut self.work else { return None };
        reply.masks.as_mut()
    }
}

impl Sequence<Task> {
    pub(super) fn sampler(&self) -> Option<&Sampler> {
        let Work::Reply(reply) = &self.state.work else { return None };
        Some(&reply.sampler)
    }

    /// The step that checks a draft gives one token more.
    pub(super) fn room_for_draft(&self) -> usize {
        match &self.state.work {
            Work::Reply(reply) if self.is_decoding() && !self.is_blocked => {
                reply.room(&self.tokens).saturating_sub(1)
            }
            _ => 0,
        }
    }

    /// Tells whether its mask, if it has one, is ready by the `deadline`.
    pub(super) fn wait_for_mask(&mut self, deadline: Instant) -> bool {
        self.is_blocked = self.state.masks().is_some_and(|masks| !masks.wait(deadline));
        !self.is_blocked
    }

    /// Gets ready for a position's prediction, and names the outputs that it takes.
    pub(super) fn prepare(&mut self, model: &Model, position: usize) -> &'static [Output] {
        let reply = match &mut self.state.work {
            Work::Reply(reply) => reply,
            Work::Pooling(pooler) => return pooler.outputs(),
        };
        let started = Instant::now();
        let needed = reply.prepare(model, &self.tokens, position);
        self.sampling_time = started.elapsed();
        outputs_for(model, needed)
    }

    /// Whether a device is likely to guess the token that it is ready for.
    pub(super) fn can_be_picked_for(&self) -> bool {
        !self.is_blocked && self.state.picks.is_good() && self.sampler().is_some_and(Sampler::is_pickable)
    }

    /// Whether there may be another token after the one that it is ready for.
    pub(super) fn goes_on(&self) -> bool {
        matches!(&self.state.work, Work::Reply(reply) if reply.room(&self.tokens) > 1)
    }

    /// How a device guesses that token, and the outputs that it takes after it.
    pub(super) fn pick(&self, model: &Model) -> (Pick, &'static [Output]) {
        let Work::Reply(reply) = &self.state.work else { unreachable!("only a reply goes on") };
        let (pick, needed) = reply.pick();
        (pick, outputs_for(model, needed))
    }

    /// After a step that ran it up to `end`. The first report is of the cached part alone.
    pub(super) fn report_progress(&mut self, end: usize, events: &mut Vec<Event>) {
        let Task { id: request, done: false, progress: Some(ref mut progress), .. } = self.state else {
            return;
        };
        let cached = self.reused.unwrap_or(0);
        for read in [cached, end.min(progress.total)] {
            if progress.reported < Some(read) {
                progress.reported = Some(read);
                events.push(Event::PromptProgress { request, cached, read });
            }
        }
    }

    pub(super) fn advance(&mut self, model: &Model, prediction: Prediction<'_>, events: &mut Vec<Event>) {
        let Task { id: request, done: false, ref mut work, ref mut picks, .. } = self.state else { return };
        let outcome = match work {
            Work::Reply(reply) => {
                picks.add_token();
                self.is_blocked = reply.masks.is_some();
                let started = Instant::now();
                let outcome = reply.advance(model, &mut self.tokens, prediction, events);
                self.sampling_time += started.elapsed();
                outcome
            }
            Work::Pooling(pooler) => pooler.add(model, request, prediction).map(|result| {
                events.push(result?);
                pooler.is_done().then_some(Ending { reason: FinishReason::Stop, stop: None })
            }),
        };
        events.push(match outcome {
            Ok(None) => return,
            Ok(Some(Ending { reason, stop })) => {
                Event::Finished { request, reason, stop, cached_tokens: self.reused.unwrap_or(0) }
            }
            Err(error) => Event::Failed { request, error },
        });
        self.state.done = true;
    }
}

/// The outputs that hold so many of the best tokens.
fn outputs_for(model: &Model, needed: usize) -> &'static [Output] {
    let network = model.network();
    match needed.min(network.vocabulary) > network.graph.output_width(Output::Ranked) / 2 {
        true => &[Output::Ranked, Output::Logits],
        false => &[Output::Ranked],
    }
}
