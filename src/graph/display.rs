//! Ops as a bug report names them.

use std::fmt;

use super::{KvSource, Op};

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let matrix = |matrix: &super::Matrix| {
            format!("{} ({}, {} x {})", matrix.name(), matrix.format.name(), matrix.rows, matrix.columns)
        };
        match self {
            Self::Gather(op) => write!(f, "lookup in {}", matrix(&op.table)),
            Self::Given(_) => f.write_str("values from the host"),
            Self::MatMul(product) => {
                write!(
                    f,
                    "product with {}",
                    product.weights.iter().map(matrix).collect::<Vec<_>>().join(" and ")
                )
            }
            Self::SelectOutputs { .. } => f.write_str("choice of output rows"),
            Self::Pool { .. } => f.write_str("pooling"),
            Self::LayerNorm { .. } => f.write_str("layer norm"),
            Self::Slice { .. } => f.write_str("slice"),
            Self::Join(_) => f.write_str("join"),
            Self::Sum { .. } => f.write_str("sum within rows"),
            Self::ChooseKeys(op) => write!(f, "choice among blocks of {} keys", op.block),
            Self::StateSpace(op) => write!(f, "state space scan of {:?}", op.shape),
            Self::RmsNorm { .. } => f.write_str("RMS norm"),
            Self::Unary { function, .. } => write!(f, "{function:?}"),
            Self::Add { .. } => f.write_str("sum"),
            Self::Glu { activation, .. } => write!(f, "gate by {activation:?}"),
            Self::Rope(_) => f.write_str("RoPE"),
            Self::KvWrite { .. } => f.write_str("cache write"),
            Self::Attention(op) => {
                let kind = if matches!(op.source, KvSource::Batch { .. }) { "cacheless " } else { "" };
                write!(f, "{kind}attention of {} heads of {}", op.query.count, op.query.size)
            }
            Self::Route(op) => write!(f, "routing to {} of {} experts", op.choices, op.scales.len()),
            Self::ExpertCombine { .. } => f.write_str("sum of experts"),
            Self::CausalConv(_) => f.write_str("causal convolution"),
            Self::GatedDelta(op) => write!(f, "gated delta rule of {:?}", op.shape),
            Self::TopK { k, .. } => write!(f, "top {k}"),
        }
    }
}
