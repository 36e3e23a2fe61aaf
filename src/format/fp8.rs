//! FP8 as safetensors files hold it: `NAME` in F8_E4M3, and beside it `NAME_scale_inv` or `NAME_scale`. Whatever its name,
//! a scale multiplies the weights of its block, which is the whole tensor, an expert, a row or a tile.

use std::collections::HashMap;
use std::ops::Range;

use super::view::{Rows, by_matrix};
use super::{Metadata, Tensor};
use crate::error::{Result, ensure, error};
use crate::quant::Format;

const SCALES: [&str; 2] = ["_scale_inv", "_scale"];
/// How the scales end with which other runtimes round activations, keys and values to FP8. Those stay wider here.
const ROUNDING_SCALES: [&str; 6] =
    ["activation_scale", ".input_scale", ".input_scale_ub", ".k_scale", ".v_scale", ".kv_scale"];

/// Each FP8 tensor together with its scales. `settings` are those of a folder that says it is FP8.
pub(super) fn join(tensors: Vec<Tensor>, settings: Option<&Metadata>) -> Result<Vec<Tensor>> {
    let is_fp8 = |tensor: &Tensor| tensor.format == Format::F8_E4M3;
    if !tensors.iter().any(is_fp8) {
        return Ok(tensors);
    }
    let tiles = settings.map_or(Ok(vec![]), stated_tiles)?;
    let mut scales: HashMap<String, Option<Tensor>> =
        (tensors.iter().filter(|tensor| is_fp8(tensor))).map(|tensor| (tensor.name.clone(), None)).collect();
    let mut kept = vec![];
    for tensor in tensors {
        // The shards of a table share one.
        if let Some(table) = tensor.name.strip_suffix("ngram_embedding.weight_scale") {
            let shards = scales.iter_mut().filter(|(name, _)| name.starts_with(table));
            shards.for_each(|(_, place)| *place = Some(tensor.clone()));
            continue;
        }
        let stem = SCALES.iter().find_map(|ending| tensor.name.strip_suffix(ending));
        match stem.and_then(|stem| scales.get_mut(stem)) {
            Some(place @ None) => *place = Some(tensor),
            _ if ROUNDING_SCALES.iter().any(|ending| tensor.name.ends_with(ending)) => {}
            _ => kept.push(tensor),
        }
    }
    let joined = |tensor: Tensor| match scales.remove(&tensor.name) {
        Some(Some(scales)) => Scaled::join(tensor, scales, &tiles),
        Some(None) if settings.is_some() => Err(error!(
            InvalidModel,
            "tensor {0} is FP8, and lacks its scales ({0}_scale_inv or {0}_scale). Download the model again",
            tensor.name
        )),
        _ => Ok(tensor),
    };
    kept.into_iter().map(joined).collect()
}

/// The rows and columns of a tile that shares a scale, for each group of tensors that states them.
fn stated_tiles(settings: &Metadata) -> Result<Vec<[usize; 2]>> {
    let keys = settings.under("").map(|(key, _)| key);
    let tile = |key: &str| match *settings.require::<&[i64]>(key)? {
        [rows @ 1..=0xffff, columns @ 1..=0xffff] => Ok([rows as usize, columns as usize]),
        _ => Err(error!(
            InvalidModel,
            "the model is corrupt: its quantization's `{key}` is not two sizes. Download it again"
        )),
    };
    keys.filter(|key| *key == "weight_block_size" || key.ends_with(".weights.block_structure"))
        .map(tile)
        .collect()
}

struct Scaled {
    weights: Tensor,
    /// With three dimensions: 1 or the matrices, then the blocks down and across.
    scales: Tensor,
    /// The rows of one matrix.
    height: usize,
    /// The rows and columns that share a scale.
    block: [usize; 2],
}

impl Scaled {
    fn join(weights: Tensor, scales: Tensor, tiles: &[[usize; 2]]) -> Result<Tensor> {
        let Tensor { name, shape, .. } = weights.clone();
        let this = Self::new(weights, &scales, tiles).ok_or_else(|| {
            error!(
                Unsupported,
                "tensor {name} has shape {shape:?} and its scales {:?}, which is not one for the tensor, for each row or \
                 for each block that config.json states. Download the model again, or use its unquantized release",
                scales.shape
            )
        })?;
        let columns = this.weights.columns();
        let run = Format::F8_SCALED.block_values();
        if columns.is_multiple_of(run) && this.block[1].is_multiple_of(run) {
            return Ok(this.into_tensor(&name, Format::F8_SCALED, shape));
        }
        Ok(Tensor::computed(&name, [this.weights.rows(), columns], move |rows| this.values(rows))
            .reshaped(shape))
    }

    fn new(weights: Tensor, scales: &Tensor, tiles: &[[usize; 2]]) -> Option<Self> {
        // What a scale's shape leaves out are the inner dimensions.
        let mut counts = scales.shape.clone();
        while counts.last() == Some(&1) {
            counts.pop();
        }
        counts.resize(counts.len().max(weights.shape.len()), 1);
        let (matrices, sizes, counts) = match (&weights.shape[..], &counts[..]) {
            (&[rows, columns], &[down, across]) => (1, [rows, columns], [1, down, across]),
            (&[matrices, rows, columns], &[count, down, across]) => {
                (matrices, [rows, columns], [count, down, across])
            }
            _ => return None,
        };
        let fits = |block: &[usize; 2]| [0, 1].map(|axis| sizes[axis].div_ceil(block[axis])) == counts[1..];
        if weights.size() == 0 || ![1, matrices].contains(&counts[0]) {
            return None;
        }
        let block = [sizes, [1, sizes[1]]].iter().chain(tiles).copied().find(fits)?;
        Some(Self { weights, scales: scales.reshaped(counts), height: sizes[0], block })
    }

    /// Gives `take` each row's codes and its scales.
    fn each_row(&self, rows: Range<usize>, mut take: impl FnMut(&[u8], &[f32])) -> Result<()> {
        let stored = self.weights.read_rows(rows.clone())?;
        self.weights.ensure_numbers(&stored)?;
        let mut stored = stored.chunks_exact(self.weights.columns());
        let [matrices, down, across] = [0, 1, 2].map(|axis| self.scales.shape[axis]);
        for (matrix, rows) in by_matrix(rows, self.height) {
            let first = rows.start / self.block[0];
            let start = matrix % matrices * down;
            let scales = self.scales.values(start + first..start + rows.end.div_ceil(self.block[0]))?;
            for (row, codes) in rows.zip(&mut stored) {
                take(codes, &scales[(row / self.block[0] - first) * across..][..across]);
            }
        }
        Ok(())
    }

    fn values(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(rows.len() * self.weights.columns());
        self.each_row(rows, |codes, scales| {
            let start = values.len();
            values.resize(start + codes.len(), 0.0);
            Format::F8_E4M3.decode(codes, &mut values[start..]);
            for (run, scale) in values[start..].chunks_mut(self.block[1]).zip(scales) {
                run.iter_mut().for_each(|value| *value *= scale);
            }
        })?;
        Ok(values)
    }
}

impl Rows for Scaled {
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let length = Format::F8_SCALED.block_values();
        self.each_row(rows, |codes, scales| {
            for (index, run) in codes.chunks_exact(length).enumerate() {
                bytes.extend_from_slice(run);
                bytes.extend(scales[index * length / self.block[1]].to_le_bytes());
            }
        })
    }
}

/// Each matrix of a tensor in F8_SCALED, transposed. Its height is a multiple of the format's block.
pub(super) struct Transposed(pub Tensor);

impl Rows for Transposed {
    fn append(&self, rows: Range<usize>, bytes: &mut Vec<u8>) -> Result<()> {
        let Self(source) = self;
        let (length, size) = (source.format.block_values(), source.format.block_bytes());
        let (height, row_bytes) = (source.shape[1], source.row_bytes());
        for (matrix, columns) in by_matrix(rows, source.columns()) {
            let stored = source.read_rows(matrix * height..(matrix + 1) * height)?;
            for column in columns {
                for band in stored.chunks_exact(length * row_bytes) {
                    let blocks =
                        band.chunks_exact(row_bytes).map(|row| &row[column / length * size..][..size]);
                    let scale = &band[column / length * size..][length..size];
                    ensure!(
                        blocks.clone().all(|block| block[length..] == *scale),
                        Unsupported,
                        "tensor {} is stored transposed, with scales that change every few inputs. Use the model's \
                         unquantized or GGUF release",
                        source.name
                    );
                    bytes.extend(blocks.map(|block| block[column % length]));
                    bytes.extend_from_slice(scale);
                }
            }
        }
        Ok(())
    }
}
