//! A tower on a device.

use std::cell::Cell;
use std::rc::Rc;

use super::{Rows, Tile};
use crate::backend::Device;
use crate::backend::pause::pause;
use crate::engine::stages::Part;
use crate::error::{ErrorKind, Result, ensure, error, human_bytes};
use crate::graph::{Batch, Capacity, Graph, Memory, Plan, Subgraph};
use crate::model::Tower;
use crate::{DeviceChoice, Runtime};

/// Where a tower should run.
#[derive(Clone)]
pub(crate) struct Site {
    pub runtime: Runtime,
    pub device: DeviceChoice,
    pub threads: Option<usize>,
    pub gpu_memory: Option<u64>,
    pub self_test: bool,
}

pub(crate) struct Encoder {
    /// The tower's two graphs.
    pub parts: Vec<Part>,
    /// The most of a tile.
    pub patches: usize,
}

impl Tower {
    /// Its two graphs, each with room for a tile of so many patches.
    fn sized(&self, patches: usize) -> [(&Graph, Capacity); 2] {
        let capacity = |tokens| Capacity {
            tokens,
            outputs: 1,
            sequences: 1,
            context: tokens,
            pool: tokens,
            ..Capacity::default()
        };
        [
            (&self.encoder, capacity(patches)),
            (&self.projector, capacity(patches.div_ceil(self.patches_a_token()))),
        ]
    }

    fn plans(&self, patches: usize) -> [Plan; 2] {
        self.sized(patches).map(|(graph, capacity)| Plan::new(graph.clone().fused(), capacity))
    }

    /// What it needs for its largest tile.
    pub(crate) fn memory(&self) -> Memory {
        self.plans(self.most_patches()).iter().map(Plan::memory).sum()
    }
}

impl Encoder {
    /// On the site's device if that has room beside the model, and otherwise on the CPU.
    pub async fn load(site: &Site, tower: &Tower, patches: usize) -> Result<Self> {
        match Self::load_on(site.device, site, tower, patches).await {
            Err(error)
                if site.device != DeviceChoice::Cpu
                    && matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Unsupported) =>
            {
                tracing::warn!("images are encoded on the CPU, because {error}");
                Self::load_on(DeviceChoice::Cpu, site, tower, patches).await
            }
            outcome => outcome,
        }
    }

    async fn load_on(choice: DeviceChoice, site: &Site, tower: &Tower, patches: usize) -> Result<Self> {
        let runtime = &site.runtime;
        let mut device = runtime.open(choice, site.threads, &tower.encoder).await?;
        let plans = tower.plans(patches);
        let needed = plans.iter().map(|plan| device.estimate(plan).total()).sum();
        ensure!(
            needed <= runtime.left(),
            OutOfMemory[Memory, ImageTokens],
            "the tower needs {} for this image, and the limit on all models' memory leaves {}. Raise it, or allow an \
             image fewer tokens",
            human_bytes(needed),
            human_bytes(runtime.left())
        );
        let largest =
            plans.iter().flat_map(|plan| &plan.buffers).max().map_or(0, |&floats| 4 * floats as u64);
        ensure!(
            needed <= runtime.room(&*device, site.gpu_memory) && largest <= device.value_limit(),
            OutOfMemory[ImageTokens],
            "{} has no room for the {} that the tower needs for this image",
            device.name(),
            human_bytes(needed)
        );
        for (graph, capacity) in tower.sized(patches).into_iter().filter(|_| site.self_test) {
            device = runtime.proven(device, graph, capacity, site.threads).await;
        }
        let device: Rc<dyn Device> = device.into();
        let mut parts = vec![];
        for plan in plans {
            device.check_limits(&plan)?;
            let reservation = runtime.reserve(&*device, device.estimate(&plan));
            parts.push(Part::load(device.clone(), plan, reservation).await?);
        }
        Ok(Self { parts, patches })
    }

    /// It is pending after every few ops, and gives up there once `is_wanted` is false.
    pub(super) async fn encode(&mut self, tile: &Tile, is_wanted: &Cell<bool>) -> Result<Rows> {
        let tower = &tile.tower;
        let (batch, inputs) = tower.inputs(&tile.pixels)?;
        let features = run(&mut self.parts[0], &batch, &inputs, is_wanted).await?;
        let merged: Vec<_> = features.into_iter().map(|features| tower.merged(features)).collect();
        let mut outputs = run(&mut self.parts[1], &Tower::batch(tile.tokens()), &merged, is_wanted).await?;
        ensure!(
            outputs.iter().flatten().all(|value| value.is_finite()),
            NotFinite,
            "the tower computed NaN or infinity for an image. Run `sconce verify` to find the op, or use another projector"
        );
        let embeddings = outputs.remove(0);
        let width = tower.width();
        let additions = (0..tile.tokens())
            .flat_map(|token| outputs.iter().flat_map(move |own| &own[token * width..][..width]));
        Ok(Rows { embeddings, additions: additions.copied().collect() })
    }
}

/// An op at a time. A GPU takes a layer at a time, as it idles whenever the host looks.
async fn run(
    part: &mut Part,
    batch: &Batch,
    inputs: &[Vec<f32>],
    is_wanted: &Cell<bool>,
) -> Result<Vec<Vec<f32>>> {
    let Part { graph, device, stage, .. } = part;
    let mut outputs = vec![];
    let mut start = 0;
    for nodes in graph.nodes.chunk_by(|a, b| device.is_gpu() && a.layer == b.layer) {
        pause().await;
        if !is_wanted.get() {
            return Err(error!(Cancelled, "no request waits for the image"));
        }
        let end = start + nodes.len();
        let read = if end == graph.nodes.len() { graph.outputs.clone() } else { vec![] };
        outputs = stage.run(batch, inputs, &Subgraph::traced(start..end, read)).await?;
        start = end;
    }
    Ok(outputs)
}
