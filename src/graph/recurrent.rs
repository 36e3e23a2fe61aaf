//! The ops that carry a state from token to token.

use super::{StateId, ValueId, Vector};

/// A convolution of each column over the latest tokens. Its state is their inputs.
#[derive(Clone)]
pub(crate) struct CausalConv {
    pub input: ValueId,
    /// For each column, a weight for each token, oldest first.
    pub weights: Vector,
    pub bias: Option<Vector>,
    /// Whether SiLU follows.
    pub is_activated: bool,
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

/// Mamba-2's scan. Each head keeps a `state_size × head_size` matrix `S`, and for each token, with
/// `t = softplus(time + time_bias)`:
///
/// `S = S * exp(rate * t) + B ⊗ x * t`, and the result is `CᵀS + skip * x`.
#[derive(Clone)]
pub(crate) struct StateSpace {
    /// Every head's `x`, then every group's `B`, then every group's `C`.
    pub input: ValueId,
    /// It has a column for each head, and the next three an entry.
    pub time: ValueId,
    /// Negative.
    pub rates: Vector,
    pub time_bias: Vector,
    pub skips: Vector,
    pub shape: ScanShape,
    pub state: StateId,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ScanShape {
    pub heads: usize,
    pub head_size: usize,
    /// Each serves an equal run of the heads.
    pub groups: usize,
    pub state_size: usize,
}

impl ScanShape {
    pub fn input_width(&self) -> usize {
        self.heads * self.head_size + 2 * self.groups * self.state_size
    }

    /// The columns where a head's `x`, `B` and `C` start.
    pub fn starts(&self, head: usize) -> [usize; 3] {
        let b = self.heads * self.head_size + head / (self.heads / self.groups) * self.state_size;
        [head * self.head_size, b, b + self.groups * self.state_size]
    }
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
