//! Values that the host fills in from a batch.

use super::{Batch, Rows, Shape};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Given {
    /// For each row, how strongly its sequence has each adapter: a column for each of that adapter's ranks.
    AdapterScales {
        adapters: Vec<AdapterColumns>,
        /// Whether it is 0 in the rows of [`Batch::embeddings`].
        skips_embeddings: bool,
    },
    /// That one of [`Embeddings::additions`](super::Embeddings::additions), and 0 in every other row.
    Addition { index: usize, count: usize },
    /// A [`Route`](super::Route) that chooses every expert, in order.
    EveryExpert,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct AdapterColumns {
    pub adapter: usize,
    pub rank: usize,
    /// For a span that has no [`Span::adapters`](super::Span::adapters).
    pub usual_scale: f32,
}

impl Given {
    pub fn values(&self, batch: &Batch, shape: Shape) -> Vec<f32> {
        let width = shape.width;
        let mut values = Vec::with_capacity(batch.length(shape));
        match self {
            Self::AdapterScales { adapters, skips_embeddings } => {
                for row in 0..batch.count(shape.rows) {
                    let token = match shape.rows {
                        Rows::Outputs => batch.outputs[row] as usize,
                        rows => row / rows.per_token(),
                    };
                    let span = &batch.spans[batch.spans.partition_point(|span| span.rows.end <= token)];
                    for &AdapterColumns { adapter, rank, usual_scale } in adapters {
                        let scale = span.adapters.get(adapter).copied().unwrap_or(usual_scale);
                        values.extend(std::iter::repeat_n(scale, rank));
                    }
                }
                for given in batch.embeddings.iter().filter(|_| *skips_embeddings) {
                    values[given.rows.start * width..given.rows.end * width].fill(0.0);
                }
            }
            Self::EveryExpert => {
                let row = (0..width).map(|column| if column < width / 2 { column as f32 } else { 1.0 });
                values.extend(row.cycle().take(batch.length(shape)));
            }
            Self::Addition { index, count } => {
                values.resize(batch.length(shape), 0.0);
                for given in &batch.embeddings {
                    for (row, all) in given.rows.clone().zip(given.additions.chunks_exact(count * width)) {
                        values[row * width..][..width].copy_from_slice(&all[index * width..][..width]);
                    }
                }
            }
        }
        values
    }
}
