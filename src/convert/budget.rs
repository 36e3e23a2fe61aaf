//! Chooses the formats that lose least within a size.
//!
//! Samples of each matrix are encoded in every format that fits it, which gives the relative error of its product.
//! That is weighed by how much a matrix of its kind moves a model's predictions. Bytes then go, a step at a time, to
//! where they remove most of the sum.

use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;

use super::QuantizeOptions;
use super::choice::Item;
use crate::error::{Result, ensure};
use crate::progress::{Progress, report};
use crate::quant::{Format, Role, Traits};
use crate::simd::MAX_LANES;

const SAMPLED_VALUES: usize = 1 << 16;
const LEAST_SAMPLES: usize = 4;

/// Matrices that get one format, and the formats that they can have, smallest first.
struct Unit {
    items: Vec<usize>,
    choices: Vec<Choice>,
    chosen: usize,
}

#[derive(Clone, Copy)]
struct Choice {
    format: Format,
    bytes: u64,
    loss: f64,
}

/// Settles the open matrices, so that all tensors and `overhead` together have at most `size` bytes.
pub(super) fn fit(
    items: &mut [Item],
    size: u64,
    overhead: u64,
    traits: Traits,
    options: &QuantizeOptions,
    progress: Progress<'_>,
) -> Result<()> {
    let groups = groups(items);
    groups.iter().flatten().try_for_each(|&index| items[index].check_source(options))?;
    let settled: u64 =
        items.iter().filter(|item| !item.is_open).map(|item| item.bytes_in(item.format())).sum();
    let smallest =
        |&index: &usize| candidates(&items[index]).map(|format| items[index].bytes_in(format)).min();
    let least = overhead + settled + groups.iter().flatten().filter_map(smallest).sum::<u64>();
    ensure!(
        least <= size,
        InvalidRequest,
        "this model cannot be made smaller than {:.1}MB. Allow that much, or use a smaller model",
        (least as f64 / 1e5).ceil() / 10.0
    );

    let done = AtomicU64::new(0);
    let total = groups.len() as u64;
    let measured = groups.into_par_iter().map(|group| {
        let unit = Unit::measure(group, items, traits)?;
        report(progress, done.fetch_add(1, Ordering::Relaxed) + 1, total).map(|()| unit)
    });
    let mut units = measured.collect::<Result<Vec<_>>>()?;
    spend(&mut units, size - least);
    for unit in units {
        unit.items.iter().for_each(|&index| items[index].wanted = unit.choices[unit.chosen].format);
    }
    Ok(())
}

/// A gate and its up projection stay together, because back ends fuse them only in one format.
fn groups(items: &[Item]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = vec![];
    for (index, item) in items.iter().enumerate().filter(|(_, item)| item.is_open) {
        let key = |item: &Item| {
            (
                item.site.layer,
                item.kind.replace("ffn_up", "ffn_gate"),
                item.tensor.columns(),
                item.tensor.format,
            )
        };
        let is_partner =
            |group: &&mut Vec<usize>| item.site.role == Role::GateOrUp && key(&items[group[0]]) == key(item);
        match groups.iter_mut().rfind(is_partner) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups
}

/// The format that it has, and the smaller ones that fit it.
fn candidates(item: &Item) -> impl Iterator<Item = Format> {
    let own = item.tensor.format.in_gguf();
    let columns = item.tensor.columns();
    let is_smaller = move |format: &Format| {
        format.fitting(columns) == *format
            && *format != Format::MXFP4
            && item.bytes_in(*format) < item.bytes_in(own)
    };
    Format::writable().filter(is_smaller).chain([own])
}

impl Unit {
    fn measure(members: Vec<usize>, items: &[Item], traits: Traits) -> Result<Self> {
        let mut choices: Vec<_> =
            candidates(&items[members[0]]).map(|format| Choice { format, bytes: 0, loss: 0.0 }).collect();
        for item in members.iter().map(|&index| &items[index]) {
            for choice in &mut choices {
                choice.bytes += item.bytes_in(choice.format);
                choice.loss += sensitivity(item, traits) * relative_error(item, choice.format)?;
            }
        }
        choices.sort_by(|a, b| a.bytes.cmp(&b.bytes).then(a.loss.total_cmp(&b.loss)));
        Ok(Self { items: members, choices, chosen: 0 })
    }
}

/// The squared error of the matrix's product over its squared size, on evenly spaced runs of rows.
fn relative_error(item: &Item, format: Format) -> Result<f64> {
    let tensor = &item.tensor;
    let height = item.height();
    let columns = item.tensor.columns();
    let samples = SAMPLED_VALUES
        .div_ceil(MAX_LANES * columns)
        .max(LEAST_SAMPLES)
        .min(tensor.rows().div_ceil(MAX_LANES));
    let mut error = 0.0;
    let mut size = 0.0;
    for first in (0..samples).map(|sample| sample * tensor.rows() / samples) {
        let rows = first..(first + MAX_LANES).min((first + 1).next_multiple_of(height));
        let importance =
            item.importance.of_expert(first / height, columns)?.unwrap_or_else(|| vec![1.0; columns]);
        let values = tensor.values(rows.clone())?;
        let mut encoded = vec![0; rows.len() * format.row_bytes(columns)];
        tensor.convert(&tensor.read_rows(rows)?, format, Some(&importance), &mut encoded)?;
        let mut restored = vec![0.0; values.len()];
        format.decode(&encoded, &mut restored);
        for ((&value, &restored), &cost) in values.iter().zip(&restored).zip(importance.iter().cycle()) {
            error += f64::from(cost) * f64::from(restored - value).powi(2);
            size += f64::from(cost) * f64::from(value).powi(2);
        }
    }
    Ok(if size > 0.0 { error / size } else { 0.0 })
}

/// How much KL divergence a unit of relative error causes, compared with that in one layer's query. Measured by
/// quantizing one kind of SmolLM2's matrices at a time. The head's is fitted to the KL divergence of whole files, and
/// an untied embedding's is an estimate.
fn sensitivity(item: &Item, traits: Traits) -> f64 {
    let layers = traits.layers as f64;
    let is_late = item.site.layer >= traits.layers * 9 / 10;
    let feed_forward =
        |[without, with]: [f64; 2]| if is_late { [5.0 * without, 2.7 * with] } else { [without, with] };
    // Without an importance matrix, and with one. It helps some kinds much more than others.
    let by_importance = match item.site.role {
        Role::Head if item.kind != "per_layer_token_embd" => [7.0 * layers, 26.0 * layers],
        Role::Head | Role::Embedding => [0.4 * layers, layers],
        Role::Query | Role::Key => [1.1; 2],
        Role::AttentionOutput => [1.15, 1.9],
        Role::Value => [5.6, 1.7],
        Role::Down => feed_forward([4.7, 3.6]),
        _ => feed_forward([1.9, 3.0]),
    };
    by_importance[usize::from(traits.has_importance)]
}

/// Takes the upgrade that removes most loss for each of its bytes, until none fits in `spare`.
fn spend(units: &mut [Unit], mut spare: u64) {
    loop {
        let upgrades = units.iter().enumerate().flat_map(|(index, unit)| {
            let now = unit.choices[unit.chosen];
            let better = unit
                .choices
                .iter()
                .enumerate()
                .skip(unit.chosen)
                .filter(move |(_, next)| next.loss < now.loss);
            better.map(move |(choice, next)| (index, choice, next.bytes - now.bytes, now.loss - next.loss))
        });
        let yield_of = |&(_, _, bytes, gain): &(usize, usize, u64, f64)| gain / bytes as f64;
        let best =
            upgrades.filter(|upgrade| upgrade.2 <= spare).max_by(|a, b| yield_of(a).total_cmp(&yield_of(b)));
        let Some((index, choice, bytes, _)) = best else { return };
        units[index].chosen = choice;
        spare -= bytes;
    }
}
