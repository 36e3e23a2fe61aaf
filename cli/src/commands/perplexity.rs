//! `sconce perplexity`

use std::path::PathBuf;

use anyhow::Result;
use pollster::block_on;
use sconce::{Baseline, Corpus, Perplexity};
use serde_json::json;

use crate::job::Job;
use crate::options::{CorpusArgs, EngineArgs, ModelArgs, open_other};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Also run this model, and report how far the predictions are from its
    #[arg(long, alias = "base-model", value_name = "MODEL", conflicts_with = "kl_divergence_base")]
    base: Option<String>,
    /// Store the predictions in this file, as llama-perplexity does; or with --kl-divergence, read them from it
    #[arg(long, alias = "save-all-logits", value_name = "FILE")]
    kl_divergence_base: Option<PathBuf>,
    /// Compare with the predictions in --kl-divergence-base, on the text that is stored there
    #[arg(long, requires = "kl_divergence_base")]
    kl_divergence: bool,
    /// Print the figures as JSON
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
    let model = args.model.open(args.corpus.file.is_some())?;
    let options = args.engine.options(&model);
    let base = args.base.as_deref().map(open_other).transpose()?;
    let baseline = match (&base, &args.kl_divergence_base) {
        (Some(base), _) => Baseline::Model(base),
        (_, Some(file)) if args.kl_divergence => Baseline::Recorded(file),
        (_, Some(file)) => Baseline::Record(file),
        _ => Baseline::None,
    };
    let corpus = match baseline {
        Baseline::Recorded(file) => args.corpus.cut(Corpus::recorded(file)?),
        _ => args.corpus.read(&model, &options)?,
    };
    let found = Job::start()?.run("scoring", |progress| {
        block_on(Perplexity::measure(&model, &options, &corpus, baseline, progress))
    })?;

    let divergence = found.divergence.as_ref();
    if args.json {
        return output::line(json!({
            "perplexity": found.value,
            "perplexity_error": found.uncertainty,
            "tokens": found.tokens,
            "chunks": corpus.chunks(),
            "base_perplexity": divergence.map(|it| it.base_perplexity),
            "kl_divergence": divergence.map(|it| it.mean),
            "kl_divergence_error": divergence.map(|it| it.uncertainty),
            "kl_divergence_99": divergence.map(|it| it.percentile_99),
            "top_token_agreement": divergence.map(|it| it.top_agreement),
            "device": found.device,
        }));
    }
    let subject = args.model.describe(&model);
    let chunks = corpus.chunks();
    let length = corpus.chunk_tokens();
    output::status(format_args!(
        "{subject} on {}: {} tokens scored, in {chunks} chunks of {length}",
        found.device, found.tokens
    ));
    output::line(format_args!("perplexity       {:.4} ± {:.4}", found.value, found.uncertainty))?;
    let Some(it) = divergence else { return Ok(()) };
    output::line(format_args!("base perplexity  {:.4}", it.base_perplexity))?;
    output::line(format_args!(
        "KL divergence    {:.6} ± {:.6}; 99% are under {:.4}",
        it.mean, it.uncertainty, it.percentile_99
    ))?;
    output::line(format_args!("same top token   {:.2}%", 100.0 * it.top_agreement))
}
