//! The thread that owns the engines. It decides which models are loaded, and shares its time among them.
//!
//! The job that has waited longest gets room first. Idle models make way, least recently used first. If all are busy, the
//! one that has been loaded longest takes no more jobs, finishes those that it has, and then makes way. So every load
//! serves all that waited for it, and no model waits for ever behind busy ones.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use sconce::Runtime;

use super::resident::Resident;
use super::{Command, Job, Update};
use crate::heap::page_out_program;
use crate::metrics::Metrics;
use crate::models::Hosted;
use crate::{KeepAlive, ServerOptions};

/// Between two steps, so that a flood of requests cannot hold up the running ones.
const MOST_COMMANDS: usize = 1024;

pub(super) struct Host {
    /// Those that are loaded, or have jobs.
    residents: Vec<Resident>,
    handover: Option<Handover>,
    runtime: Runtime,
    options: ServerOptions,
    metrics: Arc<Metrics>,
}

/// One busy model is finishing its jobs, as another needs its memory. Both are given by their ids.
#[derive(Clone, Copy)]
struct Handover {
    from: u64,
    to: u64,
}

fn new_runtime(options: &ServerOptions) -> Runtime {
    options.max_memory.map_or_else(Runtime::new, Runtime::with_limit)
}

impl Host {
    pub fn new(options: ServerOptions, metrics: Arc<Metrics>, required: Option<Arc<Hosted>>) -> Self {
        let mut host =
            Self { residents: vec![], handover: None, runtime: new_runtime(&options), options, metrics };
        if let Some(hosted) = required {
            host.resident_for(hosted).load_unasked();
        }
        host
    }

    pub fn run(mut self, inbox: &Receiver<Command>) {
        loop {
            self.admit();
            self.tidy();
            let first = match self.patience() {
                Some(patience) => inbox.recv_timeout(patience),
                None => inbox.recv().map_err(RecvTimeoutError::from),
            };
            if matches!(first, Err(RecvTimeoutError::Disconnected)) {
                return;
            }
            for command in first.into_iter().chain(inbox.try_iter().take(MOST_COMMANDS)) {
                match command {
                    Command::Submit(hosted, job) => {
                        self.submit(hosted, *job);
                        // Now, or a later job for a busy model would go first.
                        self.admit();
                    }
                    Command::Cancel { model, job } => {
                        self.residents.iter_mut().filter(|it| it.id() == model).for_each(|it| it.cancel(job));
                    }
                    Command::Stop => return,
                }
            }
            self.admit();
            self.observe();
            self.work();
        }
    }

    /// How long it may wait for a command. With nothing loaded, that is for ever.
    fn patience(&self) -> Option<Duration> {
        let now = Instant::now();
        self.residents
            .iter()
            .filter_map(|it| it.next_deadline(now))
            .min()
            .map(|at| at.saturating_duration_since(now))
    }

    fn resident_for(&mut self, hosted: Arc<Hosted>) -> &mut Resident {
        let index = self.residents.iter().position(|it| it.id() == hosted.id).unwrap_or_else(|| {
            self.residents.push(Resident::new(hosted, self.metrics.clone(), &self.options));
            self.residents.len() - 1
        });
        &mut self.residents[index]
    }

    fn submit(&mut self, hosted: Arc<Hosted>, job: Job) {
        let resident = self.resident_for(hosted);
        resident.keep_alive = job.keep_alive.unwrap_or(resident.keep_alive);
        if job.requests.is_some() || job.keep_alive != Some(KeepAlive::NOT_AT_ALL) {
            return resident.enqueue(job);
        }
        self.tidy();
        _ = job.updates.send(Update::Accepted { seed: 0 });
    }

    /// Unloads the models whose time is up, and lets go of what nothing needs.
    fn tidy(&mut self) {
        let now = Instant::now();
        for resident in self.residents.iter_mut().filter(|it| it.expiry().is_some_and(|expiry| expiry <= now))
        {
            resident.unload("as it is idle");
        }
        let had_residents = !self.residents.is_empty();
        self.residents.retain(Resident::is_needed);
        if !self.residents.iter().any(Resident::holds_memory) {
            // Its threads end, and its devices close.
            self.runtime = new_runtime(&self.options);
        }
        if had_residents && self.residents.is_empty() && self.options.page_out_when_idle {
            page_out_program();
        }
        self.observe();
    }

    fn observe(&self) {
        self.metrics.observe(self.residents.iter().filter_map(Resident::observe));
    }

    /// Hands jobs to their engines, and makes room for the oldest that is left.
    fn admit(&mut self) {
        loop {
            let now = Instant::now();
            let is_loaded = |id| self.residents.iter().any(|it| it.id() == id && it.is_loaded());
            let waits = |id| self.residents.iter().any(|it| it.id() == id && it.waiting_since(now).is_some());
            self.handover = self.handover.filter(|handover| waits(handover.to) && is_loaded(handover.from));
            let leaving = self.handover.map(|handover| handover.from);
            let stays = |resident: &Resident| Some(resident.id()) != leaving;
            self.residents.iter_mut().filter(|it| stays(it)).for_each(Resident::admit_what_fits);

            let candidates = self.residents.iter().enumerate().filter(|(_, it)| stays(it));
            let oldest = candidates.filter_map(|(index, it)| Some((it.waiting_since(now)?, index))).min();
            let must_wait = |it: &Resident| it.is_loading() || !stays(it) && it.is_busy();
            let Some((_, wanted)) = oldest.filter(|_| !self.residents.iter().any(must_wait)) else { return };
            match self.next_to_leave(wanted).filter(|_| self.needs_room(wanted)) {
                Some(other) if self.residents[other].is_busy() => {
                    let [from, to] = [other, wanted].map(|index| self.residents[index].id());
                    self.handover = Some(Handover { from, to });
                    return;
                }
                Some(other) => self.residents[other].unload("to make room"),
                None if self.residents[wanted].is_loaded() => self.residents[wanted].admit_all(),
                None => self.residents[wanted].begin_load(&self.runtime),
            }
        }
    }

    fn needs_room(&self, wanted: usize) -> bool {
        let resident = &self.residents[wanted];
        let loaded = self.residents.iter().filter(|it| it.is_loaded()).count();
        let could_fit = || self.options.max_memory.is_none_or(|most| resident.weight_bytes() <= most);
        resident.is_loaded()
            || could_fit() && (loaded >= self.options.max_models || !resident.has_room(&self.runtime))
    }

    /// Of the loaded models other than `wanted`.
    fn next_to_leave(&self, wanted: usize) -> Option<usize> {
        let others =
            self.residents.iter().enumerate().filter(|&(index, it)| index != wanted && it.is_loaded());
        let rank = |it: &Resident| (it.is_busy(), if it.is_busy() { it.loaded_at } else { it.last_used });
        others.min_by_key(|(_, it)| rank(it)).map(|(index, _)| index)
    }

    /// One step or one piece of a load, for the model that has had least time.
    fn work(&mut self) {
        for index in 0..self.residents.len() {
            if self.residents[index].has_idle_workers() {
                self.step(index);
            }
        }
        let working = self.residents.iter().enumerate().filter(|(_, it)| it.has_work());
        let Some((least, index)) = working.map(|(index, it)| (it.time_had, index)).min() else { return };
        let started = Instant::now();
        if self.residents[index].is_loading() {
            self.residents[index].continue_load();
        } else {
            self.step(index);
        }
        self.residents[index].time_had += started.elapsed();
        for resident in &mut self.residents {
            resident.time_had = resident.time_had.saturating_sub(least);
        }
    }

    fn step(&mut self, index: usize) {
        while let Some(other) = self.next_to_leave(index).filter(|&other| !self.residents[other].is_busy())
            && !self.residents[index].can_go_on()
        {
            self.residents[other].unload("to make room");
        }
        let was_on_gpu = self.residents[index].is_on_gpu();
        let outcome = self.residents[index].step();
        // Before the clients hear, so that what they ask next is up to date.
        self.observe();
        match outcome {
            Ok(deliveries) => {
                deliveries.into_iter().for_each(|delivery| self.residents[index].deliver(delivery))
            }
            Err(failure) => {
                self.residents[index].fail(&failure);
                // They would fail their next request, if the device is theirs too.
                for other in
                    self.residents.iter_mut().filter(|it| was_on_gpu && it.is_on_gpu() && !it.is_busy())
                {
                    other.unload("as a GPU has failed");
                }
            }
        }
    }
}
