//! Rewrites llama.cpp's flags and variables as our options, before clap, which would read `-ngl` as `-n gl`.

mod llama_flags;
mod settings;
#[cfg(test)]
mod tests;
mod variables;

use std::ffi::OsString;
use std::iter::Peekable;

use anyhow::{Error, Result};
use clap::{Arg, Command};

use self::llama_flags::Fate;
pub use self::settings::{Setting, check, remember, reparse};
use crate::WrongCall;

const UNKNOWN: &str = "this command has no such option; --help lists those it has. Put a space between an option \
                       and its value, and -p before a prompt that starts with a dash";

#[derive(Default)]
pub struct Call {
    pub arguments: Vec<OsString>,
    /// One line for each flag or variable that was dropped.
    pub notes: Vec<String>,
    /// The variables that some of `arguments` came from.
    pub variables: Vec<String>,
    /// The index in `arguments` after the command's name.
    first_option: usize,
    /// The long names of the options that `arguments` has.
    given: Vec<String>,
}

/// `arguments` starts with the program's name.
pub fn translate(
    mut root: Command,
    arguments: impl IntoIterator<Item = OsString>,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) -> Result<Call> {
    // Building hands global options down to the subcommands.
    root.build();
    let mut command = &root;
    let mut rest = arguments.into_iter().peekable();
    let mut call = Call { arguments: rest.next().into_iter().collect(), ..Call::default() };
    let mut given = vec![];
    let mut first_option = 0;

    while let Some(argument) = rest.next_if(|argument| argument != "--") {
        let word = argument.to_string_lossy().into_owned();
        let Some((spelling, attached)) = split_flag(&word) else {
            call.arguments.push(argument);
            if let Some(subcommand) = command.find_subcommand(&word) {
                command = subcommand;
                first_option = call.arguments.len();
            }
            continue;
        };
        match llama_flags::fate(command, spelling) {
            Fate::Used(option) => {
                let is_ours = llama_flags::option(command, spelling).is_some();
                call.arguments.push(if is_ours { argument } else { (long_flag(option) + attached).into() });
                let needs_value = option.get_num_args().is_some_and(|range| range.min_values() > 0);
                call.arguments.extend(rest.next_if(|_| needs_value && attached.is_empty()));
                if spelling == "--lora-scaled" {
                    call.join_scale(&mut rest);
                }
                given.push(long_flag(option));
            }
            _ if command.has_subcommands() => {
                return Err(refusal(spelling, "options go after the command, as in `sconce run -m MODEL`"));
            }
            Fate::Dropped(takes) => {
                rest.next_if(|next| attached.is_empty() && takes.accepts(&next.to_string_lossy()));
                call.note_dropped(spelling, command);
                given.push(spelling.into());
            }
            Fate::Refused(remedy) => return Err(refusal(spelling, remedy)),
            // clap refuses it whole, and suggests what was meant.
            Fate::Unknown if spelling.starts_with("--") => call.arguments.push(argument),
            Fate::Unknown => return Err(refusal(spelling, UNKNOWN)),
        }
    }
    call.arguments.extend(rest);
    if !given.iter().any(|flag| flag == "--help") {
        let more = variables::arguments(command, &given, environment, &mut call)?;
        given.extend(more.iter().filter_map(|word| Some(word.to_string_lossy().split('=').next()?.into())));
        call.arguments.splice(first_option..first_option, more);
    }
    call.first_option = first_option;
    call.given = given;
    Ok(call)
}

/// A flag's name and what is attached to it. After one letter that may be a number (`-n8`), but never more letters,
/// which would be another flag's name. `None` for a plain argument.
fn split_flag(word: &str) -> Option<(&str, &str)> {
    let mut letters = word.strip_prefix('-')?.chars();
    let first = letters.next().filter(|first| !first.is_ascii_digit())?;
    let rest = letters.as_str();
    let is_number = rest.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
    let is_verbosity = first == 'v' && rest.bytes().all(|byte| byte == b'v');
    let is_short = first.is_ascii_alphabetic() && (is_number || is_verbosity);
    Some(word.split_at(if is_short { 2 } else { word.find('=').unwrap_or(word.len()) }))
}

fn long_flag(option: &Arg) -> String {
    format!("--{}", option.get_long().expect("every option has a long name"))
}

fn refusal(name: &str, remedy: &'static str) -> Error {
    Error::new(WrongCall(remedy)).context(format!("`{name}`"))
}

impl Call {
    /// llama.cpp has had both `FILE:SCALE` and `FILE SCALE`.
    fn join_scale(&mut self, rest: &mut Peekable<impl Iterator<Item = OsString>>) {
        let is_scale = |word: &str| word.parse::<f32>().is_ok();
        let Some(file) = self.arguments.last_mut() else { return };
        let has_scale = file.to_string_lossy().rsplit_once(':').is_some_and(|(_, end)| is_scale(end));
        if let Some(scale) = rest.next_if(|next| !has_scale && is_scale(&next.to_string_lossy())) {
            file.push(":");
            file.push(scale);
        }
    }

    fn note_dropped(&mut self, name: &str, command: &Command) {
        self.notes.push(format!("`{name}` has no effect on `{}`; ignored", command.get_name()));
    }
}
