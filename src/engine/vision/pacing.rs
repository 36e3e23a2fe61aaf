//! Encodes tiles a little at a time, between the steps of other requests.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use web_time::Instant;

use super::Tile;
use super::encoder::{Encoder, Site};
use crate::engine::stages::Part;
use crate::engine::{Engine, EngineOptions, Event};
use crate::error::{ErrorKind, Result};
use crate::graph::Memory;
use crate::{DeviceChoice, Runtime};

/// How long a step encodes, but for the op that is running then: beside a reply, and when only new requests could wait.
const BESIDE_A_REPLY: Duration = Duration::from_millis(30);
const ALONE: Duration = Duration::from_millis(200);

pub(in crate::engine) struct Encoding {
    site: Site,
    /// It loads at the first image. A job has it while it runs.
    encoder: Option<Encoder>,
    job: Option<Job>,
    /// What the encoder holds, and whether that is on a GPU.
    pub held: (Memory, bool),
    /// The time that replies get before the next turn, which leaves them half their speed.
    debt: Duration,
}

/// The encoder comes back with the outcome.
type Outcome = (Option<Encoder>, Result<()>);

struct Job {
    tile: Arc<Tile>,
    is_wanted: Rc<Cell<bool>>,
    work: Pin<Box<dyn Future<Output = Outcome>>>,
}

impl Encoding {
    /// The tower goes to the last device of this machine among the `parts`.
    pub fn new(runtime: &Runtime, options: &EngineOptions, parts: &[Part]) -> Self {
        let site = Site {
            runtime: runtime.clone(),
            device: parts.iter().rev().find_map(|part| part.device.choice()).unwrap_or(DeviceChoice::Cpu),
            threads: options.threads,
            gpu_memory: options.gpu_memory,
            self_test: !options.unchecked,
        };
        Self { site, encoder: None, job: None, held: Default::default(), debt: Duration::ZERO }
    }

    pub fn reset(&mut self) {
        (self.job, self.encoder, self.held) = (None, None, Default::default());
    }

    fn begin(&mut self, tile: Arc<Tile>) -> Job {
        let is_wanted = Rc::new(Cell::new(true));
        let patches = tile.tokens() * tile.tower.patches_a_token();
        // One that is too small goes first, as there may be room for only one.
        let loaded = self.encoder.take().filter(|encoder| encoder.patches >= patches);
        let (site, own, flag) = (self.site.clone(), tile.clone(), is_wanted.clone());
        let work = async move {
            let roomy = patches.next_power_of_two().min(own.tower.most_patches()).max(patches);
            let mut encoder = match loaded {
                Some(encoder) => encoder,
                None => match Encoder::load(&site, &own.tower, roomy).await {
                    Ok(encoder) => encoder,
                    Err(error) => return (None, Err(error)),
                },
            };
            let outcome = encoder.encode(&own, &flag).await.map(|rows| _ = own.rows.set(rows));
            (Some(encoder), outcome)
        };
        Job { tile, is_wanted, work: Box::pin(work) }
    }

    fn keep(&mut self, encoder: Option<Encoder>) {
        let parts = || encoder.iter().flat_map(|encoder| &encoder.parts);
        self.held = (parts().map(|part| part.memory).sum(), parts().any(|part| part.device.is_gpu()));
        self.encoder = encoder;
    }
}

impl Engine {
    /// Gives the tower its turn, if a running request waits for it. `None` if none does. The events are of requests that fail.
    pub(in crate::engine) async fn encode_images(&mut self) -> Result<Option<Vec<Event>>> {
        let running = &mut self.runner.scheduler.running;
        let encoding = &mut self.encoding;
        let waiting = || {
            running.iter().filter(|sequence| !sequence.state.done).filter_map(|sequence| sequence.next_tile())
        };
        let mut job = match (encoding.job.take(), waiting().next()) {
            (Some(job), _) => job,
            (None, Some(tile)) => encoding.begin(tile.clone()),
            (None, None) => return Ok(None),
        };
        job.is_wanted.set(waiting().any(|tile| Arc::ptr_eq(tile, &job.tile)));

        let has_replies = running.iter().any(|sequence| sequence.is_decoding() && !sequence.is_blocked);
        encoding.debt =
            if has_replies { encoding.debt.saturating_sub(self.step_time) } else { Duration::ZERO };
        let started = Instant::now();
        let turn = if has_replies { BESIDE_A_REPLY } else { ALONE };
        let mut outcome = None;
        if encoding.debt.is_zero() {
            outcome = poll_fn(|context| match job.work.as_mut().poll(context) {
                Poll::Pending if started.elapsed() >= turn => Poll::Ready(None),
                polled => polled.map(Some),
            })
            .await;
            encoding.debt = started.elapsed();
        }
        let Some((encoder, outcome)) = outcome else {
            encoding.job = Some(job);
            return Ok(Some(vec![]));
        };
        encoding.keep(encoder);
        let mut failures = vec![];
        match outcome {
            Err(error) if error.kind() == ErrorKind::Device => return Err(error),
            Err(error) if error.kind() != ErrorKind::Cancelled => {
                for sequence in running.iter_mut() {
                    if !sequence.state.done
                        && sequence.next_tile().is_some_and(|tile| Arc::ptr_eq(tile, &job.tile))
                    {
                        sequence.state.done = true;
                        failures.push(Event::Failed { request: sequence.state.id, error: error.clone() });
                    }
                }
                self.runner.scheduler.remove(|task| task.done);
            }
            _ => {}
        }
        Ok(Some(failures))
    }
}
