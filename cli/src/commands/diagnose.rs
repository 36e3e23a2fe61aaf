//! `sconce verify` and `sconce doctor`

use anyhow::{Result, ensure};
use pollster::block_on;
use sconce::{DeviceChoice, Diagnosis, Model};
use serde_json::{Value, json};

use crate::options::{EngineArgs, ModelArgs, SyntheticArgs};
use crate::output;

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// Tokens of context before the ones that are checked
    #[arg(short, long, value_name = "N", default_value_t = 160)]
    depth: usize,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    synthetic: SyntheticArgs,
    #[command(flatten)]
    engine: EngineArgs,
}

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// cpu, gpu or gpu:N; auto tests them all
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn build() -> String {
    format!("sconce {} on {} {}", env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH)
}

fn to_json(diagnosis: &Diagnosis) -> Value {
    json!({ "device": diagnosis.device, "passed": diagnosis.passed, "faults": diagnosis.faults })
}

pub fn verify(args: VerifyArgs) -> Result<()> {
    let synthetic = args.synthetic.chosen()?;
    let model = match &synthetic {
        Some(synthetic) => Model::synthetic(synthetic)?,
        None => args.model.open(false)?,
    };
    let diagnosis = block_on(sconce::verify(&model, &args.engine.options(&model), args.depth))?;
    let subject = synthetic.map_or_else(|| args.model.describe(&model), |synthetic| synthetic.to_string());
    if args.json {
        output::line(
            json!({ "build": build(), "model": subject, "depth": args.depth, "devices": [to_json(&diagnosis)] }),
        )?;
    } else {
        output::line(format_args!("{}\n{subject}, at depth {}\n{diagnosis}", build(), args.depth))?;
    }
    ensure!(
        diagnosis.faults.is_empty(),
        "an op is wrong. Paste the report into a bug report, and try another --device"
    );
    Ok(())
}

pub fn doctor(args: DoctorArgs) -> Result<()> {
    let mut printed = if args.json { Ok(()) } else { output::line(build()) };
    let mut all = vec![];
    block_on(sconce::doctor(args.device, |diagnosis| {
        if !args.json && printed.is_ok() {
            printed = output::line(format_args!("\n{diagnosis}"));
        }
        all.push(diagnosis);
    }))?;
    printed?;
    if args.json {
        output::line(json!({ "build": build(), "devices": all.iter().map(to_json).collect::<Vec<_>>() }))?;
    }
    ensure!(
        all.iter().all(|diagnosis| diagnosis.faults.is_empty()),
        "a kernel is wrong. Update that device's driver, or paste the report into a bug report"
    );
    Ok(())
}
