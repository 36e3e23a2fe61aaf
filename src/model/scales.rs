//! The factors that a GGUF file keeps beside a matrix, as `NAME.scale`: one, or one for each expert.
//!
//! llama.cpp's converter writes them for NVFP4 and FP8, and they stay when such a file is quantized to another format.

use super::tensors::{Tensors, Usage};
use crate::error::{Result, ensure};
use crate::graph::{Matrix, Vector};

/// Whether it is a scale with which llama.cpp may round activations, keys or values. Those stay wider here.
pub(super) fn is_for_rounding(name: &str) -> bool {
    [".input_scale", ".attn_k.k_scale", ".attn_v.v_scale"].iter().any(|ending| name.ends_with(ending))
}

impl Tensors<'_> {
    /// Of the stored matrix that is called `name`. See [`Matrix::scales`].
    pub fn scales_of(&mut self, name: &str) -> Result<Option<Vector>> {
        let checkpoint = self.checkpoint;
        let stem = name.strip_suffix(".weight").filter(|_| self.is_gguf());
        let scales = stem.and_then(|stem| checkpoint.tensor(&format!("{stem}.scale")));
        let Some((scales, matrix)) = scales.zip(checkpoint.tensor(name)) else { return Ok(None) };
        // A family that has read it gives it a meaning of its own, as Gemma 4's router does.
        if self.used.contains_key(&*scales.name) && !self.matrix_scales.contains(&*scales.name) {
            return Ok(None);
        }
        let experts = matrix.shape.iter().rev().nth(2).copied().filter(|_| name.ends_with("_exps.weight"));
        let count = experts.unwrap_or(1);
        ensure!(
            [scales.rows(), scales.columns()] == [1, count],
            Unsupported,
            "tensor {} has shape {:?}, and Sconce applies one scale to a matrix, or one to each expert: here {count}. \
             Download or convert the model again",
            scales.name,
            scales.shape
        );
        self.matrix_scales.insert(&scales.name);
        self.used.insert(&scales.name, Usage { layer: self.layer(), is_vector: true });
        Matrix::decode_vector(scales).map(Some)
    }
}
