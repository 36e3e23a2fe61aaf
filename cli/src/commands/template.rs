//! `sconce template`

use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, Result};
use sconce::Chat;
use serde_json::json;

use crate::hub::Need;
use crate::options::ModelArgs;
use crate::{output, prompt_file};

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
    let text = if args.request.as_os_str() == "-" {
        let mut bytes = vec![];
        io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
        prompt_file::decode(&bytes).context("standard input")?
    } else {
        prompt_file::read(&args.request)?
    };
    let request = serde_json::from_str(&text)
        .context("the request is not JSON. Give an object such as {\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}]}")?;
    let chat = Chat::from_json(&request)?;
    let options = args.model.options()?;
    let prompt = chat.render_for(args.model.path(Need::Vocabulary)?, &options)?;
    if args.json { output::line(json!(prompt)) } else { output::exact(&prompt) }
}
