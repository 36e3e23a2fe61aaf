//! `sconce bench --profile`: a table of kernels, and a trace for Perfetto.

use std::path::Path;

use anyhow::{Context, Result};
use indicatif::HumanBytes;
use sconce::KernelRun;
use serde::Serialize;
use serde_json::{Value, json};

use crate::output;

/// All runs of one op in one phase.
#[derive(Serialize)]
pub struct Row {
    phase: &'static str,
    device: String,
    op: String,
    kernels: Vec<String>,
    dispatches: usize,
    seconds: f64,
    bytes: u64,
    /// Null where the bandwidth could not be measured.
    bandwidth_fraction: Option<f64>,
}

fn phase(run: &KernelRun) -> &'static str {
    if run.prefill { "prefill" } else { "decode" }
}

/// Prefill first, and the slowest first within a phase.
pub fn summarize(runs: &[KernelRun], bandwidths: &[(String, f64)]) -> Vec<Row> {
    let mut sorted: Vec<&KernelRun> = runs.iter().collect();
    sorted.sort_by_key(|run| (run.prefill, &run.device, &run.op, &run.kernel));
    let row = |runs: &[&KernelRun]| {
        let first = runs[0];
        let seconds = runs.iter().map(|run| run.duration.as_secs_f64()).sum::<f64>();
        let bytes = runs.iter().map(|run| run.bytes).sum();
        let bandwidth = bandwidths.iter().find(|(device, _)| *device == first.device);
        Row {
            phase: phase(first),
            device: first.device.clone(),
            op: first.op.clone(),
            kernels: runs.chunk_by(|a, b| a.kernel == b.kernel).map(|same| same[0].kernel.clone()).collect(),
            dispatches: runs.len(),
            seconds,
            bytes,
            bandwidth_fraction: bandwidth.map(|(_, rate)| bytes as f64 / seconds / rate),
        }
    };
    let groups = sorted.chunk_by(|a, b| (a.prefill, &a.device, &a.op) == (b.prefill, &b.device, &b.op));
    let mut rows: Vec<Row> = groups.map(row).collect();
    rows.sort_by(|a, b| b.phase.cmp(a.phase).then(b.seconds.total_cmp(&a.seconds)));
    rows
}

pub fn print(rows: &[Row]) -> Result<()> {
    for rows in rows.chunk_by(|a, b| a.phase == b.phase) {
        let total: f64 = rows.iter().map(|row| row.seconds).sum();
        output::line(format_args!("\n{}: {:.1} ms in kernels", rows[0].phase, 1e3 * total))?;
        output::line("        ms  share   runs       bytes  of bandwidth  op")?;
        for Row { op, dispatches, seconds, bytes, bandwidth_fraction, .. } in rows {
            let fraction =
                bandwidth_fraction.map_or("?".into(), |fraction| format!("{:.0}%", 100.0 * fraction));
            let millis = 1e3 * seconds;
            let share = 100.0 * seconds / total;
            let bytes = HumanBytes(*bytes).to_string();
            output::line(format_args!(
                "{millis:10.2} {share:5.1}% {dispatches:6} {bytes:>11} {fraction:>13}  {op}"
            ))?;
        }
    }
    Ok(())
}

/// In the Trace Event Format, with a track for each device.
pub fn write_trace(runs: &[KernelRun], path: &Path) -> Result<()> {
    let mut devices = Vec::<&str>::new();
    let mut events = Vec::<Value>::new();
    for run in runs {
        let track = devices.iter().position(|&device| *device == run.device).unwrap_or(devices.len());
        if track == devices.len() {
            devices.push(&run.device);
            let args = json!({ "name": run.device });
            events
                .push(json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": track + 1, "args": args }));
        }
        let [ts, dur] = [run.start, run.duration].map(|time| time.as_nanos() as f64 / 1e3);
        events.push(json!({
            "ph": "X", "name": run.op, "cat": phase(run), "pid": 1, "tid": track + 1, "ts": ts, "dur": dur,
            "args": { "layer": run.layer, "kernel": run.kernel, "bytes": run.bytes },
        }));
    }
    std::fs::write(path, json!({ "traceEvents": events }).to_string()).with_context(|| {
        format!("cannot write the trace to {}. Choose another path with --trace", path.display())
    })
}
