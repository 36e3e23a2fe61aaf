//! Perplexity by llama.cpp's method: the second half of each chunk is scored, so every token has context.

use std::ops::Range;
use std::path::Path;

use super::Corpus;
use super::logits_file::{LogitsReader, LogitsWriter};
use crate::engine::runner::Runner;
use crate::engine::scheduler::Sharing;
use crate::engine::{EngineOptions, Model};
use crate::error::{Result, ensure};
use crate::graph::Output;
use crate::progress::{Progress, report};

/// As in llama.cpp, whose files hold no smaller log-probabilities, less likely tokens add nothing to a divergence.
pub(super) const LEAST_LOGPROB: f32 = -16.0;

/// What a model's predictions are compared with.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Baseline<'a> {
    /// Nothing.
    None,
    /// Those of another model with the same vocabulary, which runs beside it.
    Model(&'a Model),
    /// Those that [`Self::Record`] or llama-perplexity stored for the same text.
    Recorded(&'a Path),
    /// Nothing, but they are stored in this file, at two bytes for each token of the vocabulary.
    Record(&'a Path),
}

/// How well a model predicts a text.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Perplexity {
    /// The exponential of the mean negative log-probability.
    pub value: f64,
    /// Its standard error.
    pub uncertainty: f64,
    /// How many tokens were scored.
    pub tokens: u64,
    /// With a baseline, how far the model is from it.
    pub divergence: Option<Divergence>,
    /// Where it ran, for people to read.
    pub device: String,
}

/// How far a model's predictions are from a baseline's.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Divergence {
    /// The mean Kullback-Leibler divergence, in nats.
    pub mean: f64,
    /// Its standard error.
    pub uncertainty: f64,
    /// The divergence that one token in a hundred exceeds.
    pub percentile_99: f64,
    /// The share of tokens where both rank the same token first.
    pub top_agreement: f64,
    /// The baseline's own perplexity.
    pub base_perplexity: f64,
}

impl Corpus {
    /// The text of a file that [`Baseline::Record`] or llama-perplexity wrote.
    pub fn recorded(path: impl AsRef<Path>) -> Result<Self> {
        Ok(LogitsReader::open(path.as_ref())?.corpus)
    }

    /// The positions of a chunk whose predictions count.
    pub(super) fn scored(&self) -> Range<usize> {
        self.chunk_tokens / 2..self.chunk_tokens - 1
    }
}

impl Perplexity {
    /// Runs `model` over `corpus`. The options' context and sequences are not used.
    pub async fn measure(
        model: &Model,
        options: &EngineOptions,
        corpus: &Corpus,
        baseline: Baseline<'_>,
        progress: Progress<'_>,
    ) -> Result<Self> {
        let vocabulary = model.network().vocabulary;
        let mut base = None;
        let mut recorded = None;
        let mut record = None;
        match baseline {
            Baseline::None => {}
            Baseline::Model(other) => {
                ensure_same_vocabulary(model, other)?;
                base = Some(Predictor::load(other, options, corpus).await?);
            }
            Baseline::Recorded(path) => recorded = Some(LogitsReader::open_for(path, corpus, vocabulary)?),
            Baseline::Record(path) => record = Some(LogitsWriter::create(path, corpus, vocabulary)?),
        }
        let mut predictor = Predictor::load(model, options, corpus).await?;
        let mut tally = Tally::default();
        let total = (corpus.chunks() * corpus.scored().len()) as u64;
        for chunk in corpus.tokens.chunks(corpus.chunk_tokens) {
            for position in corpus.scored() {
                let own = predictor.next().await?;
                let token = chunk[position + 1] as usize;
                tally.losses.push(-f64::from(own[token]));
                match (&mut base, &mut recorded, &mut record) {
                    (Some(base), ..) => tally.compare(own, base.next().await?, token),
                    (_, Some(file), _) => tally.compare(own, file.next()?, token),
                    (.., Some(file)) => file.push(own)?,
                    _ => {}
                }
                report(progress, tally.losses.len() as u64, total)?;
            }
        }
        record.map(LogitsWriter::finish).transpose()?;
        Ok(tally.finish(predictor.runner.stages.name()))
    }
}

fn ensure_same_vocabulary(model: &Model, other: &Model) -> Result<()> {
    let size = model.network().vocabulary;
    let can_spell = model.tokenizer().is_ok() && other.tokenizer().is_ok();
    let differing =
        (0..size as u32).filter(|&token| can_spell && model.spell(token) != other.spell(token)).count();
    // A conversion names the padding, and may drop a few added tokens.
    ensure!(
        size == other.network().vocabulary && differing <= size / 10,
        InvalidRequest,
        "the base model has another vocabulary, so the two cannot be compared. Use the model that this one was made from"
    );
    Ok(())
}

/// Gives the log-probabilities at one scored position after the other.
struct Predictor<'a> {
    model: &'a Model,
    corpus: &'a Corpus,
    runner: Runner<()>,
    logits: Vec<f32>,
    /// How many of those have been given.
    taken: usize,
    given: usize,
}

impl<'a> Predictor<'a> {
    async fn load(model: &'a Model, options: &EngineOptions, corpus: &'a Corpus) -> Result<Self> {
        model.ensure_serves(crate::Purpose::Generation)?;
        Ok(Self {
            model,
            corpus,
            runner: corpus.load(model, options).await?,
            logits: vec![],
            taken: 0,
            given: 0,
        })
    }

    async fn next(&mut self) -> Result<&[f32]> {
        let scored = self.corpus.scored();
        if self.given.is_multiple_of(scored.len()) {
            let mut chunk = self.corpus.chunk(self.given / scored.len(), self.model);
            chunk.truncate(scored.end);
            self.runner.scheduler.remove(|()| true);
            self.runner.scheduler.add(chunk, scored.start, Sharing::default(), ());
        }
        while self.taken == self.logits.len() {
            let step = self.runner.scheduler.schedule(usize::MAX);
            let wanted = if step.outputs.is_empty() { &[][..] } else { &[Output::Logits] };
            self.logits = self.runner.run(&step, wanted).await?.pop().unwrap_or_default();
            self.taken = 0;
            self.runner.commit(&step).await?;
        }
        let row = &mut self.logits[self.taken..][..self.model.network().vocabulary];
        self.taken += row.len();
        self.given += 1;
        let largest = row.iter().copied().fold(f32::MIN, f32::max);
        let total = row.iter().map(|logit| f64::from((logit - largest).exp())).sum::<f64>().ln() as f32;
        ensure!(
            total.is_finite(),
            NotFinite,
            "the model computed NaN or infinity. `sconce verify` names the op at fault"
        );
        row.iter_mut().for_each(|logit| *logit = *logit - largest - total);
        Ok(row)
    }
}

/// An entry for each scored token.
#[derive(Default)]
struct Tally {
    losses: Vec<f64>,
    base_losses: Vec<f64>,
    divergences: Vec<f64>,
    agreements: usize,
}

impl Tally {
    fn compare(&mut self, own: &[f32], base: &[f32], token: usize) {
        let likely = base.iter().zip(own).filter(|(base, _)| **base > LEAST_LOGPROB);
        self.divergences.push(likely.map(|(base, own)| f64::from(base.exp() * (base - own))).sum());
        self.base_losses.push(-f64::from(base[token]));
        let first = |row: &[f32]| {
            (1..row.len()).fold(0, |best, index| if row[index] > row[best] { index } else { best })
        };
        self.agreements += usize::from(first(own) == first(base));
    }

    fn finish(mut self, device: String) -> Perplexity {
        self.divergences.sort_by(f64::total_cmp);
        let divergence = self.divergences.get(self.divergences.len() * 99 / 100).map(|&percentile_99| {
            let (mean, uncertainty) = mean_and_error(&self.divergences);
            let top_agreement = self.agreements as f64 / self.losses.len() as f64;
            Divergence {
                mean,
                uncertainty,
                percentile_99,
                top_agreement,
                base_perplexity: mean_and_error(&self.base_losses).0.exp(),
            }
        });
        let (loss, error) = mean_and_error(&self.losses);
        Perplexity {
            value: loss.exp(),
            uncertainty: loss.exp() * error,
            tokens: self.losses.len() as u64,
            divergence,
            device,
        }
    }
}

fn mean_and_error(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count;
    (mean, (variance / (count - 1.0).max(1.0)).sqrt())
}
