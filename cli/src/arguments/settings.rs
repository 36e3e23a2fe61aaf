//! Reads the command line again, with the options that a model brings or that `/set` has changed.

use std::ffi::OsString;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches};
use serde_json::Value;

use super::{Call, llama_flags};
use crate::Cli;

static CALL: OnceLock<Call> = OnceLock::new();

/// An option from somewhere other than the command line.
#[derive(Clone)]
pub struct Setting {
    /// Its long name, without the dashes.
    pub name: String,
    /// None for a switch.
    pub values: Vec<String>,
}

impl Setting {
    pub fn new(name: &str, value: impl Into<String>) -> Self {
        Self { name: name.into(), values: vec![value.into()] }
    }

    /// A list repeats the option, and a table is given as JSON. `None` for a switch that is off.
    pub fn from_json(name: &str, value: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let values = match value {
            Value::Null | Value::Bool(false) => return None,
            Value::Bool(true) => vec![],
            Value::Array(items) if items.is_empty() => return None,
            Value::Array(items) => items.iter().map(text).collect(),
            other => vec![text(other)],
        };
        Some(Self { name: name.into(), values })
    }

    pub fn words(&self) -> Vec<String> {
        match &self.values[..] {
            [] => vec![format!("--{}", self.name)],
            values => values.iter().map(|value| format!("--{}={value}", self.name)).collect(),
        }
    }
}

/// Keeps this process's command line for [`reparse`].
pub fn remember(call: Call) -> &'static Call {
    CALL.get_or_init(|| call)
}

/// The command's arguments. The command line outranks `defaults`, of which the earlier is the stronger, and those that
/// the command lacks are passed over. `changes` outrank all.
pub fn reparse<A: FromArgMatches>(defaults: &[Setting], changes: &[Setting]) -> Result<A> {
    let call = CALL.get().expect("`main` remembers it first");
    let mut root = Cli::command();
    root.build();
    let command = root.find_subcommand(&call.arguments[call.first_option - 1]).expect("it was found before");
    let mut given: Vec<_> = call.given.iter().filter_map(|flag| llama_flags::option(command, flag)).collect();
    let mut words = vec![OsString::from(command.get_name())];
    for setting in defaults {
        let Some(option) = llama_flags::option(command, &format!("--{}", setting.name)) else { continue };
        let conflicts =
            |a, b: &Arg| command.get_arg_conflicts_with(a).iter().any(|it| it.get_id() == b.get_id());
        if !given.iter().any(|&other| {
            other.get_id() == option.get_id() || conflicts(other, option) || conflicts(option, other)
        }) {
            words.extend(setting.words().into_iter().map(OsString::from));
            given.push(option);
        }
    }
    let own = &call.arguments[call.first_option..];
    let (options, rest) = own.split_at(own.iter().position(|word| word == "--").unwrap_or(own.len()));
    words.extend(options.iter().cloned().chain(changes.iter().flat_map(Setting::words).map(OsString::from)));
    words.extend(rest.iter().cloned());
    Ok(A::from_arg_matches(&parse(command.clone().args_override_self(true), words)?)?)
}

/// Fails unless all are options of the group `A`, with values that they take.
pub fn check<A: clap::Args>(settings: &[Setting]) -> Result<()> {
    let command = A::augment_args(Command::new("options").disable_help_flag(true));
    let words = ["options".into()].into_iter().chain(settings.iter().flat_map(Setting::words));
    parse(command, words.map(OsString::from).collect()).map(drop)
}

/// Without clap's usage, which is of a command line that nobody typed.
fn parse(command: Command, words: Vec<OsString>) -> Result<ArgMatches> {
    command.try_get_matches_from(words).map_err(|error| {
        let text = error.to_string();
        let lines = text
            .lines()
            .map(str::trim)
            .take_while(|line| !line.starts_with("Usage") && !line.starts_with("For more"));
        let lines: Vec<_> = lines.filter(|line| !line.is_empty() && !line.contains("as a value")).collect();
        anyhow!("{}", lines.join("; ").trim_start_matches("error: "))
    })
}
