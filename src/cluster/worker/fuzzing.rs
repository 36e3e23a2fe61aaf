//! The fuzz target for what a worker is sent. The first byte says whether a step or a call follows.

use std::cell::RefCell;
use std::sync::Arc;

use pollster::block_on;

use super::loaded::{self, Loaded};
use super::weights;
use crate::Result;
use crate::backend::cpu;
use crate::cluster::manifest::Manifest;
use crate::cluster::payloads::{self, Call, Load, Step};
use crate::format::{Checkpoint, Tensor};
use crate::fuzzing::{MODEL, Target, fixture};
use crate::graph::{Batch, Capacity, Place, Span, Store};
use crate::model::{self, Description, Network};

pub(crate) const WORKER_TARGET: Target = Target { run: |bytes| run(bytes).is_ok(), seeds };

const CAPACITY: Capacity = Capacity {
    tokens: 12,
    outputs: 2,
    sequences: 2,
    context: 64,
    pool: 128,
    rolls_back: true,
    overlaps: false,
};

thread_local! {
    static CLIENT: RefCell<(Network, Loaded)> = {
        let (network, _) = open();
        let (_, plan) = loaded::plan(&network, &whole(&network)).expect("a sound load");
        let stage = block_on(cpu::open(Some(1)).load(plan.clone())).expect("a tiny model");
        let loaded = Loaded::new(plan, stage, network.vocabulary);
        RefCell::new((network, loaded))
    };
}

fn open() -> (Network, Description) {
    let checkpoint = Checkpoint::open(&fixture(MODEL)).expect("a fixture");
    let build = || model::build(&checkpoint, None).expect("a fixture");
    (build(), Description::new(build(), &checkpoint, None))
}

fn whole(network: &Network) -> Load {
    Load {
        layers: 0..network.layers + 1,
        capacity: CAPACITY,
        quantized_cache: [false, true],
        self_test: false,
        fingerprint: [0; 32],
    }
}

fn run(bytes: &[u8]) -> Result<()> {
    let (kind, payload) = bytes.split_first().unwrap_or((&0, &[]));
    CLIENT.with_borrow_mut(|(network, loaded)| {
        if *kind == 0 {
            return loaded.run(&payloads::decode(&payload.into())?, || {}).map(drop);
        }
        match payloads::decode(&payload.into())? {
            Call::Offer(manifest) => build(manifest).map(drop),
            Call::Load(load) => {
                loaded::plan(network, &load).map(|(_, plan)| _ = cpu::open(Some(1)).estimate(&plan).total())
            }
            Call::Save(place) => loaded.save(place).map(drop),
            Call::Restore(place, saved) => loaded.restore(place, &saved),
            Call::Kernels(batch, node) => loaded.kernels(&batch, node).map(drop),
            _ => Ok(()),
        }
    })
}

/// As if the small tensors had been sent, as zeros.
fn build(manifest: Manifest) -> Result<Network> {
    let zeros = Arc::new(vec![0; 1 << 14]);
    let sent = |tensor: Tensor| {
        if tensor.size() > 1 << 14 { tensor } else { Tensor { storage: zeros.clone(), ..tensor } }
    };
    let tensors = manifest
        .tensors
        .into_iter()
        .map(|listed| weights::absent(listed).map(sent))
        .collect::<Result<_>>()?;
    let checkpoint = Checkpoint::new(manifest.dialect, manifest.metadata, tensors)?;
    model::build(&checkpoint, manifest.quantization.as_deref().map(str::parse).transpose()?)
}

fn seeds() -> Vec<Vec<u8>> {
    let (network, description) = open();
    let (_, plan) = loaded::plan(&network, &whole(&network)).expect("a sound load");
    let span = |rows, slot: usize| Span {
        rows,
        slot,
        pages: vec![vec![slot as u32]; plan.pages.len()],
        ..Span::default()
    };
    let batch = Batch {
        tokens: (0..11).collect(),
        spans: vec![span(0..10, 0), span(10..11, 1)],
        outputs: vec![9, 10],
        ..Batch::default()
    };
    let route = vec![plan.graph.whole()];
    let place = Place { store: Store::States, index: 1 };
    let saved = CLIENT.with_borrow_mut(|(_, loaded)| loaded.save(place)).expect("a slot");
    let calls = [
        Call::Offer(description.manifest(&network.graph).expect("a fixture")),
        Call::Load(whole(&network)),
        Call::Save(Place { store: Store::Pages(0), index: 0 }),
        Call::Restore(place, saved.into()),
        Call::Kernels(batch.clone(), 3),
    ];
    let step = payloads::encode(&(0u8, Step { batch, inputs: vec![], route }));
    calls.iter().map(|call| payloads::encode(&(1u8, call))).chain([step]).collect()
}
