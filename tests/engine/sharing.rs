//! What requests of different callers share, and what they do not.

use sconce::{DeviceChoice, ErrorKind, Request, RequestGroup};

use crate::common::{Fixture, Replies, kinds_of_memory, run, run_all};
use crate::reuse::{assert_same_bits, exact, greedy, text};

fn in_scope(scope: u64, seed: u32) -> Request {
    let mut request = greedy(&text(seed, 110), 3);
    request.cache_scope = scope;
    request
}

#[test]
fn scopes_share_no_prefix_on_the_device_on_the_host_or_in_flight() {
    for fixture in kinds_of_memory() {
        // The first holds every prompt on the device, and the second only one.
        for (context, sequences) in [(256, 4), (128, 1)] {
            let mut engine = exact(&fixture, DeviceChoice::Cpu, |options| {
                options.context = Some(context);
                options.sequences = sequences;
            });
            let reused = [(1, 1), (1, 2), (2, 1), (1, 1), (2, 1)]
                .map(|(scope, seed)| run(&mut engine, in_scope(scope, seed)).cached_tokens > 0);
            assert_eq!(reused, [false, false, false, true, true], "{}", fixture.path.display());

            let together = run_all(&mut engine, [1, 2, 1].map(|scope| in_scope(scope, 3)));
            assert!(together.iter().map(|reply| reply.cached_tokens > 0).eq([false, false, true]));
        }
    }
}

#[test]
fn a_group_makes_way_for_a_later_request_and_no_reply_changes() {
    for fixture in kinds_of_memory() {
        let mut engine = exact(&fixture, DeviceChoice::Cpu, |options| options.sequences = 2);
        let mut settings = greedy(&[], 12);
        let prompts = vec![text(1, 40), text(2, 9), text(3, 20)];
        settings.seed = Some(7);
        settings.sampling.temperature = 1.5;
        let tickets = engine.submit_group(RequestGroup::new(settings.clone(), prompts.clone(), 2)).unwrap();
        let mut replies = Replies::default();
        (0..4).for_each(|_| _ = replies.step(&mut engine));
        assert_eq!((engine.stats().running, engine.stats().waiting), (2, 4));

        let later = engine.submit(greedy(&text(4, 5), 1)).unwrap();
        replies.step(&mut engine);
        assert_eq!(replies.0[&later.id].tokens.len(), 1);

        engine.cancel(tickets[5].id);
        replies.finish(&mut engine);
        assert!(!replies.0.contains_key(&tickets[5].id) && engine.stats().pages_in_use == 0);
        for (index, ticket) in tickets[..5].iter().enumerate() {
            let mut alone = settings.clone();
            alone.prompt = prompts[index / 2].clone();
            alone.choice = index as u64;
            let expected = run(&mut engine, alone);
            assert_eq!(replies.0[&ticket.id].tokens, expected.tokens);
            assert_same_bits(&fixture, &replies.0[&ticket.id], &expected);
        }
    }
}

#[test]
fn a_group_is_queued_whole_or_not_at_all() {
    let mut engine = exact(&Fixture::named("llama3"), DeviceChoice::Cpu, |_| {});
    for (prompts, choices, kind) in [
        (vec![text(1, 9), text(1, 300)], 1, ErrorKind::ContextOverflow),
        (vec![text(1, 9)], 0, ErrorKind::InvalidRequest),
        (vec![], 1, ErrorKind::InvalidRequest),
    ] {
        let refused = engine.submit_group(RequestGroup::new(Request::default(), prompts, choices));
        assert!(refused.unwrap_err().kind() == kind && engine.is_idle());
    }
}
