use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::pace::TOKENS_BESIDE_A_REPLY;
use super::*;
use crate::backend::suite::data::Random;
use crate::graph::{Place, Span, Store};

fn layout(tokens: usize, sequences: usize, context: usize) -> Layout {
    let capacity = Capacity {
        tokens,
        outputs: sequences.min(tokens),
        sequences,
        context,
        pool: usize::MAX,
        rolls_back: true,
        overlaps: true,
    };
    Layout {
        capacity,
        pool_pages: usize::MAX,
        windows: vec![None],
        recurrent: false,
        look_back: 0,
        short_length: None,
        step_tokens: tokens,
        archive_bytes: 0,
        invariant: false,
    }
}

fn in_group(group: u64) -> Sharing {
    Sharing { group, scope: Some(0) }
}

/// Plays the part of a device. Each position of a page, and each state, holds a digest of the tokens that led to it.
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

    fn cache_slot(&mut self, span: &Span, group: usize, position: usize) -> &mut u64 {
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
                    .for_each(|position| *self.cache_slot(span, group, position) = past[position]);
            }
            let state = self.0.entry(Place { store: Store::States, index: span.slot as u32 }).or_default();
            assert!(!layout.recurrent || span.start == 0 || state[0] == past[span.start - 1]);
            state[0] = past[span.end() - 1];
        }
        for (span, past) in step.batch.spans.iter().zip(&pasts) {
            for (group, &window) in layout.windows.iter().enumerate() {
                let mut seen = Span::visible(span.start, window).start..span.end();
                assert!(seen.all(|position| *self.cache_slot(span, group, position) == past[position]));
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
    let mut random = Random::new(1);
    let mut reused = 0;
    let mut preemptions = 0;
    for _ in 0..300 {
        let mut layout = layout(1 + random.below(70), 1 + random.below(4), CONTEXT);
        let window = Some(1 + random.below(90));
        layout.windows = [vec![None], vec![window], vec![None, window]][random.below(3)].clone();
        layout.capacity.pool = CONTEXT + random.below(200);
        layout.recurrent = random.below(2) == 0;
        layout.archive_bytes = [0, 2_000, 1 << 20][random.below(3)];
        layout.pool_pages = [1, usize::MAX][random.below(2)];
        let mut scheduler = Scheduler::new(&layout);
        let mut device = Device::default();
        // For each sequence, its final length and the next position whose output it expects.
        let mut goals = Vec::<(usize, usize)>::new();
        let mut texts = vec![vec![]];
        while goals.len() < 12 || !scheduler.is_idle() {
            if goals.len() < 12 && (scheduler.is_idle() || random.below(10) == 0) {
                let mut prompt: Vec<u32> = texts[random.below(texts.len())].clone();
                prompt.truncate(random.below(400).min(CONTEXT - 60));
                prompt.extend((0..1 + random.below(50)).map(|_| random.below(2) as u32));
                let wanted = if random.below(6) == 0 { 0 } else { prompt.len() - 1 };
                goals.push((prompt.len() + 1 + random.below(CONTEXT - prompt.len()), wanted));
                texts.push(prompt.clone());
                let scope = (random.below(8) > 0).then_some(0);
                scheduler.add(
                    prompt,
                    wanted,
                    Sharing { group: random.below(5).min(2) as u64, scope },
                    goals.len() - 1,
                );
            }
            while let Some(pages) = scheduler.admit_until_short() {
                // Growth is refused now and then, while others can go on.
                if scheduler.running.len() > 1 && random.below(4) == 0 && scheduler.fits(None) {
                    break;
                }
                assert!(pages > layout.pool_pages);
                layout.pool_pages = pages;
                scheduler.memory.enlarge(pages);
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
        scheduler.add(vec![token; length], length - 1, in_group(token.into()), ());
    }
    let step = scheduler.schedule(usize::MAX);
    assert_eq!(step.outputs, [(1, 0), (2, 19)]);
    assert_eq!(step.batch.tokens.len(), 1 + TOKENS_BESIDE_A_REPLY);
}

#[test]
fn equal_prompts_that_arrive_together_are_computed_once() {
    let layout = layout(64, 3, 512);
    let mut scheduler = Scheduler::new(&layout);
    let mut device = Device::default();
    (0..3).for_each(|id| scheduler.add(Vec::from_iter(0..330), 329, in_group(0), id));
    while !scheduler.is_idle() {
        let outputs = device.step(&layout, &mut scheduler).outputs;
        let ended: Vec<_> = outputs.iter().map(|&(index, _)| scheduler.running[index].state).collect();
        scheduler.remove(|id| ended.contains(id));
    }
    assert_eq!(scheduler.computed, 330 + 2 * 10);
}

fn running_groups<T>(scheduler: &Scheduler<T>) -> Vec<u64> {
    scheduler.running.iter().map(|sequence| sequence.sharing.group).collect()
}

#[test]
fn a_later_group_gets_its_share_of_the_slots_and_of_the_pages() {
    // The second has slots to spare, but pages for only four sequences.
    for (slots, pool) in [(4, usize::MAX), (8, 4 * PAGE)] {
        let mut layout = layout(512, slots, PAGE);
        layout.capacity.pool = pool;
        let mut scheduler = Scheduler::new(&layout);
        let mut arrive = |group, count| {
            (0..count).for_each(|_| scheduler.add(vec![1; 9], 8, in_group(group), ()));
            scheduler.admit();
            running_groups(&scheduler)
        };
        assert_eq!(arrive(0, 20), [0, 0, 0, 0]);
        assert_eq!(arrive(1, 20), [0, 0, 1, 1]);
        assert_eq!(arrive(2, 1), [0, 0, 1, 2]);
        assert_eq!(arrive(3, 1), [0, 1, 2, 3]);
        assert_eq!(arrive(4, 1), [0, 1, 2, 3]);
    }
}

#[test]
fn groups_take_turns_at_a_single_slot() {
    let mut scheduler = Scheduler::new(&layout(512, 1, 64));
    let mut turns = vec![];
    for (id, group) in [0, 0, 0, 0, 1, 1, 2].into_iter().enumerate() {
        scheduler.add(vec![1], 0, in_group(group), id);
    }
    while !scheduler.is_idle() {
        scheduler.admit();
        turns.extend(running_groups(&scheduler));
        let done = scheduler.running[0].state;
        scheduler.remove(|&id| id == done);
    }
    assert_eq!(turns, [0, 1, 2, 0, 1, 0, 0]);
}

/// Runs a reply beside a group of these prompts for a minute, on a device where a step takes the time of four tokens
/// more than it has. Gives the reply's share of its own speed, its longest pause, and the group's share of the time.
fn beside_a_reply(prompts: &[usize], token_time: Duration) -> (f64, Duration, f64) {
    let mut scheduler = Scheduler::new(&layout(512, 4, 1 << 17));
    for (group, &length) in [(0, &1)].into_iter().chain(prompts.iter().map(|length| (1, length))) {
        scheduler.add(vec![1; length], length - 1, Sharing { group, scope: None }, ());
    }
    let mut clock = Duration::ZERO;
    let mut pauses = vec![];
    while clock < Duration::from_secs(60) {
        let step = scheduler.schedule(usize::MAX);
        assert!(step.spans.contains(&0), "the reply is in every step");
        step.outputs.iter().for_each(|&(index, _)| scheduler.running[index].tokens.push(1));
        scheduler.commit(&step);
        let elapsed = token_time * (4 + step.batch.tokens.len() as u32);
        scheduler.pace.record(&step.division, step.batch.tokens.len(), elapsed);
        clock += elapsed;
        pauses.push(elapsed);
    }
    let share = |tokens: usize| (token_time * tokens as u32).div_duration_f64(clock);
    // The first step finds out how slow the device is.
    let longest = pauses[1..].iter().max().unwrap();
    (share(5 * pauses.len()), *longest, share(scheduler.computed as usize - pauses.len()))
}

#[test]
fn a_reply_keeps_over_half_its_speed_beside_bulky_work() {
    for token_time in [4, 20].map(Duration::from_millis) {
        for prompts in [&[20_000][..], &[9000; 3], &[1; 3]] {
            let (speed, pause, others) = beside_a_reply(prompts, token_time);
            assert!(speed > 0.6 && others > 0.25, "{prompts:?}: {speed} and {others}");
            assert!(pause < Duration::from_millis(500), "{prompts:?}: {pause:?}");
        }
    }
}

#[test]
fn a_reply_keeps_over_half_its_speed_beside_a_slow_sampler() {
    let mut scheduler = Scheduler::new(&layout(512, 2, 4096));
    (0..2).for_each(|group| scheduler.add(vec![1], 0, in_group(group), ()));
    let step_time = Duration::from_millis(10);
    let sampling_times = [0, 30].map(Duration::from_millis);
    let mut clock = Duration::ZERO;
    while clock < 2000 * step_time {
        let step = scheduler.schedule(usize::MAX);
        let mut elapsed = step_time;
        for &(index, _) in &step.outputs {
            scheduler.running[index].tokens.push(1);
            scheduler.running[index].sampling_time = sampling_times[index];
            elapsed += sampling_times[index];
        }
        scheduler.commit(&step);
        scheduler.pace.record(&step.division, step.batch.tokens.len(), elapsed);
        clock += elapsed;
    }
    let [quick, slow] = [0, 1].map(|index| scheduler.running[index].tokens.len());
    assert!(quick > 1200 && slow > 150, "{quick} and {slow}");
}

#[test]
fn a_slow_device_gets_short_steps_so_that_a_newcomer_soon_starts() {
    for (prompts, token_micros, expected) in [(1, 100, 512), (1, 1000, 288), (1, 9000, 128), (4, 9000, 64)] {
        let mut scheduler = Scheduler::new(&layout(512, 4, 4096));
        scheduler.pace = Pace::timed();
        (0..prompts).for_each(|token| scheduler.add(vec![token; 900], 899, in_group(0), ()));
        let first = scheduler.schedule(usize::MAX);
        let tokens = first.batch.tokens.len();
        assert_eq!(tokens, 128);
        scheduler.commit(&first);
        scheduler.pace.record(&first.division, tokens, Duration::from_micros(token_micros) * tokens as u32);
        assert_eq!(scheduler.schedule(usize::MAX).batch.tokens.len(), expected);
    }
}

#[test]
fn a_prompt_that_nobody_waits_for_gets_steps_long_enough_to_stream() {
    let mut scheduler = Scheduler::new(&layout(512, 4, 4096));
    scheduler.pace = Pace::timed();
    scheduler.pace.streamed_tokens = 426;
    scheduler.add(vec![1; 900], 899, in_group(0), ());
    assert_eq!(scheduler.schedule(usize::MAX).batch.tokens.len(), 426);
}
