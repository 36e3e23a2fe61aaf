//! Adds adapters to the weights themselves.

use super::graph::Delta;
use crate::error::{Result, ensure};
use crate::format::{Checkpoint, Tensor};
use crate::model::Blueprint;
use crate::model::net::Cut;

const EMBEDDING: &str = "token_embd.weight";
const HEAD: &str = "output.weight";

/// A GGUF model that adapters have joined, as a plain one. Its changed matrices are computed as they are read.
pub(crate) fn merge_adapters(mut checkpoint: Checkpoint, may_requantize: bool) -> Result<Checkpoint> {
    let (mut deltas, prefixes) = deltas_of(&checkpoint)?;
    // An adapter changes the embedding and the head each by itself.
    if let Some(embedding) = checkpoint.tensor(EMBEDDING)
        && checkpoint.tensor(HEAD).is_none()
        && deltas.iter().any(|delta| delta.matrix.name() == EMBEDDING)
    {
        let head = Tensor { name: HEAD.into(), ..embedding.clone() };
        let tensors = checkpoint.tensors.iter().cloned().chain([head]).collect();
        let untied = Checkpoint::new(checkpoint.dialect, checkpoint.metadata.clone(), tensors)?;
        // An encoder has no head.
        if let Ok((again, _)) = deltas_of(&untied) {
            deltas = again;
            checkpoint.tensors = untied.tensors;
        }
    }
    let is_own = |name: &String| !prefixes.iter().any(|prefix| name.starts_with(prefix));
    checkpoint.metadata.0.retain(|key, _| is_own(key));
    checkpoint.tensors.retain(|tensor| is_own(&tensor.name));
    for tensor in &mut checkpoint.tensors {
        let own: Vec<_> = deltas.extract_if(.., |delta| delta.matrix.name() == tensor.name).collect();
        ensure!(
            own.is_empty() || tensor.format.is_dense() || may_requantize,
            InvalidRequest[Requantize],
            "{} is {} already, and merging an adapter would quantize it twice. Start from the model's F16, BF16 or F32 \
             release, or allow requantizing",
            tensor.name,
            tensor.format.name()
        );
        *tensor = own.into_iter().fold(tensor.clone(), changed);
    }
    let mut merged = Checkpoint::new(checkpoint.dialect, checkpoint.metadata, checkpoint.tensors)?;
    merged.number_types = checkpoint.number_types;
    Ok(merged)
}

/// Also gives how the adapters' keys and tensors start.
fn deltas_of(checkpoint: &Checkpoint) -> Result<(Vec<Delta>, Vec<String>)> {
    let blueprint = Blueprint::read(checkpoint)?;
    let mut adapters = blueprint.adapters(checkpoint)?;
    adapters.deltas = Some(vec![]);
    let mut adapters = blueprint.forward_with(checkpoint, None, adapters)?.adapters;
    Ok((adapters.deltas.take().unwrap_or_default(), adapters.prefixes().map(String::from).collect()))
}

fn changed(base: Tensor, Delta { matrix, cuts, factors }: Delta) -> Tensor {
    let keep = |rows: Vec<usize>, cut: &Cut| {
        rows.chunks(cut.period).flat_map(|run| &run[cut.kept.clone()]).copied().collect()
    };
    let kept = cuts.iter().fold(Vec::from_iter(0..base.rows()), keep);
    let (rank, columns) = (factors.rank(), base.columns());
    let expert_rows = factors.b.rows() / (factors.a.rows() / rank);
    let stored = base.clone();
    let merged = Tensor::computed(&base.name, [base.rows(), columns], move |rows| {
        let mut values = stored.values(rows.clone())?;
        let own = Vec::from_iter(
            kept.partition_point(|&row| row < rows.start)..kept.partition_point(|&row| row < rows.end),
        );
        for run in own.chunk_by(|a, b| a / expert_rows == b / expert_rows) {
            let expert = run[0] / expert_rows;
            // The file keeps its own scale, which will multiply the change too.
            let scale = factors.scale / matrix.scale_of(run[0]);
            let a = factors.a.values(expert * rank..(expert + 1) * rank)?;
            let b = factors.b.values(run[0]..run[0] + run.len())?;
            for (&index, weights) in run.iter().zip(b.chunks(rank)) {
                let row = &mut values[(kept[index] - rows.start) * columns..][..columns];
                for (weight, direction) in weights.iter().zip(a.chunks(columns)) {
                    row.iter_mut().zip(direction).for_each(|(value, own)| *value += scale * weight * own);
                }
            }
        }
        Ok(values)
    });
    merged.reshaped(base.shape)
}
