//! Whether a model can run, judged before its weights are at hand.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::format::{Checkpoint, HeaderOnly, Scope, Sourced, Storage};
use crate::{Model, ModelOptions, Projector, Result, Source, Tokenizer, model};

/// A model that has passed every check of [`Model::from_sources`] that needs no weights.
#[derive(Debug)]
pub struct Preview(Model);

impl Preview {
    /// Of a file of weights it reads only the start: the header, and at most 256 KiB beyond it.
    pub fn from_sources(
        files: impl IntoIterator<Item = (String, impl Source + 'static)>,
        options: &ModelOptions,
    ) -> Result<Self> {
        let header = |(name, source)| (name, Arc::new(HeaderOnly(Sourced(source))) as Arc<dyn Storage>);
        let files: BTreeMap<_, _> = files.into_iter().map(header).collect();
        // First, since a foreign family is the cause of whatever else is odd, and shows without reading any shard.
        model::ensure_known_family(&Checkpoint::from_files(&files, Scope::Vocabulary)?)?;
        let checkpoint = Checkpoint::from_files(&files, Scope::Everything)?.with_made_up_weights();
        // Neither makes the model itself unfit.
        Model::new(
            &checkpoint,
            &ModelOptions { adapters: vec![], projector: Projector::None, ..options.clone() },
        )
        .map(Self)
    }

    /// Its tokenizer, or why it has none.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.0.tokenizer()
    }
}
