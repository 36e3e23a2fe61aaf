//! What engines share: open devices, with their threads and pipelines, and a ledger of the memory on each.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::Result;
use crate::backend::{Device, DeviceChoice, Workers, cpu, or_fallback, self_test};
use crate::graph::{Capacity, Graph, Memory};
use crate::model::Description;

/// The devices of several engines. See [`crate::Engine::with_runtime`].
///
/// Its engines share a GPU's compiled kernels and the CPU's threads, and a limit on a GPU's memory holds for all of them
/// together. Like them, it stays on the thread that made it. Cloning it is cheap, and gives the same runtime.
#[derive(Clone, Default)]
pub struct Runtime(Rc<Shared>);

#[derive(Default)]
struct Shared {
    devices: RefCell<HashMap<Key, Box<dyn Device>>>,
    /// One entry for each stage, from the start of its load.
    ledger: RefCell<Vec<Entry>>,
    /// On the whole ledger.
    limit: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
struct Entry {
    device: DeviceChoice,
    memory: Memory,
    /// Whether the system may still count its memory as free.
    is_loading: bool,
}

/// A device, and for the CPU the threads that were asked for.
type Key = (DeviceChoice, Option<usize>);

fn key(device: DeviceChoice, threads: Option<usize>) -> Key {
    (device, threads.filter(|_| device == DeviceChoice::Cpu))
}

/// An entry of the ledger, which goes when this does.
pub(crate) struct Reservation {
    runtime: Runtime,
    entry: Entry,
}

impl Reservation {
    /// Records what a stage holds, once it has loaded or been resized.
    pub fn settle(&mut self, memory: Memory) {
        self.remove();
        self.entry = Entry { memory, is_loading: false, ..self.entry };
        self.runtime.0.ledger.borrow_mut().push(self.entry);
    }

    fn remove(&self) {
        let mut ledger = self.runtime.0.ledger.borrow_mut();
        let index = ledger.iter().position(|entry| *entry == self.entry).expect("entered when it was made");
        ledger.swap_remove(index);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.remove();
    }
}

impl Runtime {
    /// It opens a device when an engine first needs it.
    pub fn new() -> Self {
        Self::default()
    }

    /// A runtime whose engines together hold at most so many bytes, on all devices of this machine.
    pub fn with_limit(bytes: u64) -> Self {
        Self(Rc::new(Shared { limit: Some(bytes), ..Shared::default() }))
    }

    /// What its engines hold on a device, with those that are loading. [`DeviceChoice::Auto`] gives the sum of all on
    /// this machine.
    pub fn memory(&self, device: DeviceChoice) -> Memory {
        let ledger = self.0.ledger.borrow();
        let own = ledger.iter().filter(|entry| device == DeviceChoice::Auto || entry.device == device);
        own.map(|entry| entry.memory).sum()
    }

    /// Enters a load. `None` for a worker's memory, which that keeps count of itself.
    pub(crate) fn reserve(&self, device: &dyn Device, memory: Memory) -> Option<Reservation> {
        let entry = Entry { device: device.choice()?, memory, is_loading: true };
        self.0.ledger.borrow_mut().push(entry);
        Some(Reservation { runtime: self.clone(), entry })
    }

    pub(crate) fn limit(&self) -> u64 {
        self.0.limit.unwrap_or(u64::MAX)
    }

    /// What is left of its limit.
    pub(crate) fn left(&self) -> u64 {
        self.0.limit.map_or(u64::MAX, |limit| limit.saturating_sub(self.memory(DeviceChoice::Auto).total()))
    }

    /// The bytes that a further load may take of one device, where all on a GPU together may have `gpu_memory`.
    pub(crate) fn room(&self, device: &dyn Device, gpu_memory: Option<u64>) -> u64 {
        let ledger = self.0.ledger.borrow();
        let loading = ledger.iter().filter(|entry| entry.is_loading && Some(entry.device) == device.choice());
        let promised = loading.map(|entry| entry.memory.total()).sum();
        let free = device.free_memory().map_or(u64::MAX, |free| free.saturating_sub(promised));
        self.allowance(device, gpu_memory).min(free)
    }

    /// What is left of `gpu_memory`, whatever the driver says is free.
    pub(crate) fn allowance(&self, device: &dyn Device, gpu_memory: Option<u64>) -> u64 {
        let held = device.choice().map_or(0, |choice| self.memory(choice).total());
        gpu_memory.filter(|_| device.is_gpu()).map_or(u64::MAX, |most| most.saturating_sub(held))
    }

    /// The device, or with one warning another that has kernels for all of `graph`.
    pub(crate) async fn open(
        &self,
        choice: DeviceChoice,
        threads: Option<usize>,
        graph: &Graph,
    ) -> Result<Box<dyn Device>> {
        let device = match self.find(key(choice, threads)) {
            Some(device) => device,
            None => self.adopt(choice.open(threads).await?, threads),
        };
        Ok(match device.lacks(graph) {
            Some(_) => self.adopt(or_fallback(device, graph, threads).await, threads),
            None => device,
        })
    }

    pub(crate) fn cpu(&self, threads: Option<usize>) -> Box<dyn Device> {
        self.find(key(DeviceChoice::Cpu, threads)).unwrap_or_else(|| self.adopt(cpu::open(threads), threads))
    }

    /// See [`self_test::proven`].
    pub(crate) async fn proven(
        &self,
        device: Box<dyn Device>,
        graph: &Graph,
        capacity: Capacity,
        threads: Option<usize>,
    ) -> Box<dyn Device> {
        let proven = self_test::proven(device, graph, capacity, threads).await;
        if proven.choice() == Some(DeviceChoice::Cpu) { self.adopt(proven, threads) } else { proven }
    }

    /// A device for each worker, or `None` for one that is missing and may be.
    pub(crate) fn connect(
        &self,
        model: &Description,
        workers: &Workers<'_>,
    ) -> Result<Vec<Option<Box<dyn Device>>>> {
        #[cfg(feature = "cluster")]
        return crate::cluster::connect(model, workers);
        #[cfg(not(feature = "cluster"))]
        {
            _ = model;
            crate::error::ensure!(
                workers.names.is_empty(),
                Unsupported,
                "this build cannot use workers. Build it with the `cluster` feature"
            );
            Ok(vec![])
        }
    }

    /// One that has failed is let go, so that it is opened again.
    fn find(&self, key: Key) -> Option<Box<dyn Device>> {
        let mut devices = self.0.devices.borrow_mut();
        devices.retain(|_, device| !device.has_failed());
        devices.get(&key)?.share()
    }

    /// Keeps a newly opened device for later engines, unless that one is open already.
    fn adopt(&self, device: Box<dyn Device>, threads: Option<usize>) -> Box<dyn Device> {
        let Some(key) = device.choice().map(|choice| key(choice, threads)) else { return device };
        self.find(key).unwrap_or_else(|| {
            self.0.devices.borrow_mut().extend(device.share().map(|shared| (key, shared)));
            device
        })
    }
}
