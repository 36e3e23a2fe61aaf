//! A batch, and the sequences behind it.

use std::ops::Range;

use super::Sequence;
use super::memory::Slots;
use super::pace::Division;
use crate::graph::{Batch, Earlier, Mask, Span};

pub(crate) struct Step {
    pub batch: Batch,
    /// The running sequence behind each span.
    pub spans: Vec<usize>,
    /// The running sequence and the position behind each output.
    pub outputs: Vec<(usize, usize)>,
    pub division: Division,
}

impl Step {
    pub(super) fn new(invariant: bool) -> Self {
        let batch = Batch { invariant, ..Batch::default() };
        Self { batch, spans: vec![], outputs: vec![], division: Division::default() }
    }

    /// Adds some positions of a running sequence, and asks for the outputs from `wanted` on.
    pub(super) fn add<T>(
        &mut self,
        index: usize,
        sequence: &Sequence<T>,
        positions: Range<usize>,
        wanted: usize,
        slots: Slots,
    ) {
        let batch = &mut self.batch;
        let Range { start, end } = positions;
        let first_row = batch.tokens.len();
        batch.tokens.extend(sequence.tokens.iter().chain(&sequence.draft).skip(start).take(end - start));
        let earlier = |position: usize| {
            let token = *sequence.tokens.iter().chain(&sequence.draft).nth(position)?;
            Some(Earlier { token, rotary: sequence.structure.rotary(position) })
        };
        batch.spans.push(Span {
            rows: first_row..batch.tokens.len(),
            start,
            slot: slots.target,
            source: slots.source,
            mask: sequence.structure.block_at(start).map_or(Mask::Causal, |block| block.mask),
            adapters: sequence.structure.adapters.clone(),
            is_long: sequence.is_long,
            before: (start.saturating_sub(sequence.look_back)..start).filter_map(earlier).collect(),
            pages: sequence.allocation.pages.clone(),
        });
        sequence.structure.describe(start..end, batch);
        self.spans.push(index);

        let mut ask = |position: usize, pooled: Option<usize>| {
            if pooled.is_some() || !batch.pooled.is_empty() {
                batch.pooled.resize(batch.outputs.len(), 1);
                batch.pooled.push(pooled.unwrap_or(1) as u32);
            }
            batch.outputs.push((first_row + position - start) as u32);
            self.outputs.push((index, position));
        };
        let first = start.max(wanted);
        match &sequence.structure.pooled {
            Some(pooled) if first < end.min(pooled.end) => {
                ask(end.min(pooled.end) - 1, Some(end.min(pooled.end) - first));
            }
            Some(_) => {}
            None => (first..end).for_each(|position| ask(position, None)),
        }
    }
}
