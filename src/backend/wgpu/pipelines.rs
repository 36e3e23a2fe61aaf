//! Pipelines, shared among dispatches and compiled when first used.
//!
//! Safety: shaders are compiled without three kinds of check that wgpu adds, each of which keeps drivers from
//! optimizing them. A browser adds its own all the same.
//!
//! - Loops have no counter, so every loop must end. Each of ours counts up to a bound that is fixed before it starts.
//! - No divisor may be zero. Models with empty dimensions are refused.
//! - Indices are not clamped, except in the baseline kernels, so each must be in range. Those into workgroup memory
//!   and registers follow from constants and an invocation's number, or are ranks among a constant count. Those into
//!   buffers also use sizes from the plan, by which the buffers were made, and the batch, which the scheduler builds
//!   within the plan's capacity and a worker checks on arrival. What comes from data is bounded where it is used:
//!   a codebook entry by its mask, and a token or an expert by the rows of the shard. Vulkan and D3D12 also keep every
//!   access within its buffer themselves.
#![allow(unsafe_code)]

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use web_time::Instant;
use wgpu::BufferBindingType;

use super::context::Context;
use super::pipeline_cache::PipelineCache;
use super::shader::Shader;
use super::templates;

#[derive(Default)]
pub(super) struct Pipelines(RefCell<HashMap<Shader, Rc<Pipeline>>>);

pub(super) struct Pipeline {
    pub shader: Shader,
    pub layout: wgpu::BindGroupLayout,
    compiled: OnceCell<wgpu::ComputePipeline>,
}

impl Pipelines {
    pub fn get(&self, device: &wgpu::Device, shader: Shader) -> Rc<Pipeline> {
        let new = |shader: &Shader| {
            let storage = shader
                .bindings
                .iter()
                .map(|binding| BufferBindingType::Storage { read_only: !binding.writable });
            let entries: Vec<_> = (0..)
                .zip([BufferBindingType::Uniform].into_iter().chain(storage))
                .map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
                    binding,
                    visibility: wgpu::ShaderStages::COMPUTE,
                    ty: wgpu::BindingType::Buffer {
                        ty,
                        has_dynamic_offset: binding == 0 && shader.repeats,
                        min_binding_size: None,
                    },
                    count: None,
                })
                .collect();
            let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            });
            Rc::new(Pipeline { shader: shader.clone(), layout, compiled: OnceCell::new() })
        };
        self.0.borrow_mut().entry(shader).or_insert_with_key(new).clone()
    }

    pub fn shaders(&self) -> Vec<Shader> {
        self.0.borrow().keys().cloned().collect()
    }
}

impl Pipeline {
    pub fn compiled(&self, context: &Context) -> &wgpu::ComputePipeline {
        let device = &context.device;
        self.compiled.get_or_init(|| {
            let started = Instant::now();
            let label = Some(self.shader.kernel);
            let source = templates::source(&self.shader, cfg!(target_family = "wasm"));
            #[cfg(test)]
            let source = context
                .restrictions
                .planted
                .map_or(source.clone(), |(sound, faulty)| source.replace(sound, faulty));
            #[cfg(test)]
            let source =
                if context.restrictions.hostile { super::hostile::rewritten(&source) } else { source };
            #[cfg(test)]
            let source = context.restrictions.emulated_widths.map_or(source.clone(), |widths| {
                super::wide_subgroups::rewritten(&source, context.info.subgroup_min_size as usize, widths)
            });
            let source = wgpu::ShaderSource::Wgsl(source.into());
            let checks = wgpu::ShaderRuntimeChecks {
                bounds_checks: context.restrictions.checks_indices(),
                force_loop_bounding: false,
                int_div_checks: false,
                ..Default::default()
            };
            // SAFETY: see the top of this file.
            let module = unsafe {
                device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks)
            };
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&self.layout)],
                immediate_size: 0,
            });
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&layout),
                module: &module,
                entry_point: Some("main"),
                // Every kernel writes workgroup memory before reading it.
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: context.pipeline_cache.as_ref().map(PipelineCache::for_new_pipeline),
            });
            tracing::debug!("compiled {} in {:.0?}", self.shader, started.elapsed());
            pipeline
        })
    }
}
