//! Requests that come from one call.

use super::prompt::Prompt;
use super::{EngineOptions, Model, Request, Ticket};
use crate::error::{Result, ensure};
use crate::graph::Capacity;
use crate::text::{Grammar, Mask};

/// Requests that differ only in their prompts and choices, for [`crate::Engine::submit_group`].
///
/// They have one seed and one compiled grammar, and together get the share of an engine that a single request does.
pub struct RequestGroup {
    pub(super) settings: Request,
    prompts: Vec<Prompt>,
    choices: usize,
    /// Once it is compiled: the grammar at its start, and what it allows first.
    pub(super) grammar: Option<(Grammar, Mask)>,
}

/// One of a group's requests.
pub(super) struct Member<'a> {
    pub ticket: Ticket,
    pub settings: &'a Request,
    pub prompt: &'a Prompt,
    pub choice: u64,
}

impl RequestGroup {
    /// Asks for so many `choices` of each prompt, with everything else as in `settings`. The requests are in the
    /// order of their prompts, and count up from its [`Request::choice`].
    pub fn new(settings: Request, prompts: Vec<Vec<u32>>, choices: usize) -> Self {
        let prompts = prompts.into_iter().map(|tokens| settings.whole_prompt(tokens)).collect();
        Self::of(settings, prompts, choices)
    }

    pub(super) fn of(settings: Request, prompts: Vec<Prompt>, choices: usize) -> Self {
        Self { settings: Request { prompt: vec![], ..settings }, prompts, choices, grammar: None }
    }

    /// What the requests have in common, without a prompt.
    pub fn settings(&self) -> &Request {
        &self.settings
    }

    /// Sets [`Request::reuse_prefix`] and [`Request::cache_scope`] for all.
    pub fn share_prefixes(&mut self, reuse_prefix: bool, cache_scope: u64) {
        self.settings.reuse_prefix = reuse_prefix;
        self.settings.cache_scope = cache_scope;
    }

    /// Sets [`Request::adapters`] for all.
    pub fn set_adapters(&mut self, scales: Option<Vec<f32>>) {
        self.settings.adapters = scales;
    }

    /// The prompt of each request.
    pub fn prompts(&self) -> impl ExactSizeIterator<Item = &[u32]> {
        (0..self.prompts.len() * self.choices).map(|index| &self.prompt(index).tokens[..])
    }

    pub(super) fn prompt(&self, index: usize) -> &Prompt {
        &self.prompts[index / self.choices]
    }

    /// Like [`Request::check`].
    pub fn check(&self, model: &Model, options: &EngineOptions) -> Result<()> {
        self.check_within(model, options.capacity(model)?)
    }

    pub(super) fn check_within(&self, model: &Model, capacity: Capacity) -> Result<()> {
        ensure!(
            matches!(self.prompts.len().checked_mul(self.choices), Some(1..)),
            InvalidRequest,
            "a group cannot have {} prompts with {} choices each. Give it one or more of both",
            self.prompts.len(),
            self.choices
        );
        self.settings.check_prompts(model, capacity, &self.prompts)
    }

    /// Whether [`Self::compile`] has work to do.
    pub fn needs_compiling(&self) -> bool {
        let Request { format, constraint, .. } = &self.settings;
        self.grammar.is_none() && Grammar::is_needed(format, constraint.as_ref())
    }

    /// Compiles the constraint and the tools' schemas, which can take seconds. An engine would do that itself, while
    /// its other requests wait, so a server calls this on another thread first.
    pub fn compile(&mut self, model: &Model) -> Result<()> {
        if self.needs_compiling() {
            let format = self.settings.reply_format();
            let constraint = self.settings.constraint.as_ref();
            let tokenizer = model.tokenizer()?;
            let vocabulary = model.network().vocabulary;
            if let Some(mut grammar) =
                Grammar::new(tokenizer, vocabulary, model.end_tokens(), &format, constraint)?
            {
                self.grammar = grammar.first_mask()?.map(|mask| (grammar, mask));
            }
        }
        Ok(())
    }
}

impl From<Request> for RequestGroup {
    fn from(mut request: Request) -> Self {
        let prompt = std::mem::take(&mut request.prompt);
        Self::new(request, vec![prompt], 1)
    }
}
