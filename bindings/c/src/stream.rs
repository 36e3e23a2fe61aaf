//! One reply, a token at a time.

use std::ffi::{CString, c_char};
use std::ptr::null;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sconce::{Event, FinishReason, ToolCall};
use serde_json::{Value, json};

use crate::error::{Result, SconceError, c_text};

pub enum Update {
    Event(Event),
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
    /// The model ended it, or a stop string did.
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

/// A reply that is being generated. The engine never waits for its reader.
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
}

impl SconceStream {
    pub(crate) fn new(seed: u64, updates: Receiver<Update>, on_cancel: Box<dyn Fn() + Send + Sync>) -> Self {
        let reader = Mutex::new(Reader { updates, finish: SconceFinish::None, token: None });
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
            let failure = match update.unwrap_or(Update::Cancelled) {
                Update::Event(Event::Token { token, text, reasoning, calls, logprob, .. }) => {
                    let texts = [text, reasoning, describe(&calls)].map(c_text);
                    let [text, reasoning, tool_calls] = texts.each_ref().map(|text| text.as_ptr());
                    let token = SconceToken { id: token, logprob, text, reasoning, tool_calls };
                    return Ok(&reader.token.insert((token, texts)).0);
                }
                Update::Event(Event::Finished { reason, .. }) => {
                    reader.finish = match reason {
                        FinishReason::Length => SconceFinish::Length,
                        FinishReason::ContextFull => SconceFinish::ContextFull,
                        _ => SconceFinish::Stop,
                    };
                    continue;
                }
                Update::Cancelled => {
                    reader.finish = SconceFinish::Cancelled;
                    continue;
                }
                Update::Event(Event::Failed { error, .. }) => error.into(),
                Update::Failed(error) => error,
                Update::Event(_) => continue,
            };
            reader.finish = SconceFinish::Failed;
            return Err(failure);
        }
        Ok(null())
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
