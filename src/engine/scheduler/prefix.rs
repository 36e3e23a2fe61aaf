//! Names for the prefixes of a sequence.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use crate::engine::Segment;

/// Stands for a run of tokens from position 0, in one scope. At 128 bits under a secret key, two never collide.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Prefix([u64; 2]);

#[derive(Default)]
pub(super) struct Namer([RandomState; 2]);

impl Namer {
    /// The empty prefix. Every other name follows from it, so scopes have none in common, nor do adapters at other scales,
    /// or long and short sequences.
    pub fn root(&self, scope: u64, adapters: &[f32], is_long: bool) -> Prefix {
        let content = (scope, bytemuck::cast_slice::<f32, u32>(adapters), is_long);
        Prefix(self.0.each_ref().map(|key| key.hash_one(content)))
    }

    /// Extends `prefixes`, which start with a root, until entry `n` names the first `n` tokens, for every `n`.
    ///
    /// A segment's hash goes into the name of its first token, as all of it may bear on that.
    pub fn extend(&self, prefixes: &mut Vec<Prefix>, tokens: &[u32], segments: &[(Range<usize>, Segment)]) {
        for (position, &token) in tokens.iter().enumerate().skip(prefixes.len() - 1) {
            let starting = segments.iter().find(|(own, _)| own.start == position && !own.is_empty());
            let content = (prefixes[position], token, starting.map(|(_, segment)| segment));
            prefixes.push(Prefix(self.0.each_ref().map(|key| key.hash_one(content))));
        }
    }
}
