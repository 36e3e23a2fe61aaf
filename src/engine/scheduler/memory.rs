//! What the device and the host remember of sequences, and who holds it.
//!
//! A page or a slot is named by the prefix that its content ends. A sequence can resume at a position if
//! everything that the next token reads is found under its own prefixes.

use std::ops::Range;

use super::Layout;
use super::archive::{Archive, Label, Saved};
use super::pool::Pool;
use super::prefix::Prefix;
use crate::graph::{Capacity, PAGE, Place, Span, Store};

pub(crate) struct Memory {
    capacity: Capacity,
    windows: Vec<Option<usize>>,
    pub(super) recurrent: bool,
    /// For each cache group, and then the slots.
    pools: Vec<Pool>,
    /// For each slot, whether its state is now in its second one on the device.
    is_in_second: Vec<bool>,
    pub archive: Archive,
    /// Copies that are due before the next batch: first all of these, then `restores`.
    pub saves: Vec<(Place, Label)>,
    pub restores: Vec<(Place, Saved)>,
}

/// The places of a running sequence.
#[derive(Default)]
pub(super) struct Allocation {
    pub slot: u32,
    /// For each cache group. Entries behind a window are stale.
    pub pages: Vec<Vec<u32>>,
    /// How many positions they hold.
    pub filled: usize,
}

/// Where on the device a span reads and writes its recurrent state. See [`Span::source`].
#[derive(Clone, Copy)]
pub(super) struct Slots {
    pub source: Option<usize>,
    pub target: usize,
}

impl Memory {
    pub(super) fn new(layout: &Layout) -> Self {
        let capacity = layout.capacity;
        let pages = layout.windows.iter().map(|&window| capacity.pages(window).min(layout.pool_pages));
        Self {
            capacity,
            windows: layout.windows.clone(),
            recurrent: layout.recurrent,
            pools: pages.chain([capacity.sequences]).map(Pool::new).collect(),
            is_in_second: vec![false; capacity.sequences],
            archive: Archive::new(layout.archive_bytes),
            saves: vec![],
            restores: vec![],
        }
    }

    /// Records that the devices' caches have grown. See [`Layout::pool_pages`].
    pub fn enlarge(&mut self, pool_pages: usize) {
        for (pool, &window) in self.pools.iter_mut().zip(&self.windows) {
            pool.enlarge(self.capacity.pages(window).min(pool_pages));
        }
    }

    /// All pages, and those that sequences hold.
    pub fn page_counts(&self) -> (usize, usize) {
        let pools = &self.pools[..self.windows.len()];
        let all = pools.iter().map(Pool::size).sum();
        (all, all - pools.iter().map(Pool::available).sum::<usize>())
    }

    /// Where on the device a slot's state is.
    pub(super) fn current(&self, slot: u32) -> usize {
        slot as usize + usize::from(self.is_in_second[slot as usize]) * self.capacity.sequences
    }

    /// For a span that may be taken back, which leaves the state at `source` as it is.
    pub(super) fn reversible(&self, source: usize) -> Slots {
        let sequences = self.capacity.sequences;
        match self.recurrent {
            true => Slots { source: Some(source), target: (source + sequences) % (2 * sequences) },
            false => Slots { source: None, target: source },
        }
    }

    /// Records that the state which a span wrote is now its slot's.
    pub(super) fn keep_state(&mut self, span: &Span) {
        self.is_in_second[span.slot % self.capacity.sequences] = span.slot >= self.capacity.sequences;
    }

    fn place(&self, store: Store, index: u32) -> Place {
        Place { store, index: if store == Store::States { self.current(index) as u32 } else { index } }
    }

    fn pool_index(&self, store: Store) -> usize {
        match store {
            Store::Pages(group) => group,
            Store::States => self.windows.len(),
        }
    }

    fn pool(&mut self, store: Store) -> &mut Pool {
        let index = self.pool_index(store);
        &mut self.pools[index]
    }

    /// The pages that the token after the first `filled` reads, apart from a new one of its own.
    fn live_pages(&self, group: usize, filled: usize) -> Range<usize> {
        Span::visible(filled, self.windows[group]).start / PAGE..filled.div_ceil(PAGE)
    }

    fn page_labels(&self, group: usize, prefixes: &[Prefix], filled: usize) -> Vec<Label> {
        let label = |page| page_label(group, prefixes, page, filled);
        self.live_pages(group, filled).map(label).collect()
    }

    fn has(&self, label: Label) -> bool {
        self.pools[self.pool_index(label.0)].find(label.1).is_some() || self.archive.has(label)
    }

    /// How far the groups without a window know the sequence, in whole pages, if there are any.
    pub(super) fn known(&self, prefixes: &[Prefix], limit: usize) -> Option<usize> {
        let run = |group| {
            (0..limit / PAGE).take_while(|&page| self.has(page_label(group, prefixes, page, limit))).count()
        };
        let full = (0..self.windows.len()).filter(|&group| self.windows[group].is_none());
        full.map(|group| run(group) * PAGE).min()
    }

    /// The latest position up to `limit` where the sequence can resume.
    pub(super) fn resumable(&self, prefixes: &[Prefix], limit: usize) -> usize {
        let latest = self.known(prefixes, limit).map_or(limit, |known| limit.min(known + PAGE - 1));
        let is_whole = |&filled: &usize| {
            let has_pages = |group| {
                let mut pages = self.live_pages(group, filled).rev();
                pages.all(|page| self.has(page_label(group, prefixes, page, filled)))
            };
            (!self.recurrent || self.has(Label(Store::States, prefixes[filled])))
                && (0..self.windows.len()).all(has_pages)
        };
        (1..=latest).rev().find(is_whole).unwrap_or(0)
    }

    /// Whether `running` sequences can all reach their lengths, and so can a newcomer, given by its prefixes,
    /// the position where it would resume, and its length.
    pub(super) fn fits<'a>(
        &self,
        running: impl Iterator<Item = (&'a Allocation, usize)> + Clone,
        newcomer: Option<(&[Prefix], usize, usize)>,
    ) -> bool {
        self.demand(running, newcomer).zip(&self.pools).all(|(needed, pool)| needed <= pool.size())
    }

    /// The size of pool at which they would [fit](Self::fits), if growing helps. It is of no use to a newcomer unless
    /// it makes enough room.
    pub(super) fn shortage<'a>(
        &self,
        running: impl Iterator<Item = (&'a Allocation, usize)> + Clone,
        newcomer: Option<(&[Prefix], usize, usize)>,
    ) -> Option<usize> {
        let mut wanted = None;
        for ((needed, pool), &window) in self.demand(running, newcomer).zip(&self.pools).zip(&self.windows) {
            let most = self.capacity.pages(window);
            if needed > most && newcomer.is_some() {
                return None;
            }
            wanted = wanted.max(Some(needed.min(most)).filter(|&pages| pages > pool.size()));
        }
        wanted
    }

    /// For each cache group, the pages that they would hold. Those that only keep a prefix do not count.
    fn demand<'a>(
        &self,
        running: impl Iterator<Item = (&'a Allocation, usize)> + Clone,
        newcomer: Option<(&[Prefix], usize, usize)>,
    ) -> impl Iterator<Item = usize> {
        self.windows.iter().zip(&self.pools).enumerate().map(move |(group, (&window, pool))| {
            let held = |length| self.capacity.pages_held(length, window);
            // Pages that fall behind a window may stay with another holder, so they promise no room.
            let shared = |pages: &[u32]| pages.iter().filter(|&&page| pool.is_shared(page)).count();
            let growth = |(allocation, length): (&Allocation, usize)| {
                let live = &allocation.pages[group][self.live_pages(group, allocation.filled)];
                let unheld = length.div_ceil(PAGE) - allocation.pages[group].len();
                if window.is_none() { unheld } else { unheld.min(held(length) + shared(live) - live.len()) }
            };
            let arriving = newcomer.map_or(0, |(prefixes, filled, length)| {
                let in_use = |label: &&Label| pool.find(label.1).is_some_and(|page| pool.is_held(page));
                let labels =
                    if window.is_none() { self.page_labels(group, prefixes, filled) } else { vec![] };
                held(length) - labels.iter().filter(in_use).count()
            });
            pool.size() - pool.available() + running.clone().map(growth).sum::<usize>() + arriving
        })
    }

    /// Gives a sequence the places that hold its first `filled` positions.
    pub(super) fn resume(&mut self, prefixes: &[Prefix], filled: usize) -> Allocation {
        let mut allocation = Allocation { filled, ..Allocation::default() };
        for group in 0..self.windows.len() {
            let mut pages = vec![0; self.live_pages(group, filled).start];
            pages.extend(self.fetch(&self.page_labels(group, prefixes, filled)));
            if !filled.is_multiple_of(PAGE) {
                self.pools[group].forget(pages[filled / PAGE]);
            }
            allocation.pages.push(pages);
        }
        allocation.slot = match self.recurrent && filled > 0 {
            true => self.fetch(&[Label(Store::States, prefixes[filled])])[0],
            false => self.allocate(Store::States),
        };
        self.pool(Store::States).forget(allocation.slot);
        allocation
    }

    fn fetch(&mut self, labels: &[Label]) -> Vec<u32> {
        // All that the device has is held first, so that making room for the rest cannot evict it.
        let mut hold = |&Label(store, name): &Label| {
            self.pool(store).find(name).inspect(|&index| self.pool(store).hold(index))
        };
        let present: Vec<_> = labels.iter().map(&mut hold).collect();
        let mut restore = |label @ Label(store, name)| {
            let saved = self.archive.get(label).expect("found a moment ago");
            let index = self.allocate(store);
            self.pool(store).name(index, name);
            self.restores.push((self.place(store, index), saved));
            index
        };
        labels.iter().zip(present).map(|(&label, index)| index.unwrap_or_else(|| restore(label))).collect()
    }

    fn allocate(&mut self, store: Store) -> u32 {
        let (index, evicted) = self.pool(store).allocate();
        if let Some(name) = evicted {
            self.save(index, Label(store, name));
        }
        index
    }

    fn save(&mut self, index: u32, label: Label) {
        if self.archive.lacks(label) {
            self.saves.push((self.place(label.0, index), label));
        }
    }

    pub(super) fn grow(&mut self, allocation: &mut Allocation, length: usize) {
        for (group, pages) in allocation.pages.iter_mut().enumerate() {
            pages.resize_with(length.div_ceil(PAGE), || self.allocate(Store::Pages(group)));
        }
    }

    /// Gives back the pages that hold nothing but a draft.
    pub(super) fn trim(&mut self, allocation: &mut Allocation) {
        for (pages, pool) in allocation.pages.iter_mut().zip(&mut self.pools) {
            pages.drain(allocation.filled.div_ceil(PAGE)..).for_each(|page| pool.release(page));
        }
    }

    /// Records that positions up to `filled` are written. Without `prefixes`, nothing is kept for others.
    pub(super) fn advance(
        &mut self,
        allocation: &mut Allocation,
        prefixes: Option<&[Prefix]>,
        filled: usize,
    ) {
        for (group, pages) in allocation.pages.iter().enumerate() {
            if let Some(prefixes) = prefixes {
                for page in allocation.filled / PAGE..filled / PAGE {
                    self.pools[group].name(pages[page], prefixes[(page + 1) * PAGE]);
                }
            }
            let behind =
                self.live_pages(group, allocation.filled).start..self.live_pages(group, filled).start;
            pages[behind].iter().for_each(|&page| self.pools[group].release(page));
        }
        allocation.filled = filled;
    }

    /// Keeps a copy of the recurrent state, which the next token will overwrite.
    pub(super) fn checkpoint(&mut self, allocation: &Allocation, prefixes: &[Prefix]) {
        self.save(allocation.slot, Label(Store::States, prefixes[allocation.filled]));
    }

    pub(super) fn release(&mut self, allocation: Allocation, prefixes: Option<&[Prefix]>) {
        let prefixes = prefixes.filter(|_| allocation.filled > 0);
        for (group, pages) in allocation.pages.iter().enumerate() {
            // Last first, because a page is of no use without those before it.
            for page in (self.live_pages(group, allocation.filled).start..pages.len()).rev() {
                if let Some(prefixes) = prefixes.filter(|_| page * PAGE < allocation.filled) {
                    self.pools[group]
                        .name(pages[page], page_label(group, prefixes, page, allocation.filled).1);
                }
                self.pools[group].release(pages[page]);
            }
        }
        if let Some(prefixes) = prefixes.filter(|_| self.recurrent) {
            self.pool(Store::States).name(allocation.slot, prefixes[allocation.filled]);
        }
        self.pool(Store::States).release(allocation.slot);
    }
}

fn page_label(group: usize, prefixes: &[Prefix], page: usize, filled: usize) -> Label {
    Label(Store::Pages(group), prefixes[filled.min((page + 1) * PAGE)])
}
