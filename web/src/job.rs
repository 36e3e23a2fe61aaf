//! One call's replies, as they grow.

use sconce::{Engine, Event, RequestGroup, RequestId};
use sconce_protocols::fields::Names;
use sconce_protocols::progress::{Progress, Stopwatch};
use sconce_protocols::reply::Reply;
use sconce_protocols::{Frame, Streamer, Writer};
use serde::Serialize;
use serde_json::Value;

use crate::failure::{Failure, Result};

pub enum Output {
    /// Until it has written.
    Whole(Option<Box<dyn Writer>>),
    Stream(Box<dyn Streamer>),
}

/// What a call is told. `Done` and `Error` are its last.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Update {
    Chunk(Value),
    Done(Value),
    Error(Failure),
}

pub struct Job {
    sequences: Vec<(RequestId, Stopwatch)>,
    replies: Vec<Reply>,
    output: Output,
    names: Names,
}

fn chunks(frames: Vec<Frame>) -> Vec<Update> {
    let chunk = |frame| match frame {
        Frame::Data(value) | Frame::Named(_, value) => Some(Update::Chunk(value.into())),
        Frame::Done => None,
    };
    frames.into_iter().filter_map(chunk).collect()
}

impl Job {
    pub fn start(
        engine: &mut Engine,
        requests: RequestGroup,
        mut output: Output,
        names: Names,
    ) -> Result<(Self, Vec<Update>)> {
        let mut replies: Vec<_> = requests.prompts().map(|prompt| Reply::new(prompt.len())).collect();
        let tickets = engine.submit_group(requests).map_err(|error| names.apply(error.into()))?;
        replies.iter_mut().zip(&tickets).for_each(|(reply, ticket)| reply.seed = ticket.seed);
        let opening = match &mut output {
            Output::Stream(streamer) => chunks(streamer.start(&replies)),
            Output::Whole(_) => vec![],
        };
        let sequences = tickets.iter().map(|ticket| (ticket.id, Stopwatch::start())).collect();
        Ok((Self { sequences, replies, output, names }, opening))
    }

    pub fn choice_of(&self, request: RequestId) -> Option<usize> {
        self.sequences.iter().position(|(own, _)| *own == request)
    }

    pub fn cancel(self, engine: &mut Engine) {
        self.sequences.into_iter().for_each(|(request, _)| engine.cancel(request));
    }

    pub fn advance(&mut self, choice: usize, event: Event) -> Vec<Update> {
        let failed = |error| Update::Error(self.names.apply(error).into());
        let progress = match self.sequences[choice].1.progress(event) {
            Some(Ok(progress)) => progress,
            Some(Err(error)) => return vec![failed(error)],
            None => return vec![],
        };
        let is_token = matches!(progress, Progress::Token(_));
        self.replies[choice].add(progress);
        let (replies, is_complete) = (&self.replies, self.replies.iter().all(Reply::is_finished));
        match &mut self.output {
            Output::Whole(writer) if is_complete => {
                let whole = writer.take().map(|writer| writer.whole(std::mem::take(&mut self.replies)));
                Vec::from_iter(whole.map(|whole| whole.map_or_else(failed, |json| Update::Done(json.into()))))
            }
            Output::Stream(streamer) if is_token => chunks(streamer.token(choice, replies)),
            Output::Stream(streamer) if replies[choice].is_finished() => {
                let mut updates = chunks(streamer.finished(choice, replies));
                if is_complete {
                    updates
                        .extend(chunks(streamer.end(replies)).into_iter().chain([Update::Done(Value::Null)]));
                }
                updates
            }
            _ => vec![],
        }
    }
}
