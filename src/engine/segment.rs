//! A part of a prompt.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::Model;
use super::vision::Tile;
use crate::error::{Result, ensure};
use crate::graph::Mask;

/// A part of a prompt: tokens, or embeddings in their place. See [`crate::Request::segments`].
#[derive(Debug, Clone, Default)]
pub struct Segment {
    pub(super) tokens: Vec<u32>,
    pub(super) embeddings: Option<Arc<[f32]>>,
    /// An image's embeddings in their place: the tile's from this one on.
    pub(super) tile: Option<(Arc<Tile>, usize)>,
    /// For each token; empty if all are of type 0.
    pub(super) token_types: Vec<u32>,
    pub(super) positions: Option<Arc<[[u32; 3]]>>,
    pub(super) mask: Mask,
    /// Whether it must run in a single step.
    pub(super) is_whole: bool,
}

impl Segment {
    /// Ordinary tokens.
    pub fn tokens(tokens: Vec<u32>) -> Self {
        Self { tokens, ..Self::default() }
    }

    /// Input for the first layer, as transformers' `inputs_embeds`: a row of the model's width for each of the
    /// `placeholders`. Those are what penalties see, and what a model with further tables looks up there.
    pub fn embeddings(placeholders: Vec<u32>, rows: impl Into<Arc<[f32]>>) -> Self {
        Self { embeddings: Some(rows.into()), ..Self::tokens(placeholders) }
    }

    /// Gives each token a rotary position on three axes, counted from where the segment starts. What follows goes on
    /// after the largest. A model with one axis reads the first.
    pub fn with_positions(self, positions: impl Into<Arc<[[u32; 3]]>>) -> Self {
        Self { positions: Some(positions.into()), ..self }
    }

    /// Lets its tokens attend to each other both ways. It must then fit into one step.
    pub fn bidirectional(self) -> Self {
        Self { mask: Mask::Bidirectional, is_whole: true, ..self }
    }

    /// Whether its tokens say all about it.
    pub(super) fn is_plain(&self) -> bool {
        self.embeddings.is_none()
            && self.tile.is_none()
            && self.token_types.is_empty()
            && self.positions.is_none()
            && !self.is_whole
    }

    /// By how much it moves the rotary position on.
    pub(super) fn extent(&self) -> u32 {
        match &self.positions {
            Some(positions) => positions.iter().flatten().max().map_or(0, |largest| largest + 1),
            None => self.tokens.len() as u32,
        }
    }

    pub(super) fn check(&self, model: &Model) -> Result<()> {
        let graph = &model.network().graph;
        ensure!(
            self.tile
                .as_ref()
                .is_none_or(|(tile, _)| model.vision().is_ok_and(|vision| tile.is_of(&vision.tower))),
            InvalidRequest,
            "the request's images were prepared for another model. Make the request with the engine's own"
        );
        let count = self.tokens.len();
        if let Some(values) = &self.embeddings {
            let replaced = graph.gathers().find(|(gather, _)| gather.takes_embeddings);
            let width = replaced.map_or(0, |(gather, _)| gather.table.columns);
            ensure!(
                values.len() == count * width,
                InvalidRequest,
                "a segment of {count} tokens has {} values of embeddings. Give it {width} for each",
                values.len()
            );
            ensure!(
                values.iter().all(|value| value.is_finite()),
                InvalidRequest,
                "a segment's embeddings hold NaN or infinity. Check what computed them"
            );
        }
        if let Some(positions) = &self.positions {
            ensure!(
                positions.len() == count && positions.iter().flatten().all(|&axis| (axis as usize) < count),
                InvalidRequest,
                "a segment of {count} tokens has {} positions, or one beyond its length. Give each token one, below \
                 {count} on every axis",
                positions.len()
            );
        }
        Ok(())
    }
}

/// Covers all that changes what a model computes for it.
impl Hash for Segment {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self { tokens, embeddings, tile, token_types, positions, mask, is_whole: _ } = self;
        let bits = embeddings.as_deref().map(bytemuck::cast_slice::<f32, u32>);
        (tokens, bits, tile, token_types, positions, mask).hash(state);
    }
}
