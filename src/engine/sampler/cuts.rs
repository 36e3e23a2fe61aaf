//! The steps that drop candidates. All but the first two take them sorted, best first, and leave them so.

/// A token and its logit.
pub(in crate::engine) type Candidate = (u32, f32);

pub(super) fn top_n_sigma(candidates: &mut Vec<Candidate>, sigmas: f32) {
    let logits = || candidates.iter().map(|&(_, logit)| f64::from(logit));
    let count = candidates.len() as f64;
    let mean = logits().sum::<f64>() / count;
    let deviation = (logits().map(|logit| (logit - mean).powi(2)).sum::<f64>() / count).sqrt();
    let least = logits().fold(f64::MIN, f64::max) - f64::from(sigmas) * deviation;
    candidates.retain(|&(_, logit)| f64::from(logit) >= least);
}

/// Keeps the `count` largest, best first. The lower id wins a tie.
pub(in crate::engine) fn keep_best(candidates: &mut Vec<Candidate>, count: usize) {
    let order = |a: &Candidate, b: &Candidate| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, order);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(order);
}

fn probabilities(candidates: &[Candidate]) -> Vec<f64> {
    let odds: Vec<f64> =
        candidates.iter().map(|&(_, logit)| f64::from(logit - candidates[0].1).exp()).collect();
    let total: f64 = odds.iter().sum();
    odds.into_iter().map(|odds| odds / total).collect()
}

/// How many of `shares` it takes until their sum is `enough`.
fn needed(shares: impl Iterator<Item = f64>, enough: impl Fn(f64) -> bool) -> usize {
    let sums = shares.scan(0.0, |sum, share| {
        *sum += share;
        Some(*sum)
    });
    1 + sums.take_while(|&sum| !enough(sum)).count()
}

pub(super) fn typical(candidates: &mut Vec<Candidate>, mass: f32, least: usize) {
    let shares = probabilities(candidates);
    let entropy: f64 = shares.iter().filter(|&&share| share > 0.0).map(|share| -share * share.ln()).sum();
    let distances: Vec<f64> = shares.iter().map(|share| (share.ln() + entropy).abs()).collect();
    let mut order: Vec<usize> = (0..shares.len()).collect();
    order.sort_by(|&a, &b| distances[a].total_cmp(&distances[b]));
    order.truncate(needed(order.iter().map(|&index| shares[index]), |sum| sum > mass.into()).max(least));
    order.sort_unstable();
    *candidates = order.into_iter().map(|index| candidates[index]).collect();
}

pub(super) fn top_p(candidates: &mut Vec<Candidate>, mass: f32, least: usize) {
    candidates.truncate(needed(probabilities(candidates).into_iter(), |sum| sum >= mass.into()).max(least));
}

pub(super) fn min_p(candidates: &mut Vec<Candidate>, fraction: f32, least: usize) {
    let floor = candidates[0].1 + fraction.ln();
    candidates.truncate(candidates.partition_point(|&(_, logit)| logit >= floor).max(least));
}

pub(super) fn exclude_top_choices(candidates: &mut Vec<Candidate>, threshold: f32, least: usize) {
    let dropped =
        probabilities(candidates).partition_point(|&share| share >= threshold.into()).saturating_sub(1);
    if threshold <= 0.5 && candidates.len() - dropped >= least {
        candidates.drain(..dropped);
    }
}
