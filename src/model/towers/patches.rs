//! The host's part: from a tile to the encoder's inputs, and from its outputs to the projector's.

use super::Tower;
use crate::error::{Result, ensure};
use crate::format::Tensor;
use crate::graph::{Batch, Mask, Span, Vector};
use crate::image::{Pixels, Size};

/// What is added to each patch for its place.
pub(super) enum Positions {
    None,
    /// A row for each patch of a square with this side, which is stretched over the tile.
    Square {
        table: Tensor,
        side: usize,
    },
    /// A row for each column of patches, and then as many for the rows. The two are added.
    Axes {
        table: Tensor,
    },
}

/// How a square of patches becomes one row.
pub(super) enum Merge {
    /// One patch after the other.
    Concatenate,
    /// The first value of each, then the second, and so on.
    Interleave,
    /// Their mean, times `factors`, plus `shifts`.
    Mean { factors: Vector, shifts: Vector },
}

impl Merge {
    pub fn mean(width: usize) -> Self {
        Self::Mean { factors: vec![1.0; width].into(), shifts: vec![0.0; width].into() }
    }
}

impl Tower {
    /// A batch of so many patches, or of so many merged rows.
    pub fn batch(rows: usize) -> Batch {
        let span = Span { rows: 0..rows, mask: Mask::Bidirectional, ..Span::default() };
        Batch { tokens: vec![0; rows], spans: vec![span], ..Batch::default() }
    }

    /// The patches of each token lie together, so that merging takes neighbouring rows.
    pub fn inputs(&self, tile: &Pixels) -> Result<(Batch, Vec<Vec<f32>>)> {
        let vit = self.design.vit();
        let (patch, merge) = (vit.patch, vit.merge);
        let grid = self.grid(tile.size);
        let place = |index: usize| {
            let (token, within) = (index / merge.pow(2), index % merge.pow(2));
            [token / grid.width * merge + within / merge, token % grid.width * merge + within % merge]
        };
        let places: Vec<[usize; 2]> = (0..grid.area() * merge.pow(2)).map(place).collect();

        let [means, divisors] = self.design.normalization();
        let mut values = Vec::with_capacity(places.len() * vit.patch_values());
        for &[row, column] in &places {
            for colour in 0..3 {
                for line in row * patch..(row + 1) * patch {
                    let bytes = tile.row(line)[3 * column * patch + colour..].iter().step_by(3).take(patch);
                    values.extend(
                        bytes.map(|&byte| (f32::from(byte) / 255.0 - means[colour]) / divisors[colour]),
                    );
                }
            }
        }
        let positions = self.positions.of(&places, grid.map(|tokens| tokens * merge))?;
        let rotary = places.iter().map(|&[row, column]| [row as u32, column as u32, 0]).collect();
        Ok((Batch { rotary, ..Self::batch(places.len()) }, [values].into_iter().chain(positions).collect()))
    }

    /// One of the encoder's outputs, as the projector's input.
    pub fn merged(&self, features: Vec<f32>) -> Vec<f32> {
        let width = self.design.vit().common.width;
        let count = self.patches_a_token();
        let squares = features.chunks(count * width);
        match &self.merge {
            Merge::Concatenate => features,
            Merge::Interleave => squares
                .flat_map(|square| (0..square.len()).map(move |at| square[at % count * width + at / count]))
                .collect(),
            Merge::Mean { factors, shifts } => {
                let mean = |square: &[f32], column: usize| {
                    square[column..].iter().step_by(width).sum::<f32>() / count as f32
                };
                squares
                    .flat_map(|square| (0..width).map(move |at| mean(square, at) * factors[at] + shifts[at]))
                    .collect()
            }
        }
    }
}

impl Positions {
    /// For patches at these rows and columns, of so many.
    fn of(&self, places: &[[usize; 2]], patches: Size) -> Result<Option<Vec<f32>>> {
        Ok(match self {
            Self::None => None,
            Self::Square { table, side } => {
                // The two rows or columns of the table around one of the tile's, with their weights. Corners meet corners.
                let around = |index: usize, count: usize| {
                    let exact = (index * (side - 1)) as f64 / (count - 1).max(1) as f64;
                    [
                        (exact as usize, 1.0 - exact.fract() as f32),
                        (exact.ceil() as usize, exact.fract() as f32),
                    ]
                };
                let terms = |&[row, column]: &[usize; 2]| {
                    let across = around(column, patches.width);
                    around(row, patches.height)
                        .map(|(row, down)| {
                            across.map(|(column, weight)| (row * side + column, down * weight))
                        })
                        .concat()
                };
                Some(blend(&table.values(0..table.rows())?, table.columns(), places.iter().map(terms)))
            }
            Self::Axes { table } => {
                let length = table.rows() / 2;
                ensure!(
                    patches.width.max(patches.height) <= length,
                    InvalidRequest,
                    "the image is more than {length} patches long, which the model has no positions for. Crop it"
                );
                let rows = [table.values(0..patches.width)?, table.values(length..length + patches.height)?]
                    .concat();
                let terms = |&[row, column]: &[usize; 2]| vec![(column, 1.0), (patches.width + row, 1.0)];
                Some(blend(&rows, table.columns(), places.iter().map(terms)))
            }
        })
    }
}

/// For each list of `terms`, the sum of those rows of `table`, each times its weight.
fn blend(table: &[f32], width: usize, terms: impl ExactSizeIterator<Item = Vec<(usize, f32)>>) -> Vec<f32> {
    let mut sums = vec![0.0; terms.len() * width];
    for (sums, terms) in sums.chunks_mut(width).zip(terms) {
        for (row, weight) in terms.into_iter().filter(|&(_, weight)| weight != 0.0) {
            sums.iter_mut().zip(&table[row * width..]).for_each(|(sum, value)| *sum += weight * value);
        }
    }
    sums
}
