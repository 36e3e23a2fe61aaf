//! One graph with its batches, and the comparison of a device with the reference on them.

use std::cell::OnceCell;

use super::data::Random;
use crate::backend::{Device, reference};
use crate::graph::{Batch, Capacity, Graph, Op, PAGE, Plan, Span, ValueId};

/// Of a value, or of the typical one if that is larger: f32 rounding, and nothing more.
const TOLERANCE: f32 = 1e-4;

pub(crate) struct Case {
    pub name: String,
    pub graph: Graph,
    pub random: Random,
    /// Each with the graph's inputs.
    pub batches: Vec<(Batch, Vec<Vec<f32>>)>,
    pub tolerance: f32,
    /// Whether inputs are ones that 8-bit activations cannot hold exactly.
    pub inexact_in_8_bits: bool,
    /// The lengths that sequences have reached.
    lengths: Vec<usize>,
    sequences: usize,
    context: usize,
    expected: OnceCell<Results>,
}

/// Each batch's outputs.
type Results = Vec<Vec<Vec<f32>>>;

impl Case {
    pub fn new(name: impl Into<String>) -> Self {
        Self::with_sequences(name, 1, 128)
    }

    pub fn with_sequences(name: impl Into<String>, sequences: usize, context: usize) -> Self {
        let (name, lengths) = (name.into(), vec![0; sequences]);
        let random = Random::new(name.bytes().fold(0, |seed, byte| seed * 31 % 1_000_003 + u64::from(byte)));
        let graph = Graph::default();
        Self {
            name,
            graph,
            random,
            batches: vec![],
            tolerance: TOLERANCE,
            inexact_in_8_bits: false,
            lengths,
            sequences,
            context,
            expected: OnceCell::new(),
        }
    }

    /// Ends the graph, and adds a batch of one sequence for each count of tokens.
    pub fn run(mut self, outputs: &[ValueId], counts: &[usize]) -> Self {
        self.graph.outputs = outputs.to_vec();
        for &count in counts {
            self.seek(0, 0).batch(&[count]);
        }
        self
    }

    pub fn seek(&mut self, sequence: usize, position: usize) -> &mut Self {
        self.lengths[sequence] = position;
        self
    }

    /// Adds a batch with so many further tokens of each sequence. Pages are out of order on purpose.
    pub fn batch(&mut self, counts: &[usize]) -> &mut (Batch, Vec<Vec<f32>>) {
        let mut batch = Batch::default();
        let pages = self.context.div_ceil(PAGE);
        for (sequence, &count) in counts.iter().enumerate().filter(|&(_, &count)| count > 0) {
            let table =
                (0..pages).map(|page| ((pages - 1 - page) * self.sequences + sequence) as u32).collect();
            let rows = batch.tokens.len()..batch.tokens.len() + count;
            batch.tokens.resize(rows.end, 0);
            batch.spans.push(Span {
                rows,
                start: self.lengths[sequence],
                seat: sequence,
                pages: vec![table; self.graph.windows.len()],
            });
            self.lengths[sequence] += count;
        }
        batch.outputs = (0..batch.tokens.len() as u32).rev().step_by(3).collect();
        // Whole 127ths with a full one in every 32: exactly what 8 bits and a scale can hold.
        let mut value = |column: usize| {
            if column.is_multiple_of(32) { 1.0 } else { (self.random.below(255) as f32 - 127.0) / 127.0 }
        };
        let input = |&input: &ValueId| {
            let width = self.graph.width(input);
            (0..batch.tokens.len() * width).map(|index| value(index % width)).collect()
        };
        let inputs = self.graph.inputs.iter().map(input).collect();
        self.batches.push((batch, inputs));
        self.batches.last_mut().expect("just pushed")
    }

    pub fn plan(&self, graph: Graph) -> Plan {
        let most = |count: fn(&Batch) -> usize| {
            self.batches.iter().map(|(batch, _)| count(batch)).max().unwrap_or(1)
        };
        let (tokens, outputs) = (most(|batch| batch.tokens.len()), most(|batch| batch.outputs.len()));
        // The page tables above use whole contexts, also under a window.
        let mut plan = Plan::new(
            graph,
            Capacity { tokens, outputs, sequences: self.sequences, context: self.context, pool: usize::MAX },
        );
        plan.pages.fill(plan.capacity.pages(None));
        plan
    }

    async fn results(&self, device: &dyn Device, graph: Graph) -> crate::Result<Results> {
        let nodes = 0..graph.nodes.len();
        let (mut stage, mut results) = (device.load(self.plan(graph)).await?, vec![]);
        for (batch, inputs) in &self.batches {
            stage.submit(batch, inputs, nodes.clone(), &self.graph.outputs)?;
            results.push(stage.finish().await?);
        }
        Ok(results)
    }

    fn tolerance_on(&self, device: &dyn Device) -> f32 {
        if self.inexact_in_8_bits && device.rounds_inputs() {
            // Rounding to 8 bits errs by about 0.4% of the root mean square, and by more at the extremes.
            0.05
        } else if device.rounds_to_halves() && self.graph.multiplied().any(|matrix| !matrix.format.is_dense())
        {
            // Sixteen roundings to 11 bits in each sum: about 0.1%, likewise.
            // An activation multiplies that by the other factor, also where the result is small.
            let is_gated = self.graph.nodes.iter().any(|node| matches!(node.op, Op::Glu { .. }));
            if is_gated { 0.05 } else { 0.0125 }
        } else {
            self.tolerance
        }
    }

    pub async fn check(&self, device: &dyn Device) -> Result<(), String> {
        let label = format!("{} on {}", self.name, device.name());
        let labelled = |error| format!("{label}: {error}");
        let expected = match self.expected.get() {
            Some(expected) => expected,
            None => {
                let expected =
                    self.results(&reference::Reference, self.graph.clone()).await.map_err(labelled)?;
                self.expected.get_or_init(|| expected)
            }
        };
        let actual = self.results(device, self.graph.clone().fused()).await.map_err(labelled)?;
        let tolerance = self.tolerance_on(device);
        for (index, (expected, actual)) in expected.iter().zip(&actual).enumerate() {
            for (output, (expected, actual)) in expected.iter().zip(actual).enumerate() {
                let width = self.graph.width(self.graph.outputs[output]);
                compare(expected, actual, width, tolerance)
                    .map_err(|fault| format!("{label}: batch {index}, output {output}: {fault}"))?;
            }
        }
        Ok(())
    }
}

/// Where a row is expected to start with NaN, that is all that is asked of it.
fn compare(expected: &[f32], actual: &[f32], width: usize, tolerance: f32) -> Result<(), String> {
    if expected.len() != actual.len() {
        return Err(format!("{} values instead of {}", actual.len(), expected.len()));
    }
    let mut sizes: Vec<f32> =
        expected.iter().filter(|value| value.is_finite()).map(|value| value.abs()).collect();
    sizes.sort_by(f32::total_cmp);
    // The median, which a few huge values cannot inflate.
    let typical = sizes.get(sizes.len() / 2).copied().unwrap_or(0.0);
    for (row, (expected, actual)) in expected.chunks(width).zip(actual.chunks(width)).enumerate() {
        for (column, (&expected, &actual)) in expected.iter().zip(actual).enumerate() {
            if column == 0 && expected.is_nan() && !actual.is_finite() {
                break;
            }
            let close = (expected - actual).abs() <= tolerance * typical.max(expected.abs());
            if !close {
                return Err(format!("row {row}, column {column} is {actual} instead of {expected}"));
            }
        }
    }
    Ok(())
}
