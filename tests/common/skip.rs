//! Tests that need what a machine may lack. The command's tests use this file too.

use std::io::Write;
use std::{env, io, thread};

/// Words of the error that a machine without an adapter gives.
pub const NO_ADAPTER: &str = "no GPU adapter";

/// Says that the running test is skipped. In CI, which must run everything, it fails instead.
pub fn skip(reason: &str) {
    assert!(env::var_os("CI").is_none(), "cannot skip in CI: {reason}");
    let line = format!("skipped: {}: {reason}\n", thread::current().name().unwrap_or("a test"));
    // The harness would swallow `eprintln!` in a test that passes.
    io::stderr().write_all(line.as_bytes()).unwrap();
}
