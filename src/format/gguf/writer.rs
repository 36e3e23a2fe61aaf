//! Writes a checkpoint as one GGUF file or several. Threads read a few rows at a time, which for a tensor that is
//! being converted is the work, and put them in their place.

use std::io::{Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};

use rayon::prelude::*;

use super::tensors::alignment;
use super::{ShardName, encoder};
use crate::error::{Result, ensure};
use crate::format::{Checkpoint, Metadata, Tensor, Unfinished, Value};
use crate::simd::MAX_LANES;

const CHUNK_VALUES: usize = 1 << 19;
/// The disk is made to write after so many bytes, so that it works while the threads do.
const FLUSH_BYTES: u64 = 16 << 20;
const SPLIT_KEYS: [(&str, u32); 3] =
    [("split.no", encoder::U16), ("split.count", encoder::U16), ("split.tensors.count", encoder::I32)];

/// Where a new shard starts. By default, nowhere.
#[derive(Debug, Clone, Default)]
pub(crate) struct Splitting {
    /// Of a shard's tensors. One that is larger gets a shard to itself.
    pub most_bytes: Option<u64>,
    pub most_tensors: Option<usize>,
    /// The tensors that start a shard in any case.
    pub starts: Vec<usize>,
}

/// One file to be written.
pub(crate) struct Shard {
    header: Vec<u8>,
    alignment: u64,
    /// Each with its offset in the file.
    tensors: Vec<(Tensor, u64)>,
    pub size: u64,
}

impl Checkpoint {
    /// Names are written as they are, so they must be GGUF's.
    pub fn save_gguf(&self, path: &Path) -> Result<()> {
        Shard::write_all(&self.shards(&Splitting::default())?, path, &|_| Ok(()))
    }

    pub fn shards(&self, splitting: &Splitting) -> Result<Vec<Shard>> {
        let alignment = alignment(&self.metadata)?;
        let parts = splitting.apply(&self.tensors, alignment);
        ensure!(
            parts.len() <= u16::MAX.into(),
            InvalidRequest,
            "that makes {} shards, too many for GGUF. Allow larger ones",
            parts.len()
        );
        let mut number_types = self.number_types.clone();
        number_types.extend(SPLIT_KEYS.map(|(key, id)| (key.to_owned(), id)));
        let shard = |(number, tensors): (usize, &&[Tensor])| {
            let is_kept =
                |key: &str| if number == 0 { !key.starts_with("split.") } else { key == "general.alignment" };
            let kept = self.metadata.0.iter().filter(|(key, _)| is_kept(key));
            let mut metadata = Metadata(kept.map(|(key, value)| (key.clone(), value.clone())).collect());
            if parts.len() > 1 {
                let values = [number, parts.len(), self.tensors.len()].map(|count| Value::Int(count as i64));
                metadata.0.extend(SPLIT_KEYS.map(|(key, _)| key.to_owned()).into_iter().zip(values));
            }
            let header = encoder::header(&metadata, &number_types, tensors, alignment);
            let mut shard = Shard { size: header.len() as u64, header, alignment, tensors: vec![] };
            for tensor in *tensors {
                shard.tensors.push((tensor.clone(), shard.size));
                shard.size += tensor.size().next_multiple_of(alignment);
            }
            shard
        };
        Ok(parts.iter().enumerate().map(shard).collect())
    }
}

impl Splitting {
    fn apply<'a>(&self, tensors: &'a [Tensor], alignment: u64) -> Vec<&'a [Tensor]> {
        let mut parts = vec![];
        let mut start = 0;
        let mut bytes = 0;
        for (index, tensor) in tensors.iter().enumerate() {
            let size = tensor.size().next_multiple_of(alignment);
            let is_full = self.most_bytes.is_some_and(|most| bytes + size > most)
                || self.most_tensors.is_some_and(|most| index - start >= most);
            if index > start && (is_full || self.starts.contains(&index)) {
                parts.push(&tensors[start..index]);
                start = index;
                bytes = 0;
            }
            bytes += size;
        }
        parts.push(&tensors[start..]);
        parts
    }
}

impl Shard {
    /// The most bytes that it can have beside those of its tensors, whatever their formats.
    pub fn overhead(&self) -> u64 {
        self.header.len() as u64 + self.tensors.len() as u64 * (self.alignment - 1)
    }

    /// The files that `count` shards of the model `path` are.
    pub fn paths(path: &Path, count: usize) -> Vec<PathBuf> {
        if count == 1 {
            return vec![path.into()];
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let names = ShardName::of_whole(&name, count as u32);
        (1..=count as u32).map(|number| path.with_file_name(names.sibling(number))).collect()
    }

    /// No file appears until all are complete. `advance` is told how many more values have been written.
    pub fn write_all(
        shards: &[Self],
        path: &Path,
        advance: &(dyn Fn(u64) -> Result<()> + Sync),
    ) -> Result<()> {
        Unfinished::check(path)?;
        let size = shards.iter().map(|shard| shard.size).sum();
        let paths = Self::paths(path, shards.len());
        let files = paths.iter().map(|path| Unfinished::create(path, size)).collect::<Result<Vec<_>>>()?;
        for (shard, out) in shards.iter().zip(&files) {
            std::thread::scope(|scope| {
                let (request, requests) = mpsc::sync_channel(1);
                let flusher = scope.spawn(move || requests.into_iter().try_for_each(|()| out.flush()));
                let written = shard.write(out, advance, move || _ = request.try_send(()));
                written.and(flusher.join().expect("flushing does not panic"))
            })?;
        }
        files.iter().try_for_each(Unfinished::flush)?;
        advance(0)?;
        files.into_iter().try_for_each(Unfinished::finish)
    }

    fn write(
        &self,
        out: &Unfinished,
        advance: &(dyn Fn(u64) -> Result<()> + Sync),
        flush: impl Fn() + Sync,
    ) -> Result<()> {
        let file = Mutex::new(&out.file);
        let put = |offset: u64, bytes: &[u8]| {
            let mut file = file.lock().expect("writing does not panic");
            file.seek(SeekFrom::Start(offset))
                .and_then(|_| file.write_all(bytes))
                .map_err(|cause| out.failed(cause))
        };
        // Padding is never written, and reads as zeros.
        out.file.set_len(self.size).map_err(|cause| out.failed(cause))?;
        put(0, &self.header)?;
        let chunks = self
            .tensors
            .iter()
            .flat_map(|(tensor, offset)| chunks(tensor).map(move |rows| (tensor, offset, rows)));
        chunks.par_bridge().try_for_each(|(tensor, offset, rows)| {
            let start = offset + rows.start as u64 * tensor.row_bytes() as u64;
            let bytes = tensor.read_rows(rows.clone())?;
            put(start, &bytes)?;
            if start / FLUSH_BYTES != (start + bytes.len() as u64) / FLUSH_BYTES {
                flush();
            }
            advance((rows.len() * tensor.columns()) as u64)
        })
    }
}

/// Runs of rows that fill an encoder's lanes.
fn chunks(tensor: &Tensor) -> impl Iterator<Item = Range<usize>> {
    let rows = tensor.rows();
    let step = CHUNK_VALUES.div_ceil(tensor.columns().max(1)).next_multiple_of(MAX_LANES);
    (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
}
