//! What a stage keeps on the device.

use std::collections::HashMap;

use super::context::Context;
use super::driver::{Buffer, Pointer};
use super::{launches, step};
use crate::Result;
use crate::backend::planes::{BlockLayout, runs_of_a_format};
use crate::graph::{CacheId, KvSource, Matrix, Memory, Op, PAGE, Place, Plan, StateId, Store, Vector};

const CHUNK_BYTES: usize = 4 << 20;

pub(super) struct Resident {
    /// The plan's buffers. Rows are not padded here.
    pub values: Vec<Buffer>,
    pub step: Buffer,
    /// For what passes between the kernels of one node.
    pub scratch: Vec<Buffer>,
    /// By node: each run of a product's matrices that share a format.
    pub weights: Vec<Vec<Planes>>,
    /// The keys and the values.
    pub caches: HashMap<CacheId, [Buffer; 2]>,
    pub states: HashMap<StateId, Buffer>,
    vectors: Buffer,
    /// By the host's address, which the plan keeps alive.
    vector_offsets: HashMap<*const f32, usize>,
}

/// Matrices of one format and width, each after the other.
pub(super) struct Planes {
    buffer: Buffer,
    narrow_start: usize,
}

impl Planes {
    fn upload(context: &Context, matrices: &[Matrix]) -> Result<Self> {
        let layout = BlockLayout::of(matrices[0].format);
        let columns = matrices[0].columns;
        let [quad_bytes, narrow_bytes] = layout.row_bytes(columns);
        let rows: usize = matrices.iter().map(|matrix| matrix.rows).sum();
        let buffer = context.allocate(rows * (quad_bytes + narrow_bytes))?;
        let this = Self { buffer, narrow_start: rows * quad_bytes };
        let chunk_rows = CHUNK_BYTES.div_ceil(quad_bytes);
        let mut done = 0;
        for matrix in matrices {
            for first in (0..matrix.rows).step_by(chunk_rows) {
                let count = chunk_rows.min(matrix.rows - first);
                let stored = matrix.read(first..first + count)?;
                let [quads, narrow] =
                    layout.repack(&Vec::from_iter(stored.chunks(matrix.row_bytes())), columns);
                this.buffer.write(done * quad_bytes, &quads)?;
                this.buffer.write(this.narrow_start + done * narrow_bytes, &narrow)?;
                done += count;
            }
        }
        Ok(this)
    }

    pub fn pointers(&self) -> [Pointer; 2] {
        [self.buffer.at(0), self.buffer.at(self.narrow_start)]
    }
}

fn vectors_of(op: &Op) -> Vec<&Vector> {
    let (norms, others) = match op {
        Op::MatMul(op) => (vec![op.norm.as_ref()], vec![op.bias.as_ref()]),
        Op::RmsNorm { norm, .. } => (vec![Some(norm)], vec![]),
        Op::LayerNorm { norm, bias, .. } => (vec![Some(norm)], vec![bias.as_ref()]),
        Op::Rope(heads) => (vec![heads.norm.as_ref()], vec![]),
        Op::KvWrite { key, value, .. } => (vec![key.norm.as_ref(), value.norm.as_ref()], vec![]),
        Op::Attention(op) => {
            let mut norms = vec![op.query.norm.as_ref()];
            if let KvSource::Batch { key, value, .. } = &op.source {
                norms.extend([key.norm.as_ref(), value.norm.as_ref()]);
            }
            (norms, vec![op.scores.sinks.as_ref()])
        }
        Op::Route(op) => (vec![], vec![Some(&op.scales)]),
        Op::CausalConv(op) => (vec![], vec![Some(&op.weights)]),
        Op::GatedDelta(op) => (vec![], vec![Some(&op.rates), Some(&op.decay_bias)]),
        _ => return vec![],
    };
    norms.into_iter().flatten().map(|norm| &norm.weight).chain(others.into_iter().flatten()).collect()
}

/// Of the keys and of the values.
fn page_bytes(plan: &Plan, id: CacheId) -> [usize; 2] {
    let cache = plan.graph.cache(id);
    cache.head_bytes().map(|bytes| PAGE * cache.heads * bytes)
}

pub(super) fn estimate(plan: &Plan) -> Memory {
    let vectors: usize =
        plan.graph.nodes.iter().flat_map(|node| vectors_of(&node.op)).map(|vector| 4 * vector.len()).sum();
    let scratch = launches::scratch_bytes(plan).iter().sum::<usize>() + 4 * step::most_words(plan);
    [plan.memory(), Memory { weights: vectors as u64, cache: 0, scratch: scratch as u64 }].into_iter().sum()
}

impl Resident {
    pub fn load(context: &Context, plan: &Plan) -> Result<Self> {
        let graph = &plan.graph;
        let mut floats = Vec::<f32>::new();
        let mut vector_offsets = HashMap::new();
        for vector in graph.nodes.iter().flat_map(|node| vectors_of(&node.op)) {
            vector_offsets.entry(vector.as_ptr()).or_insert_with(|| {
                floats.extend_from_slice(vector);
                4 * (floats.len() - vector.len())
            });
        }
        let vectors = context.allocate(4 * floats.len())?;
        vectors.write(0, &floats)?;
        let cache = |id| {
            let [keys, values] =
                page_bytes(plan, id).map(|bytes| context.allocate(plan.cache_slots(id) / PAGE * bytes));
            Ok((id, [keys?, values?]))
        };
        let state = |id: StateId| Ok((id, context.allocate(4 * graph.states[id.0] * plan.capacity.slots())?));
        let upload = |node: usize| {
            let runs = runs_of_a_format(graph.nodes[node].op.multiplied());
            runs.filter(|_| plan.hosted.block_of(node).is_none())
                .map(|run| Planes::upload(context, run))
                .collect()
        };
        Ok(Self {
            values: plan.buffers.iter().map(|length| context.allocate(4 * length)).collect::<Result<_>>()?,
            step: context.allocate(4 * step::most_words(plan))?,
            scratch: launches::scratch_bytes(plan)
                .into_iter()
                .map(|bytes| context.allocate(bytes))
                .collect::<Result<_>>()?,
            caches: graph.written_caches().map(cache).collect::<Result<_>>()?,
            states: graph.used_states().map(state).collect::<Result<_>>()?,
            weights: (0..graph.nodes.len()).map(upload).collect::<Result<_>>()?,
            vectors,
            vector_offsets,
        })
    }

    pub fn vector(&self, vector: &Vector, start: usize) -> Pointer {
        self.vectors.at(self.vector_offsets[&vector.as_ptr()] + 4 * start)
    }

    /// The buffer, the offset and the size of each piece of a page or a slot.
    pub fn parts_of(&self, plan: &Plan, Place { store, index }: Place) -> Vec<(&Buffer, usize, usize)> {
        let graph = &plan.graph;
        let parts: Vec<_> = match store {
            Store::Pages(group) => {
                let own = graph.written_caches().filter(|&id| graph.cache(id).group == group);
                own.flat_map(|id| self.caches[&id].iter().zip(page_bytes(plan, id))).collect()
            }
            Store::States => {
                graph.used_states().map(|id| (&self.states[&id], 4 * graph.states[id.0])).collect()
            }
        };
        parts.into_iter().map(|(buffer, bytes)| (buffer, index as usize * bytes, bytes)).collect()
    }
}
