//! Picks the next token.

mod cuts;
mod dry;
mod options;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

pub(super) use self::cuts::{Candidate, keep_best};
use self::dry::Dry;
pub use self::options::Sampling;
use crate::graph::{Penalty, Pick};
use crate::random;

/// The sampler of one reply.
#[derive(Clone)]
pub(super) struct Sampler {
    options: Sampling,
    seed: u64,
    dry: Dry,
    /// For the position that [`Self::prepare`] last saw.
    position_seed: u64,
    changes: HashMap<u32, Change>,
}

/// What happens to one token's logit before any cut.
#[derive(Clone, Default)]
struct Change {
    bias: f32,
    /// How often it occurs among the recent tokens.
    count: usize,
    dry: f32,
}

/// No token has this id, so XTC's random number is its own.
const XTC_COUNTER: u64 = 1 << 32;

impl Sampler {
    pub fn new(options: Sampling, seed: u64, choice: u64) -> Self {
        Self {
            options,
            seed: random::draw(seed, choice),
            dry: Default::default(),
            position_seed: Default::default(),
            changes: Default::default(),
        }
    }

    /// Gets ready for the token after `history`. `spell` gives a token's bytes.
    pub fn prepare(&mut self, history: &[u32], spell: impl Fn(u32) -> Vec<u8>) {
        let Self { options, changes, .. } = self;
        self.position_seed = random::draw(self.seed, history.len() as u64);
        changes.clear();
        for &(token, bias) in &options.logit_bias {
            changes.entry(token).or_default().bias += bias;
        }
        if options.penalizes() {
            for &token in history.iter().rev().take(options.repeat_last_n) {
                changes.entry(token).or_default().count += 1;
            }
        }
        for (token, penalty) in self.dry.penalties(options, history, spell) {
            changes.entry(token).or_default().dry = penalty;
        }
    }

    /// Whether [`Self::candidates_needed`] can change from one position to the next.
    pub fn reads_history(&self) -> bool {
        self.options.penalizes() || self.options.dry_multiplier != 0.0
    }

    fn kept(&self) -> usize {
        let options = &self.options;
        let best_survives = options.typical_p >= 1.0 && options.xtc_probability == 0.0;
        match options.top_k {
            _ if options.temperature == 0.0 && best_survives => 1,
            0 => usize::MAX,
            count => count,
        }
    }

    /// How many of the model's best tokens give the same choice as all of them would.
    pub fn candidates_needed(&self) -> usize {
        let options = &self.options;
        let rewards =
            options.repeat_penalty < 1.0 || options.presence_penalty.min(options.frequency_penalty) < 0.0;
        let lifts = |change: &Change| change.bias > 0.0 || change.count > 0 && rewards;
        // Any token can be lifted to the top, but one that is lowered only makes room for one more.
        if options.top_n_sigma > 0.0 || self.changes.values().any(lifts) {
            return usize::MAX;
        }
        self.kept().saturating_add(self.changes.len())
    }

    /// The most that [`Self::candidates_needed`] can be at the next position, whichever token comes before that.
    pub fn candidates_needed_next(&self) -> usize {
        if self.options.dry_multiplier != 0.0 {
            usize::MAX
        } else {
            self.candidates_needed().saturating_add(1)
        }
    }

    /// Whether [`Self::pick`] covers all that happens at this position.
    pub fn is_pickable(&self) -> bool {
        let options = &self.options;
        options.top_n_sigma <= 0.0
            && options.typical_p >= 1.0
            && !self.excludes_top()
            && self.changes.len() <= Pick::MOST_PENALTIES
    }

    /// How a device can guess what [`Self::choose`] will.
    pub fn pick(&self) -> Pick {
        let options = &self.options;
        let penalty = |(&token, change): (&u32, &Change)| Penalty {
            token,
            bias: change.bias,
            is_repeated: change.count > 0,
            subtracted: change.for_repeats(options) + change.dry,
        };
        Pick {
            top_k: self.kept(),
            min_keep: options.min_keep,
            top_p: options.top_p,
            min_p: options.min_p,
            temperature: options.temperature,
            repeat_penalty: options.repeat_penalty,
            seed: self.position_seed,
            penalties: self.changes.iter().map(penalty).collect(),
            ..Pick::default()
        }
    }

    fn excludes_top(&self) -> bool {
        self.uniform(XTC_COUNTER) < self.options.xtc_probability.into()
    }

    /// Everything before the temperature. What is left comes best first.
    fn narrow(&self, mut candidates: Vec<Candidate>) -> Vec<Candidate> {
        let options = &self.options;
        let least = self.options.min_keep;
        if !self.changes.is_empty() {
            // Hashing every token of a large vocabulary would cost as much as a step.
            let mut changed =
                vec![false; 1 + self.changes.keys().fold(0, |most, &token| token.max(most)) as usize];
            self.changes.keys().for_each(|&token| changed[token as usize] = true);
            for (token, logit) in candidates.iter_mut().filter(|it| changed.get(it.0 as usize) == Some(&true))
            {
                *logit = self.changes[token].apply(*logit, options);
            }
        }
        candidates.retain(|&(_, logit)| logit > f32::NEG_INFINITY);
        if candidates.is_empty() {
            return candidates;
        }
        if options.top_n_sigma > 0.0 {
            cuts::top_n_sigma(&mut candidates, options.top_n_sigma);
        }
        keep_best(&mut candidates, self.kept());
        if options.typical_p < 1.0 {
            cuts::typical(&mut candidates, options.typical_p, least);
        }
        if options.top_p < 1.0 {
            cuts::top_p(&mut candidates, options.top_p, least);
        }
        cuts::min_p(&mut candidates, options.min_p, least);
        if self.excludes_top() {
            cuts::exclude_top_choices(&mut candidates, options.xtc_threshold, least);
        }
        candidates
    }

    fn uniform(&self, counter: u64) -> f64 {
        random::uniform(random::draw(self.position_seed, counter))
    }

    /// The logarithm of the chance that [`Self::choose`] gives each candidate which has any, best first.
    pub fn chances(&self, candidates: Vec<Candidate>) -> Vec<Candidate> {
        let mut candidates = self.narrow(candidates);
        let Some(&(first, best)) = candidates.first() else { return candidates };
        if self.options.temperature <= 0.0 {
            return vec![(first, 0.0)];
        }
        candidates.iter_mut().for_each(|(_, logit)| *logit = (*logit - best) / self.options.temperature);
        let total = candidates.iter().map(|&(_, logit)| f64::from(logit).exp()).sum::<f64>().ln() as f32;
        candidates.into_iter().map(|(token, logit)| (token, logit - total)).collect()
    }

    /// `None` if every candidate is banned.
    pub fn choose(&self, candidates: Vec<Candidate>) -> Option<u32> {
        let candidates = self.narrow(candidates);
        let best = f64::from(candidates.first()?.1);
        // Each token gets noise of its own (the Gumbel-max trick). Unlike a walk along the sorted list, that
        // is unmoved when two near-equal tokens swap places on another device.
        let noisy = |&(token, logit): &Candidate| {
            let noise = -(-self.uniform(token.into()).ln()).ln();
            (f64::from(logit) - best + f64::from(self.options.temperature) * noise, token)
        };
        candidates.iter().rev().map(noisy).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, token)| token)
    }
}

impl Change {
    fn for_repeats(&self, options: &Sampling) -> f32 {
        if self.count == 0 {
            0.0
        } else {
            self.count as f32 * options.frequency_penalty + options.presence_penalty
        }
    }

    fn apply(&self, mut logit: f32, options: &Sampling) -> f32 {
        logit += self.bias;
        if self.count > 0 {
            logit = if logit > 0.0 { logit / options.repeat_penalty } else { logit * options.repeat_penalty };
            logit -= self.for_repeats(options);
        }
        logit - self.dry
    }
}
