//! Requests that the scheduler does not have yet. It gets a few of a group at a time, as a sequence takes far more
//! memory and time to set up than its prompt does.

use std::collections::BTreeSet;

use super::group::Member;
use super::masks::MaskThread;
use super::scheduler::{Scheduler, Sharing};
use super::task::Task;
use super::{Model, RequestGroup, RequestId, Ticket};
use crate::graph::{Capacity, Mask};

#[derive(Default)]
pub(super) struct Backlog(Vec<Entry>);

struct Entry {
    group: RequestGroup,
    /// The others' ids follow it.
    first: Ticket,
    /// The ids that are still here.
    left: BTreeSet<u64>,
    masks: Option<MaskThread>,
}

impl Backlog {
    /// Takes a group that is checked and compiled.
    pub fn add(&mut self, mut group: RequestGroup, first: Ticket) {
        let left = (first.id.0..).take(group.prompts().len()).collect();
        let masks = group.grammar.take().map(|(grammar, mask)| MaskThread::new(grammar, mask));
        self.0.push(Entry { group, first, left, masks });
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|entry| entry.left.len()).sum()
    }

    /// Tells whether the request was here.
    pub fn remove(&mut self, request: RequestId) -> bool {
        let was_here = self.0.iter_mut().any(|entry| entry.left.remove(&request.0));
        self.0.retain(|entry| !entry.left.is_empty());
        was_here
    }

    /// Keeps enough of each group waiting in the scheduler to fill its slots.
    pub fn feed(&mut self, model: &Model, capacity: Capacity, scheduler: &mut Scheduler<Task>) {
        for Entry { group, first, left, masks } in &mut self.0 {
            let settings = &group.settings;
            // An encoder's tokens depend on those after them, so it has no prefixes.
            let shares = settings.reuse_prefix && model.network().retrieval.mask == Mask::Causal;
            let sharing = Sharing { group: first.id.0, scope: shares.then_some(settings.cache_scope) };
            let waiting =
                scheduler.waiting.iter().filter(|other| other.sharing.group == sharing.group).count();
            for id in (waiting..capacity.sequences).map_while(|_| left.pop_first()) {
                let index = id - first.id.0;
                let ticket = Ticket { id: RequestId(id), ..*first };
                let prompt = group.prompt(index as usize);
                let member = Member { ticket, settings, prompt, choice: settings.choice.wrapping_add(index) };
                let (task, wanted) =
                    Task::new(model, capacity.context, &member, masks.as_ref().map(MaskThread::follow));
                let mut prompt = model.schedulable(prompt.clone());
                prompt.structure.adapters =
                    settings.adapters.clone().unwrap_or_else(|| model.adapter_scales());
                scheduler.add(prompt, wanted, sharing, task);
            }
        }
        self.0.retain(|entry| !entry.left.is_empty());
    }
}
