//! The `sconce` command.

mod commands;
mod hub;
mod job;
mod llama_flags;
mod logging;
mod options;
mod output;
mod prompt;
mod prompt_file;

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
    unsafe { std::env::set_var(variable, value) };
}

fn main() -> ExitCode {
    #[cfg(feature = "cluster")]
    prepare_for_workers();
    let call = llama_flags::translate(Cli::command(), std::env::args_os());
    call.notes.iter().for_each(output::note);
    let cli = Cli::parse_from(call.arguments);
    logging::start(cli.verbose);
    match cli.command.run(cli.verbose > 0) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::status(format_args!("error: {error:#}"));
            let kind = error.downcast_ref().map(sconce::Error::kind);
            let wrong_call = error.is::<WrongCall>() || kind == Some(sconce::ErrorKind::InvalidRequest);
            ExitCode::from(if wrong_call { 2 } else { 1 })
        }
    }
}
