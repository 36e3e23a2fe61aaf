//! Finds a tower in a checkpoint.

use super::design::Kind;
use super::{ARCHITECTURE, KINDS};
use crate::error::{Result, ensure, error};
use crate::format::{Checkpoint, Dialect, Metadata, Tensor};
use crate::model::tensors::Layout;

/// Its kind, and a checkpoint of the tower alone.
pub(super) fn find(checkpoint: &Checkpoint) -> Result<Option<(&'static Kind, Checkpoint)>> {
    match checkpoint.dialect {
        Dialect::Gguf => in_gguf(checkpoint).map(Some),
        Dialect::HuggingFace if checkpoint.metadata.under("vision_config.").next().is_none() => Ok(None),
        Dialect::HuggingFace => in_folder(checkpoint).map(Some),
    }
}

fn in_gguf(file: &Checkpoint) -> Result<(&'static Kind, Checkpoint)> {
    let metadata = &file.metadata;
    ensure!(
        metadata.get("general.architecture")? == Some(ARCHITECTURE)
            && metadata.get("clip.has_vision_encoder")? != Some(false),
        InvalidModel[Projector],
        "this file is no projector for images. Those have `mmproj` in their names"
    );
    let name =
        metadata.get("clip.vision.projector_type")?.or(metadata.get("clip.projector_type")?).unwrap_or("mlp");
    let kind = known(name, |kind| std::slice::from_ref(&kind.projector))?;
    Ok((kind, Checkpoint::new(Dialect::Gguf, metadata.clone(), file.tensors.clone())?))
}

fn in_folder(folder: &Checkpoint) -> Result<(&'static Kind, Checkpoint)> {
    let kind = known(folder.metadata.require("model_type")?, |kind| kind.keys.model_types)?;
    let processor = folder.processor_settings()?.ok_or_else(|| {
        error!(
            InvalidModel,
            "the folder lacks preprocessor_config.json, which says how to prepare images. Download it"
        )
    })?;
    let mut metadata = Metadata::default();
    for (key, value) in folder.metadata.under("") {
        metadata.set(
            key.strip_prefix("vision_config.").map_or_else(|| format!("model.{key}"), String::from),
            value.clone(),
        );
    }
    processor.under("").for_each(|(key, value)| metadata.set(format!("processor.{key}"), value.clone()));

    // Releases of transformers differ in the modules that they nest a tower in.
    let own = |tensor: &Tensor| {
        let name = tensor.name.strip_prefix("model.").unwrap_or(&tensor.name);
        let is_own =
            Layout::DECODER.towers.iter().any(|tower| name.starts_with(tower) && !tower.contains("audio"));
        let name =
            name.replace("vision_tower.vision_model.", "vision_tower.").replace(".linear.weight", ".weight");
        is_own.then(|| Tensor { name, ..tensor.clone() })
    };
    Ok((
        kind,
        Checkpoint::new(Dialect::HuggingFace, metadata, folder.tensors.iter().filter_map(own).collect())?,
    ))
}

fn known(name: &str, names: fn(&'static Kind) -> &'static [&'static str]) -> Result<&'static Kind> {
    KINDS.iter().find(|kind| names(kind).contains(&name)).ok_or_else(|| {
        let known: Vec<_> = KINDS.iter().flat_map(names).copied().collect();
        error!(
            Unsupported,
            "the tower `{name}` is not supported. For images, use a model of one of these: {}",
            known.join(", ")
        )
    })
}
