//! Batching, reuse and drafts need no code of a family's own, whatever it remembers.

use sconce::DeviceChoice;

use crate::common::{Fixture, check_cases, engine, further_kinds_of_memory, on_every_device, run};
use crate::reuse::{assert_same_bits, exact, greedy, text};

on_every_device!(small_steps_give_transformers_answers, reuse_changes_no_bit);

fn small_steps_give_transformers_answers(device: DeviceChoice) {
    for fixture in further_kinds_of_memory() {
        let mut engine = engine(&fixture.gguf(), device, |options| options.batch_tokens = 7);
        check_cases(&fixture, &mut engine, "in steps of 7");
    }
}

fn reuse_changes_no_bit(device: DeviceChoice) {
    for fixture in further_kinds_of_memory() {
        let mut engine = exact(&fixture, device, |_| {});
        let [first, second] = [(); 2].map(|()| run(&mut engine, greedy(&text(1, 64), 4)));
        assert_eq!((first.cached_tokens, second.cached_tokens), (0, 32), "{}", fixture.path.display());
        assert_same_bits(&fixture, &second, &first);
    }
}

#[test]
fn drafts_change_no_bit() {
    for fixture in further_kinds_of_memory() {
        crate::drafts::check(&fixture, DeviceChoice::Cpu, |options| options.prompt_lookup = true);
    }
}

/// With LongRoPE, all the keys of a long sequence turn by other angles.
#[test]
fn a_long_prompt_reuses_nothing_of_a_short_one() {
    let fixture = Fixture::named("phi4");
    let case = &fixture.cases[2];
    let mut engine = engine(&fixture.gguf(), DeviceChoice::Cpu, |_| {});
    run(&mut engine, greedy(&case.prompt[..32], 1));
    let reply = run(&mut engine, case.request());
    assert_eq!(reply.cached_tokens, 0);
    fixture.check(case, &reply, "after its own start");
}
