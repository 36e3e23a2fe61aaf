//! The `sconce` command.

mod commands;
mod hub;
mod llama_flags;
mod output;
mod prompt_file;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs large language models on any GPU, and on the CPU.
#[derive(Parser)]
#[command(name = "sconce", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    let call = llama_flags::translate(Cli::command(), std::env::args_os());
    call.notes.iter().for_each(output::note);
    match Cli::parse_from(call.arguments).command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::status(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
