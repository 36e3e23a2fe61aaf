//! Files that the caller reads for us.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use super::storage::{Storage, ends_before};
use crate::error::{Result, error, human_bytes};

/// A file of a model that is neither on a disk nor in memory, such as one in a browser. It is read in pieces of
/// about a megabyte while an engine loads, and a row of an embedding at a time afterwards.
pub trait Source: Send + Sync {
    /// Its length in bytes.
    fn size(&self) -> u64;

    /// Fills `buffer` from `offset` on. That range lies within the file.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
}

pub(crate) struct Sourced<S>(pub S);

impl<S: Source> Storage for Sourced<S> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        if range.end > self.size() {
            return Err(ends_before(range.end));
        }
        let length = range.end - range.start;
        let buffer = usize::try_from(length).ok().and_then(|length| bytemuck::try_zeroed_vec(length).ok());
        let mut buffer = buffer.ok_or_else(|| {
            error!(
                OutOfMemory,
                "not enough memory to read {} of the model. Use a smaller one",
                human_bytes(length)
            )
        })?;
        self.0
            .read_at(range.start, &mut buffer)
            .map_err(|cause| error!(Io, "the model's file cannot be read ({cause}). Load the model again"))?;
        Ok(buffer.into())
    }
}
