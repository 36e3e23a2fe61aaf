//! `sconce ps`

use std::time::{Duration, SystemTime};

use anyhow::Result;
use indicatif::{HumanBytes, HumanDuration};
use serde_json::Value;

use crate::output;
use crate::server_client::ServerArgs;

/// Ollama's API has no word for never, only a date that is far off.
const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: Args) -> Result<()> {
    let answer = args.server.call("/api/ps", None)?;
    if args.json {
        return output::line(&answer["models"]);
    }
    let models = answer["models"].as_array().map_or(&[][..], Vec::as_slice);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let Some(width) = models.iter().map(|model| text(&model["name"]).chars().count()).max() else {
        output::note("the server has no model loaded");
        return Ok(());
    };
    for model in models {
        let size = HumanBytes(model["size"].as_u64().unwrap_or(0)).to_string();
        let expires = humantime::parse_rfc3339(&text(&model["expires_at"])).ok();
        let left = expires.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default());
        let stay = left
            .filter(|&left| left < NEVER)
            .map_or("stays".into(), |left| format!("for {}", HumanDuration(left)));
        output::line(format_args!(
            "{:width$}  {size:>11}  context {}  {stay}  {}",
            text(&model["name"]),
            model["context_length"],
            text(&model["device"])
        ))?;
    }
    Ok(())
}
