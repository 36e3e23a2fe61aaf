//! A batch's [`Pick`]s, as shaders/pick.wgsl reads them.

use std::ops::Range;

use wgpu::{Buffer, CommandEncoder};

use super::context::Context;
use super::dispatch::{Call, Dispatch, Launch};
use crate::backend::layout::token_word;
use crate::graph::{Output, Pick, Plan};

const PICK_WORDS: usize = 14;
const PENALTY_WORDS: usize = 4;
/// Stands for negative infinity, which WGSL need not have.
const BANNED: f32 = -2e30;

pub(super) struct Picker {
    pub picks: Buffer,
    dispatch: Dispatch,
}

impl Picker {
    /// `None` unless the plan's batches may have picks.
    pub fn new(context: &Context, plan: &Plan, step: &Buffer, buffers: &[Buffer]) -> Option<Self> {
        let ranked = plan.graph.output(Output::Ranked).filter(|_| plan.capacity.overlaps)?;
        let count = plan.graph.width(ranked) / 2;
        let picks = context.storage(4 * most_words(plan) as u64);
        let call = (Call::new("pick").constant("WORKGROUP", count.next_multiple_of(64)))
            .count("count", count)
            .reads("picks", &picks)
            .reads("ranked", &buffers[plan.buffer(ranked)])
            .writes("batch", step);
        Some(Self { picks, dispatch: call.build(context, |_| Launch::once([0; 3])) })
    }

    pub fn record(&self, context: &Context, encoder: &mut CommandEncoder, count: usize) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        self.dispatch.record(context, &mut pass, [count, 1, 1], 0);
        context.receipt().sign(context, &mut pass);
    }
}

/// The most words that [`write`] adds for a batch of this plan.
pub(super) fn most_words(plan: &Plan) -> usize {
    // A grammar's mask has a bit more than the vocabulary.
    let allowed = plan.graph.output_width(Output::Logits) / 32 + 2;
    let each = PICK_WORDS + PENALTY_WORDS * Pick::MOST_PENALTIES + allowed;
    if plan.capacity.overlaps { plan.capacity.sequences * each } else { 0 }
}

/// The words of the step that hold the tokens of its first so many rows.
pub(super) fn token_words(rows: usize) -> Range<usize> {
    0..token_word(rows - 1) + 1
}

pub(super) fn write(picks: &[Pick], words: &mut Vec<u32>) {
    let mut end = PICK_WORDS * picks.len();
    for pick in picks {
        let allowed_at = end + PENALTY_WORDS * pick.penalties.len();
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        words.extend([token_word(pick.row), pick.output, pick.top_k, pick.min_keep].map(count));
        let log_min_p = pick.min_p.ln().max(BANNED);
        words.extend([pick.top_p, log_min_p, pick.temperature, pick.repeat_penalty].map(f32::to_bits));
        words.extend([pick.seed as u32, (pick.seed >> 32) as u32]);
        words.extend([end, pick.penalties.len(), allowed_at, pick.allowed.len()].map(count));
        end = allowed_at + pick.allowed.len();
    }
    for pick in picks {
        for penalty in &pick.penalties {
            let [bias, subtracted] =
                [penalty.bias.max(BANNED), penalty.subtracted.min(-BANNED)].map(f32::to_bits);
            words.extend([penalty.token, bias, penalty.is_repeated.into(), subtracted]);
        }
        words.extend(&pick.allowed);
    }
}
