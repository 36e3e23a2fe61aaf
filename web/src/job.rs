//! One call's replies, as they grow.

use sconce::{Event, RequestGroup};
use sconce_protocols::driver::Driver;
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
    /// For each reply.
    stopwatches: Vec<Stopwatch>,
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
        driver: &mut Driver,
        call: u32,
        requests: RequestGroup,
        mut output: Output,
        names: Names,
    ) -> Result<(Self, Vec<Update>)> {
        let mut replies: Vec<_> = requests.prompts().map(|prompt| Reply::new(prompt.len())).collect();
        let seed = driver.submit(call.into(), requests).map_err(|error| names.apply(error.into()))?;
        replies.iter_mut().for_each(|reply| reply.seed = seed);
        let opening = match &mut output {
            Output::Stream(streamer) => chunks(streamer.start(&replies)),
            Output::Whole(_) => vec![],
        };
        let stopwatches = replies.iter().map(|_| Stopwatch::start()).collect();
        Ok((Self { stopwatches, replies, output, names }, opening))
    }

    pub fn advance(&mut self, choice: usize, event: Event) -> Vec<Update> {
        let failed = |error| Update::Error(self.names.apply(error).into());
        let progress = match self.stopwatches[choice].progress(event) {
            Some(Ok(progress)) => progress,
            Some(Err(error)) => return vec![failed(error)],
            None => return vec![],
        };
        let is_token = matches!(progress, Progress::Token(_));
        let is_prompt = matches!(progress, Progress::Prompt(_));
        self.replies[choice].add(progress);
        let replies = &self.replies;
        let is_complete = self.replies.iter().all(Reply::is_finished);
        match &mut self.output {
            Output::Whole(writer) if is_complete => {
                let whole = writer.take().map(|writer| writer.whole(std::mem::take(&mut self.replies)));
                Vec::from_iter(whole.map(|whole| whole.map_or_else(failed, |json| Update::Done(json.into()))))
            }
            Output::Stream(streamer) if is_prompt => chunks(streamer.prompt(choice, replies)),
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
