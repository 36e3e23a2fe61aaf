//! One reply, a token at a time; or the embeddings or scores of some texts.

use std::ffi::{CString, c_char};
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sconce::{Event, FinishReason, ToolCall};
use serde_json::{Value, json};

use crate::error::{Result, SconceError, c_text};

pub enum Update {
    Event { choice: usize, event: Event },
    Failed(SconceError),
    Cancelled,
}

/// A token of a reply. Its texts are UTF-8, end in NUL, and are never NULL. Later releases may add fields at its end.
#[repr(C)]
pub struct SconceToken {
    /// Its id.
    pub id: u32,
    /// The natural logarithm of its probability, before any sampling option.
    pub logprob: f32,
    /// The content that is now certain: whole characters, and no part of a stop string. It may be empty.
    pub text: *const c_char,
    /// Likewise, the model's reasoning.
    pub reasoning: *const c_char,
    /// The tool calls that it completes, as a JSON list of objects with `id`, `name` and `arguments`, or else empty.
    pub tool_calls: *const c_char,
}

/// Why a stream has ended.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SconceFinish {
    /// It has not.
    None = 0,
    /// The model ended it, or a stop string did; or every text has its values.
    Stop = 1,
    /// It reached its `max_tokens`.
    Length = 2,
    /// The prompt and the reply fill the context.
    ContextFull = 3,
    /// It was cancelled.
    Cancelled = 4,
    /// `sconce_stream_next` gave an error.
    Failed = 5,
}

/// A reply that is being generated, or texts that are being embedded or scored. The engine never waits for its reader.
pub struct SconceStream {
    pub(crate) seed: u64,
    is_cancelled: AtomicBool,
    /// Tells the engine, and wakes the reader.
    on_cancel: Box<dyn Fn() + Send + Sync>,
    reader: Mutex<Reader>,
}

struct Reader {
    updates: Receiver<Update>,
    finish: SconceFinish,
    /// The latest, with the texts that it points to.
    token: Option<(SconceToken, [CString; 3])>,
    requests: usize,
    unfinished: usize,
    /// As many for each request.
    values: Vec<f32>,
}

impl Reader {
    /// Gives the token, if the event is one.
    fn take(&mut self, choice: usize, event: Event) -> Result<Option<&SconceToken>> {
        match event {
            Event::Token { token, text, reasoning, calls, logprob, .. } => {
                let texts = [text, reasoning, describe(&calls)].map(c_text);
                let [text, reasoning, tool_calls] = texts.each_ref().map(|text| text.as_ptr());
                let token = SconceToken { id: token, logprob, text, reasoning, tool_calls };
                return Ok(Some(&self.token.insert((token, texts)).0));
            }
            Event::Embedding { vector, .. } => self.store(choice, &vector),
            Event::Score { score, .. } => self.store(choice, &[score]),
            Event::Finished { reason, .. } => {
                self.unfinished -= 1;
                self.finish = match reason {
                    _ if self.unfinished > 0 => SconceFinish::None,
                    _ if !self.values.is_empty() => SconceFinish::Stop,
                    FinishReason::Length => SconceFinish::Length,
                    FinishReason::ContextFull => SconceFinish::ContextFull,
                    _ => SconceFinish::Stop,
                };
            }
            Event::Failed { error, .. } => return Err(self.fail(error.into())),
            _ => {}
        }
        Ok(None)
    }

    fn store(&mut self, choice: usize, values: &[f32]) {
        self.values.resize(self.requests * values.len(), 0.0);
        self.values[choice * values.len()..][..values.len()].copy_from_slice(values);
    }

    fn fail(&mut self, error: SconceError) -> SconceError {
        self.finish = SconceFinish::Failed;
        error
    }
}

impl SconceStream {
    pub(crate) fn new(
        seed: u64,
        requests: usize,
        updates: Receiver<Update>,
        on_cancel: Box<dyn Fn() + Send + Sync>,
    ) -> Self {
        let reader = Mutex::new(Reader {
            updates,
            finish: SconceFinish::None,
            token: None,
            requests,
            unfinished: requests,
            values: vec![],
        });
        Self { seed, is_cancelled: AtomicBool::new(false), on_cancel, reader }
    }

    fn reader(&self) -> MutexGuard<'_, Reader> {
        self.reader.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn next(&self) -> Result<*const SconceToken> {
        let mut reader = self.reader();
        while reader.finish == SconceFinish::None {
            // Tokens that were waiting go too.
            let update = reader.updates.recv().ok().filter(|_| !self.is_cancelled.load(Ordering::SeqCst));
            match update.unwrap_or(Update::Cancelled) {
                Update::Event { choice, event } => {
                    if let Some(token) = reader.take(choice, event)? {
                        return Ok(token);
                    }
                }
                Update::Cancelled => reader.finish = SconceFinish::Cancelled,
                Update::Failed(error) => return Err(reader.fail(error)),
            }
        }
        Ok(null())
    }

    /// Where they start, and their number. They no longer change.
    pub(crate) fn values(&self) -> Result<(*const f32, usize)> {
        let is_reply = !self.next()?.is_null();
        let reader = self.reader();
        match reader.finish {
            SconceFinish::Cancelled | SconceFinish::Failed => Ok((null(), 0)),
            _ if is_reply || reader.values.is_empty() => Err(SconceError::invalid(
                "this stream is a reply, and has no values. Read it with `sconce_stream_next`",
            )),
            _ => Ok((reader.values.as_ptr(), reader.values.len())),
        }
    }

    pub(crate) fn finish(&self) -> SconceFinish {
        self.reader().finish
    }

    pub(crate) fn cancel(&self) {
        if !self.is_cancelled.swap(true, Ordering::SeqCst) {
            (self.on_cancel)();
        }
    }
}

impl Drop for SconceStream {
    fn drop(&mut self) {
        self.cancel();
    }
}

fn describe(calls: &[ToolCall]) -> String {
    let call = |call: &ToolCall| json!({ "id": call.id, "name": call.name, "arguments": call.arguments });
    if calls.is_empty() { String::new() } else { calls.iter().map(call).collect::<Value>().to_string() }
}
