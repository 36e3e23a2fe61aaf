//! `sconce template`

use std::path::PathBuf;

use anyhow::{Context, Result};
use sconce::{Chat, replace_lone_surrogates};
use serde_json::json;

use crate::hub::Need;
use crate::options::ModelArgs;
use crate::output;
use crate::text_file::Reader;

#[derive(clap::Args)]
pub struct Args {
    /// An OpenAI chat-completions request; - for standard input
    #[arg(value_name = "REQUEST.json")]
    request: PathBuf,
    /// Print the prompt as a JSON string
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(args: Args) -> Result<()> {
    let text = Reader::open_or_stdin(&args.request)?.read_all()?;
    let request = serde_json::from_slice(&replace_lone_surrogates(text.as_bytes()))
        .context("the request is not JSON. Give an object such as {\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}")?;
    let chat = Chat::from_json(&request)?;
    let options = args.model.options()?;
    let prompt = chat.render_for(args.model.path(Need::Vocabulary)?, &options)?;
    if args.json { output::line(json!(prompt)) } else { output::exact(&prompt) }
}
