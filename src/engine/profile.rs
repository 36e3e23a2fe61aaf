//! Where a step's time goes, kernel by kernel.

use std::time::Duration;

use super::{BenchOptions, Engine};
use crate::Result;

/// One run of one kernel.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct KernelRun {
    /// Whether it belongs to the prompt, and not to decoding.
    pub prefill: bool,
    /// The device that ran it.
    pub device: String,
    /// The op, named alike in every layer.
    pub op: String,
    /// The op's layer.
    pub layer: usize,
    /// The variant that ran.
    pub kernel: String,
    /// From the first kernel of the measurement.
    pub start: Duration,
    /// By the device's own clock.
    pub duration: Duration,
    /// The least that it had to read and write.
    pub bytes: u64,
}

impl Engine {
    /// Runs what [`Self::bench`] does, and times every kernel. On a GPU, that keeps kernels from overlapping.
    pub async fn profile(&mut self, options: &BenchOptions) -> Result<Vec<KernelRun>> {
        let mut runs = Some(vec![]);
        let outcome = self.measure(options, &mut runs).await;
        self.runner.stages.runs = None;
        outcome.map(|_| runs.unwrap_or_default())
    }

    /// Each device's name, and the bytes a second that it is measured to read from its memory.
    pub async fn bandwidths(&self) -> Result<Vec<(String, f64)>> {
        let mut bandwidths = vec![];
        for device in self.runner.stages.devices() {
            bandwidths.push((device.name(), device.bandwidth().await?));
        }
        Ok(bandwidths)
    }
}
