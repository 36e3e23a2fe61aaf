//! The flags of speculative decoding.

use anyhow::{Context, Result};
use sconce::EngineOptions;

use super::open_other;

#[derive(clap::Args)]
#[command(next_help_heading = "Speculative decoding (the reply stays the same)")]
pub struct DraftArgs {
    /// Guess tokens from what followed the same words earlier
    #[arg(long)]
    lookup: bool,
    /// Guess tokens with a smaller model of the same vocabulary (-md)
    #[arg(long, value_name = "MODEL")]
    model_draft: Option<String>,
    /// The most guesses that one step checks [default: 15]
    #[arg(long, aliases = ["draft", "draft-n", "spec-draft-n-max"], value_name = "N", value_parser = clap::value_parser!(u8))]
    draft_max: Option<u8>,
}

impl DraftArgs {
    pub fn apply(&self, options: &mut EngineOptions) -> Result<()> {
        options.draft_model =
            self.model_draft.as_deref().map(open_other).transpose().context("the draft model")?;
        // Without a draft model, a number of guesses can only be meant for lookup.
        options.prompt_lookup = self.lookup || self.draft_max.is_some() && self.model_draft.is_none();
        options.draft_tokens = self.draft_max.map_or(options.draft_tokens, usize::from);
        Ok(())
    }
}
