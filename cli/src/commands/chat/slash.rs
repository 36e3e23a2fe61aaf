//! The commands of a chat.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::arguments::Setting;

pub const HELP: &str = "\
/regen         answer the last message again
/clear         start afresh, with the same system message
/read FILE     put a text file before your next message
/image FILE    show an image with your next message
/system TEXT   set the system message; alone, show it; with -, remove it
/model NAME    go on with another model; alone, list them
/set KEY VALUE change an option of the reply, as in /set temp 0.2; alone, show what is set
/save FILE     write the conversation to a file
/load FILE     go on from a saved conversation
/help          show this
/exit, /bye    leave, as Ctrl-D does

Ctrl-C stops a reply. Alt-Enter starts a new line. A space before a / makes it a message.";

pub enum Slash<'a> {
    Exit,
    Help,
    Regenerate,
    Clear,
    Read(PathBuf),
    Image(PathBuf),
    System(&'a str),
    Model(&'a str),
    Set(Option<Setting>),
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
            "exit" | "quit" | "bye" => alone(Self::Exit)?,
            "help" => Self::Help,
            "regen" => alone(Self::Regenerate)?,
            "clear" => alone(Self::Clear)?,
            "read" => Self::Read(file()?),
            "image" => Self::Image(file()?),
            "system" => Self::System(rest),
            "model" => Self::Model(rest),
            "set" => Self::set(rest),
            "save" => Self::Save(file()?),
            "load" => Self::Load(file()?),
            _ => bail!("{word} is not a command. /help lists them"),
        }))
    }

    /// Ollama's spellings work too, such as `/set parameter top_k 20`.
    fn set(words: &'a str) -> Self {
        let words = words.strip_prefix("parameter ").unwrap_or(words).trim_start();
        let (name, value) = words.split_once(char::is_whitespace).unwrap_or((words, ""));
        let name = name.trim_start_matches('-').replace('_', "-");
        let value = value.trim_start();
        Self::Set(Some(match name.as_str() {
            "" => return Self::Set(None),
            "system" => return Self::System(value),
            "think" => Setting::new("reasoning", "on"),
            "nothink" => Setting::new("reasoning", "off"),
            "num-predict" => Setting::new("max-tokens", value),
            _ if value.is_empty() => Setting { name, values: vec![] },
            _ => Setting::new(&name, value),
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
