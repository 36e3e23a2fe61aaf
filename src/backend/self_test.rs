//! Tests the kernels that a model will use on a GPU before trusting it with them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use super::suite::Miniature;
use super::{Device, cpu};
use crate::graph::{Capacity, Graph};

/// `device` if it passes. Otherwise its baseline if that does, and else the CPU, with one warning.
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
    let Err(fault) = test(&*device, &graph, capacity).await else { return device };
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

async fn test(device: &dyn Device, fused: &Graph, capacity: Capacity) -> Result<(), String> {
    let details = device.details();
    for miniature in &Miniature::all_of(fused, capacity, device) {
        let record = record_of(&details, miniature);
        if record.as_ref().is_some_and(|record| record.exists()) {
            continue;
        }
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

/// The empty file that says that this build passed this case on this adapter and driver.
fn record_of(details: &str, miniature: &Miniature) -> Option<PathBuf> {
    let program = std::env::current_exe().and_then(fs::metadata).ok()?;
    let mut hasher = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), program.len(), program.modified().ok()?, details, format!("{miniature:?}"))
        .hash(&mut hasher);
    Some(dirs::cache_dir()?.join("sconce").join("self-test").join(format!("{:016x}", hasher.finish())))
}
