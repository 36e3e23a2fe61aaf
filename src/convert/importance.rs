//! Matches an importance matrix to a model's tensors.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::choice::{Item, parse};
use crate::error::{Error, Result, ensure, error};
use crate::format::imatrix::Imatrix;
use crate::format::{Checkpoint, Tensor};

/// Matrices that have the same input. Files differ in which of them they join.
const SIBLINGS: [&[&str]; 4] = [
    &["attn_q", "attn_k", "attn_v", "attn_qkv", "attn_gate", "attn_qkv_gate"],
    &["ssm_alpha", "ssm_beta", "ssm_beta_alpha"],
    &["ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps"],
    &["output", "token_embd"],
];
/// Every column gets this share of a typical one's importance on top. Otherwise a search clips large weights freely
/// where the text happened not to need them.
const FLOOR: f64 = 0.5;
/// An estimate is trusted less.
const INFERRED_FLOOR: f64 = 1.0;

/// What an error costs in each of a matrix's columns.
#[derive(Clone)]
pub(super) enum Importance {
    /// See [`Plain::importance`](crate::quant::Plain::importance).
    None,
    Even,
    /// A row of sums for each expert.
    Measured(Tensor),
    /// An estimate of the sums, for all experts alike.
    Inferred(Arc<[f32]>),
}

impl Importance {
    pub fn of_expert(&self, expert: usize, columns: usize) -> Result<Option<Vec<f32>>> {
        let sums = match self {
            Self::None => return Ok(None),
            Self::Even => vec![0.0; columns],
            Self::Measured(sums) => sums.values(expert..expert + 1)?,
            Self::Inferred(sums) => sums.to_vec(),
        };
        // Not the mean, which a few huge inputs would decide.
        let typical = (sums.iter().map(|&sum| f64::from(sum).sqrt()).sum::<f64>() / columns as f64).powi(2);
        let floor = if let Self::Inferred(_) = self { INFERRED_FLOOR } else { FLOOR };
        let is_known = typical > 0.0 && typical.is_finite();
        let relative = |sum: f32| if is_known { (f64::from(sum) / typical + floor) as f32 } else { 1.0 };
        Ok(Some(sums.into_iter().map(relative).collect()))
    }
}

/// The layer, and one name for all the matrices there that share an input.
fn input_of(name: &str) -> (Option<usize>, &str) {
    let (layer, kind) = parse(name);
    (layer, SIBLINGS.iter().find(|kinds| kinds.contains(&kind)).map_or(kind, |kinds| kinds[0]))
}

fn foreign(finding: String) -> Error {
    error!(
        InvalidModel,
        "this importance matrix is from another model: {finding}. Make one for this model with `sconce imatrix`"
    )
}

pub(super) fn assign(imatrix: &Imatrix, items: &mut [Item], warnings: &mut Vec<String>) -> Result<()> {
    // Layers that only draft tokens are in some files of a model and not in others.
    let names = imatrix.sums.keys().chain(items.iter().map(|item| &item.tensor.name));
    let drafting: BTreeSet<_> =
        names.filter(|name| name.contains(".nextn.")).map(|name| parse(name).0).collect();
    let inputs: BTreeSet<_> = items.iter().map(|item| input_of(&item.tensor.name)).collect();
    let entries: HashMap<_, _> = imatrix.sums.iter().map(|(name, sums)| (input_of(name), sums)).collect();
    if let Some(name) = imatrix
        .sums
        .keys()
        .find(|name| !inputs.contains(&input_of(name)) && !drafting.contains(&parse(name).0))
    {
        return Err(foreign(format!("it describes {name}, which this one lacks")));
    }
    let described: BTreeSet<_> =
        entries.keys().map(|(layer, _)| *layer).chain(drafting.iter().copied()).collect();
    if let Some(layer) = inputs.iter().find_map(|(layer, _)| layer.filter(|_| !described.contains(layer))) {
        return Err(foreign(format!("it has nothing for layer {layer}")));
    }

    let mut missing = vec![];
    let mut unused = 0;
    for item in
        items.iter_mut().filter(|item| item.is_matrix() && item.site.role != crate::quant::Role::Embedding)
    {
        let Tensor { name, shape, .. } = &item.tensor;
        let Some(sums) = imatrix.sums.get(name).or(entries.get(&input_of(name)).copied()) else {
            let layer = parse(name).0;
            missing.extend((layer.is_some() && !drafting.contains(&layer)).then(|| name.clone()));
            continue;
        };
        let experts = shape.iter().rev().skip(2).product::<usize>();
        let columns = item.tensor.columns();
        if sums.rows() * sums.columns() != experts * columns || sums.rows() > 1 && sums.columns() != columns {
            let count = sums.rows() * sums.columns();
            return Err(foreign(format!(
                "it has {count} values for {name}, which needs {}",
                experts * columns
            )));
        }
        let sums = Tensor { shape: vec![experts, columns], ..sums.clone() };
        for expert in 0..experts {
            let values = sums.values(expert..expert + 1).unwrap_or_else(|_| vec![-1.0]);
            ensure!(
                values.iter().all(|&sum| sum >= 0.0),
                InvalidModel,
                "the importance matrix is damaged: it has NaN, infinite or negative values for {name}. Make it again \
                 with `sconce imatrix`"
            );
            unused += usize::from(values.iter().all(|&sum| sum == 0.0));
        }
        item.importance = Importance::Measured(sums);
    }
    if let Some(first) = missing.first() {
        warnings.push(format!(
            "the importance matrix lacks {} tensors, such as {first}, which go without",
            missing.len()
        ));
    }
    if unused > 0 {
        warnings.push(format!(
            "the importance matrix's text never reached {unused} matrices of experts, which go without"
        ));
    }
    Ok(())
}

/// Notes in the model where its importances came from, under llama.cpp's keys. Folders are left out of names.
pub(super) fn record(imatrix: &Imatrix, path: &Path, checkpoint: &mut Checkpoint) {
    let metadata = &mut checkpoint.metadata;
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    metadata.0.retain(|key, _| !key.starts_with("quantize.imatrix."));
    checkpoint.number_types.retain(|key, _| !key.starts_with("quantize.imatrix."));
    metadata.set("quantize.imatrix.file", &*name(path));
    metadata.set("quantize.imatrix.entries_count", imatrix.sums.len());
    metadata.set("quantize.imatrix.chunks_count", imatrix.chunks);
    if let Some(dataset) = imatrix.datasets.first() {
        metadata.set("quantize.imatrix.dataset", &*name(Path::new(dataset)));
    }
}
