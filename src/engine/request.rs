//! What is asked of an engine.

use super::prompt::Prompt;
use super::{EngineOptions, Model, Pooling, Purpose, Sampling, Segment};
use crate::error::{Error, Result, ensure, error};
use crate::graph::Capacity;
use crate::text::{Constraint, Grammar, ReasoningFormat, ReplyFormat};

/// A prompt to continue.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// Token ids, from [`crate::Model::encode_chat`] or [`crate::Tokenizer::encode`].
    pub prompt: Vec<u32>,
    /// What follows those in the prompt, where token ids do not say enough.
    pub segments: Vec<Segment>,
    /// By default, the reply runs until the model ends it or the context is full.
    pub max_tokens: Option<usize>,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// By default, a fresh one, which [`crate::Ticket::seed`] reports.
    pub seed: Option<u64>,
    /// Texts that end the reply, and are left out of it.
    pub stop: Vec<String>,
    /// Treats end-of-generation tokens like any other.
    pub ignore_eos: bool,
    /// How many of the most likely tokens to report with each.
    pub logprobs: usize,
    /// Reports those after the sampling options, among the tokens that they leave.
    pub logprobs_after_sampling: bool,
    /// The most tokens of reasoning. The marker that ends it is then written for the model.
    pub reasoning_budget: Option<usize>,
    /// Where the reasoning goes.
    pub reasoning_format: ReasoningFormat,
    /// Asks for [`crate::Event::PromptProgress`].
    pub prompt_progress: bool,
    /// A shape that the reply's content must have.
    pub constraint: Option<Constraint>,
    /// Tells apart the replies to one prompt and seed: each choice has its own random numbers.
    pub choice: u64,
    /// Also reports the prompt's tokens, as [`crate::Event::PromptToken`].
    pub prompt_logprobs: bool,
    /// Starts from what earlier requests have computed, and leaves its own work to later ones. On by default.
    pub reuse_prefix: bool,
    /// Only requests of one scope reuse each other's prefixes, so clients with scopes of their own cannot tell what
    /// the others have sent.
    pub cache_scope: u64,
    /// The scale of each of [`Model::adapters`], where 0 leaves one out. By default, those that it was opened with.
    pub adapters: Option<Vec<f32>>,
    pub(crate) format: ReplyFormat,
    pub(crate) goal: Goal,
}

/// What a request is answered with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    Reply,
    Embedding { pooling: Pooling, dimensions: Option<usize> },
    Score,
}

impl Default for Request {
    fn default() -> Self {
        Self::new(vec![])
    }
}

impl Request {
    /// A request with the default options.
    pub fn new(prompt: Vec<u32>) -> Self {
        Self {
            prompt,
            segments: vec![],
            max_tokens: None,
            sampling: Sampling::default(),
            seed: None,
            stop: vec![],
            ignore_eos: false,
            logprobs: 0,
            logprobs_after_sampling: false,
            reasoning_budget: None,
            reasoning_format: ReasoningFormat::default(),
            prompt_progress: false,
            constraint: None,
            choice: 0,
            prompt_logprobs: false,
            reuse_prefix: true,
            cache_scope: 0,
            adapters: None,
            format: ReplyFormat::default(),
            goal: Goal::Reply,
        }
    }

    /// Asks for [`crate::Event::Embedding`] instead of a reply.
    pub fn embedding(prompt: Vec<u32>, pooling: Pooling) -> Self {
        Self { goal: Goal::Embedding { pooling, dimensions: None }, max_tokens: Some(0), ..Self::new(prompt) }
    }

    /// [`Self::prompt`] and then the tokens of its segments, among which are those that stand for images.
    pub fn prompt_tokens(&self) -> Vec<u32> {
        self.prompt.iter().chain(self.segments.iter().flat_map(|segment| &segment.tokens)).copied().collect()
    }

    /// Gives the error that an engine with these options would, without loading any weights.
    pub fn check(&self, model: &Model, options: &EngineOptions) -> Result<()> {
        self.check_prompts(model, options.capacity(model)?, &[self.whole_prompt(self.prompt.clone())])
    }

    /// The keywords of the tools' schemas that calls cannot be held to, where they are held to the rest. See also
    /// [`Constraint::unenforced_keywords`].
    pub fn unenforced_tool_keywords(&self) -> Result<Vec<&'static str>> {
        Ok(Grammar::unenforced_in_tools(&self.format, self.constraint.as_ref())?.into_iter().collect())
    }

    pub(super) fn reply_format(&self) -> ReplyFormat {
        self.format.clone().under(self.constraint.as_ref()).with_reasoning(self.reasoning_format)
    }

    /// `tokens` in place of its own, and then its segments.
    pub(super) fn whole_prompt(&self, tokens: Vec<u32>) -> Prompt {
        let mut prompt = Prompt::from(tokens);
        self.segments.iter().for_each(|segment| prompt.push(segment.clone()));
        if let Goal::Embedding { pooling, .. } = self.goal {
            prompt.structure.pooled = pooling.positions(0, prompt.tokens.len());
        }
        prompt
    }

    /// Checks it with each of these in place of its own prompt.
    pub(super) fn check_prompts(&self, model: &Model, capacity: Capacity, prompts: &[Prompt]) -> Result<()> {
        self.check_goal(model)?;
        self.segments.iter().try_for_each(|segment| segment.check(model))?;
        self.adapters.iter().try_for_each(|scales| model.check_scales(scales))?;
        self.sampling.validate(model.network().vocabulary)?;
        if !self.stop.is_empty() {
            model.tokenizer()?;
        }
        for prompt in prompts {
            self.check_tokens(model, capacity.context, &prompt.tokens)?;
            let longest =
                model.blocks_of(prompt).iter().map(|block| block.positions.len()).max().unwrap_or(0);
            ensure!(
                longest <= capacity.tokens,
                ContextOverflow[Batch],
                "{longest} tokens of the prompt must run in one step, which holds {}. Shorten them, or raise the batch",
                capacity.tokens
            );
            let wants_each =
                self.prompt_logprobs || self.goal != Goal::Reply && prompt.structure.pooled.is_none();
            ensure!(
                !wants_each || longest <= capacity.outputs,
                InvalidRequest,
                "{longest} tokens of the prompt must run in one step, which gives results for only {}. Shorten them, or do \
                 not ask for each token's",
                capacity.outputs
            );
        }
        Ok(())
    }

    fn check_goal(&self, model: &Model) -> Result<()> {
        match self.goal {
            Goal::Reply => model.ensure_serves(Purpose::Generation),
            Goal::Score => model.ensure_serves(Purpose::Reranking),
            Goal::Embedding { dimensions, .. } => {
                model.ensure_serves(Purpose::Embedding)?;
                let width = model.embedding_width();
                match dimensions.filter(|dimensions| !(1..=width).contains(dimensions)) {
                    Some(dimensions) => Err(Error::in_field(
                        "dimensions",
                        format_args!(
                            "is {dimensions}, and this model's embeddings have {width}. Use 1 to {width}"
                        ),
                    )),
                    None => Ok(()),
                }
            }
        }
    }

    fn check_tokens(&self, model: &Model, context: usize, prompt: &[u32]) -> Result<()> {
        let vocabulary = model.network().vocabulary;
        ensure!(
            !prompt.is_empty(),
            InvalidRequest,
            "the prompt is empty. Give the model something to continue"
        );
        if prompt.len() >= context + usize::from(self.max_tokens == Some(0)) {
            let error = error!(
                ContextOverflow[Context],
                "the prompt has {} tokens, which leaves no room for a reply in a context of {context} (the model was \
                 trained for {}). Shorten the prompt, or raise the context",
                prompt.len(),
                model.context_length()
            );
            return Err(error.with_overflow(prompt.len(), context));
        }
        if let Some(token) = prompt.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(error!(
                InvalidRequest,
                "token {token} is not in this model's vocabulary. Use ids below {vocabulary}"
            ));
        }
        Ok(())
    }
}
