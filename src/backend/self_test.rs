//! Tests the kernels that a model will use on a GPU before trusting it with them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use super::pause::pause;
use super::suite::{Fault, Miniature};
use super::{Device, cpu};
use crate::graph::{Capacity, Graph};

/// `device` if it passes. Otherwise, with one warning, the first of these that does: the same with simpler variants
/// of just the kernels that failed, its baseline, and the CPU.
pub(crate) async fn proven(
    device: Box<dyn Device>,
    graph: &Graph,
    capacity: Capacity,
    threads: Option<usize>,
) -> Box<dyn Device> {
    if !device.is_gpu() {
        return device;
    }
    let graph = graph.clone().fused();
    let mut device = device.raced().await.ok().flatten().unwrap_or(device);
    let Err(fault) = test(&*device, &graph, capacity).await else { return device };
    let mut faulty = fault.kernels.clone();
    while let Ok(Some(simpler)) = device.without(&faulty).await {
        device = simpler;
        let Err(next) = test(&*device, &graph, capacity).await else {
            tracing::warn!(
                "a kernel failed its self-test, so a simpler one takes its place. Update the driver, or report this: {fault}"
            );
            return device;
        };
        faulty = next.kernels;
    }
    let replacement = match device.baseline().await {
        Ok(baseline) if test(&*baseline, &graph, capacity).await.is_ok() => baseline,
        _ => cpu::open(threads),
    };
    let kernels = if replacement.is_gpu() { replacement.name() } else { "the CPU".into() };
    tracing::warn!(
        "a kernel failed its self-test, so the model runs on {kernels}. Update the driver, or report this: {fault}"
    );
    replacement
}

/// Like [`proven`], but the CPU is tested too. Nothing can stand in for it, so its failure is an error.
#[cfg(feature = "cluster")]
pub(crate) async fn proven_anywhere(
    device: Box<dyn Device>,
    graph: &Graph,
    capacity: Capacity,
    threads: Option<usize>,
) -> crate::Result<Box<dyn Device>> {
    let device = proven(device, graph, capacity, threads).await;
    if !device.is_gpu() {
        let outcome = test(&*device, &graph.clone().fused(), capacity).await;
        outcome.map_err(|fault| {
            crate::error::error!(
                Device,
                "a kernel failed its self-test. Leave this worker out, and report this: {fault}"
            )
        })?;
    }
    Ok(device)
}

async fn test(device: &dyn Device, fused: &Graph, capacity: Capacity) -> Result<(), Fault> {
    let details = device.details();
    let version = device.kernels_version().or_else(build);
    for miniature in &Miniature::all_of(fused, capacity, device) {
        let record = version.and_then(|version| record_of(version, &details, miniature));
        if record.as_ref().is_some_and(|record| record.exists()) {
            continue;
        }
        pause().await;
        tracing::debug!("self-testing {miniature:?}");
        miniature.case().check(device).await?;
        // Without a writable cache the test merely runs again next time.
        if let Some(record) = record {
            let _ = record.parent().map(fs::create_dir_all);
            let _ = fs::write(record, "");
        }
    }
    Ok(())
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn build() -> Option<u64> {
    let program = std::env::current_exe().and_then(fs::metadata).ok()?;
    Some(hash_of((program.len(), program.modified().ok()?)))
}

/// The empty file that says that this version of the kernels passed this case on this adapter and driver.
fn record_of(version: u64, details: &str, miniature: &Miniature) -> Option<PathBuf> {
    let name = hash_of((env!("CARGO_PKG_VERSION"), version, details, format!("{miniature:?}")));
    Some(dirs::cache_dir()?.join("sconce").join("self-test").join(format!("{name:016x}")))
}
