//! `sconce pull`

use anyhow::Result;
use serde_json::json;

use crate::hub::{Hub, ModelName, Need};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// owner/name, or owner/name:QUANT for one of a repository's GGUF models
    model: ModelName,
    /// Print the name, revision and path as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let local = Hub::from_env()?.pull(&args.model, Need::Weights)?;
    let path = local.path.to_string_lossy();
    if args.json {
        output::line(json!({ "name": args.model.to_string(), "revision": local.revision, "path": path }))
    } else {
        output::line(path)
    }
}
