//! Looking rows up in a table, by one of a batch's inputs.

use super::{Batch, Matrix};
use crate::Result;

/// An integer that a batch has for each of its tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Token,
    /// In its sequence, from 0.
    Position,
    TokenType,
}

/// For each token, `scale` times the row of `table` that `index` names.
#[derive(Clone)]
pub(crate) struct Gather {
    pub table: Matrix,
    pub index: Input,
    pub scale: f32,
    /// Whether [`Batch::embeddings`] replace their rows, unscaled. True for at most one gather of a graph.
    pub takes_embeddings: bool,
}

impl Gather {
    /// Computes it on the host.
    pub fn look_up(&self, batch: &Batch, rows: &mut [f32]) -> Result<()> {
        let width = self.table.columns;
        for (index, row) in batch.input(self.index).into_iter().zip(rows.chunks_mut(width)) {
            self.table.decode_row(index as usize, row)?;
            if self.scale != 1.0 {
                row.iter_mut().for_each(|value| *value *= self.scale);
            }
        }
        for given in batch.embeddings.iter().filter(|_| self.takes_embeddings) {
            rows[given.rows.start * width..given.rows.end * width].copy_from_slice(&given.values);
        }
        Ok(())
    }
}
