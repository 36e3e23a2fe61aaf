//! Prompts with embeddings, positions and masks of their own.

use std::collections::BTreeMap;

use sconce::{DeviceChoice, ErrorKind, Request, Segment};
use serde::Deserialize;

use crate::common::{Fixture, Reply, engine, on_every_device, run, run_all};
use crate::reuse::{assert_same_bits, exact, greedy, text};

on_every_device!(embeddings_match_transformers, only_equal_segments_share_a_prefix);

/// From `tests/oracle/segments.py`.
#[derive(Clone, Deserialize)]
struct Case {
    before: Vec<u32>,
    rows: Vec<f32>,
    count: usize,
    positions: Option<Vec<[u32; 3]>>,
    is_bidirectional: bool,
    after: Vec<u32>,
    /// Of every token.
    logprobs: Vec<f32>,
}

fn cases() -> BTreeMap<String, Case> {
    serde_json::from_str(include_str!("../fixtures/models/segments.json")).unwrap()
}

impl Case {
    fn request(&self) -> Request {
        let mut segment = Segment::embeddings(vec![0; self.count], self.rows.clone());
        if let Some(positions) = self.positions.clone() {
            segment = segment.with_positions(positions);
        }
        if self.is_bidirectional {
            segment = segment.bidirectional();
        }
        let mut request = greedy(&self.before, 1);
        request.segments = vec![segment, Segment::tokens(self.after.clone())];
        request.logprobs = self.logprobs.len();
        request
    }

    fn error(&self, reply: &Reply) -> f32 {
        let errors = reply.logprobs[0].iter().map(|it| (it.logprob - self.logprobs[it.token as usize]).abs());
        errors.reduce(f32::max).unwrap()
    }

    /// The same with one thing changed.
    fn variants(&self) -> Vec<Self> {
        let mut rows = self.rows.clone();
        rows.rotate_left(1);
        let mut variants = vec![Self { rows, ..self.clone() }];
        variants.extend(self.positions.is_some().then(|| Self { positions: None, ..self.clone() }));
        variants.extend(self.is_bidirectional.then(|| Self { is_bidirectional: false, ..self.clone() }));
        variants
    }
}

fn embeddings_match_transformers(device: DeviceChoice) {
    for (name, case) in cases() {
        let fixture = Fixture::named(&name);
        // Steps of 14 cut causal embeddings in two, beside another prompt.
        for (model, batch_tokens) in [(fixture.folder(), 512), (fixture.gguf(), 14)] {
            let mut engine = engine(&model, device, |options| {
                options.batch_tokens = batch_tokens;
                options.sequences = 2;
            });
            let replies = run_all(&mut engine, [fixture.cases[1].request(), case.request()]);
            fixture.check(&fixture.cases[1], &replies[0], "beside embeddings");
            assert!(case.error(&replies[1]) <= fixture.tolerance, "{name}: {}", case.error(&replies[1]));
            for variant in case.variants() {
                assert!(case.error(&run(&mut engine, variant.request())) > 2.0 * fixture.tolerance, "{name}");
            }
        }
    }
}

fn only_equal_segments_share_a_prefix(device: DeviceChoice) {
    let fixture = Fixture::named("qwen3");
    let mut case = cases().remove("qwen3").unwrap();
    case.after = text(1, 60);
    let mut engine = exact(&fixture, device, |_| {});
    let first = run(&mut engine, case.request());
    for variant in case.variants() {
        assert_eq!(run(&mut engine, variant.request()).cached_tokens, 0);
    }
    let again = run(&mut engine, case.request());
    assert_eq!(again.cached_tokens, 64);
    assert_same_bits(&fixture, &again, &first);
}

#[test]
fn a_wrong_segment_is_refused() {
    let mut engine =
        engine(&Fixture::named("qwen3").gguf(), DeviceChoice::Cpu, |options| options.batch_tokens = 8);
    let width = cases()["qwen3"].rows.len() / cases()["qwen3"].count;
    for (segment, kind, words) in [
        (Segment::embeddings(vec![0; 2], vec![0.0; width]), ErrorKind::InvalidRequest, "for each"),
        (Segment::embeddings(vec![0], vec![f32::NAN; width]), ErrorKind::InvalidRequest, "NaN"),
        (Segment::tokens(vec![0; 2]).with_positions([[0; 3]]), ErrorKind::InvalidRequest, "positions"),
        (Segment::tokens(vec![0]).with_positions([[0, u32::MAX, 0]]), ErrorKind::InvalidRequest, "beyond"),
        (Segment::tokens(vec![9999]), ErrorKind::InvalidRequest, "token 9999"),
        (Segment::tokens(vec![0; 9]).bidirectional(), ErrorKind::ContextOverflow, "one step"),
    ] {
        let mut request = greedy(&[1], 1);
        request.segments = vec![segment];
        let error = engine.submit(request).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}
