//! How long jobs tell their caller where they are.

use std::ops::ControlFlow;

use crate::error::{Result, ensure};

/// Is told the work that is done and the whole of it, perhaps from several threads. Breaking stops the job with
/// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
pub type Progress<'a> = &'a (dyn Fn(u64, u64) -> ControlFlow<()> + Sync);

pub(crate) fn report(progress: Progress<'_>, done: u64, total: u64) -> Result<()> {
    ensure!(progress(done, total).is_continue(), Cancelled, "interrupted. No file was written or changed");
    Ok(())
}
