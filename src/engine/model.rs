//! An opened model: its graph, its tokenizer and its chat template.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::companions::{Adapter, Projector, open_vision};
use super::options::EngineOptions;
use super::sampler::Sampling;
use super::vision::Vision;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::format::{Checkpoint, Scope, Source, Sourced, Storage};
use crate::graph::{Memory, Output, Plan};
use crate::model::{self, Description, Network, Pooling};
use crate::quant::Quantization;
use crate::synthetic::Synthetic;
use crate::text::{ChatTemplate, Tokenizer, declared_end_tokens, suppressed_tokens};

/// How to open a model.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ModelOptions {
    /// Quantizes an F32, F16, BF16 or FP8 model as an engine loads it.
    pub quantization: Option<Quantization>,
    /// Replaces the pre-tokenizer that a GGUF file names.
    pub pre_tokenizer: Option<String>,
    /// Jinja source that replaces the model's chat template.
    pub chat_template: Option<String>,
    /// Opens a model with settings that Sconce does not apply, though it may then answer wrongly.
    pub ignore_unknown_settings: bool,
    /// Where its tower for images is.
    pub projector: Projector,
    /// The most tokens of an image, for a model whose images have no fixed size. By default, as its processor has it, and
    /// at most 4,096.
    pub image_tokens: Option<usize>,
    /// LoRA adapters, for [`Model::open`]. They are applied as it runs, and its weights stay as they are.
    pub adapters: Vec<Adapter>,
}

/// A checked model whose weights are still in its files. Cloning it is cheap.
#[derive(Clone)]
pub struct Model(Arc<Opened>);

struct Opened {
    description: Description,
    /// Without a tokenizer, a model still runs on ids.
    tokenizer: Result<Tokenizer>,
    template: Result<Option<ChatTemplate>>,
    end_tokens: Vec<u32>,
    suppressed_tokens: Vec<u32>,
    sampling: Sampling,
    /// Without a tower, a model still reads text.
    vision: Result<Option<Vision>>,
    adapters: Vec<Adapter>,
}

impl Model {
    /// Opens a GGUF file, any shard of a split one, or a Hugging Face folder.
    #[cfg(not(target_family = "wasm"))]
    pub fn open(path: impl AsRef<std::path::Path>, options: &ModelOptions) -> Result<Self> {
        let path = path.as_ref();
        let checkpoint = Checkpoint::open(path)?;
        let projector = match &options.projector {
            Projector::Auto if checkpoint.dialect == crate::format::Dialect::Gguf => {
                Checkpoint::projector_of(path)
            }
            Projector::Auto | Projector::None => Ok(None),
            Projector::File(file) => Ok(Some(Checkpoint::open(file)?)),
            Projector::Offered(file) => Checkpoint::open(file).map(Some),
        };
        let (checkpoint, _) = Adapter::join(checkpoint, &options.adapters)?;
        let model = Self::with_projector(&checkpoint, projector, options)
            .map_err(|error| error.about(path.display()))?;
        match (&options.projector, &model.0.vision) {
            (Projector::File(file), Err(error)) => Err(error.clone().about(file.display())),
            _ => Ok(model),
        }
    }

    /// Opens a model whose files are already in memory, given by name and content.
    pub fn from_files(
        files: impl IntoIterator<Item = (String, Vec<u8>)>,
        options: &ModelOptions,
    ) -> Result<Self> {
        Self::from_storage(files, options)
    }

    /// Opens a model whose files, given by name, are read as they are needed.
    pub fn from_sources(
        files: impl IntoIterator<Item = (String, impl Source + 'static)>,
        options: &ModelOptions,
    ) -> Result<Self> {
        Self::from_storage(files.into_iter().map(|(name, source)| (name, Sourced(source))), options)
    }

    fn from_storage(
        files: impl IntoIterator<Item = (String, impl Storage + 'static)>,
        options: &ModelOptions,
    ) -> Result<Self> {
        let shared = |(name, file)| (name, Arc::new(file) as Arc<dyn Storage>);
        let files: BTreeMap<_, _> = files.into_iter().map(shared).collect();
        ensure!(
            options.adapters.is_empty() && matches!(options.projector, Projector::Auto | Projector::None),
            InvalidRequest,
            "adapters and projectors that are named by paths need `Model::open`. A projector may be among the files"
        );
        let projector =
            if options.projector == Projector::Auto { Checkpoint::projector_among(&files) } else { Ok(None) };
        Self::with_projector(&Checkpoint::from_files(&files, Scope::Everything)?, projector, options)
    }

    /// Opens a model whose weights are made up as an engine loads them.
    pub fn synthetic(model: &Synthetic) -> Result<Self> {
        Self::new(&model.checkpoint()?, &ModelOptions::default())
    }

    pub(crate) fn new(checkpoint: &Checkpoint, options: &ModelOptions) -> Result<Self> {
        Self::with_projector(checkpoint, Ok(None), options)
    }

    fn with_projector(
        checkpoint: &Checkpoint,
        projector: Result<Option<Checkpoint>>,
        options: &ModelOptions,
    ) -> Result<Self> {
        ensure!(
            options.image_tokens != Some(0),
            InvalidRequest[ImageTokens],
            "an image may have 0 tokens. Allow 1 or more"
        );
        let translated = model::from_ollama(checkpoint)?;
        let checkpoint = translated.as_ref().unwrap_or(checkpoint);
        let network = model::build(checkpoint, options.quantization)?;
        model::unread::refuse(&network.unread, options.ignore_unknown_settings)?;
        network.graph.tables().try_for_each(|table| table.tensor().probe())?;
        let tokenizer = Tokenizer::from_checkpoint(checkpoint, options.pre_tokenizer.as_deref())
            .and_then(|tokenizer| tokenizer.for_reranker(checkpoint, network.retrieval.reranker));
        let tokenizer = match tokenizer {
            Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
            result => result,
        };
        let template = tokenizer.as_ref().map_or(Ok(None), |_| {
            ChatTemplate::from_checkpoint(checkpoint, options.chat_template.as_deref())
        });
        let end_tokens = match &tokenizer {
            Ok(tokenizer) => tokenizer.end_tokens().to_vec(),
            Err(_) => declared_end_tokens(&checkpoint.metadata)?,
        };
        let sampling = Sampling::recommended(&checkpoint.metadata)?;
        Ok(Self(Arc::new(Opened {
            vision: projector
                .and_then(|projector| open_vision(checkpoint, projector, options, (&network, &tokenizer))),
            adapters: options.adapters.clone(),
            suppressed_tokens: suppressed_tokens(&checkpoint.metadata, network.vocabulary)?,
            description: Description::new(network, checkpoint, options.quantization),
            tokenizer,
            template,
            end_tokens,
            sampling,
        })))
    }

    /// The family, by its GGUF name.
    pub fn architecture(&self) -> &str {
        self.network().architecture
    }

    /// The length, in tokens, that it was trained for.
    pub fn context_length(&self) -> usize {
        self.network().context
    }

    /// The most tokens of a text that it embeds or scores.
    pub fn text_length(&self) -> usize {
        self.network().retrieval.most_tokens.unwrap_or(usize::MAX).min(self.context_length())
    }

    /// The format that most of its weights will run in, such as `Q4_K`.
    pub fn weight_format(&self) -> &str {
        let matrices = || self.network().graph.multiplied();
        let weights = |format| {
            matrices()
                .filter(|matrix| matrix.format == format)
                .map(|matrix| matrix.rows as u64 * matrix.columns as u64)
                .sum::<u64>()
        };
        crate::quant::Format::ALL
            .iter()
            .copied()
            .max_by_key(|&format| weights(format))
            .map_or("", |format| format.name())
    }

    /// The sampling that its authors recommend, and otherwise the default.
    pub fn sampling(&self) -> Sampling {
        self.0.sampling.clone()
    }

    /// The pooling that its file declares for embeddings.
    pub fn pooling(&self) -> Option<Pooling> {
        self.network().retrieval.pooling
    }

    /// The length of its embeddings.
    pub fn embedding_width(&self) -> usize {
        self.network().graph.output_width(Output::Embedding)
    }

    /// Its tokenizer, or why it has none.
    pub fn tokenizer(&self) -> Result<&Tokenizer> {
        self.0.tokenizer.as_ref().map_err(Error::clone)
    }

    /// Those that it was opened with.
    pub fn adapters(&self) -> &[Adapter] {
        &self.0.adapters
    }

    pub(super) fn opened_vision(&self) -> &Result<Option<Vision>> {
        &self.0.vision
    }

    /// What an engine with these options needs, before any image.
    pub fn memory(&self, options: &EngineOptions) -> Result<Memory> {
        let graph = options.graph(self).fused();
        Ok(Plan::new(graph, options.capacity(self)?).memory())
    }

    pub(super) fn template(&self) -> Result<Option<&ChatTemplate>> {
        self.0.template.as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    pub(crate) fn description(&self) -> &Description {
        &self.0.description
    }

    pub(crate) fn network(&self) -> &Network {
        &self.0.description.network
    }

    /// A token's bytes, or none without a tokenizer.
    pub(crate) fn spell(&self, token: u32) -> Vec<u8> {
        self.0.tokenizer.as_ref().map_or(vec![], |tokenizer| tokenizer.token_bytes(token))
    }

    /// `sampling`, with the tokens banned that the model must never write.
    pub(super) fn restrict(&self, mut sampling: Sampling) -> Sampling {
        sampling.logit_bias.extend(self.0.suppressed_tokens.iter().map(|&token| (token, f32::NEG_INFINITY)));
        sampling
    }

    pub(super) fn end_tokens(&self) -> &[u32] {
        &self.0.end_tokens
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model").field("architecture", &self.architecture()).finish_non_exhaustive()
    }
}
