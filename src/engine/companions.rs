//! What a model is opened with besides its own files: a projector for images, and adapters.

use std::path::PathBuf;

use super::vision::Vision;
use super::{Model, ModelOptions};
#[cfg(not(target_family = "wasm"))]
use crate::error::ensure;
use crate::error::{Error, Result, error};
use crate::format::{Checkpoint, Dialect};
use crate::model::{Network, Tower};
use crate::text::Tokenizer;

/// Where a model's tower for images is. llama.cpp keeps it in a file of its own, which it calls `mmproj`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Projector {
    /// In the model's folder or among its files, or for `NAME.gguf` in `mmproj-NAME.gguf`.
    #[default]
    Auto,
    /// The model reads only text.
    None,
    /// In this file. Opening the model fails if it does not suit.
    File(PathBuf),
    /// The same, but as with `Auto`, what is wrong with it shows only at the first image.
    Offered(PathBuf),
}

/// A LoRA adapter.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Adapter {
    /// A folder that PEFT saved, or a GGUF adapter.
    pub path: PathBuf,
    /// What a server's clients call it.
    pub name: String,
    /// How strongly it applies to a request that does not [say](crate::Request::adapters).
    pub scale: f32,
}

impl Adapter {
    /// At a scale of 1, and named after its file or folder.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let whole = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        let name = whole.file_name().unwrap_or_default().to_string_lossy();
        Self { name: name.strip_suffix(".gguf").unwrap_or(&name).into(), path, scale: 1.0 }
    }

    /// The checkpoint with these adapters, and their files.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn join(mut checkpoint: Checkpoint, adapters: &[Self]) -> Result<(Checkpoint, Vec<PathBuf>)> {
        let mut files = vec![];
        for (index, Self { path, scale, .. }) in adapters.iter().enumerate() {
            let label = path.display().to_string();
            ensure!(scale.is_finite(), InvalidRequest, "{label}: its scale is {scale}. Use a finite number");
            let (adapter, mut opened) = Checkpoint::open_adapter(path)?;
            checkpoint = checkpoint.with_adapter(index, adapter, &label, *scale)?;
            files.append(&mut opened);
        }
        Ok((checkpoint, files))
    }
}

/// The tower of a `projector`, or else of the model's own folder. `None` if it has none.
pub(super) fn open_vision(
    checkpoint: &Checkpoint,
    projector: Option<Checkpoint>,
    options: &ModelOptions,
    (network, tokenizer): (&Network, &Result<Tokenizer>),
) -> Result<Option<Vision>> {
    let has_own = checkpoint.dialect == Dialect::HuggingFace && options.projector != Projector::None;
    let Some(source) = projector.as_ref().or(has_own.then_some(checkpoint)) else { return Ok(None) };
    let Some(tower) = Tower::open(source, options.image_tokens)? else { return Ok(None) };
    let tokenizer = tokenizer.as_ref().map_err(Error::clone)?;
    tower.ensure_suits(network, |token| tokenizer.id_of(token).is_some())?;
    Ok(Some(Vision::new(tower)))
}

impl Model {
    /// Whether messages may have images.
    pub fn sees_images(&self) -> bool {
        self.vision().is_ok()
    }

    /// Its tower, or why it has none.
    pub(super) fn vision(&self) -> Result<&Vision> {
        let error = match self.opened_vision() {
            Ok(Some(vision)) => return Ok(vision),
            Ok(None) => error!(
                InvalidRequest[Projector],
                "there is an image, and this model reads only text. Use a model that sees, and for a GGUF file its projector"
            ),
            Err(cause) => {
                error!(InvalidRequest, "there is an image, and this model's tower cannot be used: {cause}")
            }
        };
        Err(error.with_field("messages"))
    }

    pub(crate) fn tower(&self) -> Option<&Tower> {
        Some(&self.opened_vision().as_ref().ok()?.as_ref()?.tower)
    }

    /// The most tokens of an image that must run in one step.
    pub(super) fn longest_image_block(&self) -> usize {
        self.tower().map_or(0, Tower::longest_block)
    }

    pub(super) fn adapter_scales(&self) -> Vec<f32> {
        self.adapters().iter().map(|adapter| adapter.scale).collect()
    }

    pub(super) fn check_scales(&self, scales: &[f32]) -> Result<()> {
        let count = self.adapters().len();
        if scales.len() == count && scales.iter().all(|scale| scale.is_finite()) {
            return Ok(());
        }
        Err(Error::in_field(
            "lora",
            format_args!("is {scales:?}. Give a finite scale for each of the model's {count} adapters"),
        ))
    }
}
