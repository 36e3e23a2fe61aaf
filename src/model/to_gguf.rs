//! Gives a Hugging Face folder's model the keys, names and layout that llama.cpp expects.
//!
//! Its config writes them. The result is built again and compared with the folder's graph, which catches every
//! setting that GGUF has no key for.

use super::writer::{VocabularyLayout, Writer};
use super::{Blueprint, Reranker, comparison, unread};
use crate::error::{Result, error};
use crate::format::{Checkpoint, Dialect};

/// A model without a tokenizer yet.
pub(crate) struct Converted {
    pub checkpoint: Checkpoint,
    pub vocabulary: VocabularyLayout,
    pub reranker: Option<Reranker>,
}

/// What other runtimes will do differently is added to `warnings`.
pub(crate) fn to_gguf(
    folder: &Checkpoint,
    ignore_unread: bool,
    warnings: &mut Vec<String>,
) -> Result<Converted> {
    let blueprint = Blueprint::read(folder)?;
    let net = blueprint.forward(folder, None)?;
    unread::refuse(&blueprint.unread, ignore_unread)?;

    let common = blueprint.config.common();
    let mut gguf = Writer::new(common.architecture, net.tensors.named.clone());
    common.write(&mut gguf, net.embedding().rows);
    blueprint.config.write(&mut gguf);
    blueprint.task.write(&mut gguf);
    let tensors = gguf.tensors();
    let checkpoint = Checkpoint::new(Dialect::Gguf, gguf.metadata, tensors)?;

    let difference = match super::build(&checkpoint, None) {
        Ok(again) if again.retrieval.pooling != blueprint.task.retrieval.pooling => Some("pooling".into()),
        Ok(again) => comparison::difference(&net.graph, &again.graph),
        Err(error) => Some(format!("layers ({error})")),
    };
    if let Some(difference) = difference {
        return Err(error!(
            Unsupported[Quantization],
            "GGUF cannot describe this model's {difference}, so a converted file would answer wrongly. Run the \
             folder itself, quantized as it loads to make it smaller"
        ));
    }
    warnings.append(&mut gguf.warnings);
    Ok(Converted { checkpoint, vocabulary: gguf.vocabulary, reranker: blueprint.task.retrieval.reranker })
}
