//! The `sconce` command.

mod arguments;
mod commands;
mod hub;
mod image_file;
mod job;
mod library;
mod logging;
mod model_word;
mod options;
mod output;
mod prompt;
mod remedies;
mod server_client;
mod text_file;

use std::env;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs large language models on any GPU, and on the CPU.
#[derive(Parser)]
#[command(name = "sconce", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Say more on standard error; twice for still more
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

/// A mistake in the call that clap cannot see.
#[derive(Debug)]
struct WrongCall(&'static str);

impl std::fmt::Display for WrongCall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for WrongCall {}

#[cfg(feature = "cluster")]
#[allow(unsafe_code)]
fn prepare_for_workers() {
    let (variable, value) = sconce::CLUSTER_ENVIRONMENT;
    // SAFETY: `main` calls this first, while the process has one thread.
    unsafe { env::set_var(variable, value) };
}

fn main() -> ExitCode {
    #[cfg(feature = "cluster")]
    prepare_for_workers();
    let call = match arguments::translate(Cli::command(), env::args_os(), env::vars_os()) {
        Ok(call) => arguments::remember(call),
        Err(error) => return fail(&error),
    };
    call.notes.iter().for_each(output::note);
    // A message names the flag, which the user may not have typed.
    let name_variables = || {
        if !call.variables.is_empty() {
            output::note(format_args!("options were also read from {}", call.variables.join(", ")));
        }
    };
    let cli = match Cli::try_parse_from(&call.arguments) {
        Ok(cli) => cli,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            name_variables();
            output::status(error.to_string().trim_end());
            return ExitCode::from(2);
        }
    };
    let started = logging::start(cli.verbose, cli.command.service_log());
    match started.and_then(|()| cli.command.run(cli.verbose > 0)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            name_variables();
            fail(&error)
        }
    }
}

fn fail(error: &anyhow::Error) -> ExitCode {
    output::status(format_args!("error: {}", remedies::describe(error)));
    let kind = error.downcast_ref().map(sconce::Error::kind);
    let wrong_call = error.is::<WrongCall>() || kind == Some(sconce::ErrorKind::InvalidRequest);
    ExitCode::from(if wrong_call { 2 } else { 1 })
}
