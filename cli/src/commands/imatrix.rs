//! `sconce imatrix`

use std::path::PathBuf;

use anyhow::Result;
use pollster::block_on;
use sconce::{Calibration, Model};
use serde_json::json;

use crate::job::Job;
use crate::options::{CorpusArgs, EngineArgs, ModelArgs};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The GGUF file to write
    #[arg(short, long, alias = "output-file", value_name = "FILE", default_value = "imatrix.gguf")]
    output: PathBuf,
    /// Include the output head
    #[arg(long)]
    process_output: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    corpus: CorpusArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let options = args.model.options()?;
    let model = Model::open_as_gguf(args.model.checked_path(&options, true)?, &options)?;
    let options = args.engine.options(&model);
    let corpus = args.corpus.read(&model, &options)?;
    let mut calibration = Calibration::default();
    calibration.output_head = args.process_output;
    calibration.dataset = args
        .corpus
        .file
        .iter()
        .filter_map(|path| path.file_name())
        .map(|name| name.to_string_lossy())
        .collect();
    let matrices = Job::start()?.run("collecting", |progress| {
        block_on(calibration.collect(&model, &options, &corpus, &args.output, progress))
    })?;

    let unused = matrices.iter().flat_map(|(_, counts)| counts).filter(|&&count| count == 0).count();
    if unused > 0 {
        output::status(format_args!(
            "warning: the text never reached {unused} matrices of experts. A longer or more varied one may"
        ));
    }
    let file = args.output.display();
    let chunks = corpus.chunks();
    let length = corpus.chunk_tokens();
    if args.json {
        return output::line(json!({
            "file": file.to_string(), "matrices": matrices.len(), "chunks": chunks, "chunk_tokens": length, "unused_experts": unused,
        }));
    }
    output::line(format_args!(
        "wrote {file}: {} matrices, from {chunks} chunks of {length} tokens",
        matrices.len()
    ))
}
