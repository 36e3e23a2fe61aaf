//! What gives a graph's symbols their values.

use std::ops::Range;

use super::{Rotation, Rows, Shape};

/// Positions in a KV page.
pub(crate) const PAGE: usize = 32;

/// One step's tokens: prompts and single steps of several sequences, laid end to end.
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Batch {
    pub tokens: Vec<u32>,
    pub spans: Vec<Span>,
    /// The rows whose logits are wanted.
    pub outputs: Vec<u32>,
    /// Asks for kernels that give a token the same bits whatever else is in the batch.
    pub invariant: bool,
}

/// A part of what a stage remembers between batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Place {
    pub store: Store,
    /// The page or the seat.
    pub index: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Store {
    /// The KV pages of a cache group.
    Pages(usize),
    /// Recurrent state, a seat for each sequence.
    Seats,
}

/// One sequence's part of a batch.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Span {
    pub rows: Range<usize>,
    /// The position of the first row in its sequence.
    pub start: usize,
    /// Which of the plan's sequences it is, for recurrent state.
    pub seat: usize,
    /// For each cache group, the page of every [`PAGE`] positions. Entries behind a window are stale.
    pub pages: Vec<Vec<u32>>,
}

impl Batch {
    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.tokens.len(), self.outputs.len())
    }

    /// The floats in a value of this shape.
    pub fn length(&self, shape: Shape) -> usize {
        self.count(shape.rows) * shape.width
    }

    /// Some of its rows as a batch, to be run after those before them.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let cut = |span: &Span| {
            let kept = span.rows.start.max(rows.start)..span.rows.end.min(rows.end);
            (!kept.is_empty()).then(|| Span {
                start: span.position(kept.start),
                rows: kept.start - rows.start..kept.end - rows.start,
                ..span.clone()
            })
        };
        let outputs = self.outputs.iter().filter(|&&row| rows.contains(&(row as usize)));
        Self {
            tokens: self.tokens[rows.clone()].into(),
            spans: self.spans.iter().filter_map(cut).collect(),
            outputs: outputs.map(|row| row - rows.start as u32).collect(),
            invariant: self.invariant,
        }
    }

    /// Each row's span and position.
    pub fn positions(&self) -> impl Iterator<Item = (&Span, usize)> {
        self.spans.iter().flat_map(|span| (span.start..span.end()).map(move |position| (span, position)))
    }

    /// The cosines and sines of every row, end to end.
    pub fn angles(&self, rotation: &Rotation) -> impl Iterator<Item = [f32; 2]> {
        self.positions().flat_map(|(_, position)| rotation.angles(position))
    }
}

impl Span {
    /// The length of the sequence after this batch.
    pub fn end(&self) -> usize {
        self.start + self.rows.len()
    }

    pub fn position(&self, row: usize) -> usize {
        self.start + row - self.rows.start
    }

    /// Where in a cache of `group` the position is kept.
    pub fn slot(&self, group: usize, position: usize) -> usize {
        self.pages[group][position / PAGE] as usize * PAGE + position % PAGE
    }

    /// The positions that `position` attends to.
    pub fn visible(position: usize, window: Option<usize>) -> Range<usize> {
        window.map_or(0, |window| (position + 1).saturating_sub(window))..position + 1
    }
}
