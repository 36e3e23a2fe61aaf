//! Where a step's time goes, kernel by kernel.

use std::time::Duration;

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
