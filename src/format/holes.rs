//! Notices runs of zeros that a broken download or disk left among the weights, as the weights are read.
//!
//! Sound models hold zeros too: padded vocabularies, pruned heads and experts, layers that start at zero. Those are
//! whole rows. A hole knows nothing of rows, so it starts or ends inside one, or runs from one matrix into the next.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::Storage;
use super::extent::Extent;
use crate::error::{Result, ensure, human_bytes};

/// Reads are searched in steps of this, and so shorter runs pass. It is a disk's block.
const SHORTEST_HOLE: usize = 4096;
const SCAN_STEP: u64 = 1 << 16;
/// By chance, weights end in a few zero bytes.
const CHANCE_ZEROS: u64 = 12;
/// So many rows beside a run show how many zeros in a row are usual in a pruned matrix.
const SAMPLED_ROWS: u64 = 8;

/// `file`, whose reads fail where they meet a hole.
pub(super) fn watch(file: Arc<dyn Storage>, extents: Vec<Extent>) -> Arc<dyn Storage> {
    let matrices = extents.into_iter().filter(Extent::is_matrix).collect();
    Arc::new(Watched { file, matrices, sound: Mutex::new(0..0) })
}

struct Watched {
    file: Arc<dyn Storage>,
    /// In file order.
    matrices: Vec<Extent>,
    /// The latest run that was no hole. A long one meets many reads, and is measured once.
    sound: Mutex<Range<u64>>,
}

impl Storage for Watched {
    fn size(&self) -> u64 {
        self.file.size()
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let bytes = self.file.read(range.clone())?;
        let step = SHORTEST_HOLE / 2;
        for (offset, part) in (range.start..).step_by(step).zip(bytes.chunks(step)) {
            if is_zero(part) {
                self.examine(offset)?;
            }
        }
        Ok(bytes)
    }
}

impl Watched {
    /// Judges the run of zeros that covers `offset`.
    fn examine(&self, offset: u64) -> Result<()> {
        if self.sound.lock().expect("it is only copied").contains(&offset) {
            return Ok(());
        }
        let run = start_of_zeros(&*self.file, 0..offset)?..end_of_zeros(&*self.file, offset)?;
        let first = self.matrices.partition_point(|matrix| matrix.bytes.end <= run.start);
        let met = &self.matrices[first..];
        let met = &met[..met.partition_point(|matrix| matrix.bytes.start < run.end)];
        if run.end - run.start >= SHORTEST_HOLE as u64 {
            ensure!(
                !self.is_hole(&run, met)?,
                InvalidModel,
                "the file is damaged: it has a hole of {} of zeros from byte {}, in tensor `{}`, as when a download \
                 loses a part. Download it again",
                human_bytes(run.end - run.start),
                run.start,
                met[0].name
            );
        }
        *self.sound.lock().expect("it is only copied") = run;
        Ok(())
    }

    fn is_hole(&self, run: &Range<u64>, met: &[Extent]) -> Result<bool> {
        let mut with_zero_rows = 0;
        let mut wholly_zero = 0;
        for matrix in met {
            let Extent { bytes, row_bytes, .. } = matrix;
            let start = run.start.max(bytes.start) - bytes.start;
            let end = run.end.min(bytes.end) - bytes.start;
            let rows = start.div_ceil(*row_bytes)..end / row_bytes;
            let torn = (start.next_multiple_of(*row_bytes) - start).max(end % row_bytes).min(end - start);
            if torn > CHANCE_ZEROS && torn > CHANCE_ZEROS + 2 * self.usual_zeros(matrix, start..end)? {
                return Ok(true);
            }
            with_zero_rows += usize::from(!rows.is_empty());
            wholly_zero += usize::from(rows == (0..matrix.rows()));
        }
        Ok(with_zero_rows > wholly_zero.max(1))
    }

    /// The longest run of zeros inside the rows on either side of those that `run`, from the matrix's start, touches.
    fn usual_zeros(&self, matrix: &Extent, run: Range<u64>) -> Result<u64> {
        let first = run.start / matrix.row_bytes;
        let end = run.end.div_ceil(matrix.row_bytes);
        let mut longest = 0;
        for row in
            (first.saturating_sub(SAMPLED_ROWS)..first).chain(end..matrix.rows().min(end + SAMPLED_ROWS))
        {
            let start = matrix.bytes.start + row * matrix.row_bytes;
            let row = self.file.read(start..start + matrix.row_bytes)?;
            let runs = row.split(|&byte| byte != 0).map(<[u8]>::len).filter(|&length| length < row.len());
            longest = runs.fold(longest, usize::max);
        }
        Ok(longest as u64)
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// From where `range` is zero to its end.
pub(super) fn start_of_zeros(file: &dyn Storage, range: Range<u64>) -> Result<u64> {
    let mut end = range.end;
    while end > range.start {
        let start = end.saturating_sub(SCAN_STEP).max(range.start);
        if let Some(last) = file.read(start..end)?.iter().rposition(|&byte| byte != 0) {
            return Ok(start + last as u64 + 1);
        }
        end = start;
    }
    Ok(range.start)
}

fn end_of_zeros(file: &dyn Storage, mut start: u64) -> Result<u64> {
    while start < file.size() {
        let end = file.size().min(start + SCAN_STEP);
        if let Some(first) = file.read(start..end)?.iter().position(|&byte| byte != 0) {
            return Ok(start + first as u64);
        }
        start = end;
    }
    Ok(start)
}
