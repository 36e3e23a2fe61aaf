//! A worker as an engine sees it: a device, whose stage is on another machine.

mod connection;

use std::cell::RefCell;
use std::rc::Rc;

use serde_bytes::ByteBuf;

use self::connection::{Connection, Inbox};
use super::key::Credentials;
use super::manifest::chunks;
use super::payloads::{Call, Load, Traits, VERSION, fingerprint};
use super::session;
use crate::backend::{Counters, Device, Pending, Router, Stage, Ticket, Workers};
use crate::error::{ErrorKind, Result, ensure, human_bytes};
use crate::graph::{Batch, CacheType, Memory, Place, Plan, Subgraph};
use crate::model::Description;

/// In the list of workers, all that can be found.
const DISCOVER: &str = "auto";

/// A device for each worker, or `None` for one that is missing and may be.
pub(crate) fn connect(model: &Description, workers: &Workers<'_>) -> Result<Vec<Option<Box<dyn Device>>>> {
    let credentials = Credentials::of(workers.key)?;
    let inbox = Rc::new(Inbox::new());
    let join = |name: &str| {
        let connection = Connection::open(name, credentials.as_ref(), &inbox)?;
        let traits = RefCell::new(connection.call(&Call::Join { version: VERSION.into() })?);
        Ok(Box::new(Remote {
            connection: Rc::new(connection),
            traits,
            model: model.clone(),
            self_test: workers.self_test,
        }) as Box<dyn Device>)
    };
    let mut devices = vec![];
    for name in workers.names {
        if name == DISCOVER {
            let before = devices.len();
            for addresses in session::discover()? {
                let joined = |address: &std::net::SocketAddr| {
                    join(&address.to_string())
                        .inspect_err(|error: &crate::Error| tracing::warn!("left out: {error}"))
                        .ok()
                };
                devices.extend(addresses.iter().find_map(joined).map(Some));
            }
            ensure!(
                devices.len() > before || workers.skip_missing,
                Device[Discoverable, Workers],
                "no worker was found on the local network. Start them as discoverable, or name them"
            );
            continue;
        }
        devices.push(match join(name) {
            Err(error) if workers.skip_missing && error.kind() != ErrorKind::InvalidRequest => {
                tracing::warn!("left out: {error}");
                None
            }
            joined => Some(joined?),
        });
    }
    Ok(devices)
}

struct Remote {
    connection: Rc<Connection>,
    traits: RefCell<Traits>,
    model: Description,
    self_test: bool,
}

impl Remote {
    /// Sends what the worker has neither in its own copy nor in its cache.
    fn send_weights(&self, plan: &Plan) -> Result<()> {
        let description = &self.model;
        let missing: Vec<usize> = self.connection.call(&Call::Offer(description.manifest(&plan.graph)?))?;
        let tensors: Vec<_> =
            missing.into_iter().filter_map(|index| Some((index, description.tensors.get(index)?))).collect();
        let bytes = tensors.iter().map(|(_, tensor)| tensor.size()).sum();
        // Enough for a user to wonder what takes so long.
        if bytes >= 1 << 30 {
            tracing::warn!(
                "sending {} to worker {}, which keeps them for the next time",
                human_bytes(bytes),
                self.connection.name
            );
        } else {
            tracing::info!("sending {} to worker {}", human_bytes(bytes), self.connection.name);
        }
        for (index, tensor) in tensors {
            for rows in chunks(tensor) {
                let bytes = ByteBuf::from(tensor.read_rows(rows)?);
                self.connection.call::<()>(&Call::Chunk { tensor: index, bytes })?;
            }
        }
        Ok(())
    }
}

impl Device for Remote {
    fn name(&self) -> String {
        format!("{} at {}", self.traits.borrow().name, self.connection.name)
    }

    fn details(&self) -> String {
        format!("worker {}: {}", self.connection.name, self.traits.borrow().details)
    }

    fn router(&self) -> Option<&dyn Router> {
        Some(&*self.connection)
    }

    fn rounds_inputs(&self) -> bool {
        self.traits.borrow().rounds_inputs
    }

    fn rounds_to_halves(&self) -> bool {
        self.traits.borrow().rounds_to_halves
    }

    fn further_token_counts(&self) -> Vec<usize> {
        self.traits.borrow().further_token_counts.clone()
    }

    fn value_limit(&self) -> u64 {
        self.traits.borrow().value_limit
    }

    fn free_memory(&self) -> Option<u64> {
        self.traits.borrow().free_memory
    }

    /// With room for what its back end adds, which is not known here.
    fn estimate(&self, plan: &Plan) -> Memory {
        let memory = plan.memory();
        Memory { scratch: 2 * memory.scratch, weights: memory.weights + memory.weights / 50, ..memory }
    }

    fn load(&self, plan: Plan) -> Pending<'_, Box<dyn Stage>> {
        Box::pin(async move {
            self.send_weights(&plan)?;
            let types = plan
                .graph
                .caches
                .iter()
                .find(|cache| cache.sizes[1] > 0)
                .map(|cache| cache.types)
                .unwrap_or_default();
            let load = Load {
                layers: plan.graph.layer_range(),
                capacity: plan.capacity,
                quantized_cache: types.map(|kind| kind == CacheType::Q8_0),
                self_test: self.self_test,
                fingerprint: fingerprint(&plan.graph),
            };
            let before = self.traits.replace(self.connection.call(&Call::Load(load))?).name;
            let worker = &self.connection.name;
            let now = &self.traits.borrow().name;
            if before != *now {
                tracing::warn!(
                    "worker {worker}: a kernel failed its self-test on {before}, so it uses {now}. Its log names the kernel"
                );
            }
            Ok(Box::new(RemoteStage(self.connection.clone())) as Box<dyn Stage>)
        })
    }

    fn bandwidth(&self) -> Pending<'_, f64> {
        Box::pin(async { self.connection.call(&Call::Bandwidth) })
    }
}

struct RemoteStage(Rc<Connection>);

impl Stage for RemoteStage {
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Result<Ticket> {
        let inputs = if subgraph.continues { vec![] } else { inputs.to_vec() };
        self.0.send(batch, inputs, vec![subgraph.clone()]).map(|()| Ticket::default())
    }

    fn finish(&mut self, _: Ticket) -> Pending<'_, Vec<Vec<f32>>> {
        Box::pin(async { self.0.next_result() })
    }

    fn save(&mut self, place: Place) -> Pending<'_, Vec<u8>> {
        Box::pin(async move { self.0.call(&Call::Save(place)).map(ByteBuf::into_vec) })
    }

    fn restore<'a>(&'a mut self, place: Place, saved: &'a [u8]) -> Pending<'a, ()> {
        Box::pin(async move { self.0.call(&Call::Restore(place, ByteBuf::from(saved))) })
    }

    fn start_timing(&mut self) -> Result<()> {
        Err(crate::error::error!(
            Unsupported,
            "a worker's kernels cannot be timed from here. Profile them on its machine"
        ))
    }

    fn counters(&self) -> Counters {
        self.0.call(&Call::Counters).unwrap_or_default()
    }

    fn kernels(&self, batch: &Batch, node: usize) -> Vec<String> {
        self.0.call(&Call::Kernels(batch.clone(), node)).unwrap_or_default()
    }
}
