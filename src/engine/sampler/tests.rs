use serde_json::Value;

use super::*;
use crate::Tokenizer;
use crate::backend::suite::data::Random;

fn plain() -> Sampling {
    Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, min_p: 0.0, ..Sampling::default() }
}

fn prepared(options: &Sampling, history: &[u32], seed: u64) -> Sampler {
    let mut sampler = Sampler::new(options.clone(), seed, 0);
    sampler.prepare(history, |_| vec![]);
    sampler
}

#[track_caller]
fn assert_shares(options: Sampling, expected: [f64; 4]) {
    const DRAWS: u64 = 20_000;
    let candidates: Vec<Candidate> = (0..).zip([0.5f32, 0.25, 0.15, 0.1].map(f32::ln)).collect();
    let mut shares = [0.0; 4];
    for seed in 0..DRAWS {
        shares[prepared(&options, &[0], seed).choose(candidates.clone()).unwrap() as usize] +=
            1.0 / DRAWS as f64;
    }
    let total: f64 = expected.iter().sum();
    for (share, expected) in shares.into_iter().zip(expected) {
        assert!(
            (share - expected / total).abs() < 0.012 && (share == 0.0) == (expected == 0.0),
            "{shares:?}"
        );
    }
}

#[test]
fn each_option_shapes_the_distribution() {
    assert_shares(plain(), [0.5, 0.25, 0.15, 0.1]);
    assert_shares(Sampling { temperature: 0.0, ..plain() }, [1.0, 0.0, 0.0, 0.0]);
    assert_shares(Sampling { temperature: 0.5, ..plain() }, [0.25, 0.0625, 0.0225, 0.01]);
    assert_shares(Sampling { top_k: 2, ..plain() }, [0.5, 0.25, 0.0, 0.0]);
    assert_shares(Sampling { top_p: 0.8, ..plain() }, [0.5, 0.25, 0.15, 0.0]);
    assert_shares(Sampling { top_p: 0.0, ..plain() }, [1.0, 0.0, 0.0, 0.0]);
    assert_shares(Sampling { min_p: 0.4, ..plain() }, [0.5, 0.25, 0.0, 0.0]);
    assert_shares(Sampling { repeat_penalty: 2.0, ..plain() }, [0.25, 0.25, 0.15, 0.1]);
    assert_shares(Sampling { repeat_penalty: 2.0, repeat_last_n: 0, ..plain() }, [0.5, 0.25, 0.15, 0.1]);
    // Half of the draws lose the first token.
    assert_shares(
        Sampling { xtc_probability: 0.5, xtc_threshold: 0.2, ..plain() },
        [0.25, 0.375, 0.225, 0.15],
    );
}

#[test]
fn cuts_come_before_the_temperature() {
    assert_shares(Sampling { top_p: 0.7, temperature: 1e6, ..plain() }, [1.0, 1.0, 0.0, 0.0]);
    let greedy = Sampling { xtc_probability: 1.0, xtc_threshold: 0.2, temperature: 0.0, ..plain() };
    assert_shares(greedy, [0.0, 1.0, 0.0, 0.0]);
}

#[test]
fn the_candidates_asked_for_give_the_choice_of_all_logits() {
    let mut random = Random::new(2);
    for seed in 0..1000 {
        let all: Vec<Candidate> = (0..).zip(random.floats(200, 3.0)).collect();
        let mut best = all.clone();
        keep_best(&mut best, 200);
        let history: Vec<u32> =
            [best[199].0].into_iter().chain((0..20).map(|_| best[random.below(6)].0)).collect();
        let mut sometimes = |usual: f32, others: [f32; 2]| *others.get(random.below(8)).unwrap_or(&usual);
        let options = Sampling {
            logit_bias: vec![
                (best[0].0, sometimes(0.0, [f32::NEG_INFINITY, -3.0])),
                (best[150].0, sometimes(0.0, [9.0; 2])),
            ],
            repeat_penalty: sometimes(1.0, [0.1, 5.0]),
            presence_penalty: sometimes(0.0, [-9.0, 9.0]),
            frequency_penalty: sometimes(0.0, [-9.0, 9.0]),
            dry_multiplier: sometimes(0.0, [5.0; 2]),
            top_n_sigma: sometimes(0.0, [0.02, 0.1]),
            typical_p: sometimes(1.0, [0.1, 0.5]),
            temperature: sometimes(1.0, [0.0; 2]),
            top_k: random.below(8),
            dry_allowed_length: 1,
            ..plain()
        };
        let sampler = prepared(&options, &history, seed);
        best.truncate(sampler.candidates_needed());
        assert_eq!(sampler.choose(best), sampler.choose(all), "{options:?}");
    }
}

/// `tests/oracle/sampler_chain.py` records what llama.cpp's chain leaves of the same logits.
#[test]
fn the_chain_leaves_what_llama_cpp_leaves() {
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let tokenizer = Tokenizer::open(fixtures.join("text/smollm.gguf"), &Default::default()).unwrap();
    let cases = std::fs::read_to_string(fixtures.join("sampler.jsonl")).unwrap();
    assert!(cases.lines().count() >= 100);
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let pairs = |name: &str| serde_json::from_value::<Vec<Candidate>>(case[name].clone()).unwrap();
        let number = |name: &str| case[name].as_f64().unwrap() as f32;
        let count = |name: &str| case[name].as_u64().unwrap() as usize;
        let options = Sampling {
            logit_bias: pairs("bias"),
            repeat_penalty: number("repeat"),
            presence_penalty: number("presence"),
            frequency_penalty: number("frequency"),
            repeat_last_n: count("last_n"),
            dry_multiplier: number("dry"),
            dry_allowed_length: count("dry_allowed"),
            dry_penalty_last_n: count("dry_last_n"),
            top_n_sigma: number("sigma"),
            top_k: count("top_k"),
            typical_p: number("typical"),
            top_p: number("top_p"),
            min_p: number("min_p"),
            xtc_probability: number("xtc"),
            min_keep: count("min_keep"),
            ..plain()
        };
        let history: Vec<u32> = serde_json::from_value(case["history"].clone()).unwrap();
        let mut sampler = Sampler::new(options, 0, 0);
        for length in [history.len() / 2, history.len()] {
            sampler.prepare(&history[..length], |token| tokenizer.token_bytes(token));
        }
        let left = sampler.narrow(pairs("logits"));
        let expected = pairs("left");
        let agree =
            |(a, b): (&Candidate, &Candidate)| a.0 == b.0 && (a.1 - b.1).abs() <= 1e-4 * b.1.abs().max(1.0);
        assert!(
            left.len() == expected.len() && left.iter().zip(&expected).all(agree),
            "{left:?} from {line}"
        );
    }
}
