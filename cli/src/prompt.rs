//! Where a command's text comes from: its arguments, a file and standard input.

use std::io::{self, BufRead, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::options::ModelArgs;
use crate::text_file::Reader;
use crate::{WrongCall, hub, output};

/// How long standard input may stay silent before the user hears of it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct PromptArgs {
    /// A model, as for -m; then the text, which follows what is piped in. A lone word is a model if it looks like one
    #[arg(value_names = ["MODEL", "PROMPT"], num_args = 1..)]
    words: Vec<String>,
    /// The text, whatever it looks like. Standard input then stays unread
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A text file, which goes before the prompt; - for standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
}

impl PromptArgs {
    /// Hands the first word to `model` if it is one. `has_ids` says that an option stands in for the text.
    /// Returns whether that was a guess, as a name on the hub, such as `and/or`, could have been the prompt.
    pub fn take_model(&mut self, model: &mut ModelArgs, has_ids: bool) -> Result<bool> {
        let room = usize::from(self.prompt.is_none() && !has_ids);
        let mut is_guess = false;
        let is_model = |word: &String| self.words.len() > room || model.looks_like_model(word);
        if model.model.is_none() && self.words.first().is_some_and(is_model) {
            let word = self.words.remove(0);
            let remedy = if self.words.is_empty() { "give it with -p" } else { "put all of it in quotes" };
            // Now, as reading the text may wait for a pipe.
            let on_hub = match hub::name_on_hub(&word) {
                _ if model.is_local_name(&word) => None,
                Ok(name) => name,
                Err(error) => {
                    // If the config file is at fault, that is the cause.
                    model.library.open()?;
                    return Err(anyhow!("{error}. If that is the prompt, {remedy}"));
                }
            };
            is_guess = on_hub.is_some() && room == 1 && self.words.is_empty();
            model.model = Some(word);
        }
        ensure!(
            self.words.len() <= room,
            WrongCall(
                "there are too many arguments. Give one model and one prompt, and put the prompt in quotes"
            )
        );
        Ok(is_guess)
    }

    /// What is piped in, the file, and the prompt, with an empty line between any two.
    pub fn read(&self) -> Result<String> {
        let mut parts = vec![];
        for reader in self.readers(true)? {
            let text = reader.read_all()?;
            // The newline that ends a file is not part of what its author asks.
            parts.push(text.strip_suffix('\n').unwrap_or(&text).to_owned());
        }
        parts.extend(self.argument().cloned());
        parts.retain(|part| !part.is_empty());
        Ok(parts.join("\n\n"))
    }

    /// One text, with nothing added or taken away.
    pub fn read_exactly(&self) -> Result<String> {
        let read = |reader: Reader| reader.allowing_nul().read_all();
        let mut texts = self.readers(false)?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        texts.extend(self.argument().cloned());
        texts.retain(|text| !text.is_empty());
        ensure!(
            texts.len() <= 1,
            WrongCall("there are two texts. Give an argument, a file or standard input")
        );
        Ok(texts.pop().unwrap_or_default())
    }

    fn argument(&self) -> Option<&String> {
        self.prompt.as_ref().or(self.words.first().filter(|word| *word != "-"))
    }

    fn readers(&self, joins_pipe_to_file: bool) -> Result<Vec<Reader>> {
        let path =
            self.file.as_ref().filter(|path| !["-", "/dev/stdin"].map(Path::new).contains(&path.as_path()));
        let file = path.map(|path| Reader::open(path)).transpose()?;
        let is_asked_for = self.file.is_some() && file.is_none() || self.words == ["-"];
        let reads_stdin = if is_asked_for {
            true
        } else if self.prompt.is_some() || io::stdin().is_terminal() {
            ensure!(
                self.argument().is_some() || file.is_some(),
                WrongCall(
                    "there is no prompt. Give it after the model, with -p TEXT or -f FILE, or on standard input. \
                     `sconce chat` holds a conversation"
                )
            );
            false
        } else if file.is_some() && self.words.is_empty() {
            joins_pipe_to_file && takes_pipe_beside_file()
        } else {
            // A slow writer cannot be told from one that will never write, and its text must not be lost.
            if !self.words.is_empty() && is_stdin_silent() {
                output::note("waiting for standard input. To leave it unread, give the prompt with -p");
            }
            true
        };
        Ok(reads_stdin.then(Reader::stdin).into_iter().chain(file).collect())
    }
}

/// A script that names a file has often inherited a pipe that nobody writes to, and must not hang on it.
fn takes_pipe_beside_file() -> bool {
    let is_silent = is_stdin_silent();
    if is_silent {
        output::note(
            "standard input is silent, so the prompt is the file alone. Add the argument - to wait for it",
        );
    }
    !is_silent
}

/// Whether neither a byte nor the end arrives in time. No byte is used up.
fn is_stdin_silent() -> bool {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = io::stdin().lock().fill_buf();
        sender.send(())
    });
    receiver.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout)
}
