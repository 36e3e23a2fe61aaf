//! Reads a header's numbers and strings in order, trusting none of its counts.

use std::borrow::Cow;

use crate::error::{Result, ensure, human_bytes};
use crate::format::Storage;

/// Storage may be slow to ask, and a vocabulary is a million small reads.
const WINDOW_BYTES: u64 = 1 << 18;
/// Far above any real header. In a file of many gigabytes, the size alone would let a wrong count
/// exhaust memory.
const LARGEST_COUNT: u64 = 1 << 26;

pub(in crate::format) struct Reader<'a> {
    file: &'a dyn Storage,
    window: Cow<'a, [u8]>,
    window_start: u64,
    consumed: usize,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a dyn Storage) -> Self {
        Self { file, window: Cow::Borrowed(&[]), window_start: 0, consumed: 0 }
    }

    pub fn position(&self) -> u64 {
        self.window_start + self.consumed as u64
    }

    fn remaining(&self) -> u64 {
        self.file.size() - self.position()
    }

    pub fn take(&mut self, length: usize) -> Result<&[u8]> {
        if length > self.window.len() - self.consumed {
            ensure!(
                length as u64 <= self.remaining(),
                InvalidModel,
                "the file is truncated: it ends inside its header, after {}. Download it again",
                human_bytes(self.file.size())
            );
            let start = self.position();
            let end = start + WINDOW_BYTES.max(length as u64).min(self.remaining());
            self.window = self.file.read(start..end)?;
            self.window_start = start;
            self.consumed = 0;
        }
        self.consumed += length;
        Ok(&self.window[self.consumed - length..self.consumed])
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Reads how many `things` follow, of which each takes at least `least_bytes`.
    pub fn count(&mut self, least_bytes: u64, things: &str) -> Result<usize> {
        let count = self.u64()?;
        ensure!(
            count <= self.remaining() / least_bytes,
            InvalidModel,
            "the file is truncated or corrupt: its header claims {count} {things}, \
             too many for the {} that follow. Download it again",
            human_bytes(self.remaining())
        );
        ensure!(
            count <= LARGEST_COUNT,
            InvalidModel,
            "the file is corrupt: its header claims {count} {things}, too many for any model. \
             Download it again"
        );
        Ok(count as usize)
    }

    pub fn string(&mut self) -> Result<&[u8]> {
        let length = self.count(1, "bytes of text")?;
        self.take(length)
    }

    /// A key or a tensor's name. Messages quote these, so they are short and printable.
    pub fn name(&mut self) -> Result<String> {
        let position = self.position();
        let name = str::from_utf8(self.string()?).unwrap_or_default();
        ensure!(
            (1..=1024).contains(&name.len()) && !name.contains(char::is_control),
            InvalidModel,
            "the file is corrupt or incomplete: its header has no readable name at byte {position}. \
             Download it again"
        );
        Ok(name.to_owned())
    }
}
