//! The subcommands, one file each.

mod bench;
mod chat;
mod diagnose;
mod embed;
mod imatrix;
mod inspect;
mod list;
mod manuals;
mod perplexity;
mod profile;
mod ps;
mod pull;
mod quantize;
mod rm;
mod run;
mod serve;
mod show;
mod stop;
mod template;
mod tokenize;
mod tune;
#[cfg(feature = "cluster")]
mod worker;

pub use self::serve::check_model_settings;
use crate::logging::LogArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Answer a prompt
    Run(Box<run::Args>),
    /// Talk with a model in the terminal
    Chat(Box<chat::Args>),
    /// Serve one model or all of them over HTTP, with a chat page
    Serve(Box<serve::Args>),
    /// List the models that a server has loaded
    Ps(ps::Args),
    /// Have a server unload a model
    Stop(stop::Args),
    /// Turn texts into embeddings, or rank them against a query
    Embed(Box<embed::Args>),
    /// Run some of a model's layers for other machines
    #[cfg(feature = "cluster")]
    Worker(worker::Args),
    /// Turn text into token ids, or back
    Tokenize(tokenize::Args),
    /// Print the prompt for a chat-completions request
    Template(template::Args),
    /// Show a model's metadata, tensors and the memory that it needs
    Inspect(inspect::Args),
    /// Measure prefill and decoding speed
    Bench(bench::Args),
    /// Convert a model to a GGUF file of some type
    Quantize(Box<quantize::Args>),
    /// Collect an importance matrix for quantizing
    Imatrix(Box<imatrix::Args>),
    /// Measure how well a model predicts a text, or how far it is from another
    Perplexity(Box<perplexity::Args>),
    /// Check a model on a device, op by op
    Verify(diagnose::VerifyArgs),
    /// List the devices and test every kernel on each
    Doctor(diagnose::DoctorArgs),
    /// Measure a GPU's kernels, and keep the fastest for later runs
    Tune(tune::Args),
    /// Download a model from Hugging Face, or bring it up to date
    Pull(pull::Args),
    /// List the models on this machine
    List(list::Args),
    /// Show what a model is, what it can do, and its options
    Show(show::Args),
    /// Remove a model from the cache
    Rm(rm::Args),
    /// Print a shell's completions
    Completions(manuals::CompletionsArgs),
    /// Print the manual page, or write one for each command
    Man(manuals::ManArgs),
}

impl Command {
    pub fn service_log(&self) -> Option<&LogArgs> {
        let Self::Serve(args) = self else { return None };
        Some(&args.log)
    }

    pub fn run(self, verbose: bool) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Serve(args) => serve::run(*args),
            #[cfg(feature = "cluster")]
            Self::Worker(args) => worker::run(args),
            Self::Chat(args) => chat::run(*args),
            Self::Embed(args) => embed::run(*args),
            Self::Template(args) => template::run(args),
            Self::Tokenize(args) => tokenize::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Quantize(args) => quantize::run(*args, verbose),
            Self::Imatrix(args) => imatrix::run(*args),
            Self::Perplexity(args) => perplexity::run(*args),
            Self::Verify(args) => diagnose::verify(args),
            Self::Doctor(args) => diagnose::doctor(args),
            Self::Tune(args) => tune::run(args),
            Self::Pull(args) => pull::run(args),
            Self::Ps(args) => ps::run(args),
            Self::Stop(args) => stop::run(args),
            Self::Show(args) => show::run(args),
            Self::List(args) => list::run(args),
            Self::Rm(args) => rm::run(args),
            Self::Completions(args) => manuals::completions(args),
            Self::Man(args) => manuals::man(args),
        }
    }
}
