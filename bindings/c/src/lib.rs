//! Sconce for C. `include/sconce.h` is generated from this crate, and docs/embedding.md describes it.
//!
//! Safety: this module and `abi` are the only ones with pointers. Each function states what it needs of its caller,
//! checks for NULL, and turns pointers into references before anything else is done.
#![allow(unsafe_code)]

mod abi;
mod engine;
mod error;
mod model;
mod stream;

use std::ffi::c_char;
use std::ptr::{null, null_mut};

use self::abi::{borrow, boxed, fill, free, guard, slice, text};
pub use self::error::{SconceError, SconceErrorKind};
pub use self::model::SconceModel;
pub use self::stream::{SconceFinish, SconceStream, SconceToken};

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn sconce_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Opens a GGUF file or a Hugging Face folder, and loads it on a device. Gives NULL if that fails.
///
/// `options` is NULL or a JSON object, such as `{"device": "gpu", "context": 8192}`.
///
/// # Safety
/// Texts end in NUL. Here and below, `error` is NULL or can be written. A failure stores an error there, for
/// `sconce_error_free`; success leaves it alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_model_load(
    path: *const c_char,
    options: *const c_char,
    error: *mut *mut SconceError,
) -> *mut SconceModel {
    let options = if options.is_null() { c"{}".as_ptr() } else { options };
    // SAFETY: the caller's promise.
    unsafe {
        guard(error, null_mut(), || {
            SconceModel::load(text(path, "path")?, text(options, "options")?).map(boxed)
        })
    }
}

/// Frees a model and its device. Its unfinished streams fail, and must still be freed.
///
/// # Safety
/// `model` is NULL or from `sconce_model_load`, and no other call is using it, or will.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_model_free(model: *mut SconceModel) {
    // SAFETY: the caller's promise.
    unsafe { free(model) }
}

/// The devices that a model runs on, for people to read. The text lives as long as the model.
///
/// # Safety
/// Here and below, `model` is NULL, which fails, or a live model. Several threads may use one at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_model_device(model: *const SconceModel) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { model.as_ref() }.map_or(null(), |model| model.device.as_ptr())
}

/// Encodes `length` bytes of UTF-8. Gives the number of ids, of which the first `capacity` are stored, or -1.
///
/// `add_bos` starts with the model's beginning-of-sequence token, if it wants one. `parse_special` reads text such
/// as `<|im_end|>` as the control token that it spells.
///
/// # Safety
/// `text` has `length` bytes, and `ids` room for `capacity`. Either may be NULL if that is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_tokenize(
    model: *const SconceModel,
    text: *const c_char,
    length: usize,
    add_bos: bool,
    parse_special: bool,
    ids: *mut u32,
    capacity: usize,
    error: *mut *mut SconceError,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        guard(error, -1, || {
            let found = borrow(model, "model")?.tokenize(
                slice(text.cast(), length, "text")?,
                add_bos,
                parse_special,
            )?;
            fill(ids, capacity, &found)
        })
    }
}

/// Decodes `count` ids. Gives the number of bytes, of which the first `capacity` are stored with no NUL, or -1.
///
/// # Safety
/// `ids` has `count` entries, and `text` room for `capacity` bytes. Either may be NULL if that is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_detokenize(
    model: *const SconceModel,
    ids: *const u32,
    count: usize,
    text: *mut c_char,
    capacity: usize,
    error: *mut *mut SconceError,
) -> isize {
    // SAFETY: the caller's promise.
    unsafe {
        guard(error, -1, || {
            let found = borrow(model, "model")?.detokenize(slice(ids, count, "ids")?)?;
            fill(text.cast(), capacity, found.as_bytes())
        })
    }
}

/// Starts the assistant's next message. Gives NULL if the request is refused.
///
/// `request` is the JSON of a chat-completions request, with every option that the server takes, such as
/// `{"messages": [{"role": "user", "content": "Hi"}], "temperature": 0.7, "seed": 1}`.
///
/// # Safety
/// `request` ends in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_chat(
    model: *const SconceModel,
    request: *const c_char,
    error: *mut *mut SconceError,
) -> *mut SconceStream {
    // SAFETY: the caller's promise.
    unsafe { guard(error, null_mut(), || borrow(model, "model")?.chat(text(request, "request")?).map(boxed)) }
}

/// Like `sconce_chat`, for a completions request, whose `prompt` is a text or a list of ids.
///
/// # Safety
/// `request` ends in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_complete(
    model: *const SconceModel,
    request: *const c_char,
    error: *mut *mut SconceError,
) -> *mut SconceStream {
    // SAFETY: the caller's promise.
    unsafe {
        guard(error, null_mut(), || borrow(model, "model")?.complete(text(request, "request")?).map(boxed))
    }
}

/// Starts to embed texts. Gives NULL if the request is refused. `sconce_stream_values` gives the embeddings.
///
/// `request` is the JSON of an embeddings request, such as `{"input": ["a cat", "a dog"], "truncate": true}`.
///
/// # Safety
/// `request` ends in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_embed(
    model: *const SconceModel,
    request: *const c_char,
    error: *mut *mut SconceError,
) -> *mut SconceStream {
    // SAFETY: the caller's promise.
    unsafe {
        guard(error, null_mut(), || borrow(model, "model")?.embed(text(request, "request")?).map(boxed))
    }
}

/// Like `sconce_embed`, for a reranker's scores: `{"query": "a pet", "documents": ["a cat", "a car"]}`.
///
/// # Safety
/// `request` ends in NUL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_rerank(
    model: *const SconceModel,
    request: *const c_char,
    error: *mut *mut SconceError,
) -> *mut SconceStream {
    // SAFETY: the caller's promise.
    unsafe {
        guard(error, null_mut(), || borrow(model, "model")?.rerank(text(request, "request")?).map(boxed))
    }
}

/// Waits for the next token. Gives NULL at the end, whose kind `sconce_stream_finish` tells. The token and its texts
/// live until the next call on this stream.
///
/// # Safety
/// Here and below, `stream` is NULL, which fails, or a live stream. One thread at a time reads it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_stream_next(
    stream: *const SconceStream,
    error: *mut *mut SconceError,
) -> *const SconceToken {
    // SAFETY: the caller's promise.
    unsafe { guard(error, null(), || borrow(stream, "stream")?.next()) }
}

/// Waits for a stream of `sconce_embed` or `sconce_rerank` to end. Gives each text's embedding or score, end to end in
/// the request's order, and stores the number of floats in `count`. They live as long as the stream. Gives NULL, and a
/// count of 0, if it fails or is cancelled.
///
/// # Safety
/// As for `sconce_stream_next`. `count` is NULL or can be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_stream_values(
    stream: *const SconceStream,
    count: *mut usize,
    error: *mut *mut SconceError,
) -> *const f32 {
    // SAFETY: the caller's promise.
    unsafe {
        let (values, length) = guard(error, (null(), 0), || borrow(stream, "stream")?.values());
        if let Some(count) = count.as_mut() {
            *count = length;
        }
        values
    }
}

/// Why a stream has ended, if it has.
///
/// # Safety
/// As for `sconce_stream_next`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_stream_finish(stream: *const SconceStream) -> SconceFinish {
    // SAFETY: the caller's promise.
    unsafe { stream.as_ref() }.map_or(SconceFinish::Failed, SconceStream::finish)
}

/// The seed that repeats this reply. A request without one gets a fresh one.
///
/// # Safety
/// `stream` is NULL or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_stream_seed(stream: *const SconceStream) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { stream.as_ref() }.map_or(0, |stream| stream.seed)
}

/// Ends a stream at once. Any thread may call this, also while another waits in `sconce_stream_next`.
///
/// # Safety
/// `stream` is NULL or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_stream_cancel(stream: *const SconceStream) {
    // SAFETY: the caller's promise.
    unsafe { guard(null_mut(), (), || borrow(stream, "stream").map(SconceStream::cancel)) }
}

/// Frees a stream, which cancels it if it has not ended.
///
/// # Safety
/// `stream` is NULL or live, and no other call is using it, or will.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_stream_free(stream: *mut SconceStream) {
    // SAFETY: the caller's promise.
    unsafe { free(stream) }
}

/// What went wrong and what to do about it, in UTF-8. The text lives as long as the error.
///
/// # Safety
/// `error` is NULL, which gives an empty text, or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_error_message(error: *const SconceError) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { error.as_ref() }.map_or(c"".as_ptr(), |error| error.message.as_ptr())
}

/// The kind of an error.
///
/// # Safety
/// `error` is NULL or live.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_error_kind(error: *const SconceError) -> SconceErrorKind {
    // SAFETY: the caller's promise.
    unsafe { error.as_ref() }.map_or(SconceErrorKind::Other, |error| error.kind)
}

/// Frees an error.
///
/// # Safety
/// `error` is NULL or live, and is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sconce_error_free(error: *mut SconceError) {
    // SAFETY: the caller's promise.
    unsafe { free(error) }
}
