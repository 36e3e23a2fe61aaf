//! Runs batches: one upload, the recorded dispatches, one read-back. Nothing is allocated on the device.
//!
//! Each batch that has not finished has a frame of the ring, through which it talks to the host. Everything else is
//! shared, as the queue runs batches in order.

use std::collections::VecDeque;
use std::rc::Rc;

use wgpu::{Buffer, BufferUsages, CommandEncoder, MapMode};

use super::context::{Context, Signal, Sweep};
use super::dispatch::{record, schedule};
use super::lower::{Program, lower};
use super::memory::{frame_bytes, padded_bytes};
use super::picks::{self, Picker};
use super::readback::Readback;
use super::step::{self, Sizes};
use super::timer::Timer;
use super::{Tuning, receipt};
use crate::Result;
use crate::backend::layout::token_word;
use crate::backend::{Counters, Pending, Stage, Ticket, Timing};
use crate::graph::{Batch, Place, Plan, Subgraph, ValueId};

pub(super) struct GpuStage {
    context: Rc<Context>,
    plan: Plan,
    pub program: Program,
    picker: Option<Picker>,
    /// The largest is first.
    ring: Vec<Frame>,
    /// Oldest first.
    running: VecDeque<Running>,
    submitted: u64,
    words: Vec<u32>,
    timer: Option<Timer>,
    /// Last, so that it is dropped after every buffer.
    _sweep: Sweep,
}

struct Frame {
    /// Mapped whenever no batch has it. `Queue::write_buffer` would allocate on every call.
    upload: Buffer,
    results: Readback,
    picked: Readback,
}

struct Running {
    number: u64,
    frame: usize,
    signals: Vec<Signal>,
    /// The rows and the width of each value that is being read back.
    shapes: Vec<(usize, usize)>,
    /// A traced op needs no receipt, as its result is compared with the reference.
    is_traced: bool,
    /// Until they are read: the rows whose tokens the device picks.
    picked: Option<(Signal, Vec<usize>)>,
}

/// What goes to the device before the dispatches.
#[derive(Clone, Copy)]
enum Sent<'a> {
    /// A new one, with the graph's inputs.
    Batch(&'a [Vec<f32>]),
    /// The rows of one value of the batch before.
    Value(ValueId, &'a [f32]),
}

impl GpuStage {
    pub async fn load(context: Rc<Context>, tuning: Tuning, plan: Plan) -> Result<Self> {
        let sweep = Sweep(context.clone());
        let program = lower(&context, tuning, &plan).await?;
        let picker = Picker::new(&context, &plan, &program.step, &program.buffers);
        let mut ring = vec![];
        for [upload, results] in frame_bytes(&plan, context.binding_limit) {
            let upload =
                context.buffer(upload + receipt::BYTES, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
            context.wait([context.map(&upload, MapMode::Write, upload.size())]).await?;
            let picked = 4 * picks::token_words(plan.capacity.sequences).len() as u64;
            ring.push(Frame {
                upload,
                results: Readback::new(&context, results),
                picked: Readback::new(&context, picked),
            });
        }
        Ok(Self {
            context,
            plan,
            program,
            picker,
            ring,
            running: VecDeque::new(),
            submitted: 0,
            words: vec![],
            timer: None,
            _sweep: sweep,
        })
    }

    fn free_frame(&self) -> usize {
        let is_free = |&frame: &usize| self.running.iter().all(|running| running.frame != frame);
        (0..self.ring.len())
            .find(is_free)
            .expect("the engine has no more batches in flight than the plan allows")
    }

    /// Fills a frame's upload buffer, and records the copies out of it.
    fn upload(
        &mut self,
        frame: usize,
        batch: &Batch,
        sizes: &Sizes,
        sent: Sent<'_>,
        encoder: &mut CommandEncoder,
    ) -> Result<()> {
        let Self { plan, program, words, .. } = self;
        let upload = &self.ring[frame].upload;
        let mut copy = |words: &[u32], start: usize, target: &Buffer| {
            encoder.copy_buffer_to_buffer(
                upload,
                4 * start as u64,
                target,
                0,
                4 * (words.len() - start) as u64,
            );
        };
        words.clear();
        if let Sent::Batch(_) = sent {
            step::write(&plan.graph, batch, sizes, words);
            copy(words, 0, &program.step);
        }
        if let Some(picker) = self.picker.as_ref().filter(|_| !batch.picks.is_empty()) {
            let start = words.len();
            picks::write(&batch.picks, words);
            copy(words, start, &picker.picks);
        }
        let mut append = |value: ValueId, rows: &[f32]| {
            let start = words.len();
            let width = plan.graph.width(value);
            for row in rows.chunks(width) {
                words.extend(bytemuck::cast_slice::<_, u32>(row));
                words.resize(words.len() + width.next_multiple_of(4) - width, 0);
            }
            copy(words, start, &program.buffers[plan.buffer(value)]);
        };
        match sent {
            Sent::Value(value, rows) => append(value, rows),
            Sent::Batch(inputs) => {
                plan.graph.inputs.iter().zip(inputs).for_each(|(&value, rows)| append(value, rows));
                for (gather, value) in &program.host_tables {
                    let mut rows = vec![0.0; batch.tokens.len() * gather.width()];
                    gather.look_up(batch, &mut rows)?;
                    append(*value, &rows);
                }
                for (given, value) in plan.graph.givens() {
                    append(value, &given.values(batch, plan.graph.shape(value)));
                }
                program.stage_embeddings(&self.context, plan, batch);
            }
        }
        words.push(self.context.receipt().stamp_copies(encoder, upload, 4 * words.len() as u64));
        let mut view = upload
            .get_mapped_range_mut(..4 * words.len() as u64)
            .map_err(|cause| self.context.failed(cause))?;
        view.copy_from_slice(bytemuck::cast_slice(words));
        drop(view);
        upload.unmap();
        Ok(())
    }

    /// Submits the picks by themselves, so that the host learns of them as soon as the batch before has ended. It reads
    /// the very words that the lookup will.
    fn pick(
        &mut self,
        frame: usize,
        batch: &Batch,
        mut encoder: CommandEncoder,
    ) -> Option<(Signal, Vec<usize>)> {
        let picker = self.picker.as_ref().expect("only a plan that overlaps gets picks");
        picker.record(&self.context, &mut encoder, batch.picks.len());
        let tokens = (&self.program.step, 0, 4 * picks::token_words(batch.tokens.len()).len() as u64);
        let signal = self.ring[frame].picked.submit(&self.context, encoder, [tokens].into_iter())?;
        Some((signal, batch.picks.iter().map(|pick| pick.row).collect()))
    }

    fn start(&mut self, batch: &Batch, sent: Option<Sent<'_>>, subgraph: &Subgraph) -> Result<Ticket> {
        self.context.check()?;
        let context = self.context.clone();
        let frame = self.free_frame();
        let sizes = Sizes::new(&self.plan.graph, batch, self.program.splitting);
        let mut encoder = context.encoder();
        let mut picked = None;
        if let Some(sent) = sent {
            self.upload(frame, batch, &sizes, sent, &mut encoder)?;
        }
        if !batch.picks.is_empty() {
            picked = self.pick(frame, batch, std::mem::replace(&mut encoder, context.encoder()));
        }
        // A software adapter shares the host's cores, and makes a second submission wait for the first.
        let starts_early = !self.program.splitting.is_software;
        let dispatches = self.program.dispatches_of(&subgraph.nodes);
        for (index, commands) in schedule(dispatches, &sizes, starts_early).iter().enumerate() {
            if index > 0 {
                context.submit(std::mem::replace(&mut encoder, context.encoder()));
            }
            record(&context, &mut encoder, commands, self.timer.as_mut());
        }

        let shapes = subgraph.read.iter().map(|&value| self.plan.graph.shape(value));
        let shapes: Vec<_> = shapes.map(|shape| (sizes.count(shape.rows), shape.width)).collect();
        let parts = subgraph.read.iter().zip(&shapes).map(|(&value, &(rows, width))| {
            (&self.program.buffers[self.plan.buffer(value)], 0, padded_bytes(rows, width))
        });
        let Frame { upload, results, .. } = &mut self.ring[frame];
        let mut signals = Vec::from_iter(results.submit(&context, encoder, parts));
        if sent.is_some() {
            signals.push(context.map(upload, MapMode::Write, upload.size()));
        }
        if let Some(cache) = &context.pipeline_cache {
            cache.save();
        }
        self.submitted += 1;
        let is_traced = subgraph.nodes.len() == 1 && self.plan.graph.nodes.len() > 1;
        self.running.push_back(Running { number: self.submitted, frame, signals, shapes, is_traced, picked });
        context.check().map(|()| Ticket(self.submitted))
    }
}

impl Stage for GpuStage {
    fn submit(&mut self, batch: &Batch, inputs: &[Vec<f32>], subgraph: &Subgraph) -> Result<Ticket> {
        self.start(batch, (!subgraph.continues).then_some(Sent::Batch(inputs)), subgraph)
    }

    fn resume(
        &mut self,
        batch: &Batch,
        output: ValueId,
        rows: &[f32],
        subgraph: &Subgraph,
    ) -> Result<Ticket> {
        self.start(batch, Some(Sent::Value(output, rows)), subgraph)
    }

    fn refill(&mut self, node: usize) -> Pending<'_, ()> {
        let streamer = self.program.streamer.as_mut().expect("only a plan that streams is refilled");
        Box::pin(streamer.refill(&self.context, node))
    }

    fn picked<'a>(&'a mut self, ticket: &'a Ticket) -> Pending<'a, Vec<u32>> {
        Box::pin(async {
            let running = self.running.iter_mut().find(|running| running.number == ticket.0);
            let Running { frame, picked, .. } = running.expect("its batch has not finished");
            let Some((signal, rows)) = picked.take() else { return Ok(vec![]) };
            self.context.wait([signal]).await?;
            self.ring[*frame].picked.read(&self.context, true, |bytes| {
                rows.iter().map(|&row| u32::from_le_bytes(bytes.as_chunks().0[token_word(row)])).collect()
            })
        })
    }

    fn finish(&mut self, ticket: Ticket) -> Pending<'_, Vec<Vec<f32>>> {
        Box::pin(async move {
            // Reading them frees their buffer.
            self.picked(&ticket).await?;
            let oldest = self.running.pop_front_if(|running| running.number == ticket.0);
            let Running { frame, signals, shapes, is_traced, .. } = oldest.expect("batches finish in order");
            self.context.wait(signals).await?;
            self.ring[frame].results.read(&self.context, !is_traced, |mut rest| {
                let read = |(rows, width)| {
                    let own = rest.split_off(..padded_bytes(rows, width) as usize).expect("it was copied");
                    let rows = own.chunks(padded_bytes(1, width) as usize);
                    rows.flat_map(|row| &row.as_chunks().0[..width])
                        .map(|&bytes| f32::from_le_bytes(bytes))
                        .collect()
                };
                shapes.into_iter().map(read).collect()
            })
        })
    }

    fn save(&mut self, place: Place) -> Pending<'_, Vec<u8>> {
        Box::pin(async move {
            if self.program.parts_of(place).next().is_none() {
                return Ok(vec![]);
            }
            let mut encoder = self.context.encoder();
            let frame = self.free_frame();
            record(&self.context, &mut encoder, &[], None);
            let results = &mut self.ring[frame].results;
            let signal = results.submit(&self.context, encoder, self.program.parts_of(place));
            self.context.wait(signal).await?;
            results.read(&self.context, true, <[u8]>::to_vec)
        })
    }

    fn restore<'a>(&'a mut self, place: Place, mut saved: &'a [u8]) -> Pending<'a, ()> {
        Box::pin(async move {
            for (buffer, offset, size) in self.program.parts_of(place) {
                let part = saved.split_off(..size as usize).expect("saved by this stage");
                self.context.upload(buffer, offset, part).await?;
            }
            Ok(())
        })
    }

    fn resize(&mut self, pool_pages: usize) -> Pending<'_, ()> {
        Box::pin(async move {
            self.plan.set_pool(pool_pages);
            let outcome = self.program.resize(&self.context, &self.plan).await;
            self.context.was_refused.set(false);
            outcome
        })
    }

    fn start_timing(&mut self) -> Result<()> {
        self.timer = Some(Timer::new(&self.context)?);
        Ok(())
    }

    fn timings(&mut self) -> Pending<'_, Vec<Timing>> {
        Box::pin(self.timer.take().unwrap_or_default().read(&self.context))
    }

    fn kernels(&self, batch: &Batch, node: usize) -> Vec<String> {
        let sizes = Sizes::new(&self.plan.graph, batch, self.program.splitting);
        let nodes = [node];
        let commands = schedule(self.program.dispatches_of(&nodes), &sizes, false);
        let mut names: Vec<String> =
            commands.iter().flatten().map(|command| command.shader().to_string()).collect();
        names.dedup();
        names
    }

    fn counters(&self) -> Counters {
        self.context.counters()
    }
}
