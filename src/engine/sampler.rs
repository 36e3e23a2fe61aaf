//! Picks the next token: repeat penalty, top-k, top-p, min-p, then temperature, in llama.cpp's order.

use std::collections::HashSet;

use crate::error::{Result, ensure};
use crate::format::Metadata;
use crate::random;

/// How tokens are chosen. The defaults are llama.cpp's.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// 0 always takes the most likely token.
    pub temperature: f32,
    /// Keeps so many of the most likely tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the most likely tokens that together reach this probability.
    pub top_p: f32,
    /// Keeps tokens that are at least this fraction as likely as the best.
    pub min_p: f32,
    /// Divides the positive logits of recent tokens, and multiplies their negative ones.
    pub repeat_penalty: f32,
    /// How many tokens, the prompt's included, count as recent.
    pub repeat_last_n: usize,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.8, top_k: 40, top_p: 0.95, min_p: 0.05, repeat_penalty: 1.0, repeat_last_n: 64 }
    }
}

/// A token and its logit.
pub(super) type Candidate = (u32, f32);

impl Sampling {
    pub(super) fn recommended(metadata: &Metadata) -> Result<Self> {
        let get = |gguf: &str, name: &str| -> Result<Option<f64>> {
            Ok(metadata
                .get(&format!("general.sampling.{gguf}"))?
                .or(metadata.get(&format!("generation_config.{name}"))?))
        };
        let number = |gguf, name, default| Ok(get(gguf, name)?.map_or(default, |value| value as f32));
        let default = Self::default();
        Ok(Self {
            temperature: number("temp", "temperature", default.temperature)?,
            top_k: get("top_k", "top_k")?.map_or(default.top_k, |count| count as usize),
            top_p: number("top_p", "top_p", default.top_p)?,
            min_p: number("min_p", "min_p", default.min_p)?,
            repeat_penalty: number("penalty_repeat", "repetition_penalty", default.repeat_penalty)?,
            repeat_last_n: get("penalty_last_n", "")?
                .map_or(default.repeat_last_n, |count| if count < 0.0 { usize::MAX } else { count as usize }),
        })
    }

    pub(super) fn validate(&self) -> Result<()> {
        let checks = [
            ("the temperature", self.temperature, 0.0..=f32::MAX, "0 or more"),
            ("top-p", self.top_p, 0.0..=1.0, "0 to 1"),
            ("min-p", self.min_p, 0.0..=1.0, "0 to 1"),
            ("the repeat penalty", self.repeat_penalty, 1e-6..=1e6, "more than 0, such as 1.1"),
        ];
        for (name, value, range, remedy) in checks {
            ensure!(range.contains(&value), InvalidRequest, "{name} is {value}. Use {remedy}");
        }
        Ok(())
    }

    fn penalized(&self, history: &[u32]) -> HashSet<u32> {
        let count = if self.repeat_penalty == 1.0 { 0 } else { self.repeat_last_n };
        history.iter().rev().take(count).copied().collect()
    }

    fn kept(&self) -> usize {
        match self.top_k {
            _ if self.temperature == 0.0 => 1,
            0 => usize::MAX,
            count => count,
        }
    }

    /// How many of the model's best tokens give the same choice as all of them would.
    pub(super) fn candidates_needed(&self, history: &[u32]) -> usize {
        // A penalty above 1 only lowers tokens, so each makes room for one more. One below 1 can lift any.
        if self.repeat_penalty < 1.0 {
            usize::MAX
        } else {
            self.kept().saturating_add(self.penalized(history).len())
        }
    }

    pub(super) fn choose(&self, mut candidates: Vec<Candidate>, history: &[u32], seed: u64) -> u32 {
        let penalized = self.penalized(history);
        for (_, logit) in candidates.iter_mut().filter(|(token, _)| penalized.contains(token)) {
            *logit = if *logit > 0.0 { *logit / self.repeat_penalty } else { *logit * self.repeat_penalty };
        }
        keep_best(&mut candidates, self.kept());
        let best = f64::from(candidates[0].1);
        let odds: Vec<f64> = candidates.iter().map(|&(_, logit)| (f64::from(logit) - best).exp()).collect();
        let mut missing = f64::from(self.top_p) * odds.iter().sum::<f64>();
        let wanted = |&&odds: &&f64| {
            let wanted = (missing > 0.0 || self.top_p >= 1.0) && odds >= f64::from(self.min_p);
            missing -= odds;
            wanted
        };
        candidates.truncate(odds.iter().take_while(wanted).count().max(1));

        // Each token gets noise of its own (the Gumbel-max trick). Unlike a walk along the sorted list, that
        // is unmoved when two near-equal tokens swap places on another device.
        let position_seed = random::draw(random::draw(seed, 0), history.len() as u64);
        let noisy = |&(token, logit): &Candidate| {
            let noise = -(-random::uniform(random::draw(position_seed, token.into())).ln()).ln();
            (f64::from(logit) - best + f64::from(self.temperature) * noise, token)
        };
        candidates
            .iter()
            .map(noisy)
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(candidates[0].0, |(_, token)| token)
    }
}

/// Keeps the `count` largest, best first. The lower id wins a tie.
pub(super) fn keep_best(candidates: &mut Vec<Candidate>, count: usize) {
    let order = |a: &Candidate, b: &Candidate| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, order);
        candidates.truncate(count);
    }
    candidates.sort_unstable_by(order);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::suite::data::Random;

    const PLAIN: Sampling = Sampling {
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repeat_penalty: 1.0,
        repeat_last_n: 64,
    };

    #[track_caller]
    fn assert_shares(sampling: Sampling, expected: [f64; 4]) {
        const DRAWS: u64 = 20_000;
        let candidates: Vec<Candidate> = (0..).zip([0.5f32, 0.25, 0.15, 0.1].map(f32::ln)).collect();
        let mut shares = [0.0; 4];
        for seed in 0..DRAWS {
            shares[sampling.choose(candidates.clone(), &[0], seed) as usize] += 1.0 / DRAWS as f64;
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
        assert_shares(PLAIN, [0.5, 0.25, 0.15, 0.1]);
        assert_shares(Sampling { temperature: 0.0, ..PLAIN }, [1.0, 0.0, 0.0, 0.0]);
        assert_shares(Sampling { temperature: 0.5, ..PLAIN }, [0.25, 0.0625, 0.0225, 0.01]);
        assert_shares(Sampling { top_k: 2, ..PLAIN }, [0.5, 0.25, 0.0, 0.0]);
        assert_shares(Sampling { top_p: 0.8, ..PLAIN }, [0.5, 0.25, 0.15, 0.0]);
        assert_shares(Sampling { top_p: 0.0, ..PLAIN }, [1.0, 0.0, 0.0, 0.0]);
        assert_shares(Sampling { min_p: 0.4, ..PLAIN }, [0.5, 0.25, 0.0, 0.0]);
        assert_shares(Sampling { repeat_penalty: 2.0, ..PLAIN }, [0.25, 0.25, 0.15, 0.1]);
        assert_shares(Sampling { repeat_penalty: 2.0, repeat_last_n: 0, ..PLAIN }, [0.5, 0.25, 0.15, 0.1]);
    }

    #[test]
    fn cuts_come_before_the_temperature() {
        assert_shares(Sampling { top_p: 0.7, temperature: 1e6, ..PLAIN }, [1.0, 1.0, 0.0, 0.0]);
    }

    #[test]
    fn the_candidates_asked_for_give_the_choice_of_all_logits() {
        let mut random = Random::new(2);
        for seed in 0..300 {
            let all: Vec<Candidate> = (0..).zip(random.floats(200, 3.0)).collect();
            let mut best = all.clone();
            keep_best(&mut best, 200);
            let history: Vec<u32> = (0..20).map(|_| best[random.below(30)].0).chain([best[199].0]).collect();
            let sampling = Sampling {
                top_k: random.below(8),
                repeat_penalty: [0.1, 1.0, 5.0][random.below(3)],
                ..PLAIN
            };
            best.truncate(sampling.candidates_needed(&history));
            assert_eq!(sampling.choose(best, &history, seed), sampling.choose(all, &history, seed));
        }
    }
}
