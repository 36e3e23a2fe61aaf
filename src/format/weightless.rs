//! A checkpoint that is opened from its files' headers, while the weights are out of reach.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Checkpoint, Storage};
use crate::error::Result;

/// Repeated, it is an ordinary number in every format.
const FILLER: u8 = 0x3C;

/// A file of which only the header may be read.
pub(crate) struct HeaderOnly<S>(pub S);

impl<S: Storage> Storage for HeaderOnly<S> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        self.0.read(range)
    }

    fn has_weights(&self) -> bool {
        false
    }
}

/// So many bytes of [`FILLER`].
struct Filled(u64);

impl Storage for Filled {
    fn size(&self) -> u64 {
        self.0
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        Ok(vec![FILLER; (range.end - range.start) as usize].into())
    }
}

impl Checkpoint {
    /// Building a graph reads norms and biases, but its shape depends on none of their values.
    pub fn with_made_up_weights(mut self) -> Self {
        for tensor in &mut self.tensors {
            tensor.storage = Arc::new(Filled(tensor.storage.size()));
        }
        self
    }
}
