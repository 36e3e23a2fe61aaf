//! One engine's layers on a worker: a thread, a device and a stage. Nothing is shared with other engines but the cache.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use pollster::block_on;
use serde_bytes::ByteBuf;
use zenoh::bytes::ZBytes;
use zenoh::query::Query;

use super::loaded::{self, Loaded};
use super::weights::Weights;
use super::{Shared, checks, reply};
use crate::backend::{Address, Counters, Device, or_fallback, self_test};
use crate::cluster::link::{Link, ensure_same_version};
use crate::cluster::payloads::{self, Answer, Call, Load, RESULT, STEP, Step, Traits, fingerprint, key_of};
use crate::error::{Result, ensure, error, human_bytes};

/// More than any engine has in flight.
const MOST_WAITING: usize = 4096;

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
        let (messages, inbox) = mpsc::sync_channel(MOST_WAITING);
        let pulse = Pulse::default();
        let own = pulse.clone();
        let serve = move || {
            let outcome =
                catch_unwind(AssertUnwindSafe(|| Client::join(&shared, number, own, join)?.serve(&inbox)));
            match outcome
                .unwrap_or_else(|_| Err(error!(Device, "it panicked. Its log says where; report that")))
            {
                Ok(farewell) => {
                    shared.clients().remove(&number);
                    farewell.inspect(|query| reply(query, Ok(())));
                }
                Err(cause) => shared.evict(number, cause),
            }
        };
        // As much as a main thread has, where the other commands run a device.
        let thread = std::thread::Builder::new().name("client".into()).stack_size(8 << 20).spawn(serve);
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

struct Client<'a> {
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

impl<'a> Client<'a> {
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
            Call::Save(place) => {
                reply(query, self.working().and_then(|loaded| loaded.save(place)).map(ByteBuf::from))
            }
            Call::Restore(place, saved) => {
                reply(query, self.working().and_then(|loaded| loaded.restore(place, &saved)))
            }
            Call::Kernels(batch, node) => {
                reply(query, self.loaded().and_then(|loaded| loaded.kernels(&batch, node)))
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
            further_token_counts: device.further_token_counts(),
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
        let network = self.weights()?.build()?;
        let (part, plan) = loaded::plan(&network, load)?;
        ensure!(
            fingerprint(&plan.graph) == load.fingerprint,
            Device,
            "it builds this model differently. Install one build on every machine"
        );

        let options = &self.shared.options;
        self.device = self.device.take().map(|device| block_on(or_fallback(device, &part, options.threads)));
        let needs = self.device()?.estimate(&plan).total();
        ensure!(
            options.memory.is_none_or(|most| needs <= most),
            OutOfMemory,
            "its layers need {}, more than its memory limit. Give it a smaller share of the layers",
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
        self.loaded = Some(Loaded::new(plan, stage, network.vocabulary));
        self.traits()
    }

    fn connect(&mut self, next: Address) -> Result<()> {
        let shared = Arc::downgrade(self.shared);
        let number = self.number;
        let on_loss = move || {
            _ = shared
                .upgrade()
                .map(|shared| shared.clients().get(&number).map(|handle| handle.send(Message::NextLost)))
        };
        let link = Link::open(&next.name, self.shared.credentials.as_ref(), on_loss)?;
        ensure!(link.worker == next.worker, Device, "from there, {} is another worker", next.name);
        self.next = Some((link, next));
        Ok(())
    }

    fn working(&mut self) -> Result<&mut Loaded> {
        self.pulse.set(true);
        self.loaded()
    }

    fn step(&mut self, payload: &ZBytes) -> Result<()> {
        let step = payloads::decode(payload)?;
        let pulse = self.pulse.clone();
        let values = self.loaded()?.run(&step, || pulse.set(true))?;
        pulse.set(false);
        self.device()?.rest();

        let Step { batch, mut route, .. } = step;
        self.network_bytes += payload.len() as u64;
        route.remove(0);
        if route.is_empty() {
            let result = payloads::encode(&Answer::Ok(values));
            self.network_bytes += result.len() as u64;
            return self.shared.session.publish(key_of(RESULT, self.number), result);
        }
        let (link, next) = self.next.as_ref().ok_or_else(|| checks::refusal("a step leads nowhere"))?;
        link.session
            .publish(key_of(STEP, next.client), payloads::encode(&Step { batch, inputs: values, route }))
    }
}
