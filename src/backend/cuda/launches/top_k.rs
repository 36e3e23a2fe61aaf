//! Ranking: passes that each keep the best of every part, and take turns with two scratch buffers.

use super::Launches;
use crate::backend::cuda::driver::Pointer;
use crate::backend::cuda::kernel::{Launch, Source, fields};
use crate::graph::{Plan, ValueId};

pub(in crate::backend::cuda) const RANKED_A_PART: usize = 4 * Source::TopK.threads();

pub(super) fn scratch_bytes(plan: &Plan, input: ValueId, k: usize) -> [usize; 3] {
    let shape = plan.graph.shape(input);
    let rows = plan.capacity.count(shape.rows);
    let parts = shape.width.div_ceil(RANKED_A_PART);
    [parts * k, (parts * k).div_ceil(RANKED_A_PART) * k, parts].map(|pairs| 8 * rows * pairs)
}

impl Launches<'_> {
    pub(super) fn top_k(&self, input: ValueId, k: usize, output: ValueId) -> Vec<Launch> {
        let width = self.graph.width(input);
        let mut launches = vec![];
        let mut earlier = Pointer::default();
        let mut count = width;
        loop {
            let parts = count.div_ceil(RANKED_A_PART);
            let kept = self.scratch(launches.len() % 2);
            let fields = fields![
                self.value(input, 0),
                width,
                k,
                earlier,
                count,
                kept,
                self.scratch(2),
                self.value(output, 0)
            ];
            launches.push(Source::TopK.launch("top_k", [self.rows(input), parts, 1], fields));
            if parts == 1 {
                return launches;
            }
            earlier = kept;
            count = parts * k;
        }
    }
}
