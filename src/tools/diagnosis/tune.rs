//! Measures the candidates for each product kernel on an adapter, and keeps the fastest that are right.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use web_time::Instant;

use crate::backend::suite::{Case, Workload};
use crate::backend::wgpu::{Gpu, Restrictions, Tuning, Variant, Work};
use crate::backend::{Device, DeviceChoice};
use crate::error::{Result, error};

/// A candidate must take less than this share of the best time so far, so that noise alone changes nothing.
const MARGIN: f64 = 0.95;
/// Long enough to dwarf the wait for a read-back.
const SAMPLE: Duration = Duration::from_millis(40);
const PRODUCTS: [Work; 5] = [Work::OneToken, Work::FewTokens, Work::ShortPrompt, Work::Prompt, Work::Experts];

/// One kernel that [`tune`] considered. It displays as a line of a table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Trial {
    /// The kind of product.
    pub work: &'static str,
    /// The kernel, with its tile.
    pub kernel: String,
    /// Its time for the workload, or why it has none.
    pub time: std::result::Result<Duration, String>,
    /// Whether it is the choice for its kind of product.
    pub chosen: bool,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<14}{:<30}", self.work, self.kernel)?;
        match &self.time {
            Ok(time) => write!(f, "{:9.3} ms", time.as_secs_f64() * 1e3)?,
            Err(reason) => f.write_str(reason)?,
        }
        f.write_str(if self.chosen { "  chosen" } else { "" })
    }
}

/// Chooses a GPU's product kernels by measuring them, and gives the file from which later loads take the choice.
///
/// Candidates that `budget` leaves no time for are left out. `report` hears of each one.
pub async fn tune(choice: DeviceChoice, budget: Duration, mut report: impl FnMut(Trial)) -> Result<PathBuf> {
    let rank = match choice {
        DeviceChoice::Auto => 0,
        DeviceChoice::Gpu(rank) => rank,
        _ => {
            return Err(error!(
                InvalidRequest[Wgpu],
                "only a GPU under wgpu has kernels to tune. Choose one"
            ));
        }
    };
    let gpu = Gpu::open(rank, Restrictions::default()).await?;
    let started = Instant::now();
    let mut tuning = gpu.defaults();
    for (done, work) in PRODUCTS.into_iter().enumerate() {
        let share = budget.saturating_sub(started.elapsed()) / (PRODUCTS.len() - done) as u32;
        let (best, trials) = contest(&gpu, work, share).await;
        trials.into_iter().for_each(&mut report);
        let best = best.ok_or_else(|| {
            error!(
                Device[Cpu],
                "no kernel ran correctly on {}. Update its driver, or use the CPU",
                gpu.name()
            )
        })?;
        tuning = tuning.with(work, best);
    }
    gpu.remember(tuning.with_attention_to_match())
}

/// The weights outgrow a GPU's cache, as a model's do.
fn workload(work: Work, software: bool) -> (&'static str, Workload) {
    let (rows, columns, prompt) = if software { (512, 1024, 128) } else { (14336, 4096, 256) };
    let dense = |tokens| Workload { rows, columns, tokens, experts: None };
    match work {
        Work::OneToken => ("1 token", dense(1)),
        Work::FewTokens => ("4 tokens", dense(4)),
        Work::ShortPrompt => ("short prompt", dense(32)),
        Work::Attention => unreachable!("attention follows the products"),
        Work::Prompt => ("prompt", dense(prompt)),
        Work::Experts => {
            let count = prompt / 8;
            ("experts", Workload { rows: rows / count, experts: Some(count), ..dense(prompt) })
        }
    }
}

/// The winner, unless all failed. The default goes first, and whatever the budget, one sound kernel is timed.
pub(super) async fn contest(gpu: &Gpu, work: Work, budget: Duration) -> (Option<Variant>, Vec<Trial>) {
    let started = Instant::now();
    let defaults = gpu.defaults();
    let (name, timed) = workload(work, gpu.is_software());
    // Just over a tile each way. The columns stay, as they decide the kernel's variant.
    let checked =
        Workload { rows: 131, tokens: timed.tokens.min(129), experts: timed.experts.map(|_| 5), ..timed };
    let checked = checked.case();
    let timed = timed.case();
    let mut candidates = gpu.candidates(work);
    let default = candidates.iter().position(|&variant| variant == defaults.of(work));
    candidates.rotate_left(default.unwrap_or(0));
    let mut best = None::<(usize, Duration)>;
    let mut trials = vec![];
    for (index, &variant) in candidates.iter().enumerate() {
        let time = if best.is_some() && started.elapsed() >= budget {
            Err("no time was left".into())
        } else {
            try_out(gpu, defaults.with(work, variant), &checked, &timed)
                .await
                .map_err(|fault| format!("FAILED {fault}"))
        };
        if let Ok(time) = time
            && best.is_none_or(|(_, best)| time < best.mul_f64(MARGIN))
        {
            best = Some((index, time));
        }
        trials.push(Trial { work: name, kernel: variant.to_string(), time, chosen: false });
    }
    let winner = best.map(|(index, _)| index).inspect(|&index| trials[index].chosen = true);
    (winner.map(|index| candidates[index]), trials)
}

async fn try_out(gpu: &Gpu, tuning: Tuning, checked: &Case, timed: &Case) -> Result<Duration> {
    let gpu = gpu.with_tuning(tuning).await?;
    checked.check(&gpu).await.map_err(|fault| error!(Device, "{fault}"))?;
    timed.time(&gpu, SAMPLE).await
}
