//! `sconce bench`

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use indicatif::HumanBytes;
use pollster::block_on;
use sconce::{BenchOptions, BenchReport, Chat, Engine, Event, Image, Message, Model, Request};
use serde_json::json;

use super::profile;
use crate::options::{EngineArgs, ModelArgs, SyntheticArgs, open_at};
use crate::{image_file, output};

#[derive(clap::Args)]
#[command(mut_arg("synthetic", |synthetic| synthetic.conflicts_with_all(["lora", "mmproj", "image"])))]
pub struct Args {
    /// Prompt tokens to time; 0 skips prefill
    #[arg(short = 'p', long, value_name = "N", default_value_t = 512)]
    n_prompt: usize,
    /// Tokens to generate; 0 skips decoding
    #[arg(short = 'n', long, value_name = "N", default_value_t = 128)]
    n_gen: usize,
    /// Tokens in the context before either
    #[arg(short = 'd', long, alias = "n-depth", value_name = "N", default_value_t = 0)]
    depth: usize,
    /// Measurements, of which the median is reported
    #[arg(short, long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repetitions: u32,
    /// Sequences that decode together; rates are their total (-np)
    #[arg(long, value_name = "N", default_value_t = 1)]
    parallel: usize,
    /// Also time the first token after this image
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Also time every kernel, and write a trace for Perfetto
    #[arg(long)]
    profile: bool,
    /// Where --profile writes its trace
    #[arg(long, value_name = "FILE", default_value = "sconce-trace.json", requires = "profile")]
    trace: PathBuf,
    /// Write the synthetic model as a GGUF file, and measure nothing
    #[arg(long, value_name = "FILE", requires = "synthetic", conflicts_with_all = ["model", "quant", "profile", "json"])]
    save: Option<PathBuf>,
    /// Skip the self-test and the proof that steps ran, to time the host on a driver that computes nothing
    #[arg(long)]
    unchecked: bool,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    synthetic: SyntheticArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut bench = BenchOptions::default();
    bench.prompt_tokens = args.n_prompt;
    bench.generated_tokens = args.n_gen;
    bench.depth = args.depth;
    let synthetic = args.synthetic.chosen()?;
    if let Some((synthetic, path)) = synthetic.zip(args.save.as_ref()) {
        synthetic.save(path)?;
        output::status(format_args!("wrote {} ({synthetic})", path.display()));
        return Ok(());
    }
    let (started, model) = match &synthetic {
        Some(synthetic) => (Instant::now(), Model::synthetic(synthetic)?),
        None => {
            let options = args.model.options()?;
            let path = args.model.checked_path(&options, false)?;
            (Instant::now(), open_at(&path, options)?)
        }
    };
    let mut options = args.engine.options(&model);
    let image = args.image.as_deref().map(image_file::read).transpose()?;
    let image_tokens = match &image {
        Some(image) => question(&model, image, 0)?.prompt_tokens().len(),
        None => 0,
    };
    options.context = options.context.or(Some(bench.context().max(image_tokens + 1)));
    options.sequences = args.parallel;
    options.unchecked = args.unchecked;
    let mut engine = block_on(Engine::new(&model, &options))?;
    let load_seconds = started.elapsed().as_secs_f64();
    if !args.json {
        let subject =
            synthetic.map_or_else(|| args.model.describe(&model), |synthetic| synthetic.to_string());
        output::status(format_args!("{subject} on {}", engine.device()));
    }

    block_on(engine.bench(&bench.warm_up()))?;
    let reports =
        (0..args.repetitions).map(|_| block_on(engine.bench(&bench))).collect::<Result<Vec<_>, _>>()?;
    let rounds = image.iter().flat_map(|image| (1..=args.repetitions).map(move |round| (image, round)));
    let waits =
        rounds.map(|(image, round)| first_token(&model, &mut engine, image, round)).collect::<Result<_>>()?;
    let image_seconds = image.is_some().then(|| middle(waits));
    let median = |figure: fn(&BenchReport) -> f64| middle(reports.iter().map(figure).collect());
    let prefill = median(|report| report.prefill_rate);
    let decode = median(|report| report.decode_rate);
    let dispatches = median(|report| report.dispatches);
    let host_micros = median(|report| report.host_time.as_secs_f64() * 1e6);
    // Before bandwidth is measured, which takes memory of its own.
    let peak = peak_resident_bytes();
    let bandwidths = block_on(engine.bandwidths())
        .inspect_err(|error| output::note(format_args!("bandwidth was not measured: {error}")))
        .ok();
    let fraction =
        bandwidths.as_ref().map(|rates| decode / args.parallel as f64 / engine.bandwidth_limit(rates));
    let mut kernels = None;
    if args.profile {
        let runs = block_on(engine.profile(&bench))?;
        profile::write_trace(&runs, &args.trace)?;
        output::status(format_args!("wrote {}, which https://ui.perfetto.dev opens", args.trace.display()));
        kernels = Some(profile::summarize(&runs, &bandwidths.unwrap_or_default()));
    }

    if args.json {
        return output::line(json!({
            "prefill_tok_s": prefill,
            "decode_tok_s": decode,
            "image_s": image_seconds,
            "load_s": load_seconds,
            "dispatches_per_token": dispatches,
            "submissions_per_token": median(|report| report.submissions),
            "allocations_per_token": median(|report| report.allocations),
            "host_us_per_token": host_micros,
            "network_bytes_per_token": median(|report| report.network_bytes),
            "peak_host_bytes": peak,
            "device_bytes": reports[0].device_bytes,
            "bandwidth_fraction": fraction,
            "device": engine.device(),
            "kernels": kernels,
        }));
    }
    if args.n_prompt > 0 {
        output::line(format_args!("prefill  {prefill:.1} tok/s ({} tokens)", args.n_prompt))?;
    }
    if args.n_gen > 0 {
        let share = fraction
            .map_or(String::new(), |fraction| format!(", {:.0}% of measured bandwidth", 100.0 * fraction));
        output::line(format_args!("decode   {decode:.1} tok/s ({} tokens){share}", args.n_gen))?;
        output::line(format_args!("a step   {dispatches:.0} dispatches, {host_micros:.0} µs on the host"))?;
    }
    if let Some(seconds) = image_seconds {
        output::line(format_args!("image    {seconds:.2} s to the first token ({image_tokens} tokens)"))?;
    }
    let peak = peak.map_or(String::new(), |peak| format!(", {} at most in this process", HumanBytes(peak)));
    output::line(format_args!("memory   {} on the device{peak}", HumanBytes(reports[0].device_bytes)))?;
    output::line(format_args!("load     {load_seconds:.2} s"))?;
    profile::print(&kernels.unwrap_or_default())
}

fn middle(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

/// Each round has a cache scope of its own, so that it reuses nothing.
fn question(model: &Model, image: &Image, round: u32) -> Result<Request> {
    let mut chat = Chat::new(vec![Message::user("Describe the picture.").with_image(image.clone())]);
    chat.cache_scope = round.into();
    let mut request = Request::chat(model, &chat)?;
    request.max_tokens = Some(1);
    Ok(request)
}

/// In seconds, from decoding the file on.
fn first_token(model: &Model, engine: &mut Engine, image: &Image, round: u32) -> Result<f64> {
    let started = Instant::now();
    engine.submit(question(model, image, round)?)?;
    while !engine.is_idle() {
        for event in block_on(engine.step())? {
            if let Event::Failed { error, .. } = event {
                return Err(error.into());
            }
        }
    }
    Ok(started.elapsed().as_secs_f64())
}

/// Known on Linux only.
fn peak_resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
