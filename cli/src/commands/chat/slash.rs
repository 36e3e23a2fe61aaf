//! The commands of a chat.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

pub const HELP: &str = "\
/regen         answer the last message again
/clear         start afresh, with the same system message
/read FILE     put a text file before your next message
/system TEXT   set the system message; alone, show it; with -, remove it
/save FILE     write the conversation to a file
/load FILE     go on from a saved conversation
/help          show this
/exit          leave, as Ctrl-D does

Ctrl-C stops a reply. Alt-Enter starts a new line. A space before a / makes it a message.";

pub enum Slash<'a> {
    Exit,
    Help,
    Regenerate,
    Clear,
    Read(PathBuf),
    System(&'a str),
    Save(PathBuf),
    Load(PathBuf),
}

impl<'a> Slash<'a> {
    /// `None` for a message, which may start with a path or a comment.
    pub fn parse(line: &'a str) -> Result<Option<Self>> {
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let is_name = |name: &&str| !name.is_empty() && name.chars().all(char::is_alphabetic);
        let Some(name) = word.strip_prefix('/').filter(is_name) else { return Ok(None) };
        let rest = rest.trim();
        let alone = |command| {
            ensure!(rest.is_empty(), "{word} takes nothing after it. Give it a line of its own");
            Ok(command)
        };
        let file = || {
            ensure!(!rest.is_empty(), "{word} needs a file. Write {word} FILE");
            Ok(path(rest))
        };
        Ok(Some(match name {
            "exit" | "quit" => alone(Self::Exit)?,
            "help" => Self::Help,
            "regen" => alone(Self::Regenerate)?,
            "clear" => alone(Self::Clear)?,
            "read" => Self::Read(file()?),
            "system" => Self::System(rest),
            "save" => Self::Save(file()?),
            "load" => Self::Load(file()?),
            _ => bail!("{word} is not a command. /help lists them"),
        }))
    }
}

/// No shell stands between, so this takes off the quotes that a terminal puts around a dropped file, and reads `~`.
fn path(text: &str) -> PathBuf {
    let unquoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let text = unquoted.unwrap_or(text);
    text.strip_prefix("~/")
        .zip(std::env::home_dir())
        .map_or_else(|| text.into(), |(rest, home)| home.join(rest))
}
