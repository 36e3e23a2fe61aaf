//! Importance matrices: for each matrix of a model, the sums of its squared inputs over some text. They are kept in
//! llama.cpp's GGUF layout. Its older binary layout is read too.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::gguf::Reader;
use super::{Array, Checkpoint, Dialect, Metadata, Storage, Tensor, Value, disk};
use crate::error::{Result, ensure, error};
use crate::quant::Format;

const SUMS: &str = ".in_sum2";
const COUNTS: &str = ".counts";
const DATASETS: &str = "imatrix.datasets";
const CHUNKS: &str = "imatrix.chunk_count";

/// A file whose numbers stay on the disk until they are needed.
pub(crate) struct Imatrix {
    /// By the name of the matrix: a sum for each column of each expert. Only ratios within an expert matter, so
    /// the counts of tokens are not read.
    pub sums: BTreeMap<String, Tensor>,
    pub datasets: Vec<String>,
    pub chunks: u32,
}

/// What has been collected for one matrix.
#[derive(Clone)]
pub(crate) struct Entry {
    /// For each expert, a sum for each column.
    pub sums: Vec<f32>,
    /// For each expert, the tokens in those sums.
    pub counts: Vec<u64>,
}

impl Entry {
    pub fn add(&mut self, other: &Self) {
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, more)| *sum += more);
        self.counts.iter_mut().zip(&other.counts).for_each(|(count, more)| *count += more);
    }
}

impl Imatrix {
    pub fn open(path: &Path) -> Result<Self> {
        let file = disk::open_existing(path)?;
        if file.read(0..file.size().min(4))?.starts_with(b"GGUF") {
            return Self::from_gguf(&Checkpoint::open(path)?).map_err(|error| error.about(path.display()));
        }
        Self::from_older(&file).map_err(|_| {
            error!(
                InvalidModel,
                "{}: this is not an importance matrix, or a truncated one. Download it again, or make one with \
                 `sconce imatrix`",
                path.display()
            )
        })
    }

    fn from_gguf(file: &Checkpoint) -> Result<Self> {
        let entry = |tensor: &Tensor| Some((tensor.name.strip_suffix(SUMS)?.to_owned(), tensor.clone()));
        let sums: BTreeMap<_, _> = file.tensors.iter().filter_map(entry).collect();
        ensure!(
            !sums.is_empty() && sums.values().all(|sums| sums.format == Format::F32),
            InvalidModel,
            "this GGUF file is not an importance matrix. Make one with `sconce imatrix`"
        );
        let datasets = file.metadata.get::<&[String]>(DATASETS)?.unwrap_or_default().to_vec();
        Ok(Self { sums, datasets, chunks: file.metadata.get(CHUNKS)?.unwrap_or(0) })
    }

    /// A count of entries; for each its name, a count of calls and its floats; then optionally the count of chunks
    /// and the name of the text. Counts and lengths have 32 bits.
    fn from_older(file: &Arc<dyn Storage>) -> Result<Self> {
        let mut reader = Reader::new(&**file);
        let text = |reader: &mut Reader<'_>| {
            let length = reader.u32()?;
            Ok(String::from_utf8_lossy(reader.take(length as usize)?).into_owned())
        };
        let mut this = Self { sums: BTreeMap::new(), datasets: vec![], chunks: 0 };
        for _ in 0..reader.u32()? {
            let name: String = text(&mut reader)?;
            let _calls = reader.u32()?;
            let count = reader.u32()? as usize;
            ensure!(count > 0 && !name.is_empty(), InvalidModel, "an entry is empty");
            let storage = file.clone();
            let offset = reader.position();
            reader.take(count.saturating_mul(4))?;
            this.sums.insert(
                name.clone(),
                Tensor { name, format: Format::F32, shape: vec![count], storage, offset },
            );
        }
        ensure!(!this.sums.is_empty(), InvalidModel, "there are no entries");
        this.chunks = reader.u32().unwrap_or(0);
        this.datasets.extend(text(&mut reader).ok());
        Ok(this)
    }

    /// The file for `entries`, which come from `chunks` of `chunk_tokens` each.
    pub fn checkpoint(
        entries: BTreeMap<String, Entry>,
        dataset: &str,
        chunks: usize,
        chunk_tokens: usize,
    ) -> Result<Checkpoint> {
        let keys = [
            ("general.type", Value::String("imatrix".into())),
            (DATASETS, Value::Array(Array::String(vec![dataset.into()]))),
            (CHUNKS, Value::Int(chunks as i64)),
            ("imatrix.chunk_size", Value::Int(chunk_tokens as i64)),
        ];
        let tensors = entries.into_iter().flat_map(|(name, Entry { sums, counts })| {
            let experts = counts.len();
            let counts = counts.iter().map(|&count| count as f32).collect::<Vec<_>>();
            let shape = |columns| if experts > 1 { vec![experts, columns] } else { vec![columns] };
            [
                Tensor::of_floats(&format!("{name}{SUMS}"), shape(sums.len() / experts), &sums),
                Tensor::of_floats(&format!("{name}{COUNTS}"), shape(1), &counts),
            ]
        });
        let metadata = Metadata(keys.map(|(key, value)| (key.to_owned(), value)).into());
        Checkpoint::new(Dialect::Gguf, metadata, tensors.collect())
    }
}
