//! Cases for the KV cache and attention.

use super::Case;
use super::data;
use crate::graph::CacheType::{self, F16, Q8_0};
use crate::graph::{Mask, Pairing, Scores, Unary};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Layer {
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) size: usize,
    /// Where it is not `size`.
    pub(super) value_size: Option<usize>,
    pub(super) window: Option<usize>,
    pub(super) pairing: Option<Pairing>,
    pub(super) norms: bool,
    pub(super) sinks: bool,
    pub(super) is_capped: bool,
    /// Whether the value is the end of the key, of which there is one head.
    pub(super) is_latent: bool,
    pub(super) sparse: Option<Choice>,
    /// `None` without a cache.
    pub(super) types: Option<[CacheType; 2]>,
}

/// How sparse attention chooses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Choice {
    pub(super) heads: usize,
    pub(super) size: usize,
    pub(super) block: usize,
    pub(super) count: usize,
}

pub(super) const SMALL: Layer = Layer {
    queries: 1,
    keys: 1,
    size: 8,
    value_size: None,
    window: None,
    pairing: None,
    norms: false,
    sinks: false,
    is_capped: false,
    is_latent: false,
    sparse: None,
    types: Some([F16; 2]),
};

impl Layer {
    /// Adds a layer on an input that holds Q, K and V side by side, as their fused product does.
    pub(super) fn add_to(self, case: &mut Case) {
        let sizes = [self.size, self.size, self.value_size.unwrap_or(self.size)];
        let widths = [self.queries * sizes[0], self.keys * sizes[1], self.keys * sizes[2]];
        let graph = &mut case.graph;
        let input = graph.input(widths.iter().sum());
        let mut parts = [0, 1, 2].map(|part| graph.slice(input, widths[..part].iter().sum(), widths[part]));
        if self.norms {
            parts = [0, 1, 2].map(|part| graph.rms_norm(parts[part], case.random.norm(sizes[part])));
        }
        if let Some(pairing) = self.pairing {
            for part in &mut parts[..2] {
                *part = graph.rope(*part, self.size, &data::rotation(self.size / 2, pairing));
            }
        }
        let sinks = self.sinks.then(|| case.random.floats(self.queries, 9.0).into());
        // Large, so that scores differ enough for a wrong one to show.
        let scale = if self.norms { 2.0 } else { 6.0 } / (self.size as f32).sqrt();
        let sparse = self.sparse.map(|Choice { heads, size, block, count }| {
            let query = graph.input(heads * size);
            let key = graph.input(size);
            // Whole numbers a little beyond these, which every rounding to f16 takes to the same.
            let key = graph.unary(key, Unary::Scale(127.001));
            let query = graph.rms_norm(query, case.random.norm(size));
            graph.choose_keys(query, key, block, count)
        });
        let scores = Scores { scale, soft_cap: self.is_capped.then_some(1.5), sinks, sparse };
        let output = match self.types {
            Some([keys, values]) => {
                let cache = match self.is_latent {
                    true => graph.key_write(parts[1], sizes[2]),
                    false => graph.kv_write(parts[1], parts[2], self.size, self.window),
                };
                graph.caches[cache.0].types = [keys, if self.is_latent { keys } else { values }];
                graph.attention(parts[0], cache, scores)
            }
            None => graph.cacheless_attention(parts, self.size, self.window, scores),
        };
        graph.outputs.push(output);
        if self.types.is_some() {
            // Keys and values are stored as f16, which a device may round towards zero.
            case.tolerance = 0.01;
        }
    }
}

pub(super) fn cases() -> Vec<Case> {
    small_cases().into_iter().chain([latent()]).collect()
}

/// Those whose activations fit a tiny binding.
pub(super) fn small_cases() -> Vec<Case> {
    let layers = [
        Layer { size: 1, ..SMALL },
        Layer { queries: 6, keys: 2, size: 64, pairing: Some(Pairing::Adjacent), ..SMALL },
        Layer {
            queries: 9,
            size: 10,
            window: Some(33),
            norms: true,
            sinks: true,
            pairing: Some(Pairing::Halves),
            ..SMALL
        },
        Layer { queries: 3, keys: 3, size: 72, sinks: true, window: Some(1), ..SMALL },
        Layer { queries: 2, keys: 2, size: 72, norms: true, types: Some([Q8_0; 2]), ..SMALL },
        Layer { queries: 3, size: 10, pairing: Some(Pairing::Halves), types: Some([Q8_0, F16]), ..SMALL },
        Layer {
            queries: 5,
            size: 64,
            window: Some(33),
            norms: true,
            sinks: true,
            pairing: Some(Pairing::Halves),
            ..SMALL
        },
        Layer { size: 64, window: Some(33), types: Some([F16, Q8_0]), ..SMALL },
        Layer { queries: 4, keys: 2, size: 72, value_size: Some(20), norms: true, ..SMALL },
        // Without norms, inputs in whole 127ths would lie halfway between two bytes, where either is right.
        Layer { size: 10, value_size: Some(64), norms: true, types: Some([Q8_0; 2]), ..SMALL },
        Layer { queries: 2, size: 64, is_capped: true, ..SMALL },
        Layer {
            queries: 5,
            size: 17,
            value_size: Some(13),
            is_latent: true,
            pairing: Some(Pairing::Adjacent),
            ..SMALL
        },
        Layer {
            size: 72,
            value_size: Some(64),
            is_latent: true,
            norms: true,
            types: Some([Q8_0; 2]),
            ..SMALL
        },
        Layer {
            queries: 6,
            keys: 2,
            sparse: Some(Choice { heads: 5, size: 12, block: 4, count: 3 }),
            ..SMALL
        },
        Layer { queries: 2, sparse: Some(Choice { heads: 1, size: 8, block: 3, count: 40 }), ..SMALL },
    ];
    layers
        .map(ragged)
        .into_iter()
        .chain([
            wide_heads(128),
            wide_heads(256),
            wide_heads(512),
            large_images(),
            long_context(),
            stale_pages(F16),
            stale_pages(Q8_0),
            overflowing_key(),
            masked_rows(),
            rising_scores(),
        ])
        .collect()
}

/// Llama's heads, in steps that reach every kernel.
#[cfg(test)]
pub(super) fn in_usual_steps() -> Case {
    let mut case = Case::with_sequences("the usual steps of attention", 2, 160);
    Layer { queries: 4, size: 128, pairing: Some(Pairing::Adjacent), ..SMALL }.add_to(&mut case);
    for counts in [[1, 0], [120, 3], [11, 0], [1, 1]] {
        case.batch(&counts);
    }
    case.texts(&[45, 9]);
    case
}

fn ragged(layer: Layer) -> Case {
    let mut case = Case::with_sequences(format!("ragged batches of {layer:?}"), 3, 320);
    layer.add_to(&mut case);
    let batches = [
        [1, 0, 0],
        [31, 1, 17],
        [1, 1, 1],
        [0, 50, 3],
        [0, 55, 0],
        [2, 52, 0],
        [0, 1, 0],
        [1, 55, 1],
        [0, 45, 0],
        [1, 5, 2],
    ];
    for counts in batches {
        case.batch(&counts);
    }
    add_images(&mut case, [[35, 2, 19], [5, 1, 3]]);
    case
}

/// Over more than one tile of queries.
fn large_images() -> Case {
    let mut case = Case::with_sequences("large images in prompts", 3, 160);
    Layer { queries: 2, size: 64, window: Some(33), ..SMALL }.add_to(&mut case);
    case.batch(&[9, 4, 30]);
    add_images(&mut case, [[70, 2, 41], [5, 1, 3]]);
    case
}

/// The first and the last sequence attend both ways, beside one that goes on as before.
fn add_images(case: &mut Case, batches: [[usize; 3]; 2]) {
    for counts in batches {
        let spans = &mut case.batch(&counts).0.spans;
        spans[0].mask = Mask::Bidirectional;
        spans[2].mask = Mask::BidirectionalInWindows;
    }
}

fn wide_heads(size: usize) -> Case {
    let mut case = Case::new(format!("heads of {size}"));
    Layer { queries: 2, size, norms: true, pairing: Some(Pairing::Halves), ..SMALL }.add_to(&mut case);
    for count in [19, 1, 17, 15, 15, 1] {
        case.batch(&[count]);
    }
    case
}

/// DeepSeek's, in pages that an earlier sequence filled with NaN.
fn latent() -> Case {
    let mut case = Case::new("a latent of 576");
    Layer { queries: 5, size: 576, value_size: Some(512), is_latent: true, ..SMALL }.add_to(&mut case);
    case.batch(&[40]).1[0].fill(f32::NAN);
    case.seek(0, 0);
    for count in [19, 1, 17, 1] {
        case.batch(&[count]);
    }
    case
}

/// Beyond one dispatch's keys, with a windowed layer beside a full one. The last layer's scores are all
/// equal and its values all 100, which overflows any sum that is kept in f16.
fn long_context() -> Case {
    let mut case = Case::with_sequences("a long context", 1, 4400);
    for window in [None, Some(2100), None] {
        Layer { window, sinks: window.is_some(), ..SMALL }.add_to(&mut case);
    }
    for count in [700, 700, 700, 1, 700, 700, 700, 3, 1, 11] {
        for row in case.batch(&[count]).1[2].chunks_mut(24) {
            row[..16].fill(1.0);
            row[16..].fill(100.0);
        }
    }
    case
}

fn stale_pages(kind: CacheType) -> Case {
    let mut case = Case::new(format!("{kind:?} pages that an earlier sequence filled with NaN"));
    Layer { types: Some([kind; 2]), ..SMALL }.add_to(&mut case);
    case.batch(&[70]).1[0].fill(f32::NAN);
    case.seek(0, 0);
    for count in [3, 1, 30] {
        case.batch(&[count]);
    }
    case
}

/// It must end in NaN, not in a clamped and plausible answer.
fn overflowing_key() -> Case {
    let mut case = Case::new("a key beyond f16");
    SMALL.add_to(&mut case);
    case.batch(&[1]).1[0][8] = 1e6;
    case
}

/// For most queries, whole tiles of keys are masked. The scores that they do see are below any stand-in for minus
/// infinity that f16 could hold.
fn masked_rows() -> Case {
    let mut case = Case::with_sequences("rows whose tiles are fully masked", 1, 320);
    Layer { size: 64, window: Some(2), ..SMALL }.add_to(&mut case);
    for count in [200, 1, 8, 70] {
        for row in case.batch(&[count]).1[0].chunks_mut(192) {
            row[..64].fill(64.0);
            row[64..128].fill(-64.0);
        }
    }
    case
}

/// Scores climb by about 3 from page to page, so sums that a kernel keeps relative to an old largest one must be
/// scaled again and again, while they still matter.
pub(super) fn rising_scores() -> Case {
    let mut case = Case::with_sequences("scores that keep rising", 1, 160);
    Layer { queries: 4, size: 128, ..SMALL }.add_to(&mut case);
    for first in [0, 50, 100] {
        for (position, row) in (first..).zip(case.batch(&[50]).1[0].chunks_mut(6 * 128)) {
            row[..4 * 128].fill(1.0);
            row[4 * 128..5 * 128].fill(position as f32 / 724.0);
        }
    }
    case
}
