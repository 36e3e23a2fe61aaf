//! `sconce worker`

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use sconce::{DeviceChoice, ModelOptions, Worker, WorkerOptions};

use crate::hub::{self, Check};
use crate::options::{byte_count, cluster_key, thread_count};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on. Beyond loopback, $SCONCE_CLUSTER_KEY must hold the cluster's secret
    #[arg(short = 'H', long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes a free one
    #[arg(short, long, default_value_t = 50052)]
    port: u16,
    /// Let `--rpc auto` find it on the local network
    #[arg(long)]
    discoverable: bool,
    /// auto, cpu, gpu, gpu:N, cuda or cuda:N, or a name of llama.cpp's such as Vulkan0
    #[arg(short, long, default_value = "auto")]
    device: DeviceChoice,
    /// CPU threads [default: one for each core]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    threads: Option<i64>,
    /// The most memory to offer, such as 6G [default: what is free]
    #[arg(long, alias = "gpu-memory", value_name = "SIZE", value_parser = byte_count)]
    memory: Option<u64>,
    /// A local copy of a model, whose tensors then need not be sent; may be repeated
    #[arg(short, long)]
    model: Vec<String>,
    /// Where tensors that were sent are kept [default: sconce/worker in the user's cache folder]
    #[arg(long, value_name = "FOLDER")]
    cache: Option<PathBuf>,
    /// Has no effect: tensors are always kept. For rpc-server's command lines
    #[arg(short = 'c', long = "keep-tensors")]
    _keep_tensors: bool,
    /// How long one op may take before the device counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    patience: u32,
}

pub fn run(args: Args) -> Result<()> {
    let mut options = WorkerOptions::default();
    options.host = args.host;
    options.port = args.port;
    options.key = cluster_key();
    options.discoverable = args.discoverable;
    options.device = args.device;
    options.threads = thread_count(args.threads);
    options.memory = args.memory;
    let check = Check { options: &ModelOptions::default(), needs_tokenizer: false };
    options.models =
        args.model.iter().map(|name| hub::resolve_checked(name, check)).collect::<Result<_>>()?;
    options.cache = args.cache;
    options.patience = Duration::from_secs(args.patience.into());
    let protection = if options.key.is_some() { "with TLS" } else { "without a key" };
    let worker = Worker::start(options)?;

    let (stop, stopped) = mpsc::channel();
    ctrlc::set_handler(move || _ = stop.send(()))?;
    // As a container's first process, it would otherwise ignore the signal.
    signal_hook::flag::register_conditional_shutdown(
        signal_hook::consts::SIGTERM,
        0,
        std::sync::Arc::new(true.into()),
    )?;
    output::status(format_args!("listening on {} {protection}, on {}", worker.address(), worker.device()));
    Ok(stopped.recv()?)
}
