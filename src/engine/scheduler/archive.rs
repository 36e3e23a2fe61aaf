//! Copies of pages and slots in host memory. The least recently used go first.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::prefix::Prefix;
use crate::graph::Store;

/// What each stage gave for a place.
pub(crate) type Saved = Rc<[Vec<u8>]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Label(pub(super) Store, pub(super) Prefix);

#[derive(Default)]
pub(crate) struct Archive {
    budget: u64,
    bytes: u64,
    entries: HashMap<Label, (u64, Saved)>,
    by_age: BTreeMap<u64, Label>,
    clock: u64,
}

impl Archive {
    pub(super) fn new(budget: u64) -> Self {
        Self { budget, ..Self::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn has(&self, label: Label) -> bool {
        self.entries.contains_key(&label)
    }

    /// Whether a copy is worth making.
    pub(super) fn lacks(&mut self, label: Label) -> bool {
        self.budget > 0 && self.get(label).is_none()
    }

    pub(super) fn get(&mut self, label: Label) -> Option<Saved> {
        let (used, saved) = self.entries.get_mut(&label)?;
        self.clock += 1;
        self.by_age.remove(&std::mem::replace(used, self.clock));
        self.by_age.insert(self.clock, label);
        Some(saved.clone())
    }

    pub fn insert(&mut self, label: Label, saved: Saved) {
        if size(&saved) > self.budget || self.has(label) {
            return;
        }
        self.clock += 1;
        self.bytes += size(&saved);
        self.entries.insert(label, (self.clock, saved));
        self.by_age.insert(self.clock, label);
        while self.bytes > self.budget
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.bytes -= self.entries.remove(&oldest).map_or(0, |(_, saved)| size(&saved));
        }
    }
}

fn size(saved: &Saved) -> u64 {
    saved.iter().map(|bytes| bytes.len() as u64).sum()
}
