//! Gathers the tensors of a manifest: from the worker's own copies, from its cache, or as they are sent.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::Shared;
use super::checks::refusal;
use super::store::Arrival;
use crate::Result;
use crate::cluster::manifest::{self, Hash, Listed, Manifest};
use crate::format::{Checkpoint, Storage, Tensor};
use crate::model::{self, Network};
use crate::quant::{Format, Quantization};

pub(super) struct Weights<'a> {
    shared: &'a Shared,
    checkpoint: Checkpoint,
    quantization: Option<Quantization>,
    /// By index.
    missing: BTreeMap<usize, Hash>,
    arriving: Option<(usize, Arrival)>,
}

/// The bytes of a tensor that is not here.
struct Absent;

impl Storage for Absent {
    fn size(&self) -> u64 {
        // Far above any tensor, and low enough that sums of sizes cannot overflow.
        1 << 40
    }

    fn read(&self, _: Range<u64>) -> Result<Cow<'_, [u8]>> {
        Err(refusal("a tensor that it needs was not sent"))
    }
}

pub(super) fn absent(Listed { name, gguf_type, shape, .. }: Listed) -> Result<Tensor> {
    let format = Format::from_gguf_type(gguf_type).ok_or_else(|| refusal("a tensor's type is unknown"))?;
    Tensor { name, format, shape, storage: Arc::new(Absent), offset: 0 }.checked()
}

impl<'a> Weights<'a> {
    pub fn find(shared: &'a Shared, manifest: Manifest) -> Result<Self> {
        let locate = |listed: Listed| {
            let hash = listed.hash;
            let absent = absent(listed)?;
            let Some(hash) = hash.filter(|_| absent.size() > 0) else { return Ok((absent, None)) };
            let is_same = |own: &&Tensor| {
                (own.format, &own.shape) == (absent.format, &absent.shape)
                    && manifest::hash(own).is_ok_and(|own| own == hash)
            };
            let own =
                shared.copies.iter().filter_map(|copy| copy.tensor(&absent.name)).find(is_same).cloned();
            Ok(own
                .or_else(|| shared.store.find(&absent, &hash))
                .map_or((absent, Some(hash)), |found| (found, None)))
        };
        let located = manifest.tensors.into_par_iter().map(locate).collect::<Result<Vec<_>>>()?;
        let missing =
            located.iter().enumerate().filter_map(|(index, (_, hash))| Some((index, (*hash)?))).collect();
        let tensors = located.into_iter().map(|(tensor, _)| tensor).collect();
        let checkpoint = Checkpoint::new(manifest.dialect, manifest.metadata, tensors)?;
        let quantization = manifest.quantization.as_deref().map(str::parse).transpose()?;
        Ok(Self { shared, checkpoint, quantization, missing, arriving: None })
    }

    pub fn missing(&self) -> Vec<usize> {
        self.missing.keys().copied().collect()
    }

    /// Tensors come one after the other, each in order.
    pub fn receive(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        let hash = *self.missing.get(&index).ok_or_else(|| refusal("a tensor was not asked for"))?;
        let store = &self.shared.store;
        let tensor = &mut self.checkpoint.tensors[index];
        let begun = self.arriving.take().filter(|(begun, _)| *begun == index);
        let mut arrival = begun.map_or_else(|| store.expect(), |(_, arrival)| Ok(arrival))?;
        if arrival.received + bytes.len() as u64 > tensor.size() {
            return Err(refusal("a tensor is longer than its shape"));
        }
        store.append(&mut arrival, bytes)?;
        if arrival.received < tensor.size() {
            self.arriving = Some((index, arrival));
        } else {
            *tensor = store.keep(&arrival, tensor, &hash)?;
            self.missing.remove(&index);
        }
        Ok(())
    }

    pub fn build(&self) -> Result<Network> {
        if !self.missing.is_empty() {
            return Err(refusal("tensors are still missing"));
        }
        model::build(&self.checkpoint, self.quantization)
    }
}
