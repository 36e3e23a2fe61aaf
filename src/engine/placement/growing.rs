//! Sizes an engine with [`EngineOptions::growing`].
//!
//! The layers go where one usual context fits. A longer context, and then a pool for several, get what is left. Both
//! count on the memory of the runtime's other engines, which can be unloaded. Only the pool's start must fit now.

use std::rc::Rc;

use super::{Placement, Placer, Room, Split, longest};
use crate::engine::{EngineOptions, Model};
use crate::graph::{Memory, PAGE};
use crate::{Result, Runtime};

/// A cache that grows leaves so many eighths of its size free, as each layer is held twice while it moves.
const SPARE_WHEN_GROWING: u64 = 1;
/// One that is taken at once leaves as much again, and so takes half of what is free.
pub(super) const SPARE_WHEN_FIXED: u64 = 8;

#[derive(Clone, Copy)]
struct Size {
    context: usize,
    pool: usize,
    split: Split,
    overlaps: bool,
}

impl Size {
    fn with_context(self, context: usize) -> Self {
        Self { context, pool: context, ..self }
    }
}

/// The total, and so many eighths of the cache again.
pub(super) fn with_spare(memory: Memory, eighths: u64) -> u64 {
    memory.total() + memory.cache / 8 * eighths
}

impl Placer<'_> {
    pub(super) fn fit_growing(&self, now: Room) -> Result<Placement> {
        let grows = self.device.grows();
        let alone = if grows { self.room_alone(now) } else { now };
        let first = if grows { self.options.first_pool_tokens.max(1) } else { usize::MAX };
        let smallest = if grows { first.min(self.options.least_context.max(1)) } else { usize::MAX };

        let usual = self.usual_size(now, alone, first, smallest)?;
        let placement = self.sized(usual)?;
        if !self.fits(&placement, alone) {
            // Its context could never be reached, so the load should fail now if it must.
            return Ok(placement);
        }
        let spare = if grows { SPARE_WHEN_GROWING } else { SPARE_WHEN_FIXED };
        let is_roomy = |size| {
            let whole = self.sized(size)?;
            Ok(self.leaves_spare(&whole, alone, spare) && self.fits(&whole.starting_with(smallest), now))
        };
        let wanted = self.options.context_for(self.model);
        let context = longest(usual.context, wanted, |context| is_roomy(usual.with_context(context)))?;
        let long = usual.with_context(context);
        let for_all = self.options.sequences.saturating_mul(context.next_multiple_of(PAGE));
        let most = for_all.min(self.options.pool_tokens.unwrap_or(usize::MAX));
        let size = Size { pool: longest(context, most, |pool| is_roomy(Size { pool, ..long }))?, ..long };

        let start = |tokens| Ok(self.sized(size)?.starting_with(tokens));
        let first = first.min(context);
        let smallest = smallest.min(context);
        match grows {
            true => start(longest(smallest, first, |tokens| Ok(self.fits(&start(tokens)?, now)))?),
            false => self.sized(size),
        }
    }

    /// Gives things up in the order of [`Self::fit`]. A pool starts with the `first` or the `smallest` number of tokens.
    fn usual_size(&self, now: Room, alone: Room, first: usize, smallest: usize) -> Result<Size> {
        let fits = |size, start| {
            let whole = self.sized(size)?;
            Ok(self.fits(&whole, alone) && self.fits(&whole.starting_with(start), now))
        };
        let (context, split) = self.wanted();
        let wanted = Size { context, pool: context, split, overlaps: false };
        let overlapping = Size { overlaps: true, ..wanted };
        if self.sized(overlapping)?.capacity.overlaps && fits(overlapping, first)? {
            return Ok(overlapping);
        }
        let streaming = Size { split: Split { streams: true, ..split }, ..wanted };
        if split.cpu_expert_layers > 0 && fits(streaming, first)? {
            return Ok(streaming);
        }
        let fits_with = |context| fits(wanted.with_context(context), smallest);
        let least = self.least_context();
        if fits_with(least)? {
            return Ok(wanted.with_context(longest(least, context, fits_with)?));
        }
        if !self.may_move_layers() {
            return Ok(wanted);
        }
        let fits_the_gpu = |split| {
            let whole = self.sized(Size { split, ..wanted })?;
            Ok(self.needs(&whole) <= alone.device && self.needs(&whole.starting_with(first)) <= now.device)
        };
        Ok(Size { split: self.shed(fits_the_gpu, |split| fits(Size { split, ..wanted }, first))?, ..wanted })
    }

    /// With all of its pool.
    fn sized(&self, size: Size) -> Result<Placement> {
        let placement = self.place(size.context, Some(size.pool), size.split)?;
        let overlapping = if size.overlaps { self.overlapping(&placement) } else { None };
        Ok(overlapping.unwrap_or(placement))
    }

    fn leaves_spare(&self, placement: &Placement, room: Room, eighths: u64) -> bool {
        let on_device = placement.memory(|device| Rc::ptr_eq(device, &self.device));
        let on_host = placement.memory(|device| !Rc::ptr_eq(device, &self.device));
        with_spare(on_device, eighths) <= room.device
            && with_spare(on_host, eighths) <= room.host
            && with_spare(placement.local_memory(), eighths) <= room.total
            && placement.check_limits().is_ok()
    }
}

/// The same options, unless they are to grow beside a draft model, which needs its context before either model loads.
/// That is then the longest at which both caches take half of what is free.
pub(in crate::engine) async fn with_fixed_context(
    runtime: &Runtime,
    model: &Model,
    options: &EngineOptions,
) -> Result<EngineOptions> {
    let Some(small) = options.drafting_model().filter(|_| options.growing) else {
        return Ok(options.clone());
    };
    let usual = options.usual_context(model);
    let with = |context| EngineOptions { growing: false, context, ..options.clone() };
    let mut context = usual;
    if !options.is_spread() {
        let device: Rc<_> = options.open_device(runtime, model).await?.into();
        let is_roomy = |context| {
            let main = with(Some(context));
            let mut needed = 0;
            for (model, options) in [(model, &main), (small, &main.for_drafts(model))] {
                let placer = Placer::new(runtime, Rc::clone(&device), model, options);
                let placement = placer.place(context, options.pool_tokens, placer.wanted().1)?;
                let room = placer.room();
                needed += with_spare(placement.local_memory(), SPARE_WHEN_FIXED);
                if needed > room.device.min(room.total)
                    || !placer.leaves_spare(&placement, room, SPARE_WHEN_FIXED)
                {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        context = longest(usual, options.context_for(model), is_roomy)?;
    }
    // One that is left open may still shrink.
    let is_default = context == with(None).context_for(model);
    Ok(with(if is_default { options.context } else { Some(context) }))
}
