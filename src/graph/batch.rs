//! What gives a graph's symbols their values.

use std::ops::Range;

use super::{Input, Pick, Rotation, Rows, Shape};

/// Positions in a KV page.
pub(crate) const PAGE: usize = 32;

/// One step's tokens: prompts and single steps of several sequences, laid end to end.
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Batch {
    pub tokens: Vec<u32>,
    /// For each row, which text of a pair it belongs to. Empty if all are of type 0.
    pub token_types: Vec<u32>,
    /// For each row, its rotary position on three axes. Empty if all three are its position in its sequence.
    pub rotary: Vec<[u32; 3]>,
    /// Rows that are given, and not looked up. In order.
    pub embeddings: Vec<Embeddings>,
    pub spans: Vec<Span>,
    /// The rows whose results are wanted.
    pub outputs: Vec<u32>,
    /// For each output, how many rows of its span are pooled into it, ending with its own. Empty if 1 for all.
    pub pooled: Vec<u32>,
    /// The rows whose tokens are not known yet. Only where the plan's capacity `overlaps`.
    #[cfg_attr(feature = "cluster", serde(skip))]
    pub picks: Vec<Pick>,
    /// Asks for kernels that give a token the same bits whatever else is in the batch.
    pub invariant: bool,
}

/// The first layer's input for some rows. Their token ids still serve any other table.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Embeddings {
    pub rows: Range<usize>,
    /// As wide as the model for each row.
    pub values: Vec<f32>,
    /// What a model adds to them after its first layers: for each row, one as wide for each such layer. It may be empty.
    pub additions: Vec<f32>,
}

/// What the rows of a span attend to, besides the positions before the span.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Mask {
    /// Themselves and the rows before them.
    #[default]
    Causal,
    /// The whole span. A window reaches as far ahead as back.
    Bidirectional,
    /// That in layers with a window, and causal in the others, as for Gemma 4's images.
    BidirectionalInWindows,
}

/// A part of what a stage remembers between batches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Place {
    pub store: Store,
    /// The page or the slot.
    pub index: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum Store {
    /// The KV pages of a cache group.
    Pages(usize),
    /// Recurrent state, a slot for each sequence.
    States,
}

/// One sequence's part of a batch.
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Span {
    pub rows: Range<usize>,
    /// The position of the first row in its sequence.
    pub start: usize,
    /// Where its recurrent state is kept.
    pub slot: usize,
    /// Another slot that the state is read from. That stays as it is, so the span can be taken back.
    pub source: Option<usize>,
    pub mask: Mask,
    /// The scale of each of the model's adapters. Empty for the usual ones.
    pub adapters: Vec<f32>,
    /// Whether its sequence takes the [long](Rotation::long) frequencies.
    pub is_long: bool,
    /// The tokens just before it, oldest first, as many as [`super::Graph::look_back`] asks for.
    pub before: Vec<Earlier>,
    /// For each cache group, the page of every [`PAGE`] positions. Entries behind a window are stale.
    pub pages: Vec<Vec<u32>>,
}

/// A token of an earlier batch.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "cluster", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Earlier {
    pub token: u32,
    pub rotary: [u32; 3],
}

impl Batch {
    pub fn count(&self, rows: Rows) -> usize {
        rows.count(self.tokens.len(), self.outputs.len())
    }

    /// The floats in a value of this shape.
    pub fn length(&self, shape: Shape) -> usize {
        self.count(shape.rows) * shape.width
    }

    /// Whether [`Self::part`] can cut it anywhere.
    pub fn is_divisible(&self) -> bool {
        self.spans.iter().all(|span| span.mask == Mask::Causal)
            && self.embeddings.is_empty()
            && self.pooled.is_empty()
    }

    /// Some of its rows as a batch, to be run after those before them.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let cut = |span: &Span| {
            let kept = span.rows.start.max(rows.start)..span.rows.end.min(rows.end);
            (!kept.is_empty()).then(|| Span {
                start: span.position(kept.start),
                source: span.source.filter(|_| kept.start == span.rows.start),
                before: (span.before.iter().copied())
                    .chain((span.rows.start..kept.start).map(|row| self.as_earlier(span, row)))
                    .collect(),
                rows: kept.start - rows.start..kept.end - rows.start,
                ..span.clone()
            })
        };
        let outputs = self.outputs.iter().filter(|&&row| rows.contains(&(row as usize)));
        Self {
            tokens: self.tokens[rows.clone()].into(),
            spans: self.spans.iter().filter_map(cut).collect(),
            outputs: outputs.map(|row| row - rows.start as u32).collect(),
            token_types: self.token_types.get(rows.clone()).unwrap_or_default().into(),
            rotary: self.rotary.get(rows).unwrap_or_default().into(),
            invariant: self.invariant,
            ..Self::default()
        }
    }

    /// Each row's span and position.
    pub fn positions(&self) -> impl Iterator<Item = (&Span, usize)> {
        self.spans.iter().flat_map(|span| (span.start..span.end()).map(move |position| (span, position)))
    }

    /// Its value for each row.
    pub fn input(&self, input: Input) -> Vec<u32> {
        match input {
            Input::Token => self.tokens.clone(),
            Input::Position => self.positions().map(|(_, position)| position as u32).collect(),
            Input::TokenType => (0..self.tokens.len()).map(|row| self.token_type(row)).collect(),
        }
    }

    pub fn token_type(&self, row: usize) -> u32 {
        self.token_types.get(row).copied().unwrap_or(0)
    }

    /// The rows that are pooled into an output.
    pub fn pooled_rows(&self, output: usize) -> Range<usize> {
        let end = self.outputs[output] as usize + 1;
        end - self.pooled.get(output).map_or(1, |&count| count as usize)..end
    }

    /// The cosines and sines of every row, end to end.
    pub fn angles(&self, rotation: &Rotation) -> impl Iterator<Item = [f32; 2]> {
        self.positions().enumerate().flat_map(|(row, (span, _))| {
            let axes = self.earlier(span, row, rotation.lag).map_or([0; 3], |earlier| earlier.rotary);
            rotation.angles(axes.map(|axis| axis as usize), span.is_long)
        })
    }

    /// The token so many before a row of `span`, unless its sequence starts later.
    pub fn earlier(&self, span: &Span, row: usize, distance: usize) -> Option<Earlier> {
        match distance.checked_sub(row + 1 - span.rows.start) {
            Some(further) => span.before.iter().rev().nth(further).copied(),
            None => Some(self.as_earlier(span, row - distance)),
        }
    }

    fn as_earlier(&self, span: &Span, row: usize) -> Earlier {
        let rotary = self.rotary.get(row).copied().unwrap_or([span.position(row) as u32; 3]);
        Earlier { token: self.tokens[row], rotary }
    }

    pub fn rotary_positions(&self) -> impl Iterator<Item = [usize; 3]> {
        self.positions().enumerate().map(|(row, (_, position))| {
            self.rotary.get(row).map_or([position; 3], |axes| axes.map(|axis| axis as usize))
        })
    }
}

impl Span {
    /// The length of the sequence after this batch.
    pub fn end(&self) -> usize {
        self.start + self.rows.len()
    }

    pub fn source_slot(&self) -> usize {
        self.source.unwrap_or(self.slot)
    }

    pub fn position(&self, row: usize) -> usize {
        self.start + row - self.rows.start
    }

    /// Where in a cache of `group` the position is kept.
    pub fn cache_slot(&self, group: usize, position: usize) -> usize {
        self.pages[group][position / PAGE] as usize * PAGE + position % PAGE
    }

    /// The positions that `position`, one of its own, attends to.
    pub fn attended(&self, position: usize, window: Option<usize>) -> Range<usize> {
        let behind = Self::visible(position, window);
        match (self.mask, window) {
            (Mask::Causal, _) | (Mask::BidirectionalInWindows, None) => behind,
            (Mask::Bidirectional | Mask::BidirectionalInWindows, _) => {
                behind.start..self.end().min(position.saturating_add(window.unwrap_or(usize::MAX)))
            }
        }
    }

    /// The positions up to `position` that it attends to.
    pub fn visible(position: usize, window: Option<usize>) -> Range<usize> {
        window.map_or(0, |window| (position + 1).saturating_sub(window))..position + 1
    }
}
