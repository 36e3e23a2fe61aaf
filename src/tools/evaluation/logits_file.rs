//! llama-perplexity's file of a base model's predictions.
//!
//! After the magic come, in 32 bits each, the length of a chunk, the size of the vocabulary, the number of chunks and
//! all their tokens. Each scored position then has an f32 step and an f32 floor, and for each token of the
//! vocabulary, padded to an even count, its log-probability as 16 bits of steps above the floor.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use super::Corpus;
use super::perplexity::LEAST_LOGPROB;
use crate::error::{Error, Result, ensure, error};
use crate::format::Unfinished;

const MAGIC: &[u8; 8] = b"_logits_";
const HEAD_BYTES: usize = MAGIC.len() + 12;

fn row_bytes(vocabulary: usize) -> usize {
    8 + 2 * vocabulary.next_multiple_of(2)
}

fn file_bytes(corpus: &Corpus, vocabulary: usize) -> u64 {
    let rows = corpus.chunks() as u64 * corpus.scored().len() as u64;
    (HEAD_BYTES as u64 + 4 * corpus.tokens.len() as u64)
        .saturating_add(rows.saturating_mul(row_bytes(vocabulary) as u64))
}

pub(super) struct LogitsWriter(Unfinished);

impl LogitsWriter {
    pub fn create(path: &Path, corpus: &Corpus, vocabulary: usize) -> Result<Self> {
        Unfinished::check(path)?;
        let mut start = vec![];
        _ = File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut start));
        ensure!(
            start.is_empty() || start == MAGIC,
            InvalidRequest[BaseModel],
            "{} exists and holds no predictions, so it is not replaced. To compare with a model, give it as the base",
            path.display()
        );
        let mut this = Self(Unfinished::create(path, file_bytes(corpus, vocabulary))?);
        let counts = [corpus.chunk_tokens, vocabulary, corpus.chunks()].map(|count| count as u32);
        this.write(&[MAGIC, bytemuck::cast_slice(&counts), bytemuck::cast_slice(&corpus.tokens)].concat())?;
        Ok(this)
    }

    pub fn push(&mut self, logprobs: &[f32]) -> Result<()> {
        let largest = logprobs.iter().copied().fold(f32::MIN, f32::max);
        let floor = logprobs.iter().copied().fold(largest, f32::min).max(largest + LEAST_LOGPROB);
        let step = (largest - floor) / f32::from(u16::MAX);
        let mut row = [step, floor].map(f32::to_le_bytes).concat();
        row.extend(
            logprobs.iter().flat_map(|logprob| (((logprob - floor) / step + 0.5) as u16).to_le_bytes()),
        );
        row.resize(row_bytes(logprobs.len()), 0);
        self.write(&row)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.file.write_all(bytes).map_err(|cause| self.0.failed(cause))
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish()
    }
}

pub(super) struct LogitsReader {
    pub corpus: Corpus,
    vocabulary: usize,
    file: BufReader<File>,
    path: PathBuf,
    logprobs: Vec<f32>,
}

fn unreadable(path: &Path, cause: std::io::Error) -> Error {
    error!(Io[BasePredictions], "{}: cannot be read: {cause}. Record it from the base model", path.display())
}

impl LogitsReader {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause| unreadable(path, cause);
        let damaged = || {
            error!(
                InvalidModel[BasePredictions, BaseModel],
                "{}: this is not a whole file of predictions. Record it again, or give a model as the base",
                path.display()
            )
        };
        let mut file = BufReader::new(File::open(path).map_err(failed)?);
        let size = file.get_ref().metadata().map_err(failed)?.len();
        let mut head = [0; HEAD_BYTES];
        file.read_exact(&mut head).map_err(|_| damaged())?;
        let [chunk_tokens, vocabulary, chunks]: [u32; 3] = bytemuck::pod_read_unaligned(&head[MAGIC.len()..]);
        let count = u64::from(chunk_tokens) * u64::from(chunks);
        if !head.starts_with(MAGIC) || count > size / 4 {
            return Err(damaged());
        }
        let mut tokens = vec![0u32; count as usize];
        file.read_exact(bytemuck::cast_slice_mut(&mut tokens)).map_err(|_| damaged())?;
        let corpus = Corpus::new(tokens, chunk_tokens as usize).map_err(|_| damaged())?;
        if file_bytes(&corpus, vocabulary as usize) != size {
            return Err(damaged());
        }
        Ok(Self { corpus, vocabulary: vocabulary as usize, file, path: path.into(), logprobs: vec![] })
    }

    /// Opens a file that must start with the predictions for `corpus`.
    pub fn open_for(path: &Path, corpus: &Corpus, vocabulary: usize) -> Result<Self> {
        let this = Self::open(path)?;
        ensure!(
            this.vocabulary == vocabulary,
            InvalidRequest,
            "{} is from a model with {} tokens, and this one has {vocabulary}. Record it from this model's base",
            path.display(),
            this.vocabulary
        );
        ensure!(
            this.corpus.chunk_tokens == corpus.chunk_tokens && this.corpus.tokens.starts_with(&corpus.tokens),
            InvalidRequest,
            "{} was recorded for another text or length of chunk. Record it again",
            path.display()
        );
        Ok(this)
    }

    pub fn next(&mut self) -> Result<&[f32]> {
        let mut row = vec![0; row_bytes(self.vocabulary)];
        self.file.read_exact(&mut row).map_err(|cause| unreadable(&self.path, cause))?;
        let [step, floor]: [f32; 2] = bytemuck::pod_read_unaligned(&row[..8]);
        let steps = row[8..].as_chunks().0.iter().take(self.vocabulary);
        self.logprobs.clear();
        self.logprobs.extend(steps.map(|&steps| step * f32::from(u16::from_le_bytes(steps)) + floor));
        Ok(&self.logprobs)
    }
}
