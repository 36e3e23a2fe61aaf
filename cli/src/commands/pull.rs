//! `sconce pull`

use anyhow::{Result, anyhow};
use sconce::ModelOptions;
use serde_json::json;

use crate::hub::{Check, Hub, ModelName, Need, Refusal};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// owner/name, or owner/name:QUANT for one of a repository's GGUF models
    model: ModelName,
    /// Download it even if Sconce cannot run it as it is
    #[arg(long)]
    unchecked: bool,
    /// Leave out a GGUF model's tower for images
    #[arg(long)]
    no_mmproj: bool,
    /// Print the name, revision and path as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let check = Check { options: &ModelOptions::default(), needs_tokenizer: false };
    let mut hub = Hub::from_env()?;
    hub.fetches_projector = !args.no_mmproj;
    let local = hub.pull(&args.model, Need::Weights, (!args.unchecked).then_some(check));
    let local = local.map_err(|error| match error.is::<Refusal>() {
        true => anyhow!("{error:#}. To download it all the same, add --unchecked"),
        false => error,
    })?;
    let path = local.path.to_string_lossy();
    if args.json {
        output::line(json!({ "name": args.model.to_string(), "revision": local.revision, "path": path }))
    } else {
        output::line(path)
    }
}
