//! A prompt's segments, laid end to end.

use std::ops::Range;
use std::sync::Arc;

use super::vision::Tile;
use super::{Model, Segment};
use crate::graph::{Batch, Embeddings, Mask, Op, Output};

#[derive(Clone, Default)]
pub(crate) struct Prompt {
    /// Of all its segments.
    pub tokens: Vec<u32>,
    pub structure: Structure,
}

/// What a prompt's tokens do not say.
#[derive(Clone, Default)]
pub(crate) struct Structure {
    /// Those that are not plain, in order, with their positions.
    pub segments: Vec<(Range<usize>, Segment)>,
    /// The runs that must each be one span of one step, in order.
    pub blocks: Vec<Block>,
    /// The positions whose mean is the output, in place of a prediction for each.
    pub pooled: Option<Range<usize>>,
    /// See [`Span::adapters`](crate::graph::Span::adapters).
    pub adapters: Vec<f32>,
}

#[derive(Clone)]
pub(crate) struct Block {
    pub positions: Range<usize>,
    pub mask: Mask,
}

impl From<Vec<u32>> for Prompt {
    fn from(tokens: Vec<u32>) -> Self {
        Self { tokens, ..Self::default() }
    }
}

impl Prompt {
    pub fn push(&mut self, segment: Segment) {
        let positions = self.tokens.len()..self.tokens.len() + segment.tokens.len();
        self.tokens.extend(&segment.tokens);
        if segment.is_whole && !positions.is_empty() {
            self.structure.blocks.push(Block { positions: positions.clone(), mask: segment.mask });
        }
        if !segment.is_plain() {
            self.structure.segments.push((positions, segment));
        }
    }
}

impl Structure {
    /// The block that holds `position`, or else the next.
    pub fn block_from(&self, position: usize) -> Option<&Block> {
        self.blocks.iter().find(|block| position < block.positions.end)
    }

    pub fn block_at(&self, position: usize) -> Option<&Block> {
        self.block_from(position).filter(|block| block.positions.start <= position)
    }

    /// The first tile from `position` on that has yet to be encoded, and where it is needed.
    pub fn next_tile(&self, position: usize) -> Option<(usize, &Arc<Tile>)> {
        let ahead = self.segments.iter().skip_while(|(own, _)| own.end <= position);
        let mut tiles =
            ahead.filter_map(|(own, segment)| Some((own.start.max(position), &segment.tile.as_ref()?.0)));
        tiles.find(|(_, tile)| tile.rows().is_none())
    }

    /// Adds what it has for some `positions`, whose span is the batch's last.
    pub fn describe(&self, positions: Range<usize>, batch: &mut Batch) {
        let first_row = batch.tokens.len() - positions.len();
        for (own, segment) in &self.segments {
            let shared = own.start.max(positions.start)..own.end.min(positions.end);
            if shared.is_empty() {
                continue;
            }
            let part = shared.start - own.start..shared.end - own.start;
            let row = first_row + shared.start - positions.start;
            // Of so many rows, those of the part, counted from the first.
            let cut = |values: &[f32], count: usize, first: usize| {
                let width = values.len() / count;
                values[(first + part.start) * width..(first + part.end) * width].to_vec()
            };
            let rows = row..row + part.len();
            if let Some(values) = &segment.embeddings {
                batch.embeddings.push(Embeddings {
                    rows,
                    values: cut(values, own.len(), 0),
                    additions: vec![],
                });
            } else if let Some((tile, first)) = &segment.tile {
                let encoded = tile.rows().expect("a sequence waits for its tiles");
                let [values, additions] =
                    [&encoded.embeddings, &encoded.additions].map(|all| cut(all, tile.tokens(), *first));
                batch.embeddings.push(Embeddings { rows, values, additions });
            }
            if let Some(types) = segment.token_types.get(part) {
                batch.token_types.resize(row, 0);
                batch.token_types.extend(types);
            }
        }
        if !batch.token_types.is_empty() {
            batch.token_types.resize(batch.tokens.len(), 0);
        }
        if !batch.rotary.is_empty() || self.segments.iter().any(|(_, segment)| segment.positions.is_some()) {
            let earlier = batch.rotary_positions().take(first_row).map(|axes| axes.map(|axis| axis as u32));
            batch.rotary = earlier.chain(positions.map(|position| self.rotary(position))).collect();
        }
    }

    pub fn rotary(&self, position: usize) -> [u32; 3] {
        let mut saved = 0;
        for (own, segment) in self.segments.iter().take_while(|(own, _)| own.start <= position) {
            if position >= own.end {
                saved += own.len() as u32 - segment.extent();
            } else if let Some(positions) = &segment.positions {
                return positions[position - own.start].map(|axis| own.start as u32 - saved + axis);
            }
        }
        [position as u32 - saved; 3]
    }
}

impl Model {
    /// The prompt, with the blocks that this model needs.
    pub(crate) fn schedulable(&self, mut prompt: Prompt) -> Prompt {
        prompt.structure.blocks = self.blocks_of(&prompt);
        prompt
    }

    /// The runs of a prompt that this model cannot take in parts.
    pub(crate) fn blocks_of(&self, prompt: &Prompt) -> Vec<Block> {
        let network = self.network();
        let structure = &prompt.structure;
        let mask = network.retrieval.mask;
        // The means of several steps can be joined only if nothing is computed from them.
        let is_mean = structure.pooled.as_ref().is_some_and(|pooled| pooled.len() > 1);
        let is_pooled_last = || {
            let embedding = network.graph.output(Output::Embedding);
            network
                .graph
                .nodes
                .iter()
                .any(|node| Some(node.output) == embedding && matches!(node.op, Op::Pool { .. }))
        };
        if mask == Mask::Bidirectional || is_mean && !is_pooled_last() {
            return vec![Block { positions: 0..prompt.tokens.len(), mask }];
        }
        structure.blocks.clone()
    }
}
