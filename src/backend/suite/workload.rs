//! The products that kernels are timed on.

use std::time::Duration;

use web_time::Instant;

use super::Case;
use crate::Result;
use crate::backend::Device;
use crate::graph::{Activation, Graph, Route, Subgraph};
use crate::quant::Format;

/// A gated product and a plain one, in the formats of Q4_K_M.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Workload {
    /// Of each of the three matrices, or of each expert in them.
    pub rows: usize,
    pub columns: usize,
    pub tokens: usize,
    pub experts: Option<usize>,
}

impl Workload {
    /// Every value is an output, the first a narrow one, and the first node is no product. So the other nodes
    /// can run again and again with nothing uploaded and little read back.
    pub fn case(self) -> Case {
        let mut case = Case::with_sequences(format!("{self:?}"), 1, self.tokens);
        let Case { graph, random, .. } = &mut case;
        let input = graph.input(self.columns);
        let mut outputs = vec![graph.slice(input, 0, 1), input];
        let experts = self.experts.map(|count| {
            let logits = graph.input(count);
            let route = graph.route(Route::new(logits, 4, vec![1.0; count].into()));
            outputs.extend([logits, route]);
            (route, count)
        });
        let normed = graph.rms_norm(input, random.exact_norm(self.columns));
        let mut product = |graph: &mut Graph, input, format| {
            let weight = random.matrix(format, self.experts.unwrap_or(1) * self.rows, self.columns);
            match experts {
                Some((route, count)) => graph.expert_mat_mul(input, route, count, weight, None),
                None => graph.mat_mul(input, weight, None),
            }
        };
        let [gate, up] = [(); 2].map(|()| product(graph, normed, Format::Q4_K));
        outputs.extend([graph.glu(gate, up, Activation::Silu), product(graph, input, Format::Q6_K)]);
        // As in the self-test.
        case.tolerance = 1e-3;
        case.run(&outputs, &[self.tokens])
    }
}

impl Case {
    /// The least time that one run of a [`Workload`] takes, from a few samples of about the given length.
    pub async fn time(&self, device: &dyn Device, sample: Duration) -> Result<Duration> {
        const SAMPLES: usize = 3;
        let graph = self.graph.clone().fused();
        let nodes = graph.nodes.len();
        let (batch, inputs) = &self.batches[0];
        let mut stage = device.load(self.plan(graph)).await?;
        let mut measure = async |first_node: usize, runs: u32| -> Result<Duration> {
            let mut subgraph = Subgraph::traced(first_node..nodes, self.graph.outputs[..1].into());
            subgraph.nodes = subgraph.nodes.repeat(runs as usize);
            let started = Instant::now();
            stage.run(batch, inputs, &subgraph).await?;
            Ok(started.elapsed() / runs)
        };
        // This one uploads and compiles.
        measure(0, 1).await?;
        let mut least = measure(1, 1).await?;
        // A run far longer than a sample is exact enough.
        for _ in 0..if least < 8 * sample { SAMPLES } else { 0 } {
            let runs = sample.div_duration_f64(least).clamp(1.0, 256.0) as u32;
            least = least.min(measure(1, runs).await?);
        }
        Ok(least)
    }
}
