//! From texts to requests for their embeddings or their scores.

use super::prompt::Prompt;
use super::request::Goal;
use super::{Engine, EngineOptions, Event, Model, Pooling, Request, RequestGroup, Segment};
use crate::error::{Error, Result, ensure, error};
use crate::graph::{Capacity, Mask, Output};

/// What a model was made for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// It writes text. Given a [`Pooling`], it embeds too.
    Generation,
    /// It only embeds texts.
    Embedding,
    /// It only scores documents against a query.
    Reranking,
}

/// Something to embed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum EmbeddingInput {
    /// It gets the model's special tokens, and its prompt if there is one.
    Text(String),
    /// They are taken as they are.
    Tokens(Vec<u32>),
}

impl From<String> for EmbeddingInput {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for EmbeddingInput {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// How to embed texts.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EmbeddingOptions {
    /// By default, the model's own.
    pub pooling: Option<Pooling>,
    /// Which of [`Model::prompt_names`] goes before each text. By default, the one that the model names, if any.
    pub prompt_name: Option<String>,
    /// Keeps only so many values, scaled to length 1 again. That suits models trained for it (Matryoshka).
    pub dimensions: Option<usize>,
    /// Cuts a text that is too long, which is otherwise an error.
    pub truncate: bool,
}

impl Model {
    /// What it was made for.
    pub fn purpose(&self) -> Purpose {
        let network = self.network();
        if network.graph.output(Output::Scores).is_some() {
            Purpose::Reranking
        } else if network.graph.output(Output::Logits).is_some() && network.retrieval.mask == Mask::Causal {
            Purpose::Generation
        } else {
            Purpose::Embedding
        }
    }

    /// Fails with what the model is for, unless it serves the `wanted` purpose.
    pub fn ensure_serves(&self, wanted: Purpose) -> Result<()> {
        let own = self.purpose();
        if own == wanted || (own, wanted) == (Purpose::Generation, Purpose::Embedding) {
            return Ok(());
        }
        let describe = |purpose| match purpose {
            Purpose::Generation => ("a language model", "write text"),
            Purpose::Embedding => ("an embedding model", "embed texts"),
            Purpose::Reranking => ("a reranker", "score documents against a query"),
        };
        let (kind, can) = describe(own);
        let (other, cannot) = describe(wanted);
        let error = error!(InvalidRequest, "this is {kind}, made to {can}. To {cannot}, use {other}");
        Err(error.with_field("model"))
    }

    /// The names of what it can put before a text to embed, such as `query`.
    pub fn prompt_names(&self) -> impl Iterator<Item = &str> {
        self.network().retrieval.prompts.iter().map(|(name, _)| name.as_str())
    }

    /// A request for each input, whose answer is [`Event::Embedding`], on an engine with the options `engine`.
    pub fn embedding_requests(
        &self,
        inputs: impl IntoIterator<Item = impl Into<EmbeddingInput>>,
        options: &EmbeddingOptions,
        engine: &EngineOptions,
    ) -> Result<RequestGroup> {
        self.embedding_group(inputs, options, engine.capacity(self)?)
    }

    /// A request for each document, whose answer is [`Event::Score`], on an engine with the options `engine`.
    pub fn rerank_requests(
        &self,
        query: &str,
        documents: impl IntoIterator<Item = impl AsRef<str>>,
        truncate: bool,
        engine: &EngineOptions,
    ) -> Result<RequestGroup> {
        self.rerank_group(query, documents, truncate, engine.capacity(self)?)
    }

    fn embedding_group(
        &self,
        inputs: impl IntoIterator<Item = impl Into<EmbeddingInput>>,
        options: &EmbeddingOptions,
        capacity: Capacity,
    ) -> Result<RequestGroup> {
        self.ensure_serves(Purpose::Embedding)?;
        let pooling = options.pooling.or(self.pooling()).ok_or_else(|| {
            error!(
                InvalidRequest[Pooling],
                "this model's files do not say how its embeddings pool. Choose the pooling: mean, cls or last"
            )
        })?;
        let opening = self.named_prompt(options.prompt_name.as_deref())?;
        let skipped = match self.network().retrieval.skips_prompt && !opening.is_empty() {
            true => self.opening_tokens(opening)?,
            false => 0,
        };
        let limit = Limit::new(self, capacity, options.truncate);
        let mut prompts = vec![];
        for (index, input) in inputs.into_iter().enumerate() {
            let (tokens, skipped) = match input.into() {
                EmbeddingInput::Text(text) => {
                    let text = if opening.is_empty() { text } else { format!("{opening}{text}") };
                    (self.tokenizer()?.encode_truncated(&text, Some(limit.cut))?, skipped)
                }
                EmbeddingInput::Tokens(mut tokens) => {
                    tokens.truncate(limit.cut);
                    (tokens, 0)
                }
            };
            limit.check(tokens.len(), format_args!("input {index}"), "prompt", index)?;
            let mut prompt = Prompt::from(tokens);
            prompt.structure.pooled = pooling.positions(skipped, prompt.tokens.len());
            prompts.push(prompt);
        }
        let goal = Goal::Embedding { pooling, dimensions: options.dimensions };
        self.checked_group(goal, prompts, capacity)
    }

    fn rerank_group(
        &self,
        query: &str,
        documents: impl IntoIterator<Item = impl AsRef<str>>,
        truncate: bool,
        capacity: Capacity,
    ) -> Result<RequestGroup> {
        self.ensure_serves(Purpose::Reranking)?;
        let limit = Limit::new(self, capacity, truncate);
        let mut prompts = vec![];
        for (index, document) in documents.into_iter().enumerate() {
            let (tokens, second) =
                self.tokenizer()?.encode_pair(query, document.as_ref(), Some(limit.cut))?;
            let length = tokens.len();
            limit.check(length, format_args!("document {index} with the query"), "documents", index)?;
            let types = (0..length).map(|position| u32::from(position >= second));
            let token_types = if second < length { types.collect() } else { vec![] };
            let mut prompt = Prompt::default();
            prompt.push(Segment { token_types, ..Segment::tokens(tokens) });
            prompt.structure.pooled = self.pooling().unwrap_or(Pooling::First).positions(0, length);
            prompts.push(prompt);
        }
        self.checked_group(Goal::Score, prompts, capacity)
    }

    fn checked_group(&self, goal: Goal, prompts: Vec<Prompt>, capacity: Capacity) -> Result<RequestGroup> {
        let group = RequestGroup::of(Request { goal, max_tokens: Some(0), ..Request::default() }, prompts, 1);
        group.check_within(self, capacity)?;
        Ok(group)
    }

    fn named_prompt(&self, name: Option<&str>) -> Result<&str> {
        let retrieval = &self.network().retrieval;
        let Some(name) = name.or(retrieval.default_prompt.as_deref()) else { return Ok("") };
        let found = retrieval.prompts.iter().find(|(own, _)| own == name);
        found.map(|(_, prompt)| prompt.as_str()).ok_or_else(|| {
            let remedy = match Vec::from_iter(self.prompt_names()).join(", ") {
                names if names.is_empty() => "It has none, so write the prompt before each text".into(),
                names => format!("Use one of these: {names}"),
            };
            error!(InvalidRequest, "this model has no prompt named `{name}`. {remedy}")
                .with_field("prompt_name")
        })
    }

    /// How many tokens of a text belong to its prompt. As in sentence-transformers, a closing token does not count.
    fn opening_tokens(&self, prompt: &str) -> Result<usize> {
        let tokenizer = self.tokenizer()?;
        let tokens = tokenizer.encode_truncated(prompt, None)?;
        Ok(tokens.len()
            - usize::from(tokens.last().is_some_and(|&last| Some(last) == tokenizer.closing_token())))
    }
}

/// How long a text may be.
struct Limit {
    most: usize,
    /// Where tokenizing stops: past the most, unless texts are truncated.
    cut: usize,
    is_the_models: bool,
}

impl Limit {
    fn new(model: &Model, capacity: Capacity, truncate: bool) -> Self {
        let step = if model.network().retrieval.mask == Mask::Causal { usize::MAX } else { capacity.tokens };
        let most = model.text_length().min(capacity.context).min(step);
        Self { most, cut: most + usize::from(!truncate), is_the_models: most == model.text_length() }
    }

    fn check(&self, tokens: usize, subject: impl std::fmt::Display, field: &str, index: usize) -> Result<()> {
        let most = self.most;
        let error: Error = match tokens {
            0 => error!(InvalidRequest, "{subject} is empty. Leave it out"),
            _ if tokens <= most => return Ok(()),
            _ if self.is_the_models => error!(
                ContextOverflow[Truncate],
                "{subject} has more than the {most} tokens that this model reads. Split it, or ask to truncate it"
            ),
            _ => error!(
                ContextOverflow[Truncate, Context],
                "{subject} has more than the {most} tokens of the context. Split it, ask to truncate it, or raise the \
                 context"
            ),
        };
        Err(error.with_field(&format!("{field}[{index}]")))
    }
}

impl Engine {
    /// Each input's embedding, of length 1, or with [`Pooling::None`] its tokens' end to end. The engine must be idle.
    pub async fn embed(
        &mut self,
        inputs: impl IntoIterator<Item = impl Into<EmbeddingInput>>,
        options: &EmbeddingOptions,
    ) -> Result<Vec<Vec<f32>>> {
        let group = self.model.embedding_group(inputs, options, self.runner.stages.capacity)?;
        self.answers(group).await
    }

    /// Each document's score, which is higher the better it answers the query. The engine must be idle.
    pub async fn rerank(
        &mut self,
        query: &str,
        documents: impl IntoIterator<Item = impl AsRef<str>>,
        truncate: bool,
    ) -> Result<Vec<f32>> {
        let group = self.model.rerank_group(query, documents, truncate, self.runner.stages.capacity)?;
        Ok(self.answers(group).await?.concat())
    }

    async fn answers(&mut self, group: RequestGroup) -> Result<Vec<Vec<f32>>> {
        ensure!(
            self.is_idle(),
            InvalidRequest,
            "the engine is busy. Let its requests end, or submit these as a group"
        );
        let tickets = self.submit_group(group)?;
        let mut answers = vec![vec![]; tickets.len()];
        while !self.is_idle() {
            for event in self.step().await? {
                let (request, answer) = match event {
                    Event::Embedding { request, vector } => (request, vector),
                    Event::Score { request, score } => (request, vec![score]),
                    Event::Failed { error, .. } => {
                        tickets.iter().for_each(|ticket| self.cancel(ticket.id));
                        return Err(error);
                    }
                    _ => continue,
                };
                answers[(request.0 - tickets[0].id.0) as usize].extend(answer);
            }
        }
        Ok(answers)
    }
}
