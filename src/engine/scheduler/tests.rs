use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::*;
use crate::backend::suite::data::Random;
use crate::graph::{Place, Store};

fn layout(tokens: usize, sequences: usize, context: usize) -> Layout {
    let capacity = Capacity { tokens, outputs: sequences.min(tokens), sequences, context, pool: usize::MAX };
    Layout { capacity, windows: vec![None], recurrent: false, archive_bytes: 0, invariant: false }
}

/// Plays the part of a device. Each slot and seat holds a digest of the tokens that led to it.
#[derive(Default)]
struct Device(HashMap<Place, [u64; PAGE]>);

fn digests(tokens: &[u32]) -> Vec<u64> {
    let mut hasher = DefaultHasher::new();
    let digest = |token: &u32| {
        token.hash(&mut hasher);
        hasher.finish()
    };
    tokens.iter().map(digest).collect()
}

impl Device {
    fn transfer(&mut self, memory: &mut Memory) {
        for (place, label) in std::mem::take(&mut memory.saves) {
            memory.archive.insert(label, [bytemuck::bytes_of(&self.0[&place]).to_vec()].into());
        }
        for (place, saved) in memory.restores.drain(..) {
            self.0.insert(place, bytemuck::pod_read_unaligned(&saved[0]));
        }
    }

    fn slot(&mut self, span: &Span, group: usize, position: usize) -> &mut u64 {
        let place = Place { store: Store::Pages(group), index: span.pages[group][position / PAGE] };
        &mut self.0.entry(place).or_default()[position % PAGE]
    }

    /// Runs a step, and asserts that every token finds its own past.
    fn step<T>(&mut self, layout: &Layout, scheduler: &mut Scheduler<T>) -> Step {
        let step = scheduler.schedule(usize::MAX);
        assert!((1..=layout.capacity.tokens).contains(&step.batch.tokens.len()));
        assert!(step.outputs.len() <= layout.capacity.outputs);
        self.transfer(&mut scheduler.memory);
        let pasts: Vec<_> =
            step.spans.iter().map(|&index| digests(&scheduler.running[index].tokens)).collect();
        for (span, past) in step.batch.spans.iter().zip(&pasts) {
            for group in 0..layout.windows.len() {
                (span.start..span.end())
                    .for_each(|position| *self.slot(span, group, position) = past[position]);
            }
            let state = self.0.entry(Place { store: Store::Seats, index: span.seat as u32 }).or_default();
            assert!(!layout.recurrent || span.start == 0 || state[0] == past[span.start - 1]);
            state[0] = past[span.end() - 1];
        }
        for (span, past) in step.batch.spans.iter().zip(&pasts) {
            for (group, &window) in layout.windows.iter().enumerate() {
                let mut seen = Span::visible(span.start, window).start..span.end();
                assert!(seen.all(|position| *self.slot(span, group, position) == past[position]));
            }
        }
        scheduler.commit(&step);
        self.transfer(&mut scheduler.memory);
        step
    }
}

#[test]
fn every_token_finds_its_own_past_and_every_page_comes_back() {
    const CONTEXT: usize = 300;
    let (mut random, mut reused, mut preemptions) = (Random::new(1), 0, 0);
    for _ in 0..300 {
        let mut layout = layout(1 + random.below(70), 1 + random.below(4), CONTEXT);
        let window = Some(1 + random.below(90));
        layout.windows = [vec![None], vec![window], vec![None, window]][random.below(3)].clone();
        layout.capacity.pool = CONTEXT + random.below(200);
        layout.recurrent = random.below(2) == 0;
        layout.archive_bytes = [0, 2_000, 1 << 20][random.below(3)];
        let (mut scheduler, mut device) = (Scheduler::new(&layout), Device::default());
        // For each sequence, its final length and the next position whose output it expects.
        let (mut goals, mut texts) = (Vec::<(usize, usize)>::new(), vec![vec![]]);
        while goals.len() < 12 || !scheduler.is_idle() {
            if goals.len() < 12 && (scheduler.is_idle() || random.below(10) == 0) {
                let mut prompt: Vec<u32> = texts[random.below(texts.len())].clone();
                prompt.truncate(random.below(400).min(CONTEXT - 60));
                prompt.extend((0..1 + random.below(50)).map(|_| random.below(2) as u32));
                let wanted = if random.below(6) == 0 { 0 } else { prompt.len() - 1 };
                goals.push((prompt.len() + 1 + random.below(CONTEXT - prompt.len()), wanted));
                texts.push(prompt.clone());
                scheduler.add(prompt, wanted, random.below(8) > 0, goals.len() - 1);
            }
            for (index, position) in device.step(&layout, &mut scheduler).outputs {
                let sequence = &mut scheduler.running[index];
                let (length, expected) = &mut goals[sequence.state];
                assert_eq!(position, *expected);
                *expected += 1;
                sequence.tokens.extend((*expected == sequence.tokens.len()).then_some(7));
                if sequence.tokens.len() == *length {
                    reused += sequence.reused.unwrap();
                    texts.push(sequence.tokens.clone());
                }
            }
            let cancelled = random.below(2_000);
            scheduler.remove(|&id| id == cancelled || goals[id].1 + 1 == goals[id].0);
            assert!(scheduler.memory.archive.bytes() <= layout.archive_bytes);
        }
        assert_eq!(scheduler.memory.page_counts().1, 0);
        preemptions += scheduler.preemptions;
    }
    assert!(reused > 10_000 && preemptions > 100, "{reused} tokens reused, {preemptions} pre-emptions");
}

#[test]
fn a_long_prompt_holds_up_neither_a_reply_nor_a_short_prompt() {
    let mut scheduler = Scheduler::new(&layout(512, 3, 4096));
    for (token, length) in [(1, 2000), (2, 1), (3, 20)] {
        scheduler.add(vec![token; length], length - 1, true, ());
    }
    let step = scheduler.schedule(usize::MAX);
    assert_eq!(step.outputs, [(1, 0), (2, 19)]);
    assert_eq!(step.batch.tokens.len(), 1 + TOKENS_BESIDE_A_REPLY);
}

#[test]
fn equal_prompts_that_arrive_together_are_computed_once() {
    let layout = layout(64, 3, 512);
    let (mut scheduler, mut device) = (Scheduler::new(&layout), Device::default());
    (0..3).for_each(|id| scheduler.add((0..330).collect(), 329, true, id));
    while !scheduler.is_idle() {
        let outputs = device.step(&layout, &mut scheduler).outputs;
        let ended: Vec<_> = outputs.iter().map(|&(index, _)| scheduler.running[index].state).collect();
        scheduler.remove(|id| ended.contains(id));
    }
    assert_eq!(scheduler.computed, 330 + 2 * 10);
}
