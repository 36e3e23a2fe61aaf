//! Choosing a token's experts. See [`Route`].

use crate::graph::{Route, SigmoidRouting};

pub(super) fn route(op: &Route, logits: &[f32], result: &mut [f32]) {
    let (chosen, weights, mut total) = match &op.sigmoid {
        Some(routing) => by_sigmoid(op, routing, logits),
        None => by_softmax(op, logits),
    };
    if logits.iter().any(|logit| !logit.is_finite()) {
        total = f32::NAN;
    }
    for (choice, (expert, weight)) in chosen.into_iter().zip(weights).enumerate() {
        result[choice] = expert as f32;
        result[op.choices + choice] = weight / total * op.scales[expert];
    }
}

/// The chosen experts, their weights, and what those are to be divided by.
type Choice = (Vec<usize>, Vec<f32>, f32);

fn by_softmax(op: &Route, logits: &[f32]) -> Choice {
    let chosen = best((0..logits.len()).collect(), op.choices, logits);
    let odds = |logit: f32| (logit - logits[chosen[0]]).exp();
    let weights: Vec<_> = chosen.iter().map(|&expert| odds(logits[expert])).collect();
    let total = if op.among_chosen { weights.iter().sum() } else { logits.iter().copied().map(odds).sum() };
    (chosen, weights, total)
}

fn by_sigmoid(op: &Route, routing: &SigmoidRouting, logits: &[f32]) -> Choice {
    let sigmoid = |logit: f32| 1.0 / (1.0 + (-logit).exp());
    let merits: Vec<_> =
        logits.iter().zip(&*routing.bias).map(|(&logit, bias)| sigmoid(logit) + bias).collect();
    let [groups, chosen_groups] = routing.groups;
    let size = logits.len() / groups;
    let best_two =
        |group: &[f32]| best((0..size).collect(), size.min(2), group).into_iter().map(|at| group[at]).sum();
    let group_merits: Vec<f32> = merits.chunks(size).map(best_two).collect();
    let competing = best((0..groups).collect(), chosen_groups, &group_merits);
    let competing = competing.into_iter().flat_map(|group| group * size..(group + 1) * size);
    let chosen = best(competing.collect(), op.choices, &merits);
    let weights: Vec<_> = chosen.iter().map(|&expert| sigmoid(logits[expert])).collect();
    let total = if op.among_chosen { weights.iter().sum::<f32>() + 1e-20 } else { 1.0 };
    (chosen, weights, total)
}

/// So many of the `indices`, from that of the largest merit down. The lower wins a tie.
pub(super) fn best(mut indices: Vec<usize>, count: usize, merits: &[f32]) -> Vec<usize> {
    let order = |a: &usize, b: &usize| merits[*b].total_cmp(&merits[*a]).then(a.cmp(b));
    indices.select_nth_unstable_by(count - 1, order);
    indices.truncate(count);
    indices.sort_unstable_by(order);
    indices
}
