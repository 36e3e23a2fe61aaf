//! Notices a download that reserved the whole file and then stopped, leaving zeros to the end.
//!
//! Sound files end in zeros too: biases and norm weights can be all zero, and matrices can be padded
//! with zero rows. So the zeros must reach further into the last matrix than padding ever does.

use std::ops::Range;

use super::{Storage, Tensor};
use crate::error::{Result, ensure};

/// Smaller tensors, such as gates that start at zero, prove nothing.
const SMALLEST_MATRIX_BYTES: u64 = 4096;
const SCAN_STEP: u64 = 1 << 16;

/// `tensors` are those of one file, in its order.
pub(super) fn check(tensors: &[Tensor]) -> Result<()> {
    let (Some(matrix), Some(last)) = (tensors.iter().rfind(|tensor| is_matrix(tensor)), tensors.last())
    else {
        return Ok(());
    };
    let tail = matrix.offset + matrix.size() - most_padding(matrix) - 1..last.offset + last.size();
    ensure!(
        !matrix.storage.has_weights() || !is_zero(&*matrix.storage, tail)?,
        InvalidModel,
        "the file is incomplete: it holds only zeros from tensor `{}` (or earlier) to its end, \
         as when a download stops part of the way. Download it again",
        matrix.name
    );
    Ok(())
}

fn is_matrix(tensor: &Tensor) -> bool {
    tensor.rows() > 1
        && tensor.size() >= SMALLEST_MATRIX_BYTES
        && !["bias", "norm"].iter().any(|part| tensor.name.contains(part))
}

/// Vocabularies are rounded up and keep ids in reserve; other matrices are at most rounded up.
fn most_padding(matrix: &Tensor) -> u64 {
    let name = &matrix.name;
    let has_a_row_per_token = name == "output.weight" || name.contains("emb") || name.contains("lm_head");
    matrix.size() / if has_a_row_per_token { 4 } else { 16 }
}

/// Reads backwards, so that a sound file costs one step.
fn is_zero(file: &dyn Storage, range: Range<u64>) -> Result<bool> {
    let mut end = range.end;
    while end > range.start {
        let start = end.saturating_sub(SCAN_STEP).max(range.start);
        let zero = file.read(start..end)?.iter().all(|&byte| byte == 0);
        file.release(start..end);
        if !zero {
            return Ok(false);
        }
        end = start;
    }
    Ok(true)
}
