//! Seeds repeat, and nothing else does.

use std::collections::HashSet;

use sconce::{DeviceChoice, Request};

use crate::common::{Case, Fixture, Replies, engine, on_every_device, run_all};

/// A request whose tokens are far from greedy.
pub fn sampled(case: &Case, seed: Option<u64>) -> Request {
    let mut request = case.request();
    request.seed = seed;
    request.max_tokens = Some(24);
    request.sampling.temperature = 1.5;
    request.sampling.top_k = 0;
    request.sampling.top_p = 1.0;
    request.sampling.min_p = 0.0;
    request
}

on_every_device!(a_seed_repeats, no_seed_varies, choices_differ);

fn a_seed_repeats(device: DeviceChoice) {
    let fixture = Fixture::named("llama3");
    let requests = || [7, 7, 8].map(|seed| sampled(&fixture.cases[1], Some(seed)));
    let tokens = |device, sequences| -> Vec<_> {
        let mut engine = engine(&fixture.gguf(), device, |options| options.sequences = sequences);
        run_all(&mut engine, requests()).into_iter().map(|reply| reply.tokens).collect()
    };
    let in_turn = tokens(device, 1);
    assert_eq!(in_turn[0], in_turn[1]);
    assert_ne!(in_turn[0], in_turn[2]);
    assert_eq!(in_turn, tokens(device, 3), "in one batch");
    assert_eq!(in_turn, tokens(DeviceChoice::Reference, 1), "on another device");
}

fn no_seed_varies(device: DeviceChoice) {
    let fixture = Fixture::named("llama3");
    let case = &fixture.cases[1];
    let mut seen = HashSet::new();
    for _ in 0..2 {
        let mut engine = engine(&fixture.gguf(), device, |options| options.sequences = 2);
        let tickets = [(); 2].map(|()| engine.submit(sampled(case, None)).unwrap());
        let mut replies = Replies::default();
        replies.finish(&mut engine);
        assert!(tickets.iter().all(|ticket| seen.insert(replies.0[&ticket.id].tokens.clone())));

        // In a batch of the same shape, so that not even rounding differs.
        let again = run_all(&mut engine, tickets.map(|ticket| sampled(case, Some(ticket.seed))));
        for (ticket, again) in tickets.iter().zip(again) {
            assert!(ticket.seed < 1 << 53, "JavaScript would round {}", ticket.seed);
            assert_eq!(again.tokens, replies.0[&ticket.id].tokens, "seed {}", ticket.seed);
        }
    }
}

fn choices_differ(device: DeviceChoice) {
    let fixture = Fixture::named("llama3");
    let choice = |choice| {
        let mut request = sampled(&fixture.cases[1], Some(7));
        request.choice = choice;
        request
    };
    let mut engine = engine(&fixture.gguf(), device, |options| options.sequences = 4);
    let tokens: Vec<_> =
        run_all(&mut engine, [0, 1, 2, 1].map(choice)).into_iter().map(|it| it.tokens).collect();
    assert_eq!(tokens.iter().collect::<HashSet<_>>().len(), 3);
    assert_eq!(tokens[1], tokens[3]);
}
