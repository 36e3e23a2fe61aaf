//! Estimates importances where none were measured, from the norm that a matrix's input has passed.
//!
//! A norm's weight scales each input, so its square is one factor of that input's mean square. The other is the
//! residual's, which is known only where an importance matrix describes an earlier product. That serves the head,
//! which such files usually leave out.

use std::collections::HashMap;

use super::choice::Item;
use super::importance::Importance;
use crate::Result;
use crate::graph::{Graph, MatMul, Op};

pub(super) fn infer(graph: Graph, items: &mut [Item]) -> Result<()> {
    let mut items: HashMap<_, _> = items.iter_mut().map(|item| (item.tensor.name.clone(), item)).collect();
    // The mean squares of the residual, where they were last measured.
    let mut residual: Vec<f32> = vec![];
    for node in graph.fused().nodes {
        let Op::MatMul(MatMul { weights, norm: Some(norm), .. }) = node.op else { continue };
        let gains = norm.weight.iter().map(|weight| weight * weight);
        for weight in &weights {
            let Some(item) = items.get_mut(weight.name()).filter(|item| item.is_matrix()) else { continue };
            match &item.importance {
                Importance::Measured(sums) if sums.rows() == 1 => {
                    residual = before_gains(&sums.values(0..1)?, gains.clone());
                }
                Importance::Even if residual.len() == weight.columns => {
                    item.importance = Importance::Inferred(
                        gains.clone().zip(&residual).map(|(gain, square)| gain * square).collect(),
                    );
                }
                Importance::Even => item.importance = Importance::Inferred(gains.clone().collect()),
                _ => {}
            }
        }
    }
    Ok(())
}

/// A column that the norm silences tells nothing, and counts as the median one.
fn before_gains(sums: &[f32], gains: impl Iterator<Item = f32>) -> Vec<f32> {
    let squares: Vec<f32> = sums.iter().zip(gains).map(|(sum, gain)| sum / gain).collect();
    let mut known: Vec<f32> = squares.iter().copied().filter(|square| square.is_normal()).collect();
    known.sort_by(f32::total_cmp);
    let median = known.get(known.len() / 2).copied().unwrap_or(1.0);
    squares.into_iter().map(|square| if square.is_normal() { square / median } else { 1.0 }).collect()
}
