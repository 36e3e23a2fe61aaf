//! Gives a Hugging Face folder's model the keys, names and layout that llama.cpp expects.
//!
//! Nearly all is read off the folder's forward pass, so a family needs no second description. The result is built
//! again and compared with it, which catches every setting that GGUF has no key for.

mod comparison;
mod keys;
mod layout;

use super::{unread, with_net};
use crate::error::{Result, ensure};
use crate::format::{Checkpoint, Dialect};

/// Without a tokenizer. What other runtimes will do differently is added to `warnings`.
pub(crate) fn to_gguf(
    folder: &Checkpoint,
    ignore_unread: bool,
    warnings: &mut Vec<String>,
) -> Result<Checkpoint> {
    with_net(folder, None, |net| {
        unread::refuse(&unread::keys(net.settings, &folder.metadata), ignore_unread)?;
        let (metadata, divisors) = keys::of(&net, warnings)?;
        let tensors = divisors.into_iter().chain(layout::tensors(&net)).collect();
        let converted = Checkpoint::new(Dialect::Gguf, metadata, tensors)?;
        let difference =
            with_net(&converted, None, |again| Ok(comparison::difference(&net.graph, &again.graph)))
                .unwrap_or_else(|error| Some(format!("layers ({error})")));
        ensure!(
            difference.is_none(),
            Unsupported[Quantization],
            "GGUF cannot describe this model's {}, so a converted file would answer wrongly. Run the folder itself, \
             quantized as it loads to make it smaller",
            difference.unwrap_or_default()
        );
        Ok(converted)
    })
}
