//! Notices a download that reserved the whole file and then stopped, leaving zeros to the end.
//!
//! Sound files end in zeros too: biases and norm weights can be all zero, and matrices can be padded
//! with zero rows. So the zeros must reach further into the last matrix than padding ever does.

use super::Storage;
use super::extent::Extent;
use super::holes::start_of_zeros;
use crate::error::{Result, ensure};

/// `extents` are those of `file`, in its order.
pub(super) fn check(file: &dyn Storage, extents: &[Extent]) -> Result<()> {
    let (Some(matrix), Some(last)) = (extents.iter().rfind(|extent| extent.is_matrix()), extents.last())
    else {
        return Ok(());
    };
    let tail = matrix.bytes.end - most_padding(matrix) - 1..last.bytes.end;
    ensure!(
        !file.has_weights() || start_of_zeros(file, tail.clone())? > tail.start,
        InvalidModel,
        "the file is incomplete: it holds only zeros from tensor `{}` (or earlier) to its end, \
         as when a download stops part of the way. Download it again",
        matrix.name
    );
    Ok(())
}

/// Vocabularies are rounded up and keep ids in reserve; other matrices are at most rounded up.
fn most_padding(matrix: &Extent) -> u64 {
    let name = &matrix.name;
    let has_a_row_per_token = name == "output.weight" || name.contains("emb") || name.contains("lm_head");
    matrix.size() / if has_a_row_per_token { 4 } else { 16 }
}
