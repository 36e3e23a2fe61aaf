//! The ops. Fields marked "fused" are filled only by the fusion pass.

use super::{
    CacheId, CausalConv, ChooseKeys, GatedDelta, Gather, Given, Matrix, RotationId, Sparse, StateId,
    StateSpace, ValueId, Vector,
};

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
    Join(Join),
    /// `factor` times sums of a row's values: of each of its equal runs, or else of its equal parts, column by column.
    Sum {
        input: ValueId,
        of_runs: bool,
        factor: f32,
    },
    RmsNorm {
        input: ValueId,
        norm: Norm,
        /// The length of the runs, where several share the norm's weight between them.
        run: Option<usize>,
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
    /// `activation(gate) * up`. Each value of a narrower gate serves an equal run of its row.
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
    ChooseKeys(ChooseKeys),
    Attention(Attention),
    Route(Route),
    /// For each token, the sum of its choices' rows, each times its weight in `route`.
    ExpertCombine {
        input: ValueId,
        route: ValueId,
    },
    CausalConv(CausalConv),
    GatedDelta(GatedDelta),
    StateSpace(StateSpace),
    /// For each row: the log of the sum of its exponentials, its `k` largest values from the largest down,
    /// then their indices. The lower index wins a tie. The first is NaN if any value is not finite.
    TopK {
        input: ValueId,
        k: usize,
    },
}

/// For each token, so many rounds of a run from each part. All of a token's rows count as one, in the parts and in the
/// result.
#[derive(Clone)]
pub(crate) struct Join {
    pub parts: Vec<Part>,
    pub rounds: usize,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Part {
    pub input: ValueId,
    pub start: usize,
    pub length: usize,
    /// How much later its run starts in each round.
    pub step: usize,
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
    /// Whether the chosen experts' weights add up to 1. They are a softmax over all otherwise.
    pub among_chosen: bool,
    /// For each expert, a factor for its weight.
    pub scales: Vector,
    pub sigmoid: Option<SigmoidRouting>,
}

impl Route {
    /// By a softmax over the chosen.
    pub fn new(logits: ValueId, choices: usize, scales: Vector) -> Self {
        Self { logits, choices, among_chosen: true, scales, sigmoid: None }
    }
}

/// An expert's weight is the sigmoid of its logit, and it ranks by that plus its bias.
#[derive(Clone, PartialEq)]
pub(crate) struct SigmoidRouting {
    pub bias: Vector,
    /// `[all, chosen]`: experts form equal runs, and only those of the runs with the best two experts compete.
    pub groups: [usize; 2],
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
    /// See [`Activation::ReluSquared`].
    ReluSquared,
    /// The root of its size, which counts as at least 1e-6, with its sign.
    SignedRoot,
}

impl Unary {
    /// The gate that computes it when `up` is 1.
    pub fn activation(self) -> Option<Activation> {
        match self {
            Self::Gelu => Some(Activation::Gelu),
            Self::GeluErf => Some(Activation::GeluErf),
            Self::ReluSquared => Some(Activation::ReluSquared),
            Self::Scale(_) | Self::SoftCap(_) | Self::Tanh | Self::Clamp(..) | Self::SignedRoot => None,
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
    /// `max(g, 0)²`.
    ReluSquared,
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
    pub scores: Scores,
}

/// What attention makes of the products of queries and keys.
#[derive(Clone)]
pub(crate) struct Scores {
    pub scale: f32,
    /// See [`Unary::SoftCap`]. It applies after the scale.
    pub soft_cap: Option<f32>,
    /// For each query head, the score of one more key, whose value is zero.
    pub sinks: Option<Vector>,
    /// Only with a cache.
    pub sparse: Option<Sparse>,
}

impl Scores {
    pub fn scaled(scale: f32) -> Self {
        Self { scale, soft_cap: None, sinks: None, sparse: None }
    }
}

/// Where attention finds its keys and values.
#[derive(Clone)]
pub(crate) enum KvSource {
    /// It already holds the batch's own.
    Cache(CacheId),
    /// In the batch alone, so every span must start at position 0. A GPU rounds them to f16.
    Batch { key: Heads, value: Heads, window: Option<usize> },
}

impl Op {
    pub fn inputs(&self) -> Vec<ValueId> {
        match self {
            Self::Gather(_) | Self::Given(_) => vec![],
            Self::SelectOutputs { input }
            | Self::Pool { input }
            | Self::LayerNorm { input, .. }
            | Self::Slice { input, .. }
            | Self::Sum { input, .. }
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
            Self::StateSpace(scan) => vec![scan.input, scan.time],
            Self::Join(join) => join.parts.iter().map(|part| part.input).collect(),
            Self::Add { left, right } | Self::Glu { gate: left, up: right, .. } => vec![*left, *right],
            Self::Rope(heads) | Self::ChooseKeys(ChooseKeys { query: heads, .. }) => vec![heads.input],
            Self::Attention(Attention { query, source, scores }) => match source {
                KvSource::Cache(_) => {
                    [query.input].into_iter().chain(scores.sparse.map(|it| it.chosen)).collect()
                }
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
            Self::CausalConv(CausalConv { state, .. })
            | Self::GatedDelta(GatedDelta { state, .. })
            | Self::StateSpace(StateSpace { state, .. }) => Some(Remembered::State(state)),
            Self::Gather(_)
            | Self::Given(_)
            | Self::SelectOutputs { .. }
            | Self::Pool { .. }
            | Self::MatMul(_)
            | Self::Slice { .. }
            | Self::Join(_)
            | Self::Sum { .. }
            | Self::ChooseKeys(_)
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
