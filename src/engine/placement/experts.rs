//! Which experts stay on the host, and which steps stream them through the GPU.

use std::rc::Rc;

use super::{Placement, Placer, Split, largest};
use crate::Result;
use crate::backend::Device;
use crate::graph::{Matrix, Memory, Plan};

/// The multiply-adds that the CPU does while one byte goes to the GPU. Eight desktop cores do some 400 G a second. One
/// of them fills staging buffers at some 8 GB/s, and PCIe 3.0 x16 or 4.0 x8 carries 12. It is neither measured nor scaled
/// by the threads, as the two devices round differently, and results must depend on neither.
const PRODUCTS_A_BYTE: u64 = 50;

/// The CPU's part of the last plan.
pub(in crate::engine) struct HostExperts {
    pub device: Rc<dyn Device>,
    pub plan: Plan,
    /// Of the second copy of the weights, from which they are streamed.
    streamed_bytes: u64,
}

impl HostExperts {
    pub fn memory(&self) -> Memory {
        let mut memory = self.device.estimate(&self.plan);
        memory.weights += self.streamed_bytes;
        memory
    }
}

/// The fewest tokens whose products take the CPU as long as the upload would. That sends every expert, and a token
/// meets only those that it chose.
fn least_streamed_tokens(plan: &Plan) -> usize {
    let mut bytes = 0;
    let mut products_a_token = 0;
    for (node, op) in plan.hosted_products() {
        let choices = plan.graph.shape(plan.graph.nodes[node].output).rows.per_token();
        bytes += op.weights.iter().map(Matrix::size).sum::<u64>();
        products_a_token += (choices * op.stacked_rows()) as u64 * op.weights[0].columns as u64;
    }
    (PRODUCTS_A_BYTE * bytes).div_ceil(products_a_token) as usize
}

impl Placer<'_> {
    /// Takes the split's experts out of the last plan.
    pub(super) fn host_experts(&self, placement: &mut Placement, split: Split) {
        let Some((gpu, plan)) = placement.plans.last_mut().filter(|(device, _)| device.is_gpu()) else {
            return;
        };
        plan.hosted.blocks = plan.graph.expert_blocks(split.cpu_expert_layers);
        if plan.hosted.blocks.is_empty() {
            return;
        }
        let may_stream =
            split.streams && gpu.streams() && self.options.stream_experts && !self.options.deterministic;
        let least = least_streamed_tokens(plan);
        plan.hosted.streams_from = (may_stream && least <= plan.capacity.tokens).then_some(least);
        let own = plan.for_host();
        let streamed_bytes = plan.hosted.streams_from.map_or(0, |_| own.memory().weights);
        placement.experts = Some(HostExperts { device: self.host(), plan: own, streamed_bytes });
    }

    /// Moves as little to the CPU as `fits_the_gpu` takes: the experts of the first layers, and only after all of those,
    /// whole layers. It keeps room for streaming if the result `fits` the host too.
    pub(super) fn shed(
        &self,
        fits_the_gpu: impl Fn(Split) -> Result<bool>,
        fits: impl Fn(Split) -> Result<bool>,
    ) -> Result<Split> {
        let mut split = self.wanted().1;
        let layers = split.gpu_layers;
        if fits_the_gpu(split)? {
            return Ok(split);
        }
        let has_experts = !self.model.network().graph.expert_blocks(layers).is_empty();
        if has_experts && self.options.named_cpu_expert_layers().is_none() {
            let fewest = |streams| {
                let keeping = |kept| Split { cpu_expert_layers: layers - kept, streams, ..split };
                largest(layers - 1, |kept| fits_the_gpu(keeping(kept))).map(keeping)
            };
            let streaming = fewest(true)?;
            if fits(streaming)? {
                return Ok(streaming);
            }
            split = fewest(false)?;
        }
        let with = |gpu_layers| Split { gpu_layers, ..split };
        largest(layers, |layers| fits_the_gpu(with(layers))).map(with)
    }
}

impl Placement {
    /// See [`Fit::cpu_expert_layers`](super::Fit::cpu_expert_layers).
    pub(super) fn cpu_expert_layers(&self) -> usize {
        self.experts.as_ref().map_or(0, |experts| experts.plan.graph.layer_range().end)
    }

    pub(super) fn streams_from(&self) -> Option<usize> {
        self.plans.last().and_then(|(_, plan)| plan.hosted.streams_from)
    }
}
