//! The pages or slots of one store. One that nobody holds keeps its content until it is needed.

use std::collections::{BTreeMap, HashMap};

use super::prefix::Prefix;

pub(super) struct Pool {
    slots: Vec<Slot>,
    empty: Vec<u32>,
    /// Named slots that nobody holds, by when they were let go.
    idle: BTreeMap<u64, u32>,
    named: HashMap<Prefix, u32>,
    clock: u64,
}

#[derive(Clone, Default)]
struct Slot {
    holders: usize,
    /// The prefix that its content ends.
    name: Option<Prefix>,
    idle_since: u64,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        // Low pages go first, so that a short conversation touches little memory.
        Self {
            slots: vec![Slot::default(); size],
            empty: (0..size as u32).rev().collect(),
            idle: Default::default(),
            named: Default::default(),
            clock: 0,
        }
    }

    /// Adds empty slots, which go after those that are empty already.
    pub fn enlarge(&mut self, size: usize) {
        self.empty.splice(..0, (self.size() as u32..size as u32).rev());
        self.slots.resize(size, Slot::default());
    }

    pub fn size(&self) -> usize {
        self.slots.len()
    }

    pub fn available(&self) -> usize {
        self.empty.len() + self.idle.len()
    }

    pub fn find(&self, name: Prefix) -> Option<u32> {
        self.named.get(&name).copied()
    }

    pub fn is_held(&self, index: u32) -> bool {
        self.slots[index as usize].holders > 0
    }

    pub fn is_shared(&self, index: u32) -> bool {
        self.slots[index as usize].holders > 1
    }

    /// A slot to write to, and the name of what it held until now.
    pub fn allocate(&mut self) -> (u32, Option<Prefix>) {
        let index = self.empty.pop().or_else(|| Some(self.idle.pop_first()?.1));
        let index = index.expect("sequences run only while the pool has room for them");
        self.slots[index as usize].holders = 1;
        (index, self.forget(index))
    }

    /// Adds a holder to a slot that [`Self::find`] gave.
    pub fn hold(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        if slot.holders == 0 {
            self.idle.remove(&slot.idle_since);
        }
        slot.holders += 1;
    }

    /// Lets others find a slot that will not be written again, unless they already find its twin.
    pub fn name(&mut self, index: u32, name: Prefix) {
        if *self.named.entry(name).or_insert(index) == index {
            self.slots[index as usize].name = Some(name);
        }
    }

    /// Takes a held slot's name away, so that it can be written.
    pub fn forget(&mut self, index: u32) -> Option<Prefix> {
        self.slots[index as usize].name.take().inspect(|name| _ = self.named.remove(name))
    }

    pub fn release(&mut self, index: u32) {
        let slot = &mut self.slots[index as usize];
        slot.holders -= 1;
        match (slot.holders, slot.name) {
            (0, None) => self.empty.push(index),
            (0, Some(_)) => {
                self.clock += 1;
                slot.idle_since = self.clock;
                self.idle.insert(self.clock, index);
            }
            _ => {}
        }
    }
}
