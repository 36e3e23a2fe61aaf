//! The small ops, on one row or one vector at a time.

use crate::graph::{Activation, Graph, Heads, Norm, Pairing, Unary, ValueId};
use crate::simd::{MAX_LANES, Simd};

/// Loads up to a vector of values; the other lanes are zero.
#[inline(always)]
pub(super) fn load_some<S: Simd>(simd: S, values: &[f32]) -> S::Floats {
    if values.len() == S::LANES {
        return simd.load(values);
    }
    let mut padded = [0.0; MAX_LANES];
    padded[..values.len()].copy_from_slice(values);
    simd.load(&padded)
}

#[inline(always)]
pub(super) fn store_some<S: Simd>(simd: S, vector: S::Floats, values: &mut [f32]) {
    if values.len() == S::LANES {
        simd.store(vector, values);
    } else {
        values.copy_from_slice(&S::lanes(&vector)[..values.len()]);
    }
}

#[inline(always)]
pub(super) fn normalize<S: Simd>(simd: S, values: &mut [f32], norm: &Norm) {
    normalize_runs(simd, values, norm, norm.weight.len());
}

/// `size` divides the weight's length.
#[inline(always)]
pub(super) fn normalize_runs<S: Simd>(simd: S, values: &mut [f32], norm: &Norm, size: usize) {
    for (run, weights) in values.chunks_exact_mut(size).zip(norm.weight.chunks_exact(size).cycle()) {
        let mut squares = simd.splat(0.0);
        for part in run.chunks(S::LANES) {
            let part = load_some(simd, part);
            squares = simd.mul_add(part, part, squares);
        }
        let factor = 1.0 / (S::lanes(&squares).iter().sum::<f32>() / run.len() as f32 + norm.epsilon).sqrt();
        for (value, weight) in run.iter_mut().zip(weights) {
            *value = *value * factor * weight;
        }
    }
}

/// See [`crate::graph::Op::LayerNorm`].
#[inline(always)]
pub(super) fn layer_norm<S: Simd>(
    simd: S,
    input: &[f32],
    norm: &Norm,
    bias: Option<&[f32]>,
    output: &mut [f32],
) {
    let mut sums = simd.splat(0.0);
    for part in input.chunks(S::LANES) {
        sums = simd.add(sums, load_some(simd, part));
    }
    let mean = S::lanes(&sums).iter().sum::<f32>() / input.len() as f32;
    for (output, value) in output.iter_mut().zip(input) {
        *output = value - mean;
    }
    normalize(simd, output, norm);
    for (output, bias) in output.iter_mut().zip(bias.unwrap_or_default()) {
        *output += bias;
    }
}

/// Abramowitz and Stegun's formula 26.2.17 gives the normal distribution's tail to within 1e-7.
#[inline(always)]
fn gelu_erf<S: Simd>(simd: S, x: S::Floats) -> S::Floats {
    let zero = simd.splat(0.0);
    let one = simd.splat(1.0);
    let size = simd.max(simd.sub(zero, x), x);
    let t = simd.div(one, simd.mul_add(size, simd.splat(0.231_641_9), one));
    // With the density's factor of 1 / sqrt(2π).
    let mut series = simd.splat(0.530_702_7);
    for coefficient in [-0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8] {
        series = simd.mul_add(series, t, simd.splat(coefficient));
    }
    let tail = simd.mul(simd.mul(series, t), simd.exp(simd.mul(simd.mul(x, simd.splat(-0.5)), x)));
    simd.sub(simd.max(zero, x), simd.mul(size, tail))
}

#[inline(always)]
pub(super) fn glu<S: Simd>(simd: S, activation: Activation, gate: S::Floats, up: S::Floats) -> S::Floats {
    let (factor, argument, up) = match activation {
        Activation::Silu => (gate, gate, up),
        Activation::Gelu => {
            // (1 + tanh(y)) / 2 is sigmoid(2y).
            let slope = simd.mul_add(simd.mul(gate, gate), simd.splat(0.071_354_82), simd.splat(1.595_769_2));
            (gate, simd.mul(gate, slope), up)
        }
        Activation::GeluErf => return simd.mul(gelu_erf(simd, gate), up),
        Activation::ReluSquared => {
            let positive = simd.max(simd.splat(0.0), gate);
            return simd.mul(simd.mul(positive, positive), up);
        }
        Activation::Identity => return simd.mul(gate, up),
        Activation::Sigmoid => (simd.splat(1.0), gate, up),
        Activation::ClampedSilu { alpha, limit } => {
            let gate = simd.min(simd.splat(limit), gate);
            let up = simd.min(simd.splat(limit), simd.max(simd.splat(-limit), up));
            (gate, simd.mul(gate, simd.splat(alpha)), simd.add(up, simd.splat(1.0)))
        }
    };
    let falling = simd.exp(simd.sub(simd.splat(0.0), argument));
    simd.mul(simd.div(factor, simd.add(simd.splat(1.0), falling)), up)
}

#[inline(always)]
pub(super) fn unary<S: Simd>(simd: S, function: Unary, x: S::Floats) -> S::Floats {
    match function {
        Unary::Scale(factor) => simd.mul(x, simd.splat(factor)),
        Unary::SoftCap(cap) => simd.mul(tanh(simd, simd.div(x, simd.splat(cap))), simd.splat(cap)),
        Unary::Tanh => tanh(simd, x),
        Unary::Clamp(least, most) => simd.min(simd.splat(most), simd.max(simd.splat(least), x)),
        Unary::Gelu => glu(simd, Activation::Gelu, x, simd.splat(1.0)),
        Unary::GeluErf => gelu_erf(simd, x),
        Unary::ReluSquared => glu(simd, Activation::ReluSquared, x, simd.splat(1.0)),
        Unary::SignedRoot => {
            let mut roots = [0.0; MAX_LANES];
            for (root, &x) in roots.iter_mut().zip(S::lanes(&x)).filter(|(_, x)| **x != 0.0) {
                *root = x.abs().max(1e-6).sqrt() * x.signum();
            }
            simd.load(&roots)
        }
    }
}

/// See [`crate::graph::Op::Glu`].
#[inline(always)]
pub(super) fn gate<S: Simd>(simd: S, activation: Activation, gates: &[f32], ups: &[f32], output: &mut [f32]) {
    if gates.len() == ups.len() {
        for ((output, gate), up) in
            output.chunks_mut(S::LANES).zip(gates.chunks(S::LANES)).zip(ups.chunks(S::LANES))
        {
            store_some(simd, glu(simd, activation, load_some(simd, gate), load_some(simd, up)), output);
        }
        return;
    }
    let run = ups.len() / gates.len();
    for ((output, ups), &gate) in output.chunks_mut(run).zip(ups.chunks(run)).zip(gates) {
        for (output, up) in output.chunks_mut(S::LANES).zip(ups.chunks(S::LANES)) {
            store_some(simd, glu(simd, activation, simd.splat(gate), load_some(simd, up)), output);
        }
    }
}

/// See [`crate::graph::Op::Sum`].
#[inline(always)]
pub(super) fn sum(input: &[f32], of_runs: bool, factor: f32, output: &mut [f32]) {
    if of_runs {
        let runs = input.chunks(input.len() / output.len());
        return output.iter_mut().zip(runs).for_each(|(sum, run)| *sum = factor * run.iter().sum::<f32>());
    }
    output.fill(0.0);
    for part in input.chunks(output.len()) {
        output.iter_mut().zip(part).for_each(|(sum, value)| *sum += factor * value);
    }
}

/// The sum of a vector's lanes.
#[inline(always)]
pub(super) fn total<S: Simd>(vector: S::Floats) -> f32 {
    by_halves::<S>(vector, |a, b| a + b)
}

/// Of a vector without NaN.
#[inline(always)]
pub(super) fn largest_lane<S: Simd>(vector: S::Floats) -> f32 {
    by_halves::<S>(vector, |a, b| if a > b { a } else { b })
}

#[inline(always)]
fn by_halves<S: Simd>(vector: S::Floats, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [0.0; MAX_LANES];
    lanes[..S::LANES].copy_from_slice(S::lanes(&vector));
    let mut half = S::LANES / 2;
    while half > 0 {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
        half /= 2;
    }
    lanes[0]
}

/// A Padé form of tanh(y / 8), doubled three times. One by `exp` would lose precision near 0.
#[inline(always)]
fn tanh<S: Simd>(simd: S, y: S::Floats) -> S::Floats {
    let y = simd.min(simd.splat(10.0), simd.max(simd.splat(-10.0), y));
    let eighth = simd.mul(y, simd.splat(0.125));
    let square = simd.mul(eighth, eighth);
    let above = simd.mul_add(simd.add(square, simd.splat(105.0)), square, simd.splat(945.0));
    let below =
        simd.mul_add(simd.mul_add(square, simd.splat(15.0), simd.splat(420.0)), square, simd.splat(945.0));
    let mut tanh = simd.div(simd.mul(eighth, above), below);
    for _ in 0..3 {
        tanh = simd.div(simd.add(tanh, tanh), simd.mul_add(tanh, tanh, simd.splat(1.0)));
    }
    tanh
}

/// The largest value, ignoring NaN.
#[inline(always)]
pub(super) fn largest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut lanes = simd.splat(f32::NEG_INFINITY);
    let vectors = values.chunks_exact(S::LANES);
    let rest = vectors.remainder();
    for vector in vectors {
        lanes = simd.max(simd.load(vector), lanes);
    }
    let mut largest = f32::NEG_INFINITY;
    for values in [S::lanes(&lanes), rest] {
        for &value in values {
            largest = if value > largest { value } else { largest };
        }
    }
    largest
}

/// See [`crate::graph::Op::TopK`].
#[inline(always)]
pub(super) fn top_k<S: Simd>(simd: S, values: &[f32], result: &mut [f32]) {
    let k = result.len() / 2;
    let mut finite = true;
    for value in values {
        finite &= value.is_finite();
    }
    if !finite {
        return result.fill(f32::NAN);
    }
    let peak = largest(simd, values);
    let mut sums = simd.splat(0.0);
    let vectors = values.chunks_exact(S::LANES);
    let rest: f32 = vectors.remainder().iter().map(|value| (value - peak).exp()).sum();
    for vector in vectors {
        sums = simd.add(sums, simd.exp(simd.sub(simd.load(vector), simd.splat(peak))));
    }
    result[0] = peak + (rest + S::lanes(&sums).iter().sum::<f32>()).ln();

    let order = |a: &(f32, usize), b: &(f32, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    let mut best = Vec::with_capacity(4 * k);
    let mut bar = f32::NEG_INFINITY;
    for (start, run) in (0..).step_by(64).zip(values.chunks(64)) {
        // A test of the whole run vectorizes, and most runs fail it.
        if !run.iter().fold(false, |any, &value| any | (value >= bar)) {
            continue;
        }
        best.extend(run.iter().copied().zip(start..).filter(|&(value, _)| value >= bar));
        if best.len() >= 3 * k {
            bar = best.select_nth_unstable_by(k - 1, order).1.0;
            best.truncate(k);
        }
    }
    best.sort_unstable_by(order);
    for (rank, &(value, index)) in best[..k].iter().enumerate() {
        result[1 + rank] = value;
        result[1 + k + rank] = index as f32;
    }
}

/// Reads the heads of an operand, with its fused steps.
pub(super) struct HeadReader<'a> {
    pub heads: &'a Heads,
    values: &'a [f32],
    width: usize,
    /// The pairing, the number of pairs, and every token's angles.
    rotation: Option<(Pairing, usize, &'a [[f32; 2]])>,
}

impl<'a> HeadReader<'a> {
    pub fn new(
        graph: &Graph,
        heads: &'a Heads,
        value: impl Fn(ValueId) -> &'a [f32],
        angles: &'a [Vec<[f32; 2]>],
    ) -> Self {
        let rotation = heads.rotation.map(|id| {
            let rotation = &graph.rotations[id.0];
            (rotation.pairing, rotation.frequencies.len(), angles[id.0].as_slice())
        });
        Self { heads, values: value(heads.input), width: graph.width(heads.input), rotation }
    }

    #[inline(always)]
    pub fn read<S: Simd>(&self, simd: S, token: usize, head: usize, target: &mut [f32]) {
        let size = self.heads.size;
        target.copy_from_slice(&self.values[token * self.width + self.heads.start + head * size..][..size]);
        if let Some(norm) = &self.heads.norm {
            normalize(simd, target, norm);
        }
        let Some((pairing, pairs, angles)) = self.rotation else { return };
        let angles = &angles[token * pairs..][..pairs];
        match pairing {
            Pairing::Adjacent => {
                for ([a, b], [cos, sin]) in target.as_chunks_mut().0.iter_mut().zip(angles) {
                    (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
                }
            }
            Pairing::Halves => {
                let (firsts, seconds) = target.split_at_mut(pairs);
                for ((a, b), [cos, sin]) in firsts.iter_mut().zip(seconds).zip(angles) {
                    (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
                }
            }
        }
    }
}
