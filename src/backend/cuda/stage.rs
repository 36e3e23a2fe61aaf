//! Runs batches. Decoding replays a CUDA graph, which is recorded once for each size of batch.

use std::collections::HashMap;
use std::rc::Rc;

use web_time::Instant;

use super::context::Context;
use super::driver::{Mark, Recording};
use super::kernel::Launch;
use super::launches::Launches;
use super::resident::Resident;
use super::step::{self, Sizes};
use crate::Result;
use crate::backend::{Counters, Pending, Stage, Ticket, Timing};
use crate::graph::{Batch, Place, Plan, Subgraph, ValueId};

/// A busy server meets ever new sizes. Beyond this many for each part of a step, recording starts afresh.
const MOST_RECORDINGS: usize = 64;

pub(super) struct CudaStage {
    context: Rc<Context>,
    plan: Plan,
    /// Each with its number of kernels. They are dropped before the memory that they name.
    recordings: HashMap<(Sizes, Vec<usize>), (Recording, usize)>,
    resident: Resident,
    words: Vec<u32>,
    /// Each value to read back, with its length.
    reading: Vec<(ValueId, usize)>,
    /// While timing: each kernel's node and name, and the moments before and after it.
    marks: Option<Vec<(usize, String, [Mark; 2])>>,
}

impl CudaStage {
    pub fn load(context: Rc<Context>, plan: Plan) -> Result<Self> {
        let resident = Resident::load(&context, &plan)?;
        Ok(Self {
            context,
            plan,
            recordings: HashMap::new(),
            resident,
            words: vec![],
            reading: vec![],
            marks: None,
        })
    }

    fn launches(&self, sizes: &Sizes, nodes: &[usize]) -> Vec<(usize, Launch)> {
        let launches = Launches::new(&self.plan, &self.resident, sizes);
        nodes
            .iter()
            .flat_map(|&node| launches.of(node).into_iter().map(move |launch| (node, launch)))
            .collect()
    }

    /// Embeddings are looked up here, so their tables stay off the device.
    fn upload(&mut self, batch: &Batch, inputs: &[Vec<f32>]) -> Result<()> {
        let Self { plan, resident, words, .. } = self;
        step::write(&plan.graph, batch, words);
        resident.step.write(0, words)?;
        for (&value, rows) in plan.graph.inputs.iter().zip(inputs) {
            resident.values[plan.buffer(value)].write(0, rows)?;
        }
        for (gather, output) in plan.graph.gathers() {
            let mut rows = vec![0.0; batch.tokens.len() * gather.table.columns];
            gather.look_up(batch, &mut rows)?;
            resident.values[plan.buffer(output)].write(0, &rows)?;
        }
        for (given, output) in plan.graph.givens() {
            let rows = given.values(batch, plan.graph.shape(output));
            if !rows.is_empty() {
                resident.values[plan.buffer(output)].write(0, &rows)?;
            }
        }
        Ok(())
    }

    /// These two give the number of kernels.
    fn replay(&mut self, sizes: Sizes, nodes: &[usize]) -> Result<usize> {
        let key = (sizes, nodes.to_vec());
        if !self.recordings.contains_key(&key) {
            if self.recordings.len() == MOST_RECORDINGS * (1 + self.plan.hosted.blocks.len()) {
                self.recordings.clear();
            }
            let launches: Vec<_> =
                self.launches(&key.0, nodes).into_iter().map(|(_, launch)| launch).collect();
            self.recordings.insert(key.clone(), (self.context.record(&launches)?, launches.len()));
        }
        let (recording, count) = &self.recordings[&key];
        recording.replay().map(|()| *count)
    }

    fn launch_each(&mut self, sizes: &Sizes, nodes: &[usize]) -> Result<usize> {
        let launches = self.launches(sizes, nodes);
        let context = &self.context;
        for (node, launch) in &launches {
            let Some(marks) = &mut self.marks else {
                context.launch(launch)?;
                continue;
            };
            let before = context.kernel(launch).and_then(|_| context.card.mark())?;
            context.launch(launch)?;
            marks.push((*node, launch.to_string(), [before, context.card.mark()?]));
        }
        Ok(launches.len())
    }

    /// A traced subgraph is not worth recording.
    fn start(&mut self, batch: &Batch, subgraph: &Subgraph, is_traced: bool) -> Result<Ticket> {
        let sizes = Sizes::new(&self.plan.graph, batch);
        let count = match sizes.is_decoding && !is_traced && self.marks.is_none() {
            true => self.replay(sizes, &subgraph.nodes)?,
            false => self.launch_each(&sizes, &subgraph.nodes)?,
        };
        self.reading =
            subgraph.read.iter().map(|&value| (value, batch.length(self.plan.graph.shape(value)))).collect();
        let mut counters = self.context.counters.borrow_mut();
        counters.dispatches += count as u64;
        counters.submissions += 1;
        Ok(Ticket::default())
    }
}

impl Stage for CudaStage {
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Result<Ticket> {
        if !subgraph.continues {
            self.upload(batch, inputs)?;
        }
        self.start(batch, subgraph, subgraph.continues)
    }

    fn resume(
        &mut self,
        batch: &Batch,
        output: ValueId,
        rows: &[f32],
        subgraph: &Subgraph,
    ) -> Result<Ticket> {
        self.resident.values[self.plan.buffer(output)].write(0, rows)?;
        self.start(batch, subgraph, subgraph.nodes.len() < 2)
    }

    fn finish(&mut self, _: Ticket) -> Pending<'_, Vec<Vec<f32>>> {
        Box::pin(async {
            let started = Instant::now();
            self.context.card.wait()?;
            self.context.counters.borrow_mut().device_time += started.elapsed();
            let read = |&(value, length): &(ValueId, usize)| {
                let mut values = vec![0.0; length];
                self.resident.values[self.plan.buffer(value)].read(0, &mut values).map(|()| values)
            };
            self.reading.iter().map(read).collect()
        })
    }

    fn save(&mut self, place: Place) -> Pending<'_, Vec<u8>> {
        Box::pin(async move {
            let mut saved = vec![];
            for (buffer, offset, size) in self.resident.parts_of(&self.plan, place) {
                let start = saved.len();
                saved.resize(start + size, 0);
                buffer.read(offset, &mut saved[start..])?;
            }
            Ok(saved)
        })
    }

    fn restore<'a>(&'a mut self, place: Place, mut saved: &'a [u8]) -> Pending<'a, ()> {
        Box::pin(async move {
            for (buffer, offset, size) in self.resident.parts_of(&self.plan, place) {
                buffer.write(offset, saved.split_off(..size).expect("saved by this stage"))?;
            }
            Ok(())
        })
    }

    fn start_timing(&mut self) -> Result<()> {
        self.marks = Some(vec![]);
        Ok(())
    }

    fn timings(&mut self) -> Pending<'_, Vec<Timing>> {
        Box::pin(async {
            let marks = self.marks.take().unwrap_or_default();
            let timing = |(node, kernel, [before, after]): &(usize, String, [Mark; 2])| {
                Ok(Timing {
                    node: *node,
                    kernel: kernel.clone(),
                    start: marks[0].2[0].until(before)?,
                    duration: before.until(after)?,
                })
            };
            marks.iter().map(timing).collect()
        })
    }

    fn kernels(&self, batch: &Batch, node: usize) -> Vec<String> {
        let launches = self.launches(&Sizes::new(&self.plan.graph, batch), &[node]);
        launches.iter().map(|(_, launch)| launch.to_string()).collect()
    }

    fn counters(&self) -> Counters {
        *self.context.counters.borrow()
    }
}
