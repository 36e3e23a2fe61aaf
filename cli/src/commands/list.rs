//! `sconce list`

use anyhow::Result;
use indicatif::HumanBytes;

use crate::hub::Cache;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let cache = Cache::from_env()?;
    let models = cache.models()?;
    if args.json {
        return output::line(serde_json::to_string(&models)?);
    }
    let Some(width) = models.iter().map(|model| model.name.chars().count()).max() else {
        output::note(format_args!("no models in {}. Get one with `sconce pull`", cache.root().display()));
        return Ok(());
    };
    for model in &models {
        let size = HumanBytes(model.bytes).to_string();
        let state = if model.complete { "" } else { "  incomplete" };
        output::line(format_args!("{:width$}  {size:>11}{state}", model.name))?;
    }
    Ok(())
}
