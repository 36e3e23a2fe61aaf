//! Shares time between replies and bulkier work.
//!
//! A step with a piece of a prompt in it can take thirty times as long as one with a reply's token alone, so equal
//! turns would leave the reply a thirtieth of its speed. Instead, what bulky work adds to a step is a debt, and that
//! work sits out until the replies' own steps have paid it. The caller reads the clock; without that, nothing sits out.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Sequence;
use crate::graph::PAGE;

/// What each bulky group may add to the replies' time. A half leaves them two thirds of their speed.
const BULK_SHARE: f64 = 0.5;
/// A debt that is let pass, so that a short prompt does not wait.
const CREDIT: Duration = Duration::from_millis(100);
/// The prompt tokens in a step that a reply is waiting for: the most, and the fewest that a slow device gets.
pub(super) const TOKENS_BESIDE_A_REPLY: usize = 128;
const FEWEST_TOKENS: usize = 8;
/// With no reply waiting, a step is still kept short for whoever arrives during it, down to so many tokens: for one
/// sequence, and for several. Fewer would slow prompts down on a device that is slow already.
const FEWEST_UNAWAITED_TOKENS: [usize; 2] = [128, 64];
/// What prompts should add to a step, at most.
const LONGEST_STALL: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(crate) struct Pace {
    /// Of a step with no bulky work.
    light_step: Duration,
    /// What a further token adds to that.
    token_time: Duration,
    debt: Duration,
    /// What a step that no reply waits for may always have. Shorter ones would never show that streaming is quicker.
    pub streamed_tokens: usize,
}

/// How the work was divided when a step was made.
#[derive(Default)]
pub(crate) struct Division {
    /// Whether any group has nothing but replies.
    has_replies: bool,
    /// The groups that have more tokens to compute than the least of those.
    bulky: Vec<u64>,
    bulky_sit_out: bool,
}

impl Division {
    pub(super) fn holds_back(&self) -> bool {
        self.bulky_sit_out && !self.bulky.is_empty()
    }

    pub(super) fn sits_out(&self, group: u64) -> bool {
        self.bulky_sit_out && self.bulky.contains(&group)
    }
}

impl Pace {
    /// For a caller that will [`Self::record`] the steps. It takes the device for a slow one until then.
    pub fn timed() -> Self {
        Self { token_time: LONGEST_STALL.div_f64(TOKENS_BESIDE_A_REPLY as f64), ..Self::default() }
    }

    pub(super) fn divide<'a, T: 'a>(&self, sequences: impl Iterator<Item = &'a Sequence<T>>) -> Division {
        let mut groups = BTreeMap::<u64, (usize, bool)>::new();
        for sequence in sequences {
            let (tokens, has_prompt) = groups.entry(sequence.sharing.group).or_default();
            *tokens += sequence.remaining() + self.as_tokens(sequence.sampling_time);
            *has_prompt |= !sequence.is_decoding();
        }
        let replies = groups.values().filter(|(_, has_prompt)| !has_prompt).map(|&(tokens, _)| tokens);
        let Some(least) = replies.min() else { return Division::default() };
        groups.retain(|_, (tokens, _)| *tokens > least);
        Division { has_replies: true, bulky: groups.into_keys().collect(), bulky_sit_out: self.debt > CREDIT }
    }

    /// A sampler that sorts the whole vocabulary is bulky work too. It counts a token for each quarter of a step.
    fn as_tokens(&self, sampling_time: Duration) -> usize {
        (4 * sampling_time.as_nanos()).checked_div(self.light_step.as_nanos()).unwrap_or(0) as usize
    }

    fn tokens_in_a_stall(&self) -> usize {
        LONGEST_STALL.div_duration_f64(self.token_time) as usize
    }

    pub(super) fn tokens_beside_a_reply(&self) -> usize {
        self.tokens_in_a_stall().clamp(FEWEST_TOKENS, TOKENS_BESIDE_A_REPLY)
    }

    /// The most tokens in a step of so many `sequences` that no reply is waiting for.
    pub(super) fn unawaited_tokens(&self, sequences: usize) -> usize {
        let fewest = FEWEST_UNAWAITED_TOKENS[usize::from(sequences > 1)].max(self.streamed_tokens);
        (self.tokens_in_a_stall() / PAGE * PAGE).max(fewest)
    }

    /// Records that a step of so many `tokens` took this long.
    pub fn record(&mut self, division: &Division, tokens: usize, elapsed: Duration) {
        let is_light = division.has_replies && (division.bulky.is_empty() || division.bulky_sit_out);
        if is_light {
            // Slow to rise, so that one late step does not pass for the replies' own pace.
            self.light_step = elapsed.min((self.light_step * 3 + elapsed) / 4);
        }
        let added = elapsed.saturating_sub(self.light_step);
        if !is_light && tokens >= FEWEST_TOKENS {
            self.token_time = added.div_f64(tokens as f64);
        }
        if !division.has_replies {
            self.debt = Duration::ZERO;
            return;
        }
        if !is_light {
            self.debt += added;
            // The replies may have become quicker. This way, a step of their own soon shows it.
            self.light_step = self.light_step.mul_f64(0.99);
        }
        let paid = self.light_step.min(elapsed).mul_f64(BULK_SHARE * division.bulky.len().max(1) as f64);
        self.debt = self.debt.saturating_sub(paid);
    }
}
