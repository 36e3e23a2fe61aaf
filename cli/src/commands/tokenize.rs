//! `sconce tokenize`

use anyhow::Result;
use sconce::{EncodeOptions, Tokenizer};
use serde_json::json;

use crate::hub::Need;
use crate::options::{ModelArgs, TokenIds};
use crate::output;
use crate::prompt::PromptArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    prompt: PromptArgs,
    /// Leave out the token that the model wants at the start
    #[arg(long)]
    no_bos: bool,
    /// Treat control tokens in the text, such as <|im_end|>, as plain text
    #[arg(long)]
    no_parse_special: bool,
    /// Print the text of these ids instead
    #[arg(long, value_name = "IDS", conflicts_with_all = ["prompt", "file"])]
    decode: Option<TokenIds>,
    /// Print decoded text as a JSON string; ids are JSON already
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
}

pub fn run(mut args: Args) -> Result<()> {
    args.prompt.take_model(&mut args.model, args.decode.is_some())?;
    let open = || anyhow::Ok(Tokenizer::open(args.model.path(Need::Vocabulary)?, &args.model.options()?)?);
    if let Some(TokenIds(ids)) = &args.decode {
        let text = open()?.decode(ids)?;
        return if args.json { output::line(json!(text)) } else { output::exact(&text) };
    }
    let text = args.prompt.read_exactly()?;
    let mut options = EncodeOptions::default();
    options.add_bos = !args.no_bos;
    options.parse_special = !args.no_parse_special;
    output::line(format_args!("{:?}", open()?.encode(&text, &options)?))
}
