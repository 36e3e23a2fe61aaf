//! How an engine is sized and where it runs.

use super::scheduler::Layout;
use super::{Model, Purpose};
use crate::Runtime;
use crate::backend::{ClusterKey, Device, DeviceChoice};
use crate::error::{Remedy, Result, ensure, error};
use crate::graph::{CacheType, Capacity, Graph, Mask, PAGE};

/// Long trained contexts would take gigabytes that most prompts never use.
pub(super) const DEFAULT_CONTEXT: usize = 4096;
/// The texts that share a step of a model for retrieval, unless more sequences are asked for.
const TEXTS_A_STEP: usize = 64;

/// How to run a model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct EngineOptions {
    /// Where it runs. Beside workers, `Auto` means a real GPU or else nothing.
    pub device: DeviceChoice,
    /// Further local devices that share the layers with it.
    pub more_devices: Vec<DeviceChoice>,
    /// Workers that share the layers, as `HOST:PORT`, or `auto` for all that are found on the local network. They
    /// take the first layers, in this order. Needs the `cluster` feature.
    pub workers: Vec<String>,
    /// The workers' key, if they have one.
    pub cluster_key: Option<ClusterKey>,
    /// Goes on without workers that cannot be reached, if the other devices can hold the model.
    pub skip_missing_workers: bool,
    /// The share of the layers for each worker, and then for each local device; none for those left out. By default,
    /// layers are placed by free memory and measured speed.
    pub tensor_split: Vec<f32>,
    /// Which in that order goes last instead, and so takes the output head.
    pub main_device: Option<usize>,
    /// CPU threads. By default, one for each physical core.
    pub threads: Option<usize>,
    /// Tokens in one sequence, prompt and reply together. By default 4,096, or the trained length if less, and
    /// shorter still where that makes the model fit its device. [`Self::growing`] has a longer default.
    pub context: Option<usize>,
    /// Makes the default context the trained length, as far as memory allows, and takes the KV cache's memory only as
    /// sequences need it. CUDA, several devices and a draft model take it at once, and so get a shorter context.
    pub growing: bool,
    /// The tokens of KV cache that a [growing](Self::growing) engine starts with.
    pub first_pool_tokens: usize,
    /// The tokens that a default context has at least, up to the trained length.
    pub least_context: usize,
    /// The most tokens in one step. Longer prompts take several, but an encoder takes a text whole.
    pub batch_tokens: usize,
    /// Requests that run at once. Others wait. A model for retrieval takes at least 64 texts at once.
    pub sequences: usize,
    /// Times the steps, and holds prompts and large groups back so that other replies keep over half their speed.
    /// For servers: which requests are in a step then depends on the clock.
    pub share_time: bool,
    /// Keeps all but the last so many layers on the CPU. By default, the GPU gets as many as fit.
    pub gpu_layers: Option<usize>,
    /// The most bytes to put on a GPU. By default, what its driver says is free.
    pub gpu_memory: Option<u64>,
    /// Keeps the experts' weights and products on the CPU.
    pub cpu_experts: bool,
    /// The same for only the first so many layers. By default, as few as make the model fit, unless
    /// [`Self::gpu_layers`] is given.
    pub cpu_expert_layers: Option<usize>,
    /// Lets a long step copy those experts to the GPU, a product at a time, and run them there. That takes their size
    /// again of the host's memory, and is left out where either memory is short.
    pub stream_experts: bool,
    /// Tokens of KV cache that all sequences share. When they need more, the youngest pauses. By default,
    /// enough for every sequence to fill its context. For a [growing](Self::growing) engine, the most that it may reach.
    pub pool_tokens: Option<usize>,
    /// Host memory for prefixes that the device has no more room for, and for checkpoints of recurrent state.
    pub cache_bytes: u64,
    /// The most prompt tokens that a step scores. Each takes a row of logits.
    pub scored_tokens: usize,
    /// Gives a request the same bits whatever else is in its batch, and whether or not its prefix was cached.
    pub deterministic: bool,
    /// How keys are stored.
    pub key_type: CacheType,
    /// How values are stored.
    pub value_type: CacheType,
    /// Drafts tokens from what followed the same words earlier in the sequence. Drafts change no reply.
    pub prompt_lookup: bool,
    /// Drafts tokens with a smaller model of the same vocabulary, on the same device.
    pub draft_model: Option<Model>,
    /// The most drafted tokens that a step checks, for all sequences together.
    pub draft_tokens: usize,
    /// Lets a GPU start on the next token while the host samples this one. It changes no reply. It needs the whole
    /// model on one GPU under wgpu, with room for its embedding tables, and no drafts.
    pub overlap: bool,
    /// Leaves out a single GPU's self-test and the proof that its steps ran. Only for timing the host on a driver that
    /// computes nothing.
    #[doc(hidden)]
    pub unchecked: bool,
}

impl Default for EngineOptions {
    fn default() -> Self {
        Self {
            device: DeviceChoice::Auto,
            more_devices: vec![],
            workers: vec![],
            cluster_key: None,
            skip_missing_workers: false,
            tensor_split: vec![],
            main_device: None,
            threads: None,
            context: None,
            growing: false,
            first_pool_tokens: DEFAULT_CONTEXT,
            least_context: 1024,
            batch_tokens: 512,
            sequences: 1,
            share_time: false,
            gpu_layers: None,
            gpu_memory: None,
            cpu_experts: false,
            cpu_expert_layers: None,
            stream_experts: true,
            pool_tokens: None,
            cache_bytes: 512 << 20,
            scored_tokens: 1,
            deterministic: false,
            key_type: CacheType::F16,
            value_type: CacheType::F16,
            prompt_lookup: false,
            draft_model: None,
            draft_tokens: 15,
            overlap: true,
            unchecked: false,
        }
    }
}

impl EngineOptions {
    /// The context that an engine for `model` will have if memory allows. See [`Engine::context`](super::Engine::context).
    pub fn context_for(&self, model: &Model) -> usize {
        if self.growing && self.context.is_none() && model.network().retrieval.mask == Mask::Causal {
            let pool = self.pool_tokens.map_or(usize::MAX, |pool| pool.max(1));
            return model.context_length().min(Capacity::MOST_CONTEXT).min(pool);
        }
        self.fixed_context(model)
    }

    /// The context that decides where the layers go. Anything beyond it gets only the memory that is left.
    pub(crate) fn usual_context(&self, model: &Model) -> usize {
        self.fixed_context(model).min(self.context_for(model))
    }

    fn fixed_context(&self, model: &Model) -> usize {
        let network = model.network();
        if network.retrieval.mask == Mask::Bidirectional {
            let longest = model.text_length().min(network.graph.most_tokens());
            return self.context.map_or(longest, |context| context.min(longest));
        }
        self.context.unwrap_or(DEFAULT_CONTEXT.max(self.least_context).min(model.context_length()))
    }

    /// Whether the layers go to several devices by [`Spread`](super::placement::Spread).
    pub(crate) fn is_spread(&self) -> bool {
        (!self.workers.is_empty() || !self.more_devices.is_empty()) && self.gpu_layers != Some(0)
    }

    /// `None` leaves it to fitting.
    pub(crate) fn named_cpu_expert_layers(&self) -> Option<usize> {
        if self.cpu_experts { Some(usize::MAX) } else { self.cpu_expert_layers }
    }

    /// Those on this machine, in order.
    pub(crate) fn devices(&self) -> impl Iterator<Item = DeviceChoice> {
        [self.device].into_iter().chain(self.more_devices.iter().copied())
    }

    pub(crate) async fn open_device(&self, runtime: &Runtime, model: &Model) -> Result<Box<dyn Device>> {
        let no_gpu = self.gpu_layers == Some(0) && self.device != DeviceChoice::Reference;
        let choice = if no_gpu { DeviceChoice::Cpu } else { self.device };
        runtime.open(choice, self.threads, &model.network().graph).await
    }

    /// The model's graph, with the caches that these options ask for.
    pub(crate) fn graph(&self, model: &Model) -> Graph {
        let mut graph = model.network().graph.clone();
        graph.store_caches_as([self.key_type, self.value_type]);
        graph
    }

    pub(crate) fn drafting_model(&self) -> Option<&Model> {
        self.draft_model.as_ref().filter(|_| self.draft_tokens > 0)
    }

    /// Those of the model that drafts for `main`.
    pub(crate) fn for_drafts(&self, main: &Model) -> Self {
        Self {
            context: Some(self.context_for(main)),
            pool_tokens: None,
            cache_bytes: 0,
            scored_tokens: 1,
            ..self.clone()
        }
    }

    pub(crate) fn drafted_tokens(&self) -> usize {
        if self.prompt_lookup || self.draft_model.is_some() { self.draft_tokens } else { 0 }
    }

    pub(crate) fn layout(&self, model: &Model, capacity: Capacity, pool_pages: usize) -> Layout {
        let graph = &model.network().graph;
        Layout {
            capacity,
            pool_pages,
            windows: graph.windows.clone(),
            recurrent: !graph.states.is_empty(),
            look_back: graph.look_back(),
            short_length: graph.short_length(),
            step_tokens: self.batch_tokens,
            archive_bytes: self.cache_bytes,
            invariant: self.deterministic,
        }
    }

    pub(crate) fn capacity(&self, model: &Model) -> Result<Capacity> {
        let context = self.context_for(model);
        let limits = [
            ("the context", Remedy::Context, context, Capacity::MOST_CONTEXT),
            ("the batch", Remedy::Batch, self.batch_tokens, usize::MAX),
            ("the number of parallel sequences", Remedy::Sequences, self.sequences, Capacity::MOST_SEQUENCES),
            ("the number of threads", Remedy::Threads, self.threads.unwrap_or(1), 1024),
        ];
        for (name, remedy, value, most) in limits {
            let error = match value {
                0 => error!(InvalidRequest, "{name} is 0. Use 1 or more"),
                _ if value > most => error!(InvalidRequest, "{name} is {value}. Use {most} or less"),
                _ => continue,
            };
            return Err(error.with_remedies([remedy]));
        }
        let pool = self.pool_tokens.unwrap_or(usize::MAX);
        ensure!(
            pool >= context,
            InvalidRequest[Context],
            "a KV pool of {pool} tokens cannot hold one context of {context}. Enlarge it, or lower the context"
        );

        let network = model.network();
        let is_for_retrieval = model.pooling().is_some() || model.purpose() != Purpose::Generation;
        // Short texts share the pages that long ones would take.
        let (sequences, pool) = match is_for_retrieval && network.graph.states.is_empty() {
            true => {
                let pages = self.sequences * context.div_ceil(PAGE);
                (self.sequences.max(TEXTS_A_STEP), pool.min(pages * PAGE))
            }
            false => (self.sequences, pool),
        };
        let whole =
            if network.retrieval.mask == Mask::Bidirectional { context } else { model.longest_image_block() };
        let tokens = self.batch_tokens.min(context.saturating_mul(sequences)).max(whole);
        let tokens = tokens.min(network.graph.most_tokens());
        let outputs = sequences.saturating_add(self.drafted_tokens()).max(self.scored_tokens).min(tokens);
        Ok(Capacity {
            tokens,
            outputs,
            sequences,
            context,
            pool,
            rolls_back: self.drafted_tokens() > 0,
            overlaps: false,
        })
    }
}
