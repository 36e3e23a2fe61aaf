//! A card with its compiled kernels and its counters, which all its stages share.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::compiler::Compiler;
use super::driver::{Buffer, Card, Kernel, Module, Recording};
use super::kernel::{Launch, Source};
use crate::Result;
use crate::backend::Counters;

pub(super) struct Context {
    pub card: Card,
    pub compiler: Compiler,
    modules: RefCell<HashMap<Source, Module>>,
    kernels: RefCell<HashMap<(Source, &'static str), Kernel>>,
    pub counters: RefCell<Counters>,
    /// Whether the last load found too little memory.
    pub ran_out: Cell<bool>,
}

impl Context {
    pub fn open(number: usize) -> Result<Self> {
        let card = Card::open(number)?;
        let compiler = Compiler::open(card.architecture)?;
        Ok(Self {
            card,
            compiler,
            modules: Default::default(),
            kernels: Default::default(),
            counters: Default::default(),
            ran_out: false.into(),
        })
    }

    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.counters.borrow_mut().allocations += 1;
        self.card.allocate(bytes)
    }

    /// Compiles and loads it, the first time.
    pub fn kernel(&self, &Launch { source, entry, .. }: &Launch) -> Result<Kernel> {
        if let Some(kernel) = self.kernels.borrow().get(&(source, entry)) {
            return Ok(kernel.clone());
        }
        let kernel = match self.modules.borrow_mut().entry(source) {
            Entry::Occupied(known) => known.get().kernel(entry)?,
            Entry::Vacant(new) => new.insert(self.card.load(self.compiler.image(source)?)?).kernel(entry)?,
        };
        self.kernels.borrow_mut().insert((source, entry), kernel.clone());
        Ok(kernel)
    }

    pub fn launch(&self, launch: &Launch) -> Result<()> {
        self.card.launch(&self.kernel(launch)?, launch.grid, launch.source.threads(), &launch.fields.0)
    }

    pub fn record(&self, launches: &[Launch]) -> Result<Recording> {
        // Nothing should be loaded during a capture.
        launches.iter().try_for_each(|launch| self.kernel(launch).map(drop))?;
        self.card.capture(|| launches.iter().try_for_each(|launch| self.launch(launch)))
    }
}
