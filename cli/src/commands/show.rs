//! `sconce show`

use anyhow::Result;
use sconce::Purpose;
use serde_json::{Value, json};

use crate::arguments::{self, Setting};
use crate::hub::{self, Need};
use crate::options::NamedModelArgs;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON object, which also has the chat template
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: NamedModelArgs,
}

pub fn run(args: Args) -> Result<()> {
    hub::go_offline();
    let settings = args.model.merged().settings()?;
    let named = arguments::reparse::<Args>(&settings, &[])?.model.merged();
    let model = named.open(false)?;
    let generates = model.purpose() == Purpose::Generation;
    let capabilities = [
        ("completion", generates),
        ("chat", generates && model.has_chat_template()),
        ("vision", model.sees_images()),
        ("tools", model.calls_tools()),
        ("thinking", model.reasons()),
        ("insert", generates && model.can_infill()),
        ("embedding", model.purpose() != Purpose::Reranking && model.pooling().is_some()),
        ("reranking", model.purpose() == Purpose::Reranking),
    ];
    let mut facts = json!({
        "name": named.name(),
        "path": named.path(Need::Weights)?.to_string_lossy(),
        "architecture": model.architecture(),
        "weights": model.weight_format(),
        "context": model.context_length(),
        "capabilities": Value::from_iter(capabilities.into_iter().filter(|(_, has)| *has).map(|(name, _)| name)),
        "options": Value::from_iter(settings.iter().flat_map(Setting::words)),
    });
    if args.json {
        facts["template"] = model.chat_template().into();
        return output::line(facts);
    }
    for (name, value) in facts.as_object().into_iter().flatten() {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let shown = value
            .as_array()
            .map_or_else(|| text(value), |items| Vec::from_iter(items.iter().map(text)).join(" "));
        if !shown.is_empty() {
            output::line(format_args!("{name:14}{shown}"))?;
        }
    }
    Ok(())
}
