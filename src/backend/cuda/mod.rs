//! The CUDA back end: the kernels of shaders/cuda, compiled by NVRTC when they are first needed.

mod compiler;
mod context;
mod driver;
mod kernel;
mod launches;
mod resident;
mod stage;
mod step;
#[cfg(test)]
pub(crate) mod tests;

use std::rc::Rc;

use web_time::Instant;

use self::context::Context;
use self::kernel::{FORMATS, Source, fields};
use super::{Device, DeviceChoice, Pending, Stage, host, wgpu};
use crate::error::{ErrorKind, Result, error, human_bytes};
use crate::graph::{Activation, Graph, MatMul, Memory, Op, Plan, Unary};

/// Left free for kernels, graphs and the driver's rounding.
const RESERVED_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub(crate) struct Cuda(Rc<Context>);

impl Cuda {
    pub fn open(number: usize) -> Result<Self> {
        Ok(Self(Rc::new(Context::open(number)?)))
    }

    fn measure_bandwidth(&self) -> Result<f64> {
        /// Larger than any GPU's cache.
        const BYTES: usize = 512 << 20;
        // Not zeros, which some GPUs compress.
        let noise: Vec<u32> =
            (0..1u32 << 20).map(|index| index.wrapping_mul(0x9e37_79b9).rotate_left(index)).collect();
        let input = self.0.allocate(BYTES)?;
        let output = self.0.allocate(4)?;
        (0..BYTES).step_by(size_of_val(&noise[..])).try_for_each(|offset| input.write(offset, &noise))?;
        let blocks = BYTES / (256 * Source::Bandwidth.threads());
        let launch =
            Source::Bandwidth.launch("bandwidth", [blocks, 1, 1], fields![input.at(0), output.at(0)]);
        let mut best: f64 = 0.0;
        for _ in 0..3 {
            self.0.card.wait()?;
            let started = Instant::now();
            (0..4).try_for_each(|_| self.0.launch(&launch))?;
            self.0.card.wait()?;
            best = best.max(4.0 * BYTES as f64 / started.elapsed().as_secs_f64());
        }
        Ok(best)
    }
}

impl Device for Cuda {
    fn name(&self) -> String {
        format!("cuda ({})", self.0.card.name)
    }

    fn choice(&self) -> Option<DeviceChoice> {
        Some(DeviceChoice::Cuda(self.0.card.number()))
    }

    fn share(&self) -> Option<Box<dyn Device>> {
        Some(Box::new(self.clone()))
    }

    fn details(&self) -> String {
        let card = &self.0.card;
        let compiler = &self.0.compiler;
        format!(
            "{}\n  card:     sm_{}, {} multiprocessors\n  driver:   CUDA {}\n  compiler: {compiler}",
            self.name(),
            card.architecture,
            card.multiprocessors,
            card.driver_version()
        )
    }

    /// wgpu's adapter of the same number, which is the same card unless there are GPUs of several kinds.
    fn baseline(&self) -> Pending<'_, Box<dyn Device>> {
        Box::pin(async {
            let gpu = wgpu::Gpu::open(self.0.card.number(), wgpu::Restrictions::default()).await?;
            Ok(Box::new(gpu) as Box<dyn Device>)
        })
    }

    fn lacks(&self, graph: &Graph) -> Option<String> {
        graph.nodes.iter().find_map(|node| match &node.op {
            Op::MatMul(product) if product.weights.iter().any(|weight| weight.scales.is_some()) => {
                Some("weights with a scale beside them".into())
            }
            Op::MatMul(MatMul { activation: Some(Activation::ReluSquared), .. }) => {
                Some("squared ReLU".into())
            }
            Op::MatMul(product) => {
                let other = product.weights.iter().find(|weight| !FORMATS.contains(&weight.format));
                other.map(|weight| format!("{} weights", weight.format.name()))
            }
            Op::Attention(op) if op.query.size > 1024 => Some(format!("heads of {}", op.query.size)),
            Op::Attention(op) if graph.attended(op).sizes != [op.query.size; 2] => {
                Some("keys and values of different sizes".into())
            }
            Op::GatedDelta(op) if op.shape.key_size > 256 => {
                Some(format!("recurrent keys of {}", op.shape.key_size))
            }
            Op::Attention(op) if op.scores.soft_cap.is_some() => Some("capped scores".into()),
            Op::KvWrite { cache, .. } if graph.cache(*cache).values_in_keys => {
                Some("latent or sparse attention".into())
            }
            Op::Gather(op) if op.ngrams.is_some() => Some("hashed n-grams".into()),
            Op::Route(op) if op.sigmoid.is_some() => Some("routing by sigmoids".into()),
            Op::CausalConv(op) if op.bias.is_some() || !op.is_activated => Some("this convolution".into()),
            Op::Glu { gate, up, .. } if ![1, graph.width(*up)].contains(&graph.width(*gate)) => {
                Some("a gate for each head".into())
            }
            Op::RmsNorm { run: Some(_), .. } => Some("grouped norms".into()),
            Op::Join(_)
            | Op::Sum { .. }
            | Op::ChooseKeys(_)
            | Op::StateSpace(_)
            | Op::Unary { function: Unary::ReluSquared | Unary::SignedRoot, .. } => {
                Some(format!("the op `{}`", node.op))
            }
            Op::TopK { k, .. } if *k > launches::RANKED_A_PART / 2 => Some(format!("the top {k} tokens")),
            _ => None,
        })
    }

    fn further_token_counts(&self) -> Vec<usize> {
        super::CUDA_TOKEN_COUNTS.into()
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn rounds_inputs(&self) -> bool {
        true
    }

    fn rounds_to_halves(&self) -> bool {
        true
    }

    fn free_memory(&self) -> Option<u64> {
        self.0.card.free_bytes().map(|free| free.saturating_sub(RESERVED_BYTES))
    }

    /// A failed allocation leaves CUDA as it was.
    fn after_running_out(&self) -> Pending<'_, Option<Box<dyn Device>>> {
        Box::pin(async { Ok(self.0.ran_out.take().then(|| Box::new(self.clone()) as Box<dyn Device>)) })
    }

    fn estimate(&self, plan: &Plan) -> Memory {
        resident::estimate(plan)
    }

    fn check_limits(&self, plan: &Plan) -> Result<()> {
        self.lacks(&plan.graph).map_or(Ok(()), |lack| {
            Err(error!(Unsupported[Wgpu], "CUDA has no kernel for {lack}. Use the GPU without CUDA"))
        })
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        Box::pin(async move {
            self.check_limits(&plan)?;
            let needed = self.estimate(&plan);
            match stage::CudaStage::load(self.0.clone(), plan) {
                Ok(stage) => Ok(Box::new(stage) as Box<dyn Stage>),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.0.ran_out.set(true);
                    let free = human_bytes(self.0.card.free_bytes().unwrap_or(0));
                    let finding = format!("{} has {free} free", self.0.card.name);
                    Err(host::too_little_gpu_memory(needed, &finding))
                }
                Err(error) => Err(error),
            }
        })
    }

    fn bandwidth(&self) -> Pending<'_, f64> {
        Box::pin(async { self.measure_bandwidth() })
    }
}
