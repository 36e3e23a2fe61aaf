//! Small cases that use the same kernel variants as a real model does.

use super::attention::{Choice, Layer};
use super::{Case, encoders, experts, recurrent, rows};
use crate::backend::Device;
use crate::graph::{Activation, Capacity, DeltaShape, Graph, KvSource, Op, Route, ScanShape, Unary};
use crate::quant::Format;

/// What decides a node's kernel variants.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Miniature {
    Lookup(Format),
    Product(Product),
    Attention(Layer),
    RowOps,
    EncoderRowOps,
    AdaptersAndClamps,
    Route { experts: usize, choices: usize, among_chosen: bool, groups: Option<[usize; 2]> },
    Heads,
    Streams,
    Convolution { taps: usize, has_bias: bool, is_activated: bool },
    Scan(ScanShape),
    Delta(DeltaShape),
    TopK { width: usize, k: usize },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Product {
    /// Of each run of matrices that share one.
    formats: Vec<Format>,
    columns: usize,
    norm: bool,
    bias: bool,
    glu: Option<Activation>,
    activation: Option<Activation>,
    residual: bool,
    experts: bool,
    token_counts: Vec<usize>,
}

impl Miniature {
    /// Each once, for a fused graph.
    pub fn all_of(graph: &Graph, capacity: Capacity, device: &dyn Device) -> Vec<Self> {
        let mut all = vec![];
        let mut choice = None;
        for node in &graph.nodes {
            let own = match &node.op {
                Op::Gather(op) => vec![Self::Lookup(op.table.format)],
                Op::MatMul(op) => {
                    let mut formats: Vec<_> = op.weights.iter().map(|weight| weight.format).collect();
                    formats.dedup();
                    let most = capacity.count(graph.shape(node.output).rows);
                    let counts = [1, 2, 9].into_iter().chain(device.further_token_counts());
                    let mut token_counts: Vec<_> = counts.map(|count| count.min(most).max(1)).collect();
                    token_counts.dedup();
                    let product = Product {
                        formats,
                        columns: op.weights[0].columns,
                        norm: op.norm.is_some(),
                        bias: op.bias.is_some(),
                        glu: op.glu,
                        activation: op.activation,
                        residual: op.residual.is_some(),
                        experts: op.experts.is_some(),
                        token_counts,
                    };
                    vec![Self::Product(product)]
                }
                Op::Attention(op) => {
                    let cache = graph.attended(op);
                    vec![Self::Attention(Layer {
                        queries: op.query.count / cache.heads,
                        keys: 1,
                        size: op.query.size,
                        value_size: Some(cache.sizes[1]),
                        window: graph.window(op).map(|_| 130),
                        pairing: op.query.rotation.map(|id| graph.rotations[id.0].pairing),
                        norms: op.query.norm.is_some(),
                        sinks: op.scores.sinks.is_some(),
                        is_capped: op.scores.soft_cap.is_some(),
                        is_latent: cache.values_in_keys,
                        sparse: op.scores.sparse.and(choice),
                        types: matches!(op.source, KvSource::Cache(_)).then_some(cache.types),
                    })]
                }
                Op::ChooseKeys(op) => {
                    let (heads, size) = (op.query.count, op.query.size);
                    choice =
                        Some(Choice { heads, size, block: op.block, count: graph.width(node.output).min(9) });
                    vec![]
                }
                // Attention's case writes a cache, and that of experts combines them.
                Op::KvWrite { .. } | Op::ExpertCombine { .. } => vec![],
                Op::Route(op) => {
                    vec![Self::Route {
                        experts: op.scales.len(),
                        choices: op.choices,
                        among_chosen: op.among_chosen,
                        groups: op.sigmoid.as_ref().map(|routing| routing.groups),
                    }]
                }
                Op::CausalConv(op) => {
                    let taps = op.weights.len() / graph.width(op.input);
                    vec![Self::Convolution {
                        taps,
                        has_bias: op.bias.is_some(),
                        is_activated: op.is_activated,
                    }]
                }
                Op::StateSpace(op) => {
                    vec![Self::Scan(ScanShape { heads: 4, head_size: 9, groups: 2, ..op.shape })]
                }
                Op::Join(_) => vec![Self::Heads],
                Op::Sum { .. }
                | Op::RmsNorm { run: Some(_), .. }
                | Op::Unary { function: Unary::ReluSquared | Unary::SignedRoot, .. } => vec![Self::Streams],
                Op::GatedDelta(op) => {
                    vec![Self::Delta(DeltaShape { key_heads: 2, value_heads: 4, value_size: 9, ..op.shape })]
                }
                Op::TopK { input, k } => vec![Self::TopK { width: graph.width(*input), k: *k }],
                Op::Given(_)
                | Op::Glu { activation: Activation::Identity, .. }
                | Op::Unary { function: Unary::Clamp(..), .. } => vec![Self::AdaptersAndClamps],
                Op::Pool { .. }
                | Op::LayerNorm { .. }
                | Op::Unary { function: Unary::Tanh | Unary::Gelu | Unary::GeluErf, .. }
                | Op::Glu { activation: Activation::GeluErf, .. } => vec![Self::EncoderRowOps],
                Op::SelectOutputs { .. }
                | Op::Slice { .. }
                | Op::RmsNorm { .. }
                | Op::Unary { .. }
                | Op::Add { .. }
                | Op::Glu { .. }
                | Op::Rope(_) => vec![Self::RowOps],
            };
            for miniature in own {
                if !all.contains(&miniature) {
                    all.push(miniature);
                }
            }
        }
        all
    }

    pub fn case(&self) -> Case {
        let mut case = match *self {
            Self::Lookup(format) => encoders::lookups(format, 512),
            Self::Product(ref product) => product.case(),
            Self::Attention(layer) => {
                let mut case = Case::with_sequences(format!("{layer:?}"), 1, 192);
                layer.add_to(&mut case);
                for count in [1, 2, 3, 5, 8, 140, 1] {
                    if layer.types.is_some() {
                        case.batch(&[count]);
                    } else {
                        case.texts(&[count]);
                    }
                }
                case.texts(&[40]);
                case
            }
            Self::RowOps => rows::elementwise(3, 37),
            Self::AdaptersAndClamps => rows::adapters_and_clamps(),
            Self::EncoderRowOps => encoders::row_ops(111),
            Self::Route { experts, choices, among_chosen, groups } => {
                experts::routing(experts, choices, among_chosen, groups)
            }
            Self::Heads => experts::heads(3, 5, 7),
            Self::Streams => rows::streams(),
            Self::Convolution { taps, has_bias, is_activated } => {
                recurrent::convolution((65, taps, has_bias, is_activated))
            }
            Self::Scan(shape) => recurrent::state_space(shape),
            Self::Delta(shape) => recurrent::delta(shape),
            Self::TopK { width, k } => rows::top_k(width, k),
        };
        // A sound device that merely rounds coarsely must not be turned away.
        case.tolerance = (3.0 * case.tolerance).max(1e-3);
        case
    }
}

impl Product {
    fn case(&self) -> Case {
        const ROWS: usize = 67;
        let mut case = Case::new(format!("{self:?}"));
        let Case { graph, random, .. } = &mut case;
        let mut input = graph.input(self.columns);
        let count = if self.experts { 3 } else { 1 };
        if self.norm {
            input = graph.rms_norm(input, random.exact_norm(self.columns));
        }
        let route = self.experts.then(|| {
            let logits = graph.input(count);
            graph.route(Route::new(logits, 2, vec![1.0; count].into()))
        });
        let mut product = |graph: &mut Graph, format| {
            let weight = random.matrix(format, count * ROWS, self.columns);
            let bias = self.bias.then(|| random.floats(count * ROWS, 1.0).into());
            match route {
                Some(route) => graph.expert_mat_mul(input, route, count, weight, bias),
                None => graph.mat_mul(input, weight, bias),
            }
        };
        let mut outputs: Vec<_> = self.formats.iter().map(|&format| product(graph, format)).collect();
        // Only a product of one format has steps after it.
        let mut output = outputs[0];
        if let Some(activation) = self.glu {
            let up = product(graph, self.formats[0]);
            output = graph.glu(output, up, activation);
        }
        let mut functions = [Unary::Gelu, Unary::GeluErf, Unary::ReluSquared].into_iter();
        if let Some(function) = functions.find(|function| function.activation() == self.activation) {
            output = graph.unary(output, function);
        }
        if let Some(route) = route {
            output = graph.expert_combine(output, route);
        }
        if self.residual {
            let residual = graph.input(ROWS);
            output = graph.add(residual, output);
        }
        outputs[0] = output;
        let mut counts = self.token_counts.clone();
        // Enough for experts to take their tokens in groups.
        counts.extend(self.experts.then_some(20));
        case.run(&outputs, &counts)
    }
}
