//! One graph with its batches, and the comparison of a device with the reference on them.

use std::cell::OnceCell;
use std::fmt;

use super::data::Random;
use crate::backend::Device;
use crate::backend::reference::{Reference, Rounding};
use crate::graph::{Batch, Capacity, Graph, Mask, Output, PAGE, Plan, Span, ValueId};

/// Of a value, or of the typical one if that is larger: f32 rounding, and nothing more.
const TOLERANCE: f32 = 1e-4;
/// Against a reference that rounds as the device does. A value at a tie may still go the other way.
const ROUNDED_TOLERANCE: f32 = 0.01;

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
    /// For each kind of [`Rounding`].
    expected: [OnceCell<Results>; 3],
}

/// Each batch's outputs.
type Results = Vec<Vec<Vec<f32>>>;

/// How a device failed a case.
#[derive(Debug)]
pub(crate) struct Fault {
    message: String,
    /// Those of the batch that went wrong.
    pub kernels: Vec<String>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Case {
    pub fn new(name: impl Into<String>) -> Self {
        Self::with_sequences(name, 1, 128)
    }

    pub fn with_sequences(name: impl Into<String>, sequences: usize, context: usize) -> Self {
        let name = name.into();
        let lengths = vec![0; sequences];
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
            expected: Default::default(),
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
                slot: sequence,
                pages: vec![table; self.graph.windows.len()],
                ..Span::default()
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

    /// Adds a batch of whole texts under a bidirectional mask.
    pub fn texts(&mut self, lengths: &[usize]) -> &mut (Batch, Vec<Vec<f32>>) {
        self.lengths.fill(0);
        let added = self.batch(lengths);
        added.0.spans.iter_mut().for_each(|span| span.mask = Mask::Bidirectional);
        added
    }

    pub fn plan(&self, graph: Graph) -> Plan {
        let most = |count: fn(&Batch) -> usize| {
            self.batches.iter().map(|(batch, _)| count(batch)).max().unwrap_or(1)
        };
        let tokens = most(|batch| batch.tokens.len());
        let outputs = most(|batch| batch.outputs.len());
        let graph_ranks = graph.output(Output::Ranked).is_some();
        // The page tables above use whole contexts, also under a window.
        let mut plan = Plan::new(
            graph,
            Capacity {
                tokens,
                outputs,
                sequences: self.sequences,
                context: self.context,
                pool: usize::MAX,
                rolls_back: true,
                overlaps: graph_ranks,
            },
        );
        plan.pages.fill(plan.capacity.pages(None));
        plan
    }

    async fn expected(&self, rounding: Rounding) -> crate::Result<&Results> {
        let known = &self.expected[rounding as usize];
        if let Some(results) = known.get() {
            return Ok(results);
        }
        let mut stage = Reference(rounding).load(self.plan(self.graph.clone())).await?;
        let mut results = vec![];
        for (batch, inputs) in &self.batches {
            results.push(stage.run(batch, inputs, &self.graph.whole()).await?);
        }
        Ok(known.get_or_init(|| results))
    }

    /// The ways in which a device may round a batch's factors, each with its tolerance.
    fn roundings(&self, device: &dyn Device, batch: &Batch) -> Vec<(Rounding, f32)> {
        let has_products = self.graph.multiplied().next().is_some();
        let rounds_products = has_products && batch.tokens.len() > 1 && device.rounds_to_halves();
        let rounds_keys = device.is_gpu() && !self.graph.cacheless_windows.is_empty();
        let rounded = [
            (self.inexact_in_8_bits && device.rounds_inputs()).then_some(Rounding::Bytes),
            (rounds_products || rounds_keys).then_some(Rounding::Halves),
        ];
        let rounded = rounded.into_iter().flatten().map(|rounding| (rounding, ROUNDED_TOLERANCE));
        [(Rounding::None, self.tolerance)].into_iter().chain(rounded).collect()
    }

    /// Each value must be the reference's under one of those roundings, as shards can differ in theirs.
    async fn compare(&self, device: &dyn Device, index: usize, actual: &[Vec<f32>]) -> Result<(), String> {
        for (output, actual) in actual.iter().enumerate() {
            let width = self.graph.width(self.graph.outputs[output]);
            let exact =
                &self.expected(Rounding::None).await.map_err(|error| error.to_string())?[index][output];
            if exact.len() != actual.len() {
                return Err(format!("output {output}: {} values instead of {}", actual.len(), exact.len()));
            }
            let mut wrong: Vec<usize> = (0..actual.len()).collect();
            for (rounding, tolerance) in self.roundings(device, &self.batches[index].0) {
                if !wrong.is_empty() {
                    let expected = self.expected(rounding).await.map_err(|error| error.to_string())?;
                    keep_wrong(&mut wrong, &expected[index][output], actual, width, tolerance);
                }
            }
            if let Some(&at) = wrong.first() {
                let row = at / width;
                let column = at % width;
                return Err(format!(
                    "output {output}: row {row}, column {column} is {} instead of {}",
                    actual[at], exact[at]
                ));
            }
        }
        Ok(())
    }

    pub async fn check(&self, device: &dyn Device) -> Result<(), Fault> {
        let label = format!("{} on {}", self.name, device.name());
        let graph = self.graph.clone().fused();
        let whole = graph.whole();
        let loaded = device.load(self.plan(graph)).await;
        let mut stage =
            loaded.map_err(|error| Fault { message: format!("{label}: {error}"), kernels: vec![] })?;
        for (index, (batch, inputs)) in self.batches.iter().enumerate() {
            let outcome = match stage.run(batch, inputs, &whole).await {
                Ok(actual) => self.compare(device, index, &actual).await,
                Err(error) => Err(error.to_string()),
            };
            outcome.map_err(|finding| Fault {
                message: format!("{label}: batch {index}, {finding}"),
                kernels: whole.nodes.iter().flat_map(|&node| stage.kernels(batch, node)).collect(),
            })?;
        }
        Ok(())
    }
}

/// Keeps the `places` where the values differ. Where a row is expected to start with NaN, that is all that is asked of it.
fn keep_wrong(places: &mut Vec<usize>, expected: &[f32], actual: &[f32], width: usize, tolerance: f32) {
    let mut sizes: Vec<f32> =
        expected.iter().filter(|value| value.is_finite()).map(|value| value.abs()).collect();
    sizes.sort_by(f32::total_cmp);
    // The median, which a few huge values cannot inflate.
    let typical = sizes.get(sizes.len() / 2).copied().unwrap_or(0.0);
    places.retain(|&at| {
        let start = at - at % width;
        let is_close = (expected[at] - actual[at]).abs() <= tolerance * typical.max(expected[at].abs());
        !(is_close || expected[start].is_nan() && !actual[start].is_finite())
    });
}
