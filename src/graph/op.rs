//! The ops. Fields marked "fused" are filled only by the fusion pass.

use super::{CacheId, Matrix, RotationId, ValueId, Vector};

#[derive(Clone)]
pub(crate) enum Op {
    /// The row of `table` for each token's id.
    Gather {
        table: Matrix,
    },
    /// The rows of the batch's outputs.
    SelectOutputs {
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
    },
    Add {
        left: ValueId,
        right: ValueId,
    },
    /// `activation(gate) * up`.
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
    /// Fused: applied to the input first.
    pub norm: Option<Norm>,
    /// Fused: there are two weights, gate and up, of one format and shape; the result is their [`Op::Glu`].
    pub glu: Option<Activation>,
    /// Fused: added last.
    pub residual: Option<ValueId>,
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
}

/// An operand that is read as attention heads.
#[derive(Clone)]
pub(crate) struct Heads {
    pub input: ValueId,
    pub count: usize,
    pub size: usize,
    /// Fused: the column of the first head.
    pub start: usize,
    /// Fused, except in [`Op::Rope`].
    pub rotation: Option<RotationId>,
}

/// Causal attention over a cache, which already holds the batch's own keys and values.
#[derive(Clone)]
pub(crate) struct Attention {
    /// Each of the cache's heads serves an equal run of these.
    pub query: Heads,
    pub cache: CacheId,
    pub scale: f32,
}

/// A rotary position embedding, over the first `2 * frequencies.len()` values of each head.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Rotation {
    /// Radians a position, for each pair.
    pub frequencies: Vec<f64>,
    pub magnitude: f64,
    pub pairing: Pairing,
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
    pub fn angles(&self, position: usize) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().map(move |frequency| {
            let (sin, cos) = (frequency * position as f64).sin_cos();
            [(cos * self.magnitude) as f32, (sin * self.magnitude) as f32]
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
            Self::Gather { .. } => vec![],
            Self::SelectOutputs { input }
            | Self::Slice { input, .. }
            | Self::RmsNorm { input, .. }
            | Self::TopK { input, .. } => vec![*input],
            Self::MatMul(product) => [product.input].into_iter().chain(product.residual).collect(),
            Self::Add { left, right } | Self::Glu { gate: left, up: right, .. } => vec![*left, *right],
            Self::Rope(heads) | Self::Attention(Attention { query: heads, .. }) => vec![heads.input],
            Self::KvWrite { key, value, .. } => vec![key.input, value.input],
        }
    }

    pub fn multiplied(&self) -> &[Matrix] {
        match self {
            Self::MatMul(product) => &product.weights,
            _ => &[],
        }
    }

    /// Whether it matters even if nothing reads its output.
    pub fn has_effect(&self) -> bool {
        matches!(self, Self::KvWrite { .. })
    }
}
