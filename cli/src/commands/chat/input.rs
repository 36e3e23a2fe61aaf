//! Lines from a terminal's editor, or from a pipe.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use rustyline::config::Behavior;
use rustyline::error::ReadlineError;
use rustyline::{Cmd, Config, DefaultEditor, KeyCode, KeyEvent, Modifiers};

use crate::output;
use crate::text_file::Reader;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Whether Ctrl-C was pressed since the last time of asking.
pub fn take_interrupt() -> bool {
    INTERRUPTED.swap(false, Ordering::Relaxed)
}

pub enum Input {
    Terminal(Box<DefaultEditor>),
    /// Here Ctrl-C ends the program, as a script expects.
    Pipe(Reader),
}

impl Input {
    pub fn open() -> Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Pipe(Reader::stdin()));
        }
        // The editor must not write into redirected replies.
        let behavior = if io::stdout().is_terminal() { Behavior::Stdio } else { Behavior::PreferTerm };
        let config = Config::builder().auto_add_history(true).behavior(behavior).build();
        let mut editor = DefaultEditor::with_config(config).context("cannot set up the terminal")?;
        editor.bind_sequence(KeyEvent(KeyCode::Enter, Modifiers::ALT), Cmd::Newline);
        ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed)).context("cannot catch Ctrl-C")?;
        output::status("/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.");
        Ok(Self::Terminal(Box::new(editor)))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal(_))
    }

    /// `None` at the end. The inner error is that of a line that is not text.
    pub fn line(&mut self) -> Result<Option<Result<String>>> {
        let editor = match self {
            Self::Terminal(editor) => editor,
            Self::Pipe(reader) => return reader.read_line(),
        };
        output::status("");
        loop {
            match editor.readline("> ") {
                Ok(line) => {
                    take_interrupt();
                    return Ok(Some(Ok(line)));
                }
                Err(ReadlineError::Eof) => return Ok(None),
                Err(ReadlineError::Interrupted) => output::note("Ctrl-D or /exit leaves"),
                Err(ReadlineError::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
                    output::note("that was not UTF-8. Set the terminal's encoding to it");
                }
                Err(cause) => return Err(cause).context("cannot read the terminal"),
            }
        }
    }
}
