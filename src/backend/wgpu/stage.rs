//! Runs batches: one upload, the recorded dispatches, one read-back. Nothing is allocated on the device.

use std::ops::Range;
use std::rc::Rc;

use wgpu::{Buffer, BufferUsages, MapMode};

use super::context::{Context, Signal};
use super::dispatch::{record, schedule};
use super::lower::{Program, lower};
use super::step::{self, Sizes};
use super::timer::Timer;
use super::{Tuning, receipt};
use crate::Result;
use crate::backend::{Counters, Pending, Stage, Timing};
use crate::graph::{Batch, Place, Plan, ValueId};

pub(super) struct GpuStage {
    context: Rc<Context>,
    plan: Plan,
    pub program: Program,
    /// Mapped whenever no batch is running. `Queue::write_buffer` would allocate on every call.
    upload: Buffer,
    readback: Buffer,
    words: Vec<u32>,
    signals: Vec<Signal>,
    /// The rows and the width of each output that is being read back.
    reading: Vec<(usize, usize)>,
    /// What must follow them there. A traced op has none, as its result is compared with the reference.
    receipt: Option<[u8; receipt::BYTES as usize]>,
    timer: Option<Timer>,
}

fn padded_bytes(rows: usize, width: usize) -> u64 {
    4 * (rows * width.next_multiple_of(4)) as u64
}

impl GpuStage {
    pub async fn load(context: Rc<Context>, tuning: Tuning, plan: Plan) -> Result<Self> {
        let program = lower(&context, tuning, &plan).await?;
        let most_bytes = |value: &ValueId| {
            let shape = plan.graph.shape(*value);
            padded_bytes(plan.capacity.count(shape.rows), shape.width)
        };
        let uploaded = plan.graph.inputs.iter().chain(program.host_tables.iter().map(|(_, value)| value));
        let upload_bytes = program.step.size() + uploaded.map(most_bytes).sum::<u64>() + receipt::BYTES;
        let upload = context.buffer(upload_bytes, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
        let readback_bytes = plan.graph.outputs.iter().map(most_bytes).sum::<u64>() + receipt::BYTES;
        let readback = context.buffer(readback_bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
        context.wait(context.map(&upload, MapMode::Write, upload.size())).await?;
        Ok(Self {
            context,
            plan,
            program,
            upload,
            readback,
            words: vec![],
            signals: vec![],
            reading: vec![],
            receipt: None,
            timer: None,
        })
    }

    /// Fills the upload buffer, and records the copies out of it.
    fn upload(
        &mut self,
        batch: &Batch,
        sizes: &Sizes,
        inputs: &[Vec<f32>],
        encoder: &mut wgpu::CommandEncoder,
    ) -> Result<()> {
        let Self { plan, program, words, upload, .. } = self;
        step::write(&plan.graph, batch, sizes, words);
        encoder.copy_buffer_to_buffer(upload, 0, &program.step, 0, 4 * words.len() as u64);
        let mut append = |value: ValueId, rows: &[f32]| {
            let (start, width) = (words.len(), plan.graph.width(value));
            for row in rows.chunks(width) {
                words.extend(bytemuck::cast_slice::<_, u32>(row));
                words.resize(words.len() + width.next_multiple_of(4) - width, 0);
            }
            let target = &program.buffers[plan.buffer(value)];
            encoder.copy_buffer_to_buffer(
                upload,
                4 * start as u64,
                target,
                0,
                4 * (words.len() - start) as u64,
            );
        };
        plan.graph.inputs.iter().zip(inputs).for_each(|(&value, rows)| append(value, rows));
        for (gather, value) in &program.host_tables {
            let mut rows = vec![0.0; batch.tokens.len() * gather.table.columns];
            gather.look_up(batch, &mut rows)?;
            append(*value, &rows);
        }
        program.stage_embeddings(&self.context, plan, batch);
        words.push(self.context.receipt().stamp_copies(encoder, upload, 4 * words.len() as u64));
        let mut view = upload
            .get_mapped_range_mut(..4 * words.len() as u64)
            .map_err(|cause| self.context.failed(cause))?;
        view.copy_from_slice(bytemuck::cast_slice(words));
        drop(view);
        upload.unmap();
        Ok(())
    }

    fn make_room_to_read(&mut self, bytes: u64) {
        if bytes + receipt::BYTES > self.readback.size() {
            self.readback = self.context.buffer(bytes + receipt::BYTES, self.readback.usage());
        }
    }

    fn reading_bytes(&self) -> u64 {
        self.reading.iter().map(|&(rows, width)| padded_bytes(rows, width)).sum()
    }

    /// Gives the first `bytes` of the mapped read-back to `read` if the receipt after them is right, and unmaps it.
    fn read_back<T>(&self, bytes: u64, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let view = self.readback.get_mapped_range(..bytes + receipt::BYTES);
        let outcome = view.map_err(|cause| self.context.failed(cause)).and_then(|view| {
            let (results, found) = view.split_at(bytes as usize);
            self.receipt.map_or(Ok(()), |expected| self.context.check_receipt(&expected, found))?;
            Ok(read(results))
        });
        self.readback.unmap();
        outcome
    }
}

impl Stage for GpuStage {
    fn submit(
        &mut self,
        batch: &Batch,
        inputs: &[Vec<f32>],
        nodes: Range<usize>,
        read: &[ValueId],
    ) -> Result<()> {
        self.context.check()?;
        let sizes = Sizes::new(&self.plan.graph, batch, self.program.splitting);
        let mut encoder = self.context.encoder();
        if nodes.start == 0 {
            self.upload(batch, &sizes, inputs, &mut encoder)?;
        }
        // A software adapter shares the host's cores, and makes a second submission wait for the first.
        let overlap = !self.context.capabilities.is_software;
        for (index, commands) in
            schedule(self.program.dispatches_of(nodes.clone()), &sizes, overlap).iter().enumerate()
        {
            if index > 0 {
                self.context.submit(std::mem::replace(&mut encoder, self.context.encoder()));
            }
            record(&self.context, &mut encoder, commands, self.timer.as_mut());
        }
        let shapes = read.iter().map(|&value| self.plan.graph.shape(value));
        self.reading = shapes.map(|shape| (sizes.count(shape.rows), shape.width)).collect();
        self.make_room_to_read(self.reading_bytes());
        let mut offset = 0;
        for (&value, &(rows, width)) in read.iter().zip(&self.reading) {
            let source = &self.program.buffers[self.plan.buffer(value)];
            encoder.copy_buffer_to_buffer(source, 0, &self.readback, offset, padded_bytes(rows, width));
            offset += padded_bytes(rows, width);
        }
        // Without results, the next receipt that is read covers this step too.
        if offset > 0 {
            let is_traced = nodes.len() == 1 && self.plan.graph.nodes.len() > 1;
            let expected = self.context.receipt().copy_to(&mut encoder, &self.readback, offset);
            self.receipt = Some(expected).filter(|_| !is_traced);
        }
        self.context.submit(encoder);
        if nodes.start == 0 {
            self.signals.push(self.context.map(&self.upload, MapMode::Write, self.upload.size()));
        }
        if offset > 0 {
            self.signals.push(self.context.map(&self.readback, MapMode::Read, offset + receipt::BYTES));
        }
        if let Some(cache) = &self.context.pipeline_cache {
            cache.save();
        }
        self.context.check()
    }

    fn finish(&mut self) -> Pending<'_, Vec<Vec<f32>>> {
        Box::pin(async {
            while let Some(signal) = self.signals.pop() {
                self.context.wait(signal).await?;
            }
            if self.reading_bytes() == 0 {
                return Ok(vec![vec![]; self.reading.len()]);
            }
            self.read_back(self.reading_bytes(), |mut rest| {
                let read = |&(rows, width): &(usize, usize)| {
                    let own;
                    (own, rest) = rest.split_at(padded_bytes(rows, width) as usize);
                    let rows = own.chunks(padded_bytes(1, width) as usize);
                    rows.flat_map(|row| &row.as_chunks().0[..width])
                        .map(|&bytes| f32::from_le_bytes(bytes))
                        .collect()
                };
                self.reading.iter().map(read).collect()
            })
        })
    }

    fn save(&mut self, place: Place) -> Pending<'_, Vec<u8>> {
        Box::pin(async move {
            let bytes = self.program.parts_of(place).map(|(_, _, size)| size).sum();
            if bytes == 0 {
                return Ok(vec![]);
            }
            self.make_room_to_read(bytes);
            let (mut encoder, mut copied) = (self.context.encoder(), 0);
            record(&self.context, &mut encoder, &[], None);
            for (buffer, offset, size) in self.program.parts_of(place) {
                encoder.copy_buffer_to_buffer(buffer, offset, &self.readback, copied, size);
                copied += size;
            }
            self.receipt = Some(self.context.receipt().copy_to(&mut encoder, &self.readback, bytes));
            self.context.submit(encoder);
            self.context
                .wait(self.context.map(&self.readback, MapMode::Read, bytes + receipt::BYTES))
                .await?;
            self.read_back(bytes, <[u8]>::to_vec)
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

    fn start_timing(&mut self) -> Result<()> {
        self.timer = Some(Timer::new(&self.context)?);
        Ok(())
    }

    fn timings(&mut self) -> Pending<'_, Vec<Timing>> {
        Box::pin(self.timer.take().unwrap_or_default().read(&self.context))
    }

    fn kernels(&self, batch: &Batch, node: usize) -> Vec<String> {
        let sizes = Sizes::new(&self.plan.graph, batch, self.program.splitting);
        let commands = schedule(self.program.dispatches_of(node..node + 1), &sizes, false);
        let mut names: Vec<String> =
            commands.iter().flatten().map(|command| command.shader().to_string()).collect();
        names.dedup();
        names
    }

    fn counters(&self) -> Counters {
        self.context.counters()
    }
}
