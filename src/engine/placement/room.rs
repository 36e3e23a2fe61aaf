//! How much memory a load may take, beside the other engines of its runtime.

use std::rc::Rc;

use super::{Placement, Placer, Spread, with_fixed_context};
use crate::backend::host;
use crate::engine::{EngineOptions, Model};
use crate::{DeviceChoice, ErrorKind, Result, Runtime};

/// In bytes.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Room {
    /// On the device that was chosen.
    pub device: u64,
    /// On the CPU beside it.
    pub host: u64,
    /// On both together.
    pub total: u64,
}

impl Runtime {
    /// Whether the model could load now, with all the layers and experts on a GPU that the options ask for, and a context of
    /// [`EngineOptions::least_context`] or more. It opens the device, and loads nothing.
    pub async fn has_room(&self, model: &Model, options: &EngineOptions) -> Result<bool> {
        options.capacity(model)?;
        let options = &with_fixed_context(self, model, options).await?;
        if options.is_spread() {
            let spread = Spread::open(self, model, options, false).await?;
            return match spread.place().await {
                Ok(placement) => Ok(spread.has_room(&placement, 0)),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(false),
                Err(error) => Err(error),
            };
        }
        let placer = Placer::new(self, options.open_device(self, model).await?.into(), model, options);
        let mut room = placer.room();
        if let Some(small) = options.drafting_model() {
            let draft = small.memory(&options.for_drafts(model))?.total();
            room.device = room.device.saturating_sub(draft);
            room.total = room.total.saturating_sub(draft);
        }
        let placement = placer.fit(room)?;
        let wanted = placer.wanted().1;
        Ok(placement.gpu_layers == wanted.gpu_layers
            && placement.cpu_expert_layers() <= wanted.cpu_expert_layers
            && placer.fits(&placement, room))
    }
}

impl Placer<'_> {
    /// What there is now.
    pub fn room(&self) -> Room {
        Room {
            device: self.runtime.room(&*self.device, self.options.gpu_memory),
            host: host::available_memory().unwrap_or(u64::MAX),
            total: self.runtime.left(),
        }
    }

    /// What there would be if the other engines were unloaded.
    pub(super) fn room_alone(&self, now: Room) -> Room {
        let held = |choice| self.runtime.memory(choice).total();
        let cap = self.options.gpu_memory.filter(|_| self.device.is_gpu()).unwrap_or(u64::MAX);
        Room {
            device: now.device.saturating_add(self.device.choice().map_or(0, held)).min(cap),
            host: now.host.saturating_add(held(DeviceChoice::Cpu)),
            total: self.runtime.limit(),
        }
    }

    /// The host has no say: nothing else could take its layers. But a second copy of its experts must leave it a
    /// quarter of its room.
    pub(super) fn fits(&self, placement: &Placement, room: Room) -> bool {
        let on_host = || placement.memory(|device| !Rc::ptr_eq(device, &self.device)).total();
        self.needs(placement) <= room.device
            && placement.local_memory().total() <= room.total
            && (placement.streams_from().is_none() || on_host() <= room.host / 4 * 3)
    }
}
