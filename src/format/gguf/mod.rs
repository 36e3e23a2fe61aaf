//! GGUF, versions 2 and 3.

#[cfg(not(target_family = "wasm"))]
mod encoder;
mod header;
mod reader;
mod split;
mod tensors;
#[cfg(not(target_family = "wasm"))]
mod writer;

use std::sync::Arc;

use header::Header;
#[cfg(not(target_family = "wasm"))]
pub(super) use reader::Reader;
pub(super) use split::ShardName;
#[cfg(not(target_family = "wasm"))]
pub(crate) use writer::{Shard, Splitting};

use super::{Checkpoint, Dialect, Files, Scope, Storage};
use crate::error::{Result, ensure};

/// Opens `file`, which is called `name`. If it is a shard, the others are among `siblings`.
pub(super) fn open(
    file: Arc<dyn Storage>,
    name: &str,
    siblings: &dyn Files,
    scope: Scope,
) -> Result<Checkpoint> {
    let label = siblings.label_of(name);
    let about_file = |error: crate::Error| error.about(&label);
    let header = Header::read(file).map_err(about_file)?;
    let (header, tensors) = match (split::Position::of(&header).map_err(about_file)?, scope) {
        (Some(position), _) => split::read_set(position, name, siblings, scope)?,
        (None, Scope::Vocabulary) => (header, Vec::new()),
        (None, Scope::Everything) => {
            let tensors = tensors::locate(&header).map_err(about_file)?;
            (header, tensors)
        }
    };
    ensure!(
        scope == Scope::Vocabulary || !tensors.is_empty(),
        InvalidModel,
        "{label}: the file holds no tensors, at most a vocabulary. Download the whole model"
    );
    let checkpoint = Checkpoint::new(Dialect::Gguf, header.metadata, tensors).map_err(about_file)?;
    Ok(Checkpoint { number_types: header.number_types, ..checkpoint })
}
