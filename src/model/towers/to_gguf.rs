//! Gives a folder's tower the keys, names and layout of llama.cpp's `mmproj` files.

use super::{ARCHITECTURE, Tower, pixtral, vit};
use crate::error::{Result, error};
use crate::format::{Checkpoint, Dialect, Tensor};
use crate::model::comparison::difference;
use crate::model::name::Name;
use crate::model::writer::Writer;
use crate::quant::Format;

/// `None` if it has none. Its matrices get the dense `format`, and `embedding_of` gives a token's row of the model's.
pub(crate) fn tower_to_gguf(
    folder: &Checkpoint,
    format: Format,
    embedding_of: impl Fn(&str) -> Result<Vec<f32>>,
) -> Result<Option<Checkpoint>> {
    let Some((tower, named)) = Tower::with_tensors(folder, None)? else { return Ok(None) };
    let mut gguf = Writer::new(ARCHITECTURE, named);
    gguf.metadata.set("general.type", "mmproj");
    gguf.set(Name::gguf("has_vision_encoder"), true);
    gguf.set(Name::gguf("projector_type"), tower.kind.projector);
    gguf.set(Name::gguf("vision.projection_dim"), tower.width());
    tower.design.vit().write(&mut gguf);
    tower.design.write(&mut gguf);
    if tower.kind.projector == pixtral::KIND.projector {
        let row = embedding_of(pixtral::BREAK)?;
        gguf.add(
            Name::gguf(pixtral::BREAK_EMBEDDING),
            "",
            Tensor::of_floats(pixtral::BREAK, vec![row.len()], &row),
        );
    }
    let finish = |((layer, name), tensor): (&(Option<usize>, String), &Tensor)| {
        let is_matrix = tensor.shape.len() == 2 && !name.starts_with(vit::POSITION_EMBEDDING);
        let name =
            layer.map_or(name.clone(), |layer| format!("{}.{layer}.{name}", vit::KEYS.layout.gguf_layers));
        Tensor { name, ..tensor.in_format(if is_matrix { format } else { Format::F32 }) }
    };
    let tensors = gguf.named().iter().map(finish).collect();
    let file = Checkpoint::new(Dialect::Gguf, gguf.metadata, tensors)?;

    let differs = |again: Tower| {
        (again.design.vit().filter != tower.design.vit().filter)
            .then(|| "resampling".into())
            .or_else(|| difference(&tower.encoder, &again.encoder))
            .or_else(|| difference(&tower.projector, &again.projector))
    };
    match Tower::open(&file, None)?.and_then(differs) {
        Some(what) => Err(error!(
            Unsupported,
            "GGUF cannot describe the tower's {what}. For images, run the folder itself"
        )),
        None => Ok(Some(file)),
    }
}
