//! Long jobs that write files: a progress bar, and signals that let them clean up.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sconce::Progress;
use signal_hook::{consts, flag};

const BAR: &str = "{msg} {wide_bar} {percent:>3}%, {eta} left";

pub struct Job {
    is_interrupted: Arc<AtomicBool>,
}

impl Job {
    /// From here on, Ctrl-C stops the job at its next report, and a second one stops the process.
    pub fn start() -> Result<Self> {
        let is_interrupted = Arc::new(AtomicBool::new(false));
        flag::register_conditional_shutdown(consts::SIGINT, 1, is_interrupted.clone())?;
        for signal in [consts::SIGINT, consts::SIGTERM] {
            flag::register(signal, is_interrupted.clone())?;
        }
        // A write beyond `ulimit -f` then fails like one to a full disk, instead of ending the process.
        #[cfg(unix)]
        flag::register(consts::SIGXFSZ, Arc::default())?;
        Ok(Self { is_interrupted })
    }

    /// The bar draws itself only on a terminal, and goes when `work` is done.
    pub fn run<T>(
        &self,
        label: &'static str,
        work: impl FnOnce(Progress<'_>) -> sconce::Result<T>,
    ) -> Result<T> {
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template(BAR)?)
            .with_message(label)
            .with_finish(ProgressFinish::AndClear);
        Ok(work(&|done, total| {
            if bar.length().is_none() {
                bar.set_length(total);
                bar.reset_eta();
            }
            bar.set_position(done.max(bar.position()));
            if self.is_interrupted.load(Ordering::Relaxed) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?)
    }
}
