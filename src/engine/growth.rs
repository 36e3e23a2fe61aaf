//! Enlarges the KV pool when sequences need more pages than it has.

use std::rc::Rc;
use std::time::Duration;

use web_time::Instant;

use super::EngineOptions;
use super::runner::Runner;
use super::stages::{Part, Stages};
use crate::error::{Error, ErrorKind, Result, ensure, error, human_bytes};
use crate::graph::{Capacity, PAGE};
use crate::{DeviceChoice, Runtime};

/// After a refusal, a pool that others can go on in is left alone for so long, unless the ledger changes.
const REST: Duration = Duration::from_secs(1);

pub(super) struct Growth {
    runtime: Runtime,
    gpu_memory: Option<u64>,
    refusal: Option<Refusal>,
}

struct Refusal {
    pages: usize,
    /// The ledger's total.
    held: u64,
    time: Instant,
}

impl Growth {
    pub fn new(runtime: &Runtime, options: &EngineOptions) -> Self {
        Self { runtime: runtime.clone(), gpu_memory: options.gpu_memory, refusal: None }
    }

    fn held(&self) -> u64 {
        self.runtime.memory(DeviceChoice::Auto).total()
    }

    fn was_just_refused(&self, pages: usize) -> bool {
        let stands =
            |last: &Refusal| pages >= last.pages && last.held == self.held() && last.time.elapsed() < REST;
        self.refusal.as_ref().is_some_and(stands)
    }
}

impl<T> Runner<T> {
    /// Starts waiting sequences, and grows the pool for them and for those that run. No step may be in flight. Gives the
    /// reason if memory is refused, which harms nothing.
    pub async fn make_room(&mut self) -> Result<Option<Error>> {
        if self.stages.pool_pages >= self.most_pages() {
            return Ok(None);
        }
        while let Some(pages) = self.scheduler.admit_until_short() {
            if !self.scheduler.running.is_empty() && self.growth.was_just_refused(pages) {
                break;
            }
            match self.grow(pages).await {
                Ok(()) => {}
                Err(error) if self.stages.is_unharmed_by(&error) => {
                    self.growth.refusal =
                        Some(Refusal { pages, held: self.growth.held(), time: Instant::now() });
                    return Ok(Some(error));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Whether the pool has room for one sequence of this length, or could get it now.
    pub fn can_hold(&self, tokens: usize) -> bool {
        let held = |&window| self.stages.capacity.pages_held(tokens, window);
        let pages = self.layout.windows.iter().map(held).max().unwrap_or(0);
        pages <= self.stages.pool_pages || self.check_room(pages).is_ok()
    }

    fn most_pages(&self) -> usize {
        self.layout.windows.iter().map(|&window| self.stages.capacity.pages(window)).max().unwrap_or(0)
    }

    /// To twice the size, or with room for a reply after a long prompt. Where memory is short, to less.
    async fn grow(&mut self, needed: usize) -> Result<()> {
        let generous = (2 * self.stages.pool_pages).max(needed + needed / 4);
        let modest = needed + needed / 16;
        for pages in [generous, modest].map(|pages| pages.min(self.most_pages())) {
            match self.resize(pages).await {
                Err(error) if self.stages.is_unharmed_by(&error) => {}
                outcome => return outcome,
            }
        }
        self.resize(needed).await
    }

    async fn resize(&mut self, pages: usize) -> Result<()> {
        self.check_room(pages)?;
        self.stages.resize(pages).await?;
        self.layout.pool_pages = pages;
        self.scheduler.memory.enlarge(pages);
        tracing::debug!("the KV pool has grown to {} tokens", pages * PAGE);
        Ok(())
    }

    fn check_room(&self, pages: usize) -> Result<()> {
        let Growth { runtime, gpu_memory, .. } = &self.growth;
        let Stages { parts, capacity, pool_pages, .. } = &self.stages;
        let added = |part: &Part| part.page_bytes(*capacity, pages) - part.page_bytes(*capacity, *pool_pages);
        let need = |bytes| format!("a KV cache of {} tokens needs {} more", pages * PAGE, human_bytes(bytes));
        let total = parts.iter().map(added).sum();
        ensure!(
            total <= runtime.left(),
            OutOfMemory[Memory],
            "{}, and the limit on all models' memory leaves {}. Raise it, unload another model, or send less text",
            need(total),
            human_bytes(runtime.left())
        );
        for Part { device, .. } in parts.iter().filter(|part| self.stages.is_first_on_its_device(part)) {
            let bytes = parts.iter().filter(|part| Rc::ptr_eq(&part.device, device)).map(added).sum();
            let allowance = runtime.allowance(&**device, *gpu_memory);
            ensure!(
                bytes <= allowance,
                OutOfMemory[GpuMemory],
                "{}, and the limit on the GPU's memory leaves {}. Raise it, unload another model, or send less text",
                need(bytes),
                human_bytes(allowance)
            );
            let free = device.free_memory().unwrap_or(u64::MAX);
            ensure!(
                bytes <= free,
                OutOfMemory,
                "{}, and {} has {} free. Unload another model, close other programs, or send less text",
                need(bytes),
                device.name(),
                human_bytes(free)
            );
        }
        Ok(())
    }
}

impl Stages {
    fn is_unharmed_by(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::OutOfMemory && !self.devices().any(|device| device.has_failed())
    }

    /// Enlarges the caches of every stage, or of none.
    async fn resize(&mut self, pages: usize) -> Result<()> {
        for index in 0..self.parts.len() {
            let Err(error) = self.parts[index].stage.resize(pages).await else { continue };
            if !self.is_unharmed_by(&error) {
                return Err(error);
            }
            for part in &mut self.parts[..=index] {
                // A cache that stays too large still works.
                _ = part.stage.resize(self.pool_pages).await;
            }
            return Err(error!(
                OutOfMemory,
                "{} refused the memory for a KV cache of {} tokens. Unload another model, close other programs, or send \
                 less text",
                self.parts[index].device.name(),
                pages * PAGE
            ));
        }
        for part in &mut self.parts {
            part.memory.cache +=
                part.page_bytes(self.capacity, pages) - part.page_bytes(self.capacity, self.pool_pages);
            part.reservation.iter_mut().for_each(|reservation| reservation.settle(part.memory));
        }
        self.pool_pages = pages;
        Ok(())
    }
}

impl Part {
    /// Of its keys and values, in a pool of this size.
    fn page_bytes(&self, capacity: Capacity, pool_pages: usize) -> u64 {
        let bytes = |id| {
            let cache = self.graph.cache(id);
            let pages = capacity.pages(self.graph.windows[cache.group]).min(pool_pages);
            (pages * PAGE) as u64 * cache.position_bytes()
        };
        self.graph.written_caches().map(bytes).sum()
    }
}
