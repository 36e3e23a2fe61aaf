//! Looking rows up in a table, by one of a batch's inputs.

use std::ops::Range;

use super::{Batch, Matrix, Span};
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
    /// Names several rows in place of `index`, which lie side by side in the result. Only the host looks them up.
    pub ngrams: Option<Ngrams>,
}

/// Hashes of the runs of tokens that end with a token: of 2, of 3 and so on.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Ngrams {
    /// For the token itself, and each before it.
    pub multipliers: Vec<i64>,
    /// The rows that each hash falls into. Every length of run has equally many.
    pub heads: Vec<Range<usize>>,
    /// It stands for all tokens before itself, and before the first.
    pub separator: u32,
}

impl Ngrams {
    fn rows(&self, batch: &Batch, span: &Span, row: usize) -> Vec<usize> {
        let mut hash = self.multipliers[0].wrapping_mul(batch.tokens[row].into());
        let mut has_ended = false;
        let mut rows = vec![];
        let each = self.heads.len() / (self.multipliers.len() - 1);
        for (distance, heads) in (1..).zip(self.heads.chunks(each)) {
            let earlier = batch.earlier(span, row, distance).filter(|_| !has_ended);
            let token = earlier.map_or(self.separator, |earlier| earlier.token);
            has_ended = token == self.separator;
            hash ^= self.multipliers[distance].wrapping_mul(token.into());
            rows.extend(heads.iter().map(|head| head.start + hash.rem_euclid(head.len() as i64) as usize));
        }
        rows
    }
}

impl Gather {
    /// Of the result.
    pub fn width(&self) -> usize {
        self.table.columns * self.ngrams.as_ref().map_or(1, |ngrams| ngrams.heads.len())
    }

    /// Computes it on the host.
    pub fn look_up(&self, batch: &Batch, rows: &mut [f32]) -> Result<()> {
        let width = self.table.columns;
        let indices: Vec<usize> = match &self.ngrams {
            Some(ngrams) => batch
                .positions()
                .enumerate()
                .flat_map(|(row, (span, _))| ngrams.rows(batch, span, row))
                .collect(),
            None => batch.input(self.index).into_iter().map(|index| index as usize).collect(),
        };
        for (index, row) in indices.into_iter().zip(rows.chunks_mut(width)) {
            self.table.decode_row(index, row)?;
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
