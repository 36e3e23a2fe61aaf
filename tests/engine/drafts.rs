//! Drafts save steps, and change no reply.

use sconce::{DeviceChoice, Engine, EngineOptions, Request};

use crate::common::{Fixture, kinds_of_memory, on_every_device, options, run_all};
use crate::reuse::{assert_same_bits, exact, greedy, text};

on_every_device!(lookup_changes_no_bit, a_draft_model_changes_no_bit);

/// Greedy, sampled, and with a penalty. A bias on three tokens makes text that repeats, but not always.
fn requests() -> [Request; 3] {
    let mut requests = [1, 2, 3].map(|seed| greedy(&text(seed, 20 + seed), 45));
    for request in &mut requests {
        request.seed = Some(5);
        request.sampling.logit_bias = vec![(7, 30.0), (8, 30.0), (9, 30.0)];
    }
    requests[1].sampling.temperature = 1.5;
    requests[2].sampling.frequency_penalty = 0.3;
    requests[2].sampling.dry_multiplier = 0.1;
    requests
}

pub fn check(fixture: &Fixture, device: DeviceChoice, draft: impl Fn(&mut EngineOptions)) {
    let expected = run_all(&mut exact(fixture, device, |_| {}), requests());
    // Alone; then together, in a pool so small that they pause each other.
    for (sequences, batch_tokens) in [(1, 512), (3, 9)] {
        let mut engine = exact(fixture, device, |options| {
            options.sequences = sequences;
            options.batch_tokens = batch_tokens;
            options.context = Some(96);
            options.pool_tokens = Some(192);
            draft(options);
        });
        for (reply, expected) in run_all(&mut engine, requests()).iter().zip(&expected) {
            assert_eq!(reply.tokens, expected.tokens);
            assert_same_bits(fixture, reply, expected);
        }
        let stats = engine.stats();
        assert!(
            0 < stats.accepted && stats.accepted < stats.drafted,
            "{}: {stats:?}",
            fixture.path.display()
        );
        assert_eq!(stats.pages_in_use, 0);
    }
}

fn lookup_changes_no_bit(device: DeviceChoice) {
    for fixture in ["mistral", "gpt_oss", "qwen3_5"].map(Fixture::named) {
        check(&fixture, device, |options| options.prompt_lookup = true);
    }
}

fn a_draft_model_changes_no_bit(device: DeviceChoice) {
    for (main, small) in [("qwen3_5", "mistral"), ("mistral", "qwen3_5")] {
        check(&Fixture::named(main), device, |options| {
            options.draft_model = Some(Fixture::named(small).gguf())
        });
    }
}

/// This shows that the draft model's own cache and state go back rightly, which no reply would.
#[test]
fn a_model_that_drafts_for_itself_is_always_right() {
    for fixture in kinds_of_memory() {
        let mut engine = exact(&fixture, DeviceChoice::Cpu, |options| {
            options.draft_model = Some(fixture.gguf());
            options.sequences = 3;
            options.batch_tokens = 20;
        });
        run_all(&mut engine, [1, 2, 3].map(|seed| greedy(&text(seed, 15 * seed), 200)));
        let stats = engine.stats();
        assert!(
            stats.drafted > 20 && stats.accepted == stats.drafted,
            "{}: {stats:?}",
            fixture.path.display()
        );
    }
}

#[test]
fn a_draft_model_of_another_vocabulary_is_refused() {
    let mut options = options(DeviceChoice::Cpu);
    options.draft_model = Some(Fixture::named("llama3").gguf());
    let error = pollster::block_on(Engine::new(&Fixture::named("mistral").gguf(), &options)).err().unwrap();
    assert!(error.to_string().contains("vocabulary (163 tokens) is not the main model's (61)"), "{error}");
}
