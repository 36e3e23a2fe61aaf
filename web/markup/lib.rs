//! `sconce-markup` for `web/site/markup.js`. The text comes in, and its JSON goes out, through one buffer.

#![cfg(target_family = "wasm")]
#![allow(unsafe_code, reason = "exports need `no_mangle`")]

use std::cell::RefCell;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(vec![]) };
}

/// Gives the buffer a length, and returns its address.
#[unsafe(no_mangle)]
pub extern "C" fn resize(length: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(length, 0);
        buffer.as_mut_ptr()
    })
}

/// Replaces the buffer's text with its JSON, and returns the length of that: 0 if the text is too long.
#[unsafe(no_mangle)]
pub extern "C" fn parse() -> usize {
    BUFFER.with_borrow_mut(|buffer| {
        *buffer = sconce_markup::to_json(&String::from_utf8_lossy(buffer)).unwrap_or_default().into_bytes();
        buffer.len()
    })
}
