//! Receives bodies and works on them away from the engine, within limits on their memory and on how many wait.
//!
//! Each kind of work has a lane of its own, so a small request never waits behind a large one, nor behind a grammar.

use std::sync::Arc;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use sconce_protocols::error::{ApiError, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Duration, timeout};

use crate::ServerOptions;

/// A body up to this size takes a moment to read.
pub const SMALL_BODY_BYTES: usize = 1 << 20;
/// How many bodies of the largest size the server holds at once.
const LARGE_BODIES: usize = 8;

pub struct Intake {
    pub small: Reader,
    pub large: Reader,
    pub compiler: Lane,
    pub downloads: Lane,
    max_body_bytes: usize,
    timeout: Duration,
}

/// For the bodies of one class of sizes.
pub struct Reader {
    pub lane: Lane,
    /// A permit for each byte that may be held.
    pub bytes: Arc<Semaphore>,
}

/// Threads for work that blocks, and a queue for them.
pub struct Lane {
    pub threads: Arc<Semaphore>,
    /// One for each job that runs or waits.
    pub places: Arc<Semaphore>,
    max_queue: usize,
}

/// A body's part of the limit on memory. It lasts until the reply is sent, as the prompts and the reply grow with the body.
pub type Claim = OwnedSemaphorePermit;

impl Intake {
    pub fn new(options: &ServerOptions) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let places = options.engine.sequences.saturating_add(options.max_queue);
        let lane = |threads: usize| Lane {
            threads: semaphore(threads),
            places: semaphore(places.saturating_add(threads)),
            max_queue: options.max_queue,
        };
        let reader = |threads, bytes| Reader { lane: lane(threads), bytes: semaphore(bytes) };
        Self {
            small: reader(cores.max(4), SMALL_BODY_BYTES.saturating_mul(places.saturating_add(cores.max(4)))),
            // Most of the cores stay the engine's.
            large: reader(cores.div_ceil(4), options.max_body_bytes.saturating_mul(LARGE_BODIES)),
            compiler: lane(cores.div_ceil(4).max(2)),
            downloads: lane(2),
            max_body_bytes: options.max_body_bytes,
            timeout: options.timeout,
        }
    }

    pub fn reader(&self, length: usize) -> &Reader {
        if length <= SMALL_BODY_BYTES { &self.small } else { &self.large }
    }

    pub async fn receive(&self, body: Body) -> Result<(Vec<u8>, Claim)> {
        let announced = body.size_hint().lower().try_into().unwrap_or(usize::MAX);
        let mut chunks = body.into_data_stream();
        let patience = self.timeout;
        let Ok(received) = timeout(patience, self.collect(&mut chunks, announced)).await else {
            let message =
                format!("the body did not arrive within {patience:?}. Send it sooner, or raise --timeout");
            return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", message));
        };
        if received.is_err() {
            // The rest is read and dropped, or a client that is still sending would get a reset and no reason.
            tokio::spawn(timeout(patience, async move { while let Some(Ok(_)) = chunks.next().await {} }));
        }
        received
    }

    /// Bytes are claimed as they arrive, so a client that only announces a body takes nothing from the others.
    async fn collect(&self, chunks: &mut BodyDataStream, announced: usize) -> Result<(Vec<u8>, Claim)> {
        self.check_length(announced)?;
        let mut bytes = vec![];
        let mut claim = self.reader(announced).claim(0)?;
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|cause| {
                let message = format!("the body could not be read ({cause}). Send the request again");
                ApiError::new(StatusCode::BAD_REQUEST, "invalid_body", message)
            })?;
            let length = bytes.len() + chunk.len();
            self.check_length(length)?;
            let reader = self.reader(length.max(announced));
            if Arc::ptr_eq(claim.semaphore(), &reader.bytes) {
                claim.merge(reader.claim(chunk.len())?);
            } else {
                claim = reader.claim(length)?;
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, claim))
    }

    fn check_length(&self, length: usize) -> Result<()> {
        let limit = self.max_body_bytes;
        if length <= limit {
            return Ok(());
        }
        let message = format!(
            "the body has {length} bytes or more, and the limit is {limit}. Send less, or raise --max-body"
        );
        Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message))
    }
}

impl Reader {
    fn claim(&self, bytes: usize) -> Result<Claim> {
        let claim =
            u32::try_from(bytes).ok().and_then(|bytes| self.bytes.clone().try_acquire_many_owned(bytes).ok());
        claim.ok_or_else(|| {
            let message = "the server is busy, and has no room for another body of this size. Try again shortly, or \
                           raise --max-queue (for bodies over 1 MiB, --max-body)";
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", message)
        })
    }
}

impl Lane {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| queue_full(self.max_queue))?;
        let thread = self.threads.clone().acquire_owned().await;
        // The work keeps them, as it goes on even if the client does not.
        off_thread(move || {
            let _held = (place, thread);
            work()
        })
        .await
    }
}

pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|_| ApiError::internal("the server panicked on this request; its log says where"))?
}

pub fn queue_full(max_queue: usize) -> ApiError {
    let message = format!(
        "the server is busy, and its queue of {max_queue} is full. Try again shortly, or raise --max-queue"
    );
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", message)
}

pub fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))
}
