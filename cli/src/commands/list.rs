//! `sconce list`

use anyhow::Result;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::hub::Cache;
use crate::library::{Entry, LibraryArgs, Source};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    library: LibraryArgs,
}

pub fn run(args: Args) -> Result<()> {
    let cache = Cache::from_env()?;
    // The cache's own list also has the downloads that are not complete.
    let mut models: Vec<Value> = cache.models()?.iter().map(|model| json!(model)).collect();
    models.iter_mut().for_each(|model| model["source"] = json!(Source::Cache));
    let entries = args.library.open()?.entries();
    let is_new = |entry: &&Entry| !models.iter().any(|model| model["name"] == entry.listing.name);
    let others: Vec<_> = entries.iter().filter(is_new).map(describe).collect();
    models.extend(others);
    if args.json {
        return output::line(Value::from(models));
    }
    let text = |model: &Value, key| model[key].as_str().unwrap_or_default().to_owned();
    let Some(width) = models.iter().map(|model| text(model, "name").chars().count()).max() else {
        output::note(format_args!("no models in {}. Get one with `sconce pull`", cache.root().display()));
        return Ok(());
    };
    for model in &models {
        let size = HumanBytes(model["bytes"].as_u64().unwrap_or(0)).to_string();
        let remark = match text(model, "source") {
            _ if model["complete"] == false => "  incomplete".into(),
            source if source == "cache" => String::new(),
            source => format!("  {source}"),
        };
        output::line(format_args!("{:width$}  {size:>11}{remark}", text(model, "name")))?;
    }
    Ok(())
}

fn describe(Entry { listing, source, path, .. }: &Entry) -> Value {
    let path = path.to_string_lossy();
    json!({ "name": listing.name, "bytes": listing.bytes, "complete": true, "path": path, "source": source })
}
