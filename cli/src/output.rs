//! Standard output and standard error, without the panic of `println!` on a closed pipe.

use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow};

/// The reader has seen enough, as `head` does, so the command ends quietly. A type of its own,
/// because a broken pipe elsewhere, such as on a socket, is a real failure.
#[derive(Debug)]
pub struct StdoutClosed;

impl Display for StdoutClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for StdoutClosed {}

/// Writes a result to standard output at once.
pub fn write(text: impl Display) -> Result<()> {
    let mut stdout = io::stdout().lock();
    write!(stdout, "{text}").and_then(|()| stdout.flush()).map_err(|cause| match cause.kind() {
        io::ErrorKind::BrokenPipe => StdoutClosed.into(),
        _ => anyhow!("cannot write to standard output: {cause}"),
    })
}

pub fn line(text: impl Display) -> Result<()> {
    write(format_args!("{text}\n"))
}

/// Writes text with nothing added, but for the newline that a terminal's prompt needs.
pub fn exact(text: &str) -> Result<()> {
    if io::stdout().is_terminal() && !text.ends_with('\n') { line(text) } else { write(text) }
}

/// Writes a line to standard error. If that fails, there is nowhere left to say so.
pub fn status(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn note(text: impl Display) {
    status(format_args!("note: {text}"));
}

/// A model's reasoning as it streams. It goes to standard error, dimmed on a terminal.
#[derive(Default)]
pub struct Thoughts {
    mid_line: bool,
}

impl Thoughts {
    pub fn write(&mut self, text: &str) {
        if !text.is_empty() {
            let _ = write!(io::stderr(), "{}", console::style(text).dim().for_stderr());
            self.mid_line = !text.ends_with('\n');
        }
    }

    /// Ends the line, so that what follows starts on its own.
    pub fn end(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            status("");
        }
    }
}

impl Drop for Thoughts {
    fn drop(&mut self) {
        self.end();
    }
}
