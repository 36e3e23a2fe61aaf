//! One engine's layers on a worker: a thread, a device and a stage. Nothing is shared with other engines but the cache.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use pollster::block_on;
use serde_bytes::ByteBuf;
use zenoh::bytes::ZBytes;
use zenoh::query::Query;

use super::weights::Weights;
use super::{Shared, checks, reply};
use crate::backend::{Address, Counters, Device, Leg, Stage, self_test};
use crate::cluster::link::{Link, ensure_same_version};
use crate::cluster::payloads::{self, Answer, Call, Load, RESULT, STEP, Step, Traits, fingerprint, key_of};
use crate::error::{Result, ensure, error, human_bytes};
use crate::graph::{CacheType, Place, Plan};

/// More than any engine has in flight.
const MOST_WAITING: usize = 4096;
/// A kind of step that took less runs in one piece from then on.
const QUICK: Duration = Duration::from_millis(500);

pub(super) enum Message {
    Call(Query),
    Step(ZBytes),
    /// The engine is.
    Gone,
    /// The worker that steps go on to is.
    NextLost,
}

/// When the device last finished something, while it has work.
#[derive(Clone, Default)]
struct Pulse(Arc<Mutex<Option<Instant>>>);

impl Pulse {
    fn set(&self, is_working: bool) {
        *self.0.lock().expect("nothing panics with it") = is_working.then(Instant::now);
    }
}

pub(super) struct Handle {
    messages: mpsc::SyncSender<Message>,
    pulse: Pulse,
}

impl Handle {
    /// `join` is the engine's first call.
    pub fn spawn(shared: Arc<Shared>, number: u64, join: Query) -> Result<Self> {
        let ((messages, inbox), pulse) = (mpsc::sync_channel(MOST_WAITING), Pulse::default());
        let own = pulse.clone();
        let serve = move || {
            let outcome =
                catch_unwind(AssertUnwindSafe(|| Tenant::join(&shared, number, own, join)?.serve(&inbox)));
            match outcome
                .unwrap_or_else(|_| Err(error!(Device, "it panicked. Its log says where; report that")))
            {
                Ok(farewell) => {
                    shared.tenants().remove(&number);
                    farewell.inspect(|query| reply(query, Ok(())));
                }
                Err(cause) => shared.evict(number, cause),
            }
        };
        // As much as a main thread has, where the other commands run a device.
        let thread = std::thread::Builder::new().name("tenant".into()).stack_size(8 << 20).spawn(serve);
        thread.map_err(|cause| error!(OutOfMemory, "it cannot start a thread: {cause}. Restart it"))?;
        Ok(Self { messages, pulse })
    }

    /// Tells whether there was room for it.
    pub fn send(&self, message: Message) -> bool {
        !matches!(self.messages.try_send(message), Err(mpsc::TrySendError::Full(_)))
    }

    pub fn is_stuck(&self, patience: Duration) -> bool {
        self.pulse.0.lock().is_ok_and(|last| last.is_some_and(|last| last.elapsed() > patience))
    }
}

struct Tenant<'a> {
    shared: &'a Arc<Shared>,
    number: u64,
    pulse: Pulse,
    loaded: Option<Loaded>,
    /// Taken only while the self-test may replace it.
    device: Option<Box<dyn Device>>,
    weights: Option<Weights<'a>>,
    next: Option<(Link, Address)>,
    network_bytes: u64,
}

struct Loaded {
    plan: Plan,
    stage: Box<dyn Stage>,
    vocabulary: usize,
    /// Counts of tokens, rounded up to a power of two.
    quick: HashSet<usize>,
}

impl<'a> Tenant<'a> {
    fn join(shared: &'a Arc<Shared>, number: u64, pulse: Pulse, query: Query) -> Result<Self> {
        if let Some(Call::Join { version }) = query.payload().map(payloads::decode).transpose()? {
            ensure_same_version(&version)?;
        }
        let device = Some((shared.open_device)(&shared.options)?);
        let this =
            Self { shared, number, pulse, loaded: None, device, weights: None, next: None, network_bytes: 0 };
        reply(&query, this.traits());
        Ok(this)
    }

    /// Gives the query that asked it to leave, if one did, once the device is free.
    fn serve(mut self, inbox: &mpsc::Receiver<Message>) -> Result<Option<Query>> {
        for message in inbox {
            match message {
                Message::Step(payload) => self.step(&payload)?,
                Message::Call(query) => match payloads::decode(query.payload().unwrap_or(&ZBytes::new()))? {
                    Call::Leave => return Ok(Some(query)),
                    call => self.answer(call, &query),
                },
                Message::Gone => break,
                Message::NextLost => {
                    if let Some((_, next)) = &self.next {
                        return Err(error!(
                            Device,
                            "it has lost worker {}, which comes after it. Check that machine, and start the worker again",
                            next.name
                        ));
                    }
                }
            }
            self.pulse.set(false);
        }
        Ok(None)
    }

    fn answer(&mut self, call: Call, query: &Query) {
        match call {
            Call::Join { .. } | Call::Leave => reply(query, Err::<(), _>(checks::refusal("it joins twice"))),
            Call::Bandwidth => reply(query, self.bandwidth()),
            Call::Offer(manifest) => {
                reply(
                    query,
                    Weights::find(self.shared, manifest)
                        .map(|weights| self.weights.insert(weights).missing()),
                );
            }
            Call::Chunk { tensor, bytes } => {
                reply(query, self.weights().and_then(|weights| weights.receive(tensor, &bytes)))
            }
            Call::Load(load) => reply(query, self.load(&load)),
            Call::Forward(next) => reply(query, self.connect(next)),
            Call::Save(place) => reply(query, self.save(place).map(ByteBuf::from)),
            Call::Restore(place, saved) => reply(query, self.restore(place, &saved)),
            Call::Kernels(batch, node) => {
                let kernels = self.loaded().and_then(|loaded| {
                    checks::batch(&batch, &loaded.plan, loaded.vocabulary)?;
                    checks::leg(&Leg { nodes: node..node.saturating_add(1), read: vec![] }, &loaded.plan)?;
                    Ok(loaded.stage.kernels(&batch, node))
                });
                reply(query, kernels);
            }
            Call::Counters => {
                let network_bytes = self.network_bytes;
                reply(
                    query,
                    self.loaded().map(|loaded| Counters { network_bytes, ..loaded.stage.counters() }),
                );
            }
        }
    }

    fn device(&self) -> Result<&dyn Device> {
        self.device.as_deref().ok_or_else(|| checks::refusal("its device has failed"))
    }

    fn weights(&mut self) -> Result<&mut Weights<'a>> {
        self.weights.as_mut().ok_or_else(|| checks::refusal("no model was offered"))
    }

    fn loaded(&mut self) -> Result<&mut Loaded> {
        self.loaded.as_mut().ok_or_else(|| checks::refusal("no layers are loaded"))
    }

    fn traits(&self) -> Result<Traits> {
        let device = self.device()?;
        Ok(Traits {
            name: device.name(),
            details: device.details(),
            free_memory: self.shared.options.memory.into_iter().chain(device.free_memory()).min(),
            value_limit: device.value_limit(),
            rounds_inputs: device.rounds_inputs(),
            rounds_to_halves: device.rounds_to_halves(),
        })
    }

    fn bandwidth(&self) -> Result<f64> {
        let known = &self.shared.bandwidth;
        known
            .get()
            .copied()
            .map_or_else(|| block_on(self.device()?.bandwidth()).inspect(|&rate| _ = known.set(rate)), Ok)
    }

    fn load(&mut self, load: &Load) -> Result<Traits> {
        self.loaded = None;
        let mut network = self.weights()?.build()?;
        let types =
            load.quantized_cache.map(|quantized| if quantized { CacheType::Q8_0 } else { CacheType::F16 });
        network.graph.caches.iter_mut().for_each(|cache| cache.types = types);
        checks::load(load, network.layers)?;
        let part = network.graph.layers(load.layers.clone());
        let plan = Plan::new(part.clone().fused(), load.capacity);
        ensure!(
            fingerprint(&plan.graph) == load.fingerprint,
            Device,
            "it builds this model differently. Install one build on every machine"
        );

        let (options, needs) = (&self.shared.options, self.device()?.estimate(&plan).total());
        ensure!(
            options.memory.is_none_or(|most| needs <= most),
            OutOfMemory,
            "its layers need {}, more than its --memory. Give it a smaller share of -ts",
            human_bytes(needs)
        );
        if load.self_test
            && let Some(device) = self.device.take()
        {
            self.device =
                Some(block_on(self_test::proven_anywhere(device, &part, load.capacity, options.threads))?);
        }
        self.device()?.check_limits(&plan)?;
        let stage = block_on(self.device()?.load(plan.clone()))?;
        tracing::info!("an engine has loaded layers {:?}: {}", load.layers, human_bytes(needs));
        self.loaded = Some(Loaded { plan, stage, vocabulary: network.vocabulary, quick: HashSet::new() });
        self.traits()
    }

    fn connect(&mut self, next: Address) -> Result<()> {
        let (shared, number) = (Arc::downgrade(self.shared), self.number);
        let on_loss = move || {
            _ = shared
                .upgrade()
                .map(|shared| shared.tenants().get(&number).map(|handle| handle.send(Message::NextLost)))
        };
        let link = Link::open(&next.name, self.shared.credentials.as_ref(), on_loss)?;
        ensure!(link.worker == next.worker, Device, "from there, {} is another worker", next.name);
        self.next = Some((link, next));
        Ok(())
    }

    fn save(&mut self, place: Place) -> Result<Vec<u8>> {
        self.pulse.set(true);
        let loaded = self.loaded()?;
        checks::place(place, &loaded.plan)?;
        block_on(loaded.stage.save(place))
    }

    fn restore(&mut self, place: Place, saved: &[u8]) -> Result<()> {
        // Only the stage knows the size of a place.
        if self.save(place)?.len() != saved.len() {
            return Err(checks::refusal("a saved page or state has the wrong size"));
        }
        block_on(self.loaded()?.stage.restore(place, saved))
    }

    fn step(&mut self, payload: &ZBytes) -> Result<()> {
        let (Step { batch, inputs, mut route }, pulse) = (payloads::decode(payload)?, self.pulse.clone());
        let Loaded { plan, stage, vocabulary, quick } = self.loaded()?;
        let Some(leg) = route.first() else { return Err(checks::refusal("a step has no route")) };
        checks::batch(&batch, plan, *vocabulary)?;
        checks::leg(leg, plan)?;
        checks::inputs(&inputs, &batch, leg, plan)?;

        // Op by op, unless it is known to be quick, so that a slow device can be told from a hung one.
        let (started, kind, nodes) =
            (Instant::now(), batch.tokens.len().next_power_of_two(), leg.nodes.clone());
        let last =
            if quick.contains(&kind) { nodes.start } else { nodes.end.saturating_sub(1).max(nodes.start) };
        let mut run = |nodes, read| {
            pulse.set(true);
            stage.submit(&batch, &inputs, nodes, read)?;
            block_on(stage.finish())
        };
        (nodes.start..last).try_for_each(|node| run(node..node + 1, &[]).map(drop))?;
        let values = run(last..nodes.end, &leg.read)?;
        stage.rest();
        pulse.set(false);
        _ = if started.elapsed() < QUICK { quick.insert(kind) } else { quick.remove(&kind) };

        self.network_bytes += payload.len() as u64;
        route.remove(0);
        if route.is_empty() {
            let result = payloads::encode(&Answer::Ok(values));
            self.network_bytes += result.len() as u64;
            return self.shared.session.publish(key_of(RESULT, self.number), result);
        }
        let (link, next) = self.next.as_ref().ok_or_else(|| checks::refusal("a step leads nowhere"))?;
        link.session
            .publish(key_of(STEP, next.tenant), payloads::encode(&Step { batch, inputs: values, route }))
    }
}
