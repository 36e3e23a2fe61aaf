//! Runs a model's production plan an op at a time, and has the reference repeat each op on the device's own
//! inputs. Errors therefore do not pile up, and the first op that differs is the one at fault.

use std::collections::BTreeSet;

use super::Diagnosis;
use crate::backend::reference::{Operands, Past, Rounding};
use crate::backend::wgpu::LONG_PROMPT;
use crate::backend::{CUDA_TOKEN_COUNTS, Device};
use crate::engine::prompt::Prompt;
use crate::engine::scheduler::{Scheduler, Sharing};
use crate::engine::stages::{Part, Stages};
use crate::engine::vision::encoder::{Encoder, Site};
use crate::engine::{EngineOptions, Model};
use crate::error::{Result, ensure};
use crate::graph::{Attention, Batch, Graph, KvSource, Mask, Node, Op, Rows, Subgraph, ValueId};
use crate::model::Tower;
use crate::{DeviceChoice, Runtime, random};

/// Token counts that reach every kernel: for prompts, for a few tokens, and for one.
const CHECKED_STEPS: [usize; 3] = [17, 3, 1];

/// Checks every op of `model` as `options` would run it, after `depth` tokens of context, and stops at the first
/// that is wrong. Kernels are not self-tested or replaced first.
pub async fn verify(model: &Model, options: &EngineOptions, depth: usize) -> Result<Diagnosis> {
    if !options.is_spread() {
        return verify_on(options.open_device(&Runtime::new(), model).await?, model, options, depth).await;
    }
    trace(
        Stages::spread(&Runtime::new(), model, &with_room(model, options, depth), false).await?,
        model,
        options,
        depth,
    )
    .await
}

pub(super) async fn verify_on(
    device: Box<dyn Device>,
    model: &Model,
    options: &EngineOptions,
    depth: usize,
) -> Result<Diagnosis> {
    trace(
        Stages::load(&Runtime::new(), device, model, &with_room(model, options, depth)).await?,
        model,
        options,
        depth,
    )
    .await
}

/// The devices are not open yet, so the context has room for the steps of every kind.
fn with_room(model: &Model, options: &EngineOptions, depth: usize) -> EngineOptions {
    let checked: usize = CHECKED_STEPS.iter().chain(&CUDA_TOKEN_COUNTS).chain([&LONG_PROMPT]).sum();
    let length = depth.saturating_add(checked);
    let context = options.context.unwrap_or(length.max(options.usual_context(model)));
    EngineOptions { context: Some(context), growing: false, ..options.clone() }
}

async fn trace(
    mut stages: Stages,
    model: &Model,
    options: &EngineOptions,
    depth: usize,
) -> Result<Diagnosis> {
    let device = stages.devices().map(|device| device.details()).collect::<Vec<_>>().join("\n");
    let mut diagnosis = Diagnosis { device, passed: 0, faults: vec![] };

    let further: BTreeSet<usize> =
        stages.devices().flat_map(|device| device.further_token_counts()).collect();
    let steps: Vec<usize> = CHECKED_STEPS.into_iter().chain(further).collect();
    // An encoder remembers nothing, so each of its steps is a text of its own.
    let is_encoder = model.network().retrieval.mask == Mask::Bidirectional;
    let length = if is_encoder { 1 } else { depth.saturating_add(steps.iter().sum()) };
    ensure!(
        length <= stages.capacity.context,
        InvalidRequest[Context, Depth],
        "the check needs {length} tokens of context. Raise the context, or lower the depth"
    );

    let mut past = Past::default();
    let mut scheduler = Scheduler::new(&options.layout(model, stages.capacity, stages.pool_pages));
    if !is_encoder {
        scheduler.add(vec![], 0, Sharing::default(), ());
        scheduler.admit();
    }
    let mut tokens = (0..).map(|index| (random::draw(0, index) % model.network().vocabulary as u64) as u32);
    for (step, mut left) in [depth].into_iter().chain(steps).enumerate() {
        if is_encoder {
            left = left.min(stages.capacity.context).min(stages.capacity.tokens);
            let mut text = Prompt::from(Vec::from_iter(tokens.by_ref().take(left)));
            text.structure.pooled = Some(0..left);
            scheduler.remove(|()| true);
            scheduler.add(model.schedulable(text), 0, Sharing::default(), ());
        } else {
            let sequence = &mut scheduler.running[0];
            sequence.tokens.extend(tokens.by_ref().take(left));
            sequence.wanted = sequence.tokens.len().saturating_sub(1);
        }
        while left > 0 {
            let next = scheduler.schedule(left);
            let mut boundary = vec![];
            for part in &mut stages.parts {
                let mut trace =
                    Trace { part, batch: &next.batch, past: &mut past, checking: step > 0 || is_encoder };
                boundary = trace.run(boundary, &mut diagnosis).await?;
                if !diagnosis.faults.is_empty() {
                    return Ok(diagnosis);
                }
            }
            scheduler.commit(&next);
            left -= next.batch.tokens.len();
        }
    }
    if let Some(tower) = model.tower() {
        let device =
            stages.parts.iter().rev().find_map(|part| part.device.choice()).unwrap_or(DeviceChoice::Cpu);
        drop(stages);
        let site = Site {
            runtime: Runtime::new(),
            device,
            threads: options.threads,
            gpu_memory: None,
            self_test: false,
        };
        trace_tower(&site, tower, &mut diagnosis).await?;
    }
    Ok(diagnosis)
}

/// On a part of a random image, as the reference would take hours over a whole one.
async fn trace_tower(site: &Site, tower: &Tower, diagnosis: &mut Diagnosis) -> Result<()> {
    let patches = LONG_PROMPT.next_multiple_of(tower.patches_a_token());
    let mut encoder = Encoder::load(site, tower, patches).await?;
    let mut batch = Tower::batch(patches);
    batch.rotary = (0..patches as u32).map(|patch| [patch / 8, patch % 8, 0]).collect();
    let noise = |value: &ValueId| {
        let length = batch.length(tower.encoder.shape(*value)) as u64;
        (0..length).map(|index| (random::draw(1, index) % 255) as f32 / 127.0 - 1.0).collect()
    };
    let mut values: Vec<Vec<f32>> = tower.encoder.inputs.iter().map(noise).collect();
    for (index, part) in encoder.parts.iter_mut().enumerate() {
        if index > 0 {
            values = values.into_iter().map(|features| tower.merged(features)).collect();
            batch = Tower::batch(patches / tower.patches_a_token());
        }
        values = Trace { part, batch: &batch, past: &mut Past::default(), checking: true }
            .run(values, diagnosis)
            .await?;
        if let Some(fault) = diagnosis.faults.last_mut() {
            fault.insert_str(0, "the tower's ");
            break;
        }
    }
    Ok(())
}

struct Trace<'a> {
    part: &'a mut Part,
    batch: &'a Batch,
    past: &'a mut Past,
    /// While the context fills, the reference only keeps its caches and states in step.
    checking: bool,
}

impl Trace<'_> {
    /// Gives the stage's outputs.
    async fn run(&mut self, inputs: Vec<Vec<f32>>, diagnosis: &mut Diagnosis) -> Result<Vec<Vec<f32>>> {
        let graph = &self.part.graph;
        let batch = self.batch;
        let mut values = vec![vec![]; graph.shapes.len()];
        graph.inputs.iter().zip(&inputs).for_each(|(value, input)| values[value.0].clone_from(input));
        let mut wanted = vec![self.checking; graph.shapes.len()];
        let remembered =
            graph.nodes.iter().filter(|node| node.op.has_effect()).flat_map(|node| node.op.inputs());
        remembered.chain(graph.outputs.iter().copied()).for_each(|value| wanted[value.0] = true);

        for (index, node) in graph.nodes.iter().enumerate() {
            let read = Some(node.output).filter(|&value| wanted[value.0] && graph.width(value) > 0);
            let subgraph = Subgraph::traced(index..index + 1, read.into_iter().collect());
            values[node.output.0] =
                self.part.stage.run(batch, &inputs, &subgraph).await?.pop().unwrap_or_default();
            if !self.checking && !node.op.has_effect() {
                continue;
            }
            let device = self.part.device_for(index, batch);
            let mut evaluate =
                |rounding| Operands { graph, batch, values: &values, rounding }.evaluate(node, self.past);
            let roundings = roundings(node, batch, device);
            let expected = evaluate(roundings[0])?;
            if !self.checking || expected.is_empty() {
                continue;
            }
            let mut finding = compare(graph, node, &values, &expected, device);
            if let Some(&other) = roundings.get(1).filter(|_| finding.is_some()) {
                finding = compare(graph, node, &values, &evaluate(other)?, device).and(finding);
            }
            match finding {
                None => diagnosis.passed += 1,
                Some(finding) => {
                    diagnosis.faults.push(self.describe(index, &finding));
                    return Ok(vec![]);
                }
            }
        }
        Ok(graph.outputs.iter().map(|value| std::mem::take(&mut values[value.0])).collect())
    }

    fn describe(&self, index: usize, finding: &str) -> String {
        let graph = &self.part.graph;
        let span = &self.batch.spans[0];
        let node = &graph.nodes[index];
        let shape = graph.shape(node.output);
        let place = if shape.rows == Rows::Outputs {
            "the output head".into()
        } else {
            format!("layer {}", node.layer)
        };
        let mut kernels = self.part.stage.kernels(self.batch, index);
        // A cache cannot be read back, so a fault in its write shows here.
        if let Op::Attention(Attention { source: KvSource::Cache(cache), .. }) = node.op {
            let writes = |node: &Node| node.op.written_cache() == Some(cache);
            kernels.extend(
                graph
                    .nodes
                    .iter()
                    .position(writes)
                    .into_iter()
                    .flat_map(|write| self.part.stage.kernels(self.batch, write)),
            );
        }
        format!(
            "{place}, {}\n  device: {}\n  kernel: {}\n  shape:  {} x {}, at positions {} to {}\n  error:  {finding}",
            node.op,
            self.part.device_for(index, self.batch).name(),
            kernels.join("\n          "),
            self.batch.count(shape.rows),
            shape.width,
            span.start,
            span.end() - 1
        )
    }
}

/// The ways in which the device may have rounded a node's inputs, the likelier first. Rounding to f16 is within the
/// tolerance by itself.
fn roundings(node: &Node, batch: &Batch, device: &dyn Device) -> &'static [Rounding] {
    if !device.rounds_inputs() || node.op.multiplied().iter().all(|weight| weight.format.is_dense()) {
        &[Rounding::None]
    } else if device.rounds_to_halves() && batch.tokens.len() >= CHECKED_STEPS[0] {
        &[Rounding::None, Rounding::Bytes]
    } else {
        &[Rounding::Bytes, Rounding::None]
    }
}

/// What is wrong with the node's output, if anything.
fn compare(
    graph: &Graph,
    node: &Node,
    values: &[Vec<f32>],
    expected: &[f32],
    device: &dyn Device,
) -> Option<String> {
    if expected.iter().any(|value| !value.is_finite()) {
        let cause = match node.op {
            Op::Attention(_) => "a key or value overflows f16, in which the cache is kept",
            _ => "the weights are damaged, or a value overflows f32",
        };
        return Some(format!("the reference also gives NaN or infinity, so the model is at fault: {cause}"));
    }
    let (tolerance, residual) = match &node.op {
        Op::MatMul(product) => {
            let quantized = product.weights.iter().any(|weight| !weight.format.is_dense());
            let is_rounded = quantized && device.rounds_inputs() || device.rounds_to_halves();
            (if is_rounded { 0.01 } else { 2e-3 }, product.residual)
        }
        Op::RmsNorm { residual, .. } => (2e-3, *residual),
        // Devices round keys to f16 in either direction.
        Op::Attention(_) => (0.03, None),
        _ => (2e-3, None),
    };
    // Indices would drown the values beside them.
    let width = graph.width(node.output);
    let actual = &values[node.output.0];
    let run = if matches!(node.op, Op::TopK { .. } | Op::Route(_) | Op::ChooseKeys(_)) { 1 } else { width };
    (0..expected.len()).step_by(run).find_map(|start| {
        let length = |value: &dyn Fn(usize) -> f32| (start..start + run).map(|at| f64::from(value(at)).powi(2)).sum::<f64>().sqrt();
        // A large residual would hide the error of what is added to it, but for its own rounding.
        let own = length(&|at| expected[at] - residual.map_or(0.0, |residual| values[residual.0][at]));
        let error = length(&|at| actual[at] - expected[at]) / (own + 1e-3 * length(&|at| expected[at])).max(1e-30);
        if error <= tolerance {
            return None;
        }
        let difference = |at: &usize| (actual[*at] - expected[*at]).abs();
        let worst = (start..start + run).max_by(|a, b| difference(a).total_cmp(&difference(b)))?;
        Some(format!(
            "{error:.1e} of the result, where {tolerance:.0e} is allowed; row {}, column {} is {} instead of {}",
            worst / width,
            worst % width,
            actual[worst],
            expected[worst]
        ))
    })
}
