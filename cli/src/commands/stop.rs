//! `sconce stop`

use anyhow::Result;
use serde_json::json;

use crate::output;
use crate::server_client::ServerArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Its name in `sconce ps`
    model: String,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> Result<()> {
    let answer = args.server.call("/api/generate", Some(json!({ "model": args.model, "keep_alive": 0 })))?;
    let name = &answer["model"];
    let loaded = args.server.call("/api/ps", None)?;
    let is_busy = loaded["models"].as_array().into_iter().flatten().any(|model| model["name"] == *name);
    let state = if is_busy { "unloads once its requests have ended" } else { "is not loaded any more" };
    output::status(format_args!("{} {state}", name.as_str().unwrap_or(&args.model)));
    Ok(())
}
