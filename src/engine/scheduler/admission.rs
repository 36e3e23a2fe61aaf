//! Which sequences hold the slots and the pages. Groups get equal shares, whenever they arrive.

use std::collections::HashMap;

use super::prefix::Prefix;
use super::{Scheduler, Sequence};
use crate::graph::PAGE;

/// What becomes of the sequence whose turn it is.
enum Turn {
    /// At this position.
    Resumes(usize),
    /// It would start in a pool of so many pages.
    NeedsPool(usize),
    Waits,
}

impl<T> Scheduler<T> {
    pub(super) fn fits(&self, newcomer: Option<(&[Prefix], usize, usize)>) -> bool {
        self.memory.fits(self.running.iter().map(|other| (&other.allocation, other.length())), newcomer)
    }

    fn shortage(&self, newcomer: Option<(&[Prefix], usize, usize)>) -> Option<usize> {
        self.memory.shortage(self.running.iter().map(|other| (&other.allocation, other.length())), newcomer)
    }

    /// Starts waiting sequences until one of them, or those that run, need a larger pool, and gives its pages. If the
    /// pool then stays as it is, the next step makes them wait or pauses them.
    pub fn admit_until_short(&mut self) -> Option<usize> {
        if !self.fits(None) {
            return self.shortage(None);
        }
        if self.waiting.is_empty() { None } else { self.admit_within(true) }
    }

    /// Starts again the sequences that have become long, as all their keys then turn by other angles.
    pub(super) fn restart_outgrown(&mut self) {
        let short_length = self.short_length;
        let is_outgrown =
            |it: &mut Sequence<T>| !it.is_long && !it.is_in_flight && it.tokens.len() > short_length;
        for mut sequence in self.running.extract_if(.., is_outgrown).collect::<Vec<_>>() {
            sequence.draft.clear();
            self.release(&mut sequence);
            self.waiting.push_front(sequence);
        }
        for sequence in &mut self.waiting {
            if is_outgrown(sequence) {
                let scope = sequence.sharing.scope.unwrap_or_default();
                sequence.prefixes = vec![self.namer.root(scope, &sequence.structure.adapters, true)];
                sequence.is_long = true;
            }
        }
    }

    /// Pauses sequences until the others fit.
    pub(super) fn preempt(&mut self) {
        if !self.fits(None) {
            self.drop_drafts();
        }
        while !self.fits(None) && self.pause_one(1) {}
    }

    /// Starts waiting sequences while there is room, or while a group with more than its share can make some.
    pub fn admit(&mut self) {
        self.admit_within(false);
    }

    fn admit_within(&mut self, may_grow: bool) -> Option<usize> {
        while let Some(next) = self.next_in_turn() {
            let mut sequence = self.waiting.remove(next).expect("it was just there");
            let turn = self.make_room(&sequence, may_grow);
            let Turn::Resumes(filled) = turn else {
                // It keeps its turn, also before those that were paused for it.
                self.waiting.push_front(sequence);
                return if let Turn::NeedsPool(pages) = turn { Some(pages) } else { None };
            };
            // Where prompts have parted once, they will again.
            sequence.checkpoints[1] = self.memory.known(&sequence.prefixes, sequence.reusable()).unwrap_or(0);
            sequence.allocation = self.memory.resume(&sequence.prefixes, filled);
            sequence.reused.get_or_insert(filled);
            self.running.push(sequence);
        }
        None
    }

    /// How many slots each running group has.
    fn slots(&self) -> HashMap<u64, usize> {
        let mut slots = HashMap::new();
        self.running.iter().for_each(|sequence| *slots.entry(sequence.sharing.group).or_default() += 1);
        slots
    }

    /// The first waiting sequence of the groups with the fewest slots, if it could get one.
    pub(super) fn next_in_turn(&mut self) -> Option<usize> {
        let slots = self.slots();
        let is_full = self.running.len() == self.capacity.sequences;
        let most = slots.values().copied().max().unwrap_or(0);
        let held = |sequence: &Sequence<T>| slots.get(&sequence.sharing.group).copied().unwrap_or(0);
        let mut turns: Vec<(usize, usize)> = self.waiting.iter().map(held).zip(0..).collect();
        turns.retain(|&(held, _)| !is_full || held + 2 <= most);
        turns.sort_unstable();
        turns.into_iter().map(|(_, index)| index).find(|&index| {
            self.waiting[index].name_prefixes(&self.namer);
            !self.is_being_computed(&self.waiting[index])
        })
    }

    /// Whether a running prompt is about to give the page that a sequence would start on.
    fn is_being_computed(&self, sequence: &Sequence<T>) -> bool {
        let end = (self.memory.resumable(&sequence.prefixes, sequence.reusable()) + 1).next_multiple_of(PAGE);
        let gives = |other: &Sequence<T>| {
            other.shares()
                && other.allocation.filled < end
                && other.prefixes.get(end) == Some(&sequence.prefixes[end])
        };
        end <= sequence.reusable() && self.running.iter().any(gives)
    }

    /// Gives the position where a newcomer resumes, once it has a slot and pages. No group ends up with fewer slots
    /// than the newcomer's for its sake, so two groups never take a slot back and forth.
    fn make_room(&mut self, newcomer: &Sequence<T>, may_grow: bool) -> Turn {
        let held = self.slots().get(&newcomer.sharing.group).copied().unwrap_or(0);
        loop {
            let filled = self.memory.resumable(&newcomer.prefixes, newcomer.reusable());
            let has_slot = self.running.len() < self.capacity.sequences;
            let arrival = Some((&newcomer.prefixes[..], filled, newcomer.length()));
            if has_slot && self.fits(arrival) {
                return Turn::Resumes(filled);
            }
            if has_slot
                && may_grow
                && let Some(pages) = self.shortage(arrival)
            {
                return Turn::NeedsPool(pages);
            }
            if !self.pause_one(held + 2) {
                return Turn::Waits;
            }
        }
    }

    /// Pauses the youngest sequence of the largest group, if that has the `least` number of slots or more. What it
    /// computed stays cached while it can.
    fn pause_one(&mut self, least: usize) -> bool {
        let slots = self.slots();
        let at_rest = self.running.iter().enumerate().filter(|(_, sequence)| !sequence.is_in_flight);
        let youngest = at_rest.map(|(index, sequence)| (slots[&sequence.sharing.group], index)).max();
        let Some((_, index)) = youngest.filter(|&(held, _)| held >= least) else { return false };
        let mut sequence = self.running.remove(index);
        sequence.draft.clear();
        self.release(&mut sequence);
        self.waiting.push_front(sequence);
        self.preemptions += 1;
        true
    }
}
