//! Where a model's bytes live.

use std::borrow::Cow;
use std::ops::Range;

use crate::error::{Error, Result, error};

/// One file's bytes. Offsets are `u64` so that files over 4 GiB work on wasm32.
pub(crate) trait Storage: Send + Sync {
    fn size(&self) -> u64;

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>>;

    /// Whether anything beyond the header may be read.
    fn has_weights(&self) -> bool {
        true
    }
}

impl Storage for Vec<u8> {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        slice(self, range).map(Cow::Borrowed)
    }
}

fn slice(bytes: &[u8], range: Range<u64>) -> Result<&[u8]> {
    let within = || bytes.get(usize::try_from(range.start).ok()?..usize::try_from(range.end).ok()?);
    within().ok_or_else(|| ends_before(range.end))
}

pub(super) fn ends_before(byte: u64) -> Error {
    error!(InvalidModel, "the file is truncated: it ends before byte {byte}. Download it again")
}
