//! A kernel with its bindings, built once and replayed for every batch.

use std::rc::Rc;

use super::constants::{ALIGNMENT, Region};
use super::context::Context;
use super::pipelines::Pipeline;
use super::shader::{Binding, Constant, Shader};
use super::step::Sizes;
use super::timer::Timer;
use super::variant::Variant;
use super::weights::Shard;

/// Multiply-adds in one submission: a fraction of a second on a slow GPU, well short of any watchdog.
pub(super) const WORK_BOUND: u64 = 1 << 36;
/// The commands in a step's first submission: two layers, which the device runs while the host records more.
const FIRST_COMMANDS: usize = 12;
/// How much longer each submission is than the last. A submission costs the host as much as many commands.
const GROWTH: usize = 4;
/// WebGPU's default limit in each dimension.
pub(super) const MAX_WORKGROUPS: usize = 65_535;

/// How a dispatch runs for one batch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Launch {
    pub workgroups: [usize; 3],
    /// How often it runs, counted in `p.repeat`; 0 where the batch needs another kernel.
    pub repeats: usize,
    /// Multiply-adds in each run.
    pub work: u64,
}

impl Launch {
    pub fn once(workgroups: [usize; 3]) -> Self {
        Self { workgroups, repeats: usize::from(!workgroups.contains(&0)), work: 0 }
    }

    pub fn only_if(self, wanted: bool) -> Self {
        Self { repeats: if wanted { self.repeats } else { 0 }, ..self }
    }
}

/// Describes a dispatch, by the names that its shader declares.
#[derive(Clone)]
pub(super) struct Call {
    shader: Shader,
    words: Vec<u32>,
    buffers: Vec<Region>,
    most_repeats: usize,
}

impl Call {
    pub fn new(kernel: &'static str) -> Self {
        Self {
            shader: Shader { kernel, ..Shader::default() },
            words: vec![],
            buffers: vec![],
            most_repeats: 1,
        }
    }

    pub fn variant(mut self, variant: Variant) -> Self {
        self.shader.variant = Some(variant);
        self
    }

    pub fn constant(mut self, name: &'static str, count: usize) -> Self {
        self.shader.constants.push((name, Constant::Count(count)));
        self
    }

    pub fn flag(mut self, name: &'static str, flag: bool) -> Self {
        self.shader.constants.push((name, Constant::Flag(flag)));
        self
    }

    pub fn count(self, name: &'static str, count: usize) -> Self {
        self.parameter(name, &[count as u32])
    }

    pub fn float(self, name: &'static str, value: f32) -> Self {
        self.parameter(name, &[value.to_bits()])
    }

    /// Parameters come in the shader's order. Structures are first, and fill whole multiples of 16 bytes.
    pub fn parameter(mut self, name: &'static str, words: &[u32]) -> Self {
        assert!(words.len() == 1 || self.words.len().is_multiple_of(4) && words.len().is_multiple_of(4));
        self.shader.parameters.push(name);
        self.words.extend(words);
        self
    }

    pub fn weights(mut self, shard: &Shard) -> Self {
        self.shader.formats = shard.sections.iter().map(|section| section.format).collect();
        let words = shard.sections.iter().flat_map(|section| {
            [section.rows.start, section.rows.len(), section.quads_start / 16, section.narrow_start / 4]
        });
        let words: Vec<u32> = words.map(|word| word as u32).collect();
        let call = self.parameter("sections", &words).reads("weights", &shard.buffer);
        let is_dense = shard.sections.iter().all(|section| section.format.is_dense());
        if is_dense { call } else { call.reads("weight_words", &shard.buffer) }
    }

    pub fn reads(self, name: &'static str, buffer: impl Into<Region>) -> Self {
        self.bind(name, false, buffer)
    }

    pub fn writes(self, name: &'static str, buffer: impl Into<Region>) -> Self {
        self.bind(name, true, buffer)
    }

    pub fn repeated_up_to(mut self, most_repeats: usize) -> Self {
        self.shader.repeats = most_repeats > 1;
        Self { most_repeats, ..self }
    }

    fn bind(mut self, name: &'static str, writable: bool, buffer: impl Into<Region>) -> Self {
        self.shader.bindings.push(Binding { name, writable });
        self.buffers.push(buffer.into());
        self
    }

    pub fn build(self, context: &Context, launch: impl Fn(&Sizes) -> Launch + 'static) -> Dispatch {
        let mut words = vec![];
        for repeat in 0..self.most_repeats as u32 {
            words.extend(self.words.iter().chain([&repeat]));
            words.resize(words.len().next_multiple_of(ALIGNMENT / 4), 0u32);
        }
        let parameters = context.constant(bytemuck::cast_slice(&words)).first(ALIGNMENT);
        let regions: Vec<_> = [parameters].into_iter().chain(self.buffers).collect();
        let pipeline = context.pipelines.get(&context.device, self.shader);
        let bind_group = bind_group(context, &pipeline, &regions);
        Dispatch { pipeline, regions, bind_group, launch: Box::new(launch), node: 0 }
    }
}

fn bind_group(context: &Context, pipeline: &Pipeline, regions: &[Region]) -> wgpu::BindGroup {
    let entries: Vec<_> = (0..)
        .zip(regions)
        .map(|(binding, region)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(region.binding()),
        })
        .collect();
    let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
    context.device.create_bind_group(&descriptor)
}

pub(super) struct Dispatch {
    pipeline: Rc<Pipeline>,
    regions: Vec<Region>,
    bind_group: wgpu::BindGroup,
    launch: Box<dyn Fn(&Sizes) -> Launch>,
    /// The node that it computes.
    pub node: usize,
}

impl Dispatch {
    /// Binds all of `new` wherever it binds `old`.
    pub fn rebind(&mut self, context: &Context, old: &wgpu::Buffer, new: &wgpu::Buffer) {
        if self.regions.iter().any(|region| region.is_in(old)) {
            self.regions
                .iter_mut()
                .filter(|region| region.is_in(old))
                .for_each(|region| *region = new.into());
            self.bind_group = bind_group(context, &self.pipeline, &self.regions);
        }
    }

    pub fn record(
        &self,
        context: &Context,
        pass: &mut wgpu::ComputePass<'_>,
        workgroups: [usize; 3],
        repeat: usize,
    ) {
        pass.set_pipeline(self.pipeline.compiled(context));
        let offset = self.pipeline.shader.repeats.then_some((repeat * ALIGNMENT) as u32);
        pass.set_bind_group(0, &self.bind_group, offset.as_slice());
        let [x, y, z] = workgroups.map(|count| count as u32);
        pass.dispatch_workgroups(x, y, z);
        context.count(|counters| counters.dispatches += 1);
    }
}

/// One run of a dispatch.
pub(super) struct Command<'a> {
    dispatch: &'a Dispatch,
    pub launch: Launch,
    repeat: usize,
}

impl Command<'_> {
    pub fn shader(&self) -> &Shader {
        &self.dispatch.pipeline.shader
    }

    fn record(&self, context: &Context, pass: &mut wgpu::ComputePass<'_>) {
        self.dispatch.record(context, pass, self.launch.workgroups, self.repeat);
    }
}

/// The commands for a batch, in submissions of bounded work. There is always at least one. With `starts_early` they
/// start short, so that the device works while the host records the rest.
pub(super) fn schedule<'a>(
    dispatches: impl Iterator<Item = &'a Dispatch>,
    sizes: &Sizes,
    starts_early: bool,
) -> Vec<Vec<Command<'a>>> {
    let mut submissions = vec![];
    let mut commands = vec![];
    let mut work = 0;
    let mut most_commands = if starts_early { FIRST_COMMANDS } else { usize::MAX };
    for dispatch in dispatches {
        let launch = (dispatch.launch)(sizes);
        for repeat in 0..launch.repeats {
            if commands.len() == most_commands || work + launch.work > WORK_BOUND && !commands.is_empty() {
                submissions.push(std::mem::take(&mut commands));
                work = 0;
                most_commands = most_commands.saturating_mul(GROWTH);
            }
            work += launch.work;
            commands.push(Command { dispatch, launch, repeat });
        }
    }
    submissions.push(commands);
    submissions
}

/// Records the commands, and then the proof that they ran.
pub(super) fn record(
    context: &Context,
    encoder: &mut wgpu::CommandEncoder,
    mut commands: &[Command<'_>],
    timer: Option<&mut Timer>,
) {
    if let Some(timer) = timer {
        for command in std::mem::take(&mut commands) {
            let writes = timer.around(context, command.dispatch.node, command.shader().to_string());
            let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes: Some(writes) };
            command.record(context, &mut encoder.begin_compute_pass(&descriptor));
        }
    }
    let mut pass = encoder.begin_compute_pass(&Default::default());
    commands.iter().for_each(|command| command.record(context, &mut pass));
    context.receipt().sign(context, &mut pass);
}
