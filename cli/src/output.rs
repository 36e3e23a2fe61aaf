//! Standard output and standard error, without the panic of `println!` on a closed pipe. A pipe gets the exact
//! bytes, whereas a terminal gets control characters as text, since it would obey them.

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
    let text = shown_on(&stdout, text);
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(|cause| match cause.kind() {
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
    let _ = writeln!(io::stderr(), "{}", shown_on(&io::stderr(), text));
}

pub fn note(text: impl Display) {
    status(format_args!("note: {text}"));
}

fn shown_on(stream: &impl IsTerminal, text: impl Display) -> String {
    if stream.is_terminal() { escape_controls(&text.to_string()) } else { text.to_string() }
}

/// Goes by single characters, so it does not matter where a stream cuts a sequence. The notation is JSON's, so that
/// JSON keeps its meaning.
fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.replace("\r\n", "\n").chars() {
        if letter.is_control() && !matches!(letter, '\n' | '\t') {
            escaped += &format!("\\u{:04x}", u32::from(letter));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

/// Standard error for the log, which writes whole lines.
pub struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let shown = shown_on(&io::stderr(), String::from_utf8_lossy(line));
        io::stderr().write_all(shown.as_bytes()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A model's reasoning as it streams. It goes to standard error, dimmed on a terminal.
#[derive(Default)]
pub struct Thoughts {
    mid_line: bool,
}

impl Thoughts {
    pub fn write(&mut self, text: &str) {
        if !text.is_empty() {
            let shown = shown_on(&io::stderr(), text);
            let _ = write!(io::stderr(), "{}", console::style(shown).dim().for_stderr());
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

#[cfg(test)]
mod tests {
    use super::escape_controls;

    #[test]
    fn only_newlines_and_tabs_stay_controls() {
        let escaped = escape_controls("\x1B]0;T\x07 \u{9B}2J a\rb\x08\x7F\0");
        assert_eq!(escaped, r"\u001b]0;T\u0007 \u009b2J a\u000db\u0008\u007f\u0000");
        assert_eq!(escape_controls("é\t👩‍🔬\\\r\n\n"), "é\t👩‍🔬\\\n\n");
    }
}
