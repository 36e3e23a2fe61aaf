//! Running out of memory, and predictions beside real allocations. tests/engine/fitting.rs has the rest.

use std::cell::Cell;
use std::rc::Rc;

use pollster::block_on;

use super::{Placer, Room};
use crate::backend::reference::Reference;
use crate::backend::suite::tests::adapter;
use crate::backend::wgpu::{Gpu, Restrictions};
use crate::backend::{Device, Pending, Stage};
use crate::engine::stages::Stages;
use crate::error::ensure;
use crate::graph::Plan;
use crate::{EngineOptions, ErrorKind, Model, ModelOptions, Runtime, Synthetic};

/// A GPU that does not say how little memory it has, and is of no use once it has run out.
struct Cramped {
    bytes: u64,
    spent: Cell<bool>,
    openings: Rc<Cell<usize>>,
}

impl Device for Cramped {
    fn name(&self) -> String {
        "cramped".into()
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        Box::pin(async move {
            self.spent.set(self.spent.get() || plan.memory().total() > self.bytes);
            ensure!(!self.spent.get(), OutOfMemory, "out of memory");
            Reference::default().load(plan).await
        })
    }

    fn after_running_out(&self) -> Pending<'_, Option<Box<dyn Device>>> {
        self.openings.set(self.openings.get() + 1);
        let fresh = Self { bytes: self.bytes, spent: Cell::new(false), openings: self.openings.clone() };
        Box::pin(async { Ok(Some(Box::new(fresh) as Box<dyn Device>)) })
    }

    fn bandwidth(&self) -> Pending<'_, f64> {
        Box::pin(async { Reference::default().bandwidth().await })
    }
}

#[test]
fn running_out_of_memory_is_tried_again_with_fewer_layers() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/models/mistral/folder");
    let model = Model::open(path, &ModelOptions::default()).unwrap();
    let options = EngineOptions { context: Some(64), batch_tokens: 1, ..EngineOptions::default() };
    let whole = model.memory(&options).unwrap().total();
    let openings = Rc::new(Cell::new(0));
    let load = |bytes, options: &EngineOptions| {
        let device = Cramped { bytes, spent: Cell::new(false), openings: openings.clone() };
        let stages = block_on(Stages::load(&Runtime::new(), Box::new(device), &model, options));
        stages.map(|stages| stages.parts.iter().map(|part| part.device.is_gpu()).collect::<Vec<_>>())
    };
    assert_eq!((load(whole, &options).unwrap(), openings.get()), (vec![true], 0));
    assert_eq!((load(whole - 1, &options).unwrap(), openings.get()), (vec![false, true], 1));
    assert_eq!(load(0, &options).unwrap(), [false]);
    let insisting = EngineOptions { gpu_layers: Some(99), ..options };
    assert_eq!(load(whole - 1, &insisting).unwrap_err().kind(), ErrorKind::OutOfMemory);
}

#[test]
fn a_gpu_allocates_what_was_predicted() {
    let defaults = EngineOptions::default;
    for (name, layers, options) in [
        ("llama-3.2-1b:Q4_K_M", 1, EngineOptions { context: Some(32_768), scored_tokens: 64, ..defaults() }),
        ("llama-3.2-1b:Q4_0", 2, EngineOptions { gpu_layers: Some(1), sequences: 4, ..defaults() }),
        ("gpt-oss-20b:MXFP4", 1, EngineOptions { cpu_experts: true, ..defaults() }),
    ] {
        let Some(gpu) = adapter(block_on(Gpu::open(0, Restrictions::default()))) else { return };
        let model =
            Model::synthetic(&name.parse::<Synthetic>().unwrap().with_layers(layers).unwrap()).unwrap();
        // Only Vulkan and DirectX report their allocations.
        let Some(before) = gpu.allocated_bytes() else { return };
        let stages =
            block_on(Stages::load(&Runtime::new(), Box::new(gpu.clone()), &model, &options)).unwrap();
        assert_eq!(stages.streams_from().is_some(), options.cpu_experts);
        let on_gpu = stages.shares().filter(|share| share.device.is_gpu());
        let predicted: u64 = on_gpu.map(|share| share.memory.total()).sum();
        let allocated = gpu.allocated_bytes().unwrap() - before;
        println!("{name}: {predicted} bytes predicted, {allocated} allocated");
        assert!(predicted.abs_diff(allocated) <= allocated / 20);
    }
}

#[test]
fn gpt_oss_keeps_its_attention_on_a_small_gpu_and_fills_it() {
    const GIB: u64 = 1 << 30;
    let Some(gpu) = adapter(block_on(Gpu::open(0, Restrictions::default()))) else { return };
    let model = Model::synthetic(&"gpt-oss-20b:MXFP4".parse().unwrap()).unwrap();
    let runtime = Runtime::new();
    for growing in [false, true] {
        let options = EngineOptions { growing, ..EngineOptions::default() };
        let placer = Placer::new(&runtime, Rc::new(gpu.clone()), &model, &options);
        let room = |device, host| Room { device, host, total: u64::MAX };
        // The second host has no room for a second copy of the experts.
        for (host, streams) in [(32 * GIB, gpu.streams()), (5 * GIB, false)] {
            let room = room(8 * GIB, host);
            let placement = placer.fit(room).unwrap();
            let [(device, plan)] = &placement.plans[..] else { panic!("whole layers have moved") };
            assert!(device.is_gpu() && plan.graph.attentions().count() == 24);
            assert!((8 * GIB / 10 * 9..=8 * GIB).contains(&placer.needs(&placement)));
            assert_eq!((placement.capacity.tokens, placement.streams_from().is_some()), (512, streams));
            let words = format!("the experts of the first {} of 24 layers", placement.cpu_expert_layers());
            assert!(placer.notice(&placement, room).unwrap().contains(&words));
        }
        let placement = placer.fit(room(GIB, 32 * GIB)).unwrap();
        assert!((1..24).contains(&placement.gpu_layers) && placement.cpu_expert_layers() == 24);
        assert!(placer.notice(&placement, room(GIB, 0)).unwrap().contains("layers without their experts"));
    }
}
