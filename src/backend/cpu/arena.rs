//! One large, zeroed, page-aligned allocation.

use std::ops::{Deref, DerefMut};

use crate::Result;
use crate::backend::host;

#[cfg(not(target_family = "wasm"))]
pub(super) struct Arena(memmap2::MmapMut);

#[cfg(target_family = "wasm")]
pub(super) struct Arena(Vec<u8>);

impl Arena {
    #[cfg(not(target_family = "wasm"))]
    pub fn new(bytes: usize) -> Result<Self> {
        let map = memmap2::MmapMut::map_anon(bytes).map_err(|_| host::allocation_failed(bytes as u64))?;
        // Huge pages spare most page faults at load and most TLB misses in decoding. They are optional.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(map))
    }

    #[cfg(target_family = "wasm")]
    pub fn new(bytes: usize) -> Result<Self> {
        host::zeros(bytes).map(Self)
    }
}

impl Deref for Arena {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Arena {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
