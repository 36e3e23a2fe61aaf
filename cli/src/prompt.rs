//! Where a command's text comes from.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{WrongCall, prompt_file};

#[derive(clap::Args)]
#[group(id = "input", multiple = false)]
pub struct PromptArgs {
    /// The text; without it, -p or -f, standard input is read
    #[arg(value_name = "PROMPT")]
    text: Option<String>,
    /// The text, as an option
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the text from a file in UTF-8 or UTF-16; - for standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
}

impl PromptArgs {
    pub fn read(&self) -> Result<String> {
        if let Some(text) = self.argument() {
            return Ok(text.clone());
        }
        if let Some(path) = self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            return prompt_file::read(path);
        }
        if self.file.is_none() && io::stdin().is_terminal() {
            return Err(WrongCall(
                "there is no prompt. Give it as an argument, with -f FILE, or on standard input",
            )
            .into());
        }
        let mut bytes = vec![];
        io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
        prompt_file::decode(&bytes).context("standard input")
    }

    /// The newline that ends a file is not part of what its author asks.
    pub fn read_without_final_newline(&self) -> Result<String> {
        let mut text = self.read()?;
        if self.argument().is_none() && text.ends_with('\n') {
            text.pop();
        }
        Ok(text)
    }

    fn argument(&self) -> Option<&String> {
        self.text.as_ref().or(self.prompt.as_ref())
    }
}
