//! The shape and the storage of KV caches.

use std::str::FromStr;

use crate::error::{Error, Result, error};
use crate::quant::GROUP;

/// How keys or values are stored. Parses from `f16` and `q8_0`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CacheType {
    /// Two bytes a value.
    #[default]
    F16,
    /// A byte a value, and an f32 scale for every 32.
    Q8_0,
}

impl CacheType {
    /// For one position of one head.
    fn head_bytes(self, size: usize) -> usize {
        match self {
            Self::F16 => 2 * size.next_multiple_of(8),
            Self::Q8_0 => (GROUP + 4) * size.div_ceil(GROUP),
        }
    }
}

impl FromStr for CacheType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "f16" => Ok(Self::F16),
            "q8_0" => Ok(Self::Q8_0),
            _ => Err(error!(InvalidRequest, "a KV cache cannot be of type `{name}`. Use f16 or q8_0")),
        }
    }
}

/// One layer's keys and values, kept in pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Cache {
    pub heads: usize,
    /// Of a head of the keys and of the values.
    pub sizes: [usize; 2],
    /// Which of [`super::Graph::group_windows`] it has. Caches of one group share a page table.
    pub group: usize,
    /// Of the keys and of the values.
    pub types: [CacheType; 2],
    /// Whether a head's value is the last columns of its key, and so takes no memory. Those before are a multiple of 4.
    pub values_in_keys: bool,
}

impl Cache {
    /// For one position of one head, of the keys and of the values.
    pub fn head_bytes(&self) -> [usize; 2] {
        let [key, value] = [0, 1].map(|side| self.types[side].head_bytes(self.sizes[side]));
        [key, if self.values_in_keys { 0 } else { value }]
    }

    pub fn position_bytes(&self) -> u64 {
        (self.heads * self.head_bytes().iter().sum::<usize>()) as u64
    }
}
