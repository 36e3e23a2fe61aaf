//! Sparse attention, in which a token attends to the blocks of positions that a cheaper score has chosen.

use std::ops::Range;

use super::{CacheId, Heads, ValueId};

/// Chooses among the whole blocks up to each token. A block's key is that of its last position, and its score is the
/// sum of that key's positive products with the query's heads. The lower index wins a tie.
///
/// A row of the result is the indices of the best, in ascending order, and then [`Self::NONE`].
#[derive(Clone)]
pub(crate) struct ChooseKeys {
    pub query: Heads,
    /// Of one head, and no values.
    pub cache: CacheId,
    pub block: usize,
}

impl ChooseKeys {
    /// Beyond any block.
    pub const NONE: f32 = 16_777_216.0;
}

/// Limits attention to some blocks, and to the positions after the last one that is whole at the token.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sparse {
    /// The output of [`ChooseKeys`].
    pub chosen: ValueId,
    pub block: usize,
}

impl Sparse {
    /// Of the positions that `position` would otherwise see, the runs that it attends to, without those that end before
    /// `seen` starts. `chosen` is its row.
    pub fn attended(
        self,
        chosen: &[f32],
        position: usize,
        seen: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> {
        let block = self.block;
        let later = &chosen[chosen.partition_point(|&index| (index as usize) < seen.start / block)..];
        let starts = later
            .iter()
            .take_while(|&&index| index < ChooseKeys::NONE)
            .map(move |&index| index as usize * block);
        starts
            .map(move |start| start..start + block)
            .chain(std::iter::once((position + 1) / block * block..seen.end))
    }
}
