//! `sconce quantize`

mod summary;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use sconce::{Conversion, ModelOptions, Projector, QuantizeOptions, Target, TensorType};

use crate::hub::{self, Check};
use crate::job::Job;
use crate::options::AdapterArgs;
use crate::{WrongCall, output};

#[derive(clap::Args)]
pub struct Args {
    /// A GGUF file, a Hugging Face folder, or owner/name[:QUANT] on Hugging Face
    #[arg(value_name = "IN")]
    input: String,
    /// The GGUF file to write
    #[arg(value_name = "OUT")]
    output: Option<PathBuf>,
    /// F32, F16, BF16, Q8_0, Q6_K, Q5_K_M/S, Q5_1, Q5_0, Q4_K_M/S, Q4_1, Q4_0, IQ4_NL, IQ4_XS, MXFP4_MOE, Q3_K_L/M/S,
    /// IQ3_M/S/XS/XXS or Q2_K
    #[arg(value_name = "TYPE")]
    mix: Option<String>,
    /// [default: one for each processor]
    #[arg(value_name = "THREADS", allow_negative_numbers = true)]
    thread_count: Option<i64>,
    /// The same as THREADS
    #[arg(short, long, value_name = "N", conflicts_with = "thread_count", allow_negative_numbers = true)]
    threads: Option<i64>,
    /// In place of TYPE: the types that lose least within this size, such as 7.5GB or 7GiB
    #[arg(long, value_parser = file_size, conflicts_with = "pure")]
    size: Option<u64>,
    /// An importance matrix, from `sconce imatrix` or llama-imatrix
    #[arg(long, value_name = "FILE")]
    imatrix: Option<PathBuf>,
    /// The type of the matrices whose names hold a regular expression, such as attn_v=q8_0; repeatable
    #[arg(long, value_name = "PATTERN=TYPE", value_parser = pinned_type)]
    tensor_type: Vec<(String, TensorType)>,
    /// The type of the output head
    #[arg(long, value_name = "TYPE")]
    output_tensor_type: Option<TensorType>,
    /// The type of the token embeddings
    #[arg(long, value_name = "TYPE")]
    token_embedding_type: Option<TensorType>,
    /// Give every matrix the format that TYPE is named after
    #[arg(long)]
    pure: bool,
    /// Accept a model that is already quantized, at a further loss
    #[arg(long)]
    allow_requantize: bool,
    /// Print the summary, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Write shards of at most this size, such as 4GB
    #[arg(long, value_name = "SIZE", value_parser = file_size)]
    split_max_size: Option<u64>,
    /// Write shards of at most so many tensors
    #[arg(long, value_name = "N")]
    split_max_tensors: Option<usize>,
    /// Write the shards that IN has
    #[arg(long)]
    keep_split: bool,
    /// Record this name for a folder's pre-tokenizer
    #[arg(long, value_name = "NAME")]
    pre_tokenizer: Option<String>,
    /// Convert a folder with settings that Sconce does not apply, and leave them out
    #[arg(long)]
    ignore_unknown_settings: bool,
    #[command(flatten)]
    adapters: AdapterArgs,
    /// Do not write a folder's tower for images, which otherwise becomes mmproj-OUT
    #[arg(long)]
    no_mmproj: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

fn pinned_type(text: &str) -> Result<(String, TensorType), String> {
    let (pattern, name) = text.rsplit_once('=').ok_or("write it as PATTERN=TYPE, such as attn_v=q8_0")?;
    Ok((pattern.into(), name.parse().map_err(|error: sconce::Error| error.to_string())?))
}

/// A GB is 10^9 bytes, as on model hubs, and a GiB 2^30.
fn file_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let (prefix, base) =
        unit.strip_suffix("IB").map_or((unit.trim_end_matches('B'), 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == prefix);
    let size = number.trim().parse::<f64>().ok().filter(|number| *number > 0.0).zip(power);
    size.map(|(number, power)| (number * base.powi(power as i32)).round() as u64)
        .ok_or("give a size such as 7.5GB or 700MiB".into())
}

impl Args {
    /// As in llama-quantize, a dry run needs no OUT. With --size, THREADS follows OUT.
    fn shift_positionals(&mut self) {
        let is_mix =
            |word: &PathBuf| word.to_str().is_some_and(|word| word.parse::<sconce::Quantization>().is_ok());
        let lacks_output = self.output.as_ref().is_some_and(is_mix);
        let count = self.mix.as_ref().and_then(|word| word.parse().ok());
        if (lacks_output || self.size.is_some()) && self.thread_count.is_none() && count.is_some() {
            self.mix = None;
            self.thread_count = count;
        }
        if lacks_output && self.mix.is_none() {
            self.mix = self.output.take().map(|word| word.to_string_lossy().into());
        }
    }

    fn options(&self) -> Result<QuantizeOptions> {
        let target = match (self.size, &self.mix) {
            (Some(bytes), mix) => {
                mix.iter().for_each(|mix| {
                    output::note(format_args!("--size chooses the types, so `{mix}` has no effect"))
                });
                Target::Size(bytes)
            }
            (None, Some(mix)) => Target::Mix(mix.parse()?),
            (None, None) => {
                return Err(WrongCall("name a TYPE after IN and OUT, such as Q4_K_M, or give --size").into());
            }
        };
        let mut options = QuantizeOptions::new(target);
        options.imatrix.clone_from(&self.imatrix);
        options.tensor_types.clone_from(&self.tensor_type);
        options.output_type = self.output_tensor_type;
        options.embedding_type = self.token_embedding_type;
        options.pure = self.pure;
        options.allow_requantize = self.allow_requantize;
        options.threads = crate::options::thread_count(self.thread_count.or(self.threads));
        options.split_bytes = self.split_max_size;
        options.split_tensors = self.split_max_tensors;
        options.keep_split = self.keep_split;
        options.pre_tokenizer.clone_from(&self.pre_tokenizer);
        options.ignore_unknown_settings = self.ignore_unknown_settings;
        options.adapters = self.adapters.list()?;
        options.projector = !self.no_mmproj;
        Ok(options)
    }
}

pub fn run(mut args: Args, verbose: bool) -> Result<()> {
    args.shift_positionals();
    let options = args.options()?;
    if args.output.is_none() && !args.dry_run {
        return Err(WrongCall("name the file to write: sconce quantize IN OUT TYPE").into());
    }
    let mut opening = ModelOptions::default();
    opening.pre_tokenizer.clone_from(&options.pre_tokenizer);
    opening.ignore_unknown_settings = options.ignore_unknown_settings;
    opening.projector = Projector::None;
    let input = hub::resolve_checked(&args.input, Check { options: &opening, needs_tokenizer: false })?;
    let job = Job::start()?;
    let started = Instant::now();
    let conversion = job.run("measuring", |progress| Conversion::plan(&input, &options, progress))?;
    let output = args.output.unwrap_or_else(|| "model.gguf".into());
    if !args.dry_run {
        job.run("quantizing", |progress| conversion.write(&output, progress))?;
    }
    let summary = summary::Summary {
        conversion: &conversion,
        output: &output,
        elapsed: (!args.dry_run).then(|| started.elapsed()),
    };
    let printed = if args.json { output::line(summary.json()) } else { output::write(summary.text(verbose)) };
    conversion.warnings().iter().for_each(|warning| output::status(format_args!("warning: {warning}")));
    printed
}
