//! What a tower's file provides.

use std::ops::Range;

use super::patches::{Merge, Positions};
use super::vit::Vit;
use crate::Result;
use crate::graph::{Mask, ValueId};
use crate::image::Size;
use crate::model::family::Family;
use crate::model::net::Net;
use crate::model::settings::Settings;
use crate::model::writer::Writer;

/// A tower's settings, checked and typed.
pub(super) trait Design: Send + Sync {
    fn vit(&self) -> &Vit;

    /// Builds the encoder's graph.
    fn encode(&self, net: &mut Net<'_>) -> Result<Encoded>;

    /// Adds to the projector's graph what becomes of one of the encoder's features.
    fn project(&self, net: &mut Net<'_>, merged: ValueId, index: usize) -> Result<ValueId>;

    /// Writes the keys that [`Vit`] lacks, and changes the tensors that llama.cpp arranges differently.
    fn write(&self, gguf: &mut Writer);

    /// As the model's processor does.
    fn lay_out(&self, image: Size) -> Layout;

    /// Of a tile.
    fn most_tokens(&self) -> usize;

    fn mask(&self) -> Mask {
        Mask::Causal
    }

    /// For red, green and blue between 0 and 1: what is taken away, and then the divisor.
    fn normalization(&self) -> [[f32; 3]; 2] {
        self.vit().normalization
    }
}

pub(super) struct Encoded {
    /// The last layer's, and then any others.
    pub features: Vec<ValueId>,
    pub positions: Positions,
    pub merge: Merge,
}

/// It is also given the most tokens that the user allows an image.
type Reader = fn(&Settings<'_>, Option<usize>) -> Result<Box<dyn Design>>;

/// How to recognize and read one kind of tower.
pub(super) struct Kind {
    /// GGUF's `clip.projector_type`.
    pub projector: &'static str,
    /// Its `model_types` are those of the whole model. In a folder, a tower's own keys are bare, the whole model's lie under
    /// `model.`, and the image processor's under `processor.`.
    pub keys: Family,
    pub read: Reader,
    pub tokens: Tokens,
}

/// What a tower asks of its language model.
pub(super) struct Tokens {
    pub needed: &'static [&'static str],
    /// See [`super::Tower::stand_in`].
    pub stand_in: &'static str,
    pub has_positions: bool,
}

/// What becomes of an image.
pub(crate) struct Layout {
    /// It is resized to each in turn.
    pub(super) sizes: Vec<Size>,
    /// With a side, its tiles are such squares, and then all of it as one more. Without, it is one tile.
    pub(super) squares: Option<usize>,
    /// What takes the place of the template's marker.
    pub pieces: Vec<Piece>,
}

pub(crate) enum Piece {
    /// It may spell control tokens.
    Text(String),
    /// Some of a tile's embeddings.
    Rows { tile: usize, rows: Range<usize> },
}

impl Layout {
    /// One tile of so many tokens, between two texts.
    pub(super) fn whole(size: Size, tokens: usize, [before, after]: [&str; 2]) -> Self {
        let pieces = vec![
            Piece::Text(before.into()),
            Piece::Rows { tile: 0, rows: 0..tokens },
            Piece::Text(after.into()),
        ];
        Self { sizes: vec![size], squares: None, pieces }
    }

    /// Its embeddings.
    pub fn rows(&self) -> usize {
        self.pieces
            .iter()
            .map(|piece| if let Piece::Rows { rows, .. } = piece { rows.len() } else { 0 })
            .sum()
    }
}
