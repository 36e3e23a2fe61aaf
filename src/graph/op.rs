//! The ops. Fields marked "fused" are filled only by the fusion pass.

use super::{CacheId, Gather, Given, Matrix, RotationId, StateId, ValueId, Vector};

#[derive(Clone)]
pub(crate) enum Op {
    Gather(Gather),
    Given(Given),
    /// The rows of the batch's outputs.
    SelectOutputs {
        input: ValueId,
    },
    /// For each output, the mean of the rows that [`super::Batch::pooled_rows`] names.
    Pool {
        input: ValueId,
    },
    MatMul(MatMul),
    /// The columns from `start`, as many as the output is wide.
    Slice {
        input: ValueId,
        start: usize,
    },
    RmsNorm {
        input: ValueId,
        norm: Norm,
        /// Fused: added last.
        residual: Option<ValueId>,
    },
    /// Takes its mean from each row, applies `norm` to the whole row, and adds `bias`.
    LayerNorm {
        input: ValueId,
        norm: Norm,
        bias: Option<Vector>,
    },
    Unary {
        input: ValueId,
        function: Unary,
    },
    Add {
        left: ValueId,
        right: ValueId,
    },
    /// `activation(gate) * up`. A gate of width 1 serves its whole row.
    Glu {
        gate: ValueId,
        up: ValueId,
        activation: Activation,
    },
    /// The heads, rotated.
    Rope(Heads),
    KvWrite {
        key: Heads,
        value: Heads,
        cache: CacheId,
    },
    Attention(Attention),
    Route(Route),
    /// For each token, the sum of its choices' rows, each times its weight in `route`.
    ExpertCombine {
        input: ValueId,
        route: ValueId,
    },
    CausalConv(CausalConv),
    GatedDelta(GatedDelta),
    /// For each row: the log of the sum of its exponentials, its `k` largest values from the largest down,
    /// then their indices. The lower index wins a tie. The first is NaN if any value is not finite.
    TopK {
        input: ValueId,
        k: usize,
    },
}

/// `input × weightsᵀ + bias`.
#[derive(Clone)]
pub(crate) struct MatMul {
    pub input: ValueId,
    /// Stacked: each gives the next columns of the result. More than one only when fused.
    pub weights: Vec<Matrix>,
    /// For all the stacked rows.
    pub bias: Option<Vector>,
    /// With experts, the result has a row for each of a token's choices, from that expert's rows alone. The
    /// input has a row for each token, or already one for each choice.
    pub experts: Option<Experts>,
    /// Fused: applied to the input first.
    pub norm: Option<Norm>,
    /// Fused: there are two weights, gate and up, of one format and shape; the result is their [`Op::Glu`].
    pub glu: Option<Activation>,
    /// Fused: applied to each result, as to a gate whose `up` is 1. Never with `glu`, `experts` or `residual`.
    pub activation: Option<Activation>,
    /// Fused: added last.
    pub residual: Option<ValueId>,
}

impl MatMul {
    /// Columns of the result before any activation.
    pub fn stacked_rows(&self) -> usize {
        self.weights.iter().map(|weight| weight.rows).sum::<usize>() / self.expert_count()
    }

    pub fn expert_count(&self) -> usize {
        self.experts.map_or(1, |experts| experts.count)
    }
}

/// Each weight, and its bias, holds the rows of `count` experts, one expert after the other.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Experts {
    /// The output of [`Op::Route`].
    pub route: ValueId,
    pub count: usize,
}

/// Chooses experts by their logits. A row of the result is the indices of the `choices` largest, from the
/// largest down, then their weights. The lower index wins a tie.
#[derive(Clone)]
pub(crate) struct Route {
    pub logits: ValueId,
    pub choices: usize,
    /// Whether the weights are a softmax over the chosen experts, or over all.
    pub among_chosen: bool,
    /// For each expert, a factor for its weight.
    pub scales: Vector,
}

/// SiLU of a convolution of each column over the latest tokens. Its state is their inputs.
#[derive(Clone)]
pub(crate) struct CausalConv {
    pub input: ValueId,
    /// For each column, a weight for each token, oldest first.
    pub weights: Vector,
    pub state: StateId,
}

/// The gated delta rule. Each value head keeps a `key_size × value_size` matrix `S`, and for each token,
/// with `q` and `k` scaled to length 1:
///
/// `S *= exp(rate * softplus(decay + decay_bias))`, then `S += k ⊗ (v - kᵀS) * sigmoid(strength)`, and the
/// result is `qᵀS / sqrt(key_size)`.
#[derive(Clone)]
pub(crate) struct GatedDelta {
    /// All queries, then all keys, then all values.
    pub input: ValueId,
    /// These two have a column for each value head, and the next two an entry.
    pub decay: ValueId,
    pub strength: ValueId,
    /// Negative.
    pub rates: Vector,
    pub decay_bias: Vector,
    pub shape: DeltaShape,
    pub state: StateId,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct DeltaShape {
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_size: usize,
    pub value_size: usize,
    /// Whether value heads take key heads in turn, as in GGUF, or in runs, as in transformers.
    pub in_turn: bool,
}

impl DeltaShape {
    /// Added to a squared length before its root is taken.
    pub const EPSILON: f32 = 1e-6;

    /// The columns where a value head's query, key and value start.
    pub fn starts(&self, head: usize) -> [usize; 3] {
        let key_head =
            if self.in_turn { head % self.key_heads } else { head / (self.value_heads / self.key_heads) };
        let keys = self.key_heads * self.key_size;
        [key_head * self.key_size, keys + key_head * self.key_size, 2 * keys + head * self.value_size]
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Unary {
    Scale(f32),
    /// `cap * tanh(x / cap)`.
    SoftCap(f32),
    Tanh,
    /// Limits it to the least and the most. NaN stays.
    Clamp(f32, f32),
    /// See [`Activation::Gelu`].
    Gelu,
    /// See [`Activation::GeluErf`].
    GeluErf,
}

impl Unary {
    /// The gate that computes it when `up` is 1.
    pub fn activation(self) -> Option<Activation> {
        match self {
            Self::Gelu => Some(Activation::Gelu),
            Self::GeluErf => Some(Activation::GeluErf),
            Self::Scale(_) | Self::SoftCap(_) | Self::Tanh | Self::Clamp(..) => None,
        }
    }
}

/// Divides each run of `weight.len()` values by its root mean square, then multiplies by `weight`.
#[derive(Clone)]
pub(crate) struct Norm {
    pub weight: Vector,
    pub epsilon: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Activation {
    Silu,
    /// In its tanh form.
    Gelu,
    /// In its exact form: `g * (1 + erf(g / sqrt(2))) / 2`.
    GeluErf,
    Sigmoid,
    /// The gate as it is, which makes a plain product.
    Identity,
    /// gpt-oss's: `g * sigmoid(alpha * g) * (u + 1)`, with `g` at most `limit` and `u` within it.
    ClampedSilu {
        alpha: f32,
        limit: f32,
    },
}

/// An operand that is read as attention heads.
#[derive(Clone)]
pub(crate) struct Heads {
    pub input: ValueId,
    pub count: usize,
    pub size: usize,
    /// Fused: the column of the first head.
    pub start: usize,
    /// Fused: applied to each head, before the rotation.
    pub norm: Option<Norm>,
    /// Fused, except in [`Op::Rope`].
    pub rotation: Option<RotationId>,
}

/// Each row attends to the positions that [`super::Span::attended`] names. A head of the result is as large as a value's.
#[derive(Clone)]
pub(crate) struct Attention {
    /// Each head of the keys serves an equal run of these.
    pub query: Heads,
    pub source: KvSource,
    pub scale: f32,
    /// For each query head, the score of one more key, whose value is zero.
    pub sinks: Option<Vector>,
}

/// Where attention finds its keys and values.
#[derive(Clone)]
pub(crate) enum KvSource {
    /// It already holds the batch's own.
    Cache(CacheId),
    /// In the batch alone, so every span must start at position 0. A GPU rounds them to f16.
    Batch { key: Heads, value: Heads, window: Option<usize> },
}

/// A rotary position embedding, over the first `2 * frequencies.len()` values of each head.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Rotation {
    /// Radians a position, for each pair.
    pub frequencies: Vec<f64>,
    pub magnitude: f64,
    /// `(beta, length)`: a further factor of `1 + beta * ln(1 + floor(position / length))`.
    pub growth: Option<(f64, usize)>,
    pub pairing: Pairing,
    /// For each pair, which axis of a position turns it. Empty if the first turns all.
    pub axes: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// Values `2i` and `2i + 1`, as GGUF files of the Llama family have them.
    Adjacent,
    /// Values `i` and `i + pairs`, as in transformers.
    Halves,
}

impl Rotation {
    /// Each pair's cosine and sine. Angles are f64 on the host, as f32 loses them deep in a context.
    pub fn angles(&self, position: [usize; 3]) -> impl Iterator<Item = [f32; 2]> {
        let growth = self.growth.map_or(0.0, |(beta, length)| beta * ((position[0] / length) as f64).ln_1p());
        let magnitude = self.magnitude * (1.0 + growth);
        self.frequencies.iter().enumerate().map(move |(pair, frequency)| {
            let axis = self.axes.get(pair).copied().unwrap_or(0);
            let (sin, cos) = (frequency * position[axis] as f64).sin_cos();
            [(cos * magnitude) as f32, (sin * magnitude) as f32]
        })
    }

    /// Where in a head the two values of `pair` are.
    pub fn members(&self, pair: usize) -> (usize, usize) {
        match self.pairing {
            Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            Pairing::Halves => (pair, pair + self.frequencies.len()),
        }
    }
}

impl Op {
    pub fn inputs(&self) -> Vec<ValueId> {
        match self {
            Self::Gather(_) | Self::Given(_) => vec![],
            Self::SelectOutputs { input }
            | Self::Pool { input }
            | Self::LayerNorm { input, .. }
            | Self::Slice { input, .. }
            | Self::Unary { input, .. }
            | Self::Route(Route { logits: input, .. })
            | Self::CausalConv(CausalConv { input, .. })
            | Self::TopK { input, .. } => vec![*input],
            Self::RmsNorm { input, residual, .. } => [*input].into_iter().chain(*residual).collect(),
            Self::MatMul(product) => {
                let route = product.experts.map(|experts| experts.route);
                [product.input].into_iter().chain(product.residual).chain(route).collect()
            }
            Self::ExpertCombine { input, route } => vec![*input, *route],
            Self::GatedDelta(delta) => vec![delta.input, delta.decay, delta.strength],
            Self::Add { left, right } | Self::Glu { gate: left, up: right, .. } => vec![*left, *right],
            Self::Rope(heads) => vec![heads.input],
            Self::Attention(Attention { query, source, .. }) => match source {
                KvSource::Cache(_) => vec![query.input],
                KvSource::Batch { key, value, .. } => vec![query.input, key.input, value.input],
            },
            Self::KvWrite { key, value, .. } => vec![key.input, value.input],
        }
    }

    pub fn multiplied(&self) -> &[Matrix] {
        match self {
            Self::MatMul(product) => &product.weights,
            _ => &[],
        }
    }

    /// The match is exhaustive, so that no new op counts as stateless by default.
    fn remembered(&self) -> Option<Remembered> {
        match *self {
            Self::KvWrite { cache, .. } => Some(Remembered::Cache(cache)),
            Self::CausalConv(CausalConv { state, .. }) | Self::GatedDelta(GatedDelta { state, .. }) => {
                Some(Remembered::State(state))
            }
            Self::Gather(_)
            | Self::Given(_)
            | Self::SelectOutputs { .. }
            | Self::Pool { .. }
            | Self::MatMul(_)
            | Self::Slice { .. }
            | Self::RmsNorm { .. }
            | Self::LayerNorm { .. }
            | Self::Unary { .. }
            | Self::Add { .. }
            | Self::Glu { .. }
            | Self::Rope(_)
            | Self::Attention(_)
            | Self::Route(_)
            | Self::ExpertCombine { .. }
            | Self::TopK { .. } => None,
        }
    }

    /// The recurrent state that it keeps.
    pub fn state(&self) -> Option<StateId> {
        match self.remembered()? {
            Remembered::State(state) => Some(state),
            Remembered::Cache(_) => None,
        }
    }

    pub fn written_cache(&self) -> Option<CacheId> {
        match self.remembered()? {
            Remembered::Cache(cache) => Some(cache),
            Remembered::State(_) => None,
        }
    }

    /// Whether it matters even if nothing reads its output.
    pub fn has_effect(&self) -> bool {
        self.remembered().is_some()
    }
}

/// What an op writes that outlasts a batch.
enum Remembered {
    Cache(CacheId),
    State(StateId),
}
