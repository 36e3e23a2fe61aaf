//! `sconce rm`

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::json;

use crate::hub::{Cache, ModelName};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// owner/name for all of a repository's files, or owner/name:QUANT for one GGUF model
    model: ModelName,
    /// Print the name and the bytes freed as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let freed = Cache::from_env()?.remove(&args.model)?;
    if args.json {
        output::line(json!({ "name": args.model.to_string(), "freed_bytes": freed }))
    } else {
        output::line(format_args!("Removed {}, freeing {}", args.model, HumanBytes(freed)))
    }
}
