//! The subcommands, one file each.

mod list;
mod pull;
mod rm;

#[derive(clap::Subcommand)]
pub enum Command {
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
            Self::Pull(args) => pull::run(args),
            Self::List(args) => list::run(args),
            Self::Rm(args) => rm::run(args),
        }
    }
}
