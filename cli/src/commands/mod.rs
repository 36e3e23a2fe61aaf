//! The subcommands, one file each.

mod bench;
mod chat;
mod diagnose;
mod inspect;
mod list;
mod profile;
mod pull;
mod rm;
mod run;
mod serve;
mod template;
mod tokenize;
mod tune;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Answer a prompt
    Run(Box<run::Args>),
    /// Talk with a model in the terminal
    Chat(Box<chat::Args>),
    /// Serve a model over HTTP, with a chat page
    Serve(Box<serve::Args>),
    /// Turn text into token ids, or back
    Tokenize(tokenize::Args),
    /// Print the prompt for a chat-completions request
    Template(template::Args),
    /// Show a model's metadata, tensors and the memory that it needs
    Inspect(inspect::Args),
    /// Measure prefill and decoding speed
    Bench(bench::Args),
    /// Check a model on a device, op by op
    Verify(diagnose::VerifyArgs),
    /// List the devices and test every kernel on each
    Doctor(diagnose::DoctorArgs),
    /// Measure a GPU's kernels, and keep the fastest for later runs
    Tune(tune::Args),
    /// Download a model from Hugging Face, or bring it up to date
    Pull(pull::Args),
    /// List the models in the cache
    List(list::Args),
    /// Remove a model from the cache
    Rm(rm::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Serve(args) => serve::run(*args),
            Self::Chat(args) => chat::run(*args),
            Self::Template(args) => template::run(args),
            Self::Tokenize(args) => tokenize::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Verify(args) => diagnose::verify(args),
            Self::Doctor(args) => diagnose::doctor(args),
            Self::Tune(args) => tune::run(args),
            Self::Pull(args) => pull::run(args),
            Self::List(args) => list::run(args),
            Self::Rm(args) => rm::run(args),
        }
    }
}
