//! Writing a model as GGUF, in other formats than it has.

mod budget;
mod choice;
mod converted;
mod folder;
mod importance;
mod inference;
mod options;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::ThreadPool;

use self::choice::Item;
pub use self::options::{QuantizeOptions, Target, TensorType};
use crate::error::{Result, ensure, error};
use crate::format::imatrix::Imatrix;
use crate::format::{Checkpoint, Shard, Splitting, Tensor, Unfinished, projector_path};
use crate::progress::{Progress, report};
use crate::quant::{Format, Quantization, Traits};
use crate::{Adapter, ModelOptions, TensorInfo, model};

/// Each has buffers of a few MiB.
const MOST_THREADS: usize = 128;

/// A model, with a format chosen for each of its tensors, ready to be written.
///
/// ```no_run
/// use std::ops::ControlFlow;
///
/// use sconce::{Conversion, QuantizeOptions, Target};
///
/// let options = QuantizeOptions::new(Target::Mix("Q4_K_M".parse()?));
/// let conversion = Conversion::plan("model-folder", &options, &|_, _| ControlFlow::Continue(()))?;
/// conversion.write("model.gguf", &|_, _| ControlFlow::Continue(()))?;
/// # Ok::<(), sconce::Error>(())
/// ```
pub struct Conversion {
    tensors: Vec<[TensorInfo; 2]>,
    warnings: Vec<String>,
    shards: Vec<Shard>,
    /// One file, or none.
    projector: Vec<Shard>,
    inputs: Vec<PathBuf>,
    threads: ThreadPool,
}

impl Conversion {
    /// Opens a GGUF file or a Hugging Face folder and chooses the formats. That is quick, but for
    /// [`Target::Size`], which measures samples of every tensor.
    pub fn plan(input: impl AsRef<Path>, options: &QuantizeOptions, progress: Progress<'_>) -> Result<Self> {
        let input = input.as_ref();
        let mut warnings = vec![];
        let threads = thread_pool(options.threads)?;
        let (source, mut inputs) = Checkpoint::open_and_list(input)?;
        let splitting = splitting(&source, options, &mut warnings)?;
        let about_input = |error: crate::Error| error.about(input.display());
        let opening = ModelOptions {
            pre_tokenizer: options.pre_tokenizer.clone(),
            ignore_unknown_settings: options.ignore_unknown_settings,
            ..ModelOptions::default()
        };
        let projector = projector(&source, options, &mut warnings);
        let mut checkpoint = folder::as_gguf(source, input, &opening, &mut warnings).map_err(about_input)?;
        if !options.adapters.is_empty() {
            let (adapted, mut files) = Adapter::join(checkpoint, &options.adapters)?;
            checkpoint = model::merge_adapters(adapted, options.allow_requantize).map_err(about_input)?;
            inputs.append(&mut files);
        }
        let network = model::build(&checkpoint, None).map_err(about_input)?;
        let traits = Traits { has_importance: options.imatrix.is_some(), ..network.traits };

        let mut items = choice::items(&checkpoint.tensors, traits);
        if let Some(path) = &options.imatrix {
            let imatrix = Imatrix::open(path)?;
            importance::assign(&imatrix, &mut items, &mut warnings)
                .map_err(|error| error.about(path.display()))?;
            importance::record(&imatrix, path, &mut checkpoint);
            inputs.push(path.clone());
        }
        inference::infer(network.graph, &mut items)?;
        choice::pin(&mut items, options, &mut warnings)?;
        let mut label = |mix: Quantization| {
            for (key, number) in [("general.file_type", mix.file_type()), ("general.quantization_version", 2)]
            {
                checkpoint.metadata.set(key, number);
                checkpoint.number_types.remove(key);
            }
            checkpoint.shards(&splitting)
        };
        match options.target {
            Target::Mix(mix) => {
                choice::follow(&mut items, mix, traits, options, &mut warnings)?;
                label(mix)?;
            }
            Target::Size(bytes) => {
                // As the source is split, which is into at least as many files.
                let headers = label(choice::nearest_mix(&items))?.iter().map(Shard::overhead).sum();
                threads.install(|| budget::fit(&mut items, bytes, headers, traits, options, progress))?;
                label(choice::nearest_mix(&items))?;
            }
        }
        warnings.extend(choice::fallbacks(&items));

        checkpoint.tensors = items.iter().map(Item::converted).collect();
        let pair = |(item, tensor): (&Item, &Tensor)| [TensorInfo::of(&item.tensor), TensorInfo::of(tensor)];
        let tensors = items.iter().zip(&checkpoint.tensors).map(pair).collect();
        Ok(Self { tensors, warnings, shards: checkpoint.shards(&splitting)?, projector, inputs, threads })
    }

    /// Each tensor as it is, under its GGUF name, and as it will be.
    pub fn tensors(&self) -> &[[TensorInfo; 2]] {
        &self.tensors
    }

    /// What the user should know, each thing once.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The exact size of the model's files together, without a projector.
    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.size).sum()
    }

    /// The files that [`Self::write`] makes: `output`, or shards named after it.
    pub fn files(&self, output: impl AsRef<Path>) -> Vec<PathBuf> {
        Shard::paths(output.as_ref(), self.shards.len())
    }

    /// The file that it makes of a tower for images, and its size.
    pub fn projector(&self, output: impl AsRef<Path>) -> Option<(PathBuf, u64)> {
        Some((projector_path(output.as_ref()), self.projector.first()?.size))
    }

    /// Converts and writes. The files appear only once all are complete, and their bytes depend neither on the
    /// threads nor on the processor.
    pub fn write(&self, output: impl AsRef<Path>, progress: Progress<'_>) -> Result<()> {
        let output = output.as_ref();
        self.files(output).iter().try_for_each(|file| Unfinished::ensure_apart(file, &self.inputs))?;
        let total = self.tensors.iter().map(|[tensor, _]| tensor.weights()).sum();
        let done = AtomicU64::new(0);
        let advance = |values| report(progress, done.fetch_add(values, Ordering::Relaxed) + values, total);
        let projector = self.projector(output).map(|(file, _)| file);
        projector.iter().try_for_each(|file| Unfinished::ensure_apart(file, &self.inputs))?;
        self.threads.install(|| {
            Shard::write_all(&self.shards, output, &advance)?;
            projector.iter().try_for_each(|file| Shard::write_all(&self.projector, file, &|_| advance(0)))
        })
    }
}

impl std::fmt::Debug for Conversion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Conversion").field("bytes", &self.bytes()).finish_non_exhaustive()
    }
}

/// A tower that cannot be written does not stop the model's text from being.
fn projector(source: &Checkpoint, options: &QuantizeOptions, warnings: &mut Vec<String>) -> Vec<Shard> {
    if !options.projector {
        return vec![];
    }
    let is_exact = matches!(options.target, Target::Mix(mix) if mix.to_string() == Format::F32.name());
    let file = folder::projector(source, if is_exact { Format::F32 } else { Format::F16 });
    let shards = file.and_then(|file| file.map_or(Ok(vec![]), |file| file.shards(&Splitting::default())));
    shards.unwrap_or_else(|error| {
        warnings.push(format!("no projector is written, so the file reads only text: {error}"));
        vec![]
    })
}

fn thread_pool(threads: Option<usize>) -> Result<ThreadPool> {
    ensure!(threads != Some(0), InvalidRequest, "the number of threads is 0. Use 1 or more");
    let count =
        threads.or(std::thread::available_parallelism().ok().map(usize::from)).unwrap_or(1).min(MOST_THREADS);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build();
    pool.map_err(|cause| error!(OutOfMemory, "cannot start {count} threads: {cause}. Ask for fewer"))
}

fn splitting(
    source: &Checkpoint,
    options: &QuantizeOptions,
    warnings: &mut Vec<String>,
) -> Result<Splitting> {
    ensure!(
        options.split_bytes != Some(0) && options.split_tensors != Some(0),
        InvalidRequest,
        "a shard cannot be empty. Allow it at least one tensor"
    );
    let mut starts = vec![];
    if options.keep_split {
        let tensors = if source.dialect == crate::format::Dialect::Gguf { &source.tensors[..] } else { &[] };
        starts.extend(
            (1..tensors.len())
                .filter(|&index| !Arc::ptr_eq(&tensors[index - 1].storage, &tensors[index].storage)),
        );
        if starts.is_empty() {
            warnings.push("the input is not a split GGUF file, so there is no split to keep".into());
        }
    }
    Ok(Splitting { most_bytes: options.split_bytes, most_tensors: options.split_tensors, starts })
}
