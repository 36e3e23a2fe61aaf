//! A short race at an adapter's first load, which keeps a simpler kernel where that is faster.
//!
//! Adapters may offer units that they only emulate. The race checks no results: the self-test follows it.

use std::time::Duration;

use web_time::Instant;

use super::{Gpu, Tuning, Variant, Work};
use crate::Result;
use crate::backend::suite::{Case, Workload};

const BUDGET: Duration = Duration::from_secs(2);
/// A simpler variant must take less than this share of the time, so that noise alone changes nothing.
const MARGIN: f64 = 0.9;
const SAMPLE: Duration = Duration::from_millis(8);

/// Each heat's work, its tokens, and the kinds of work that take the same rung as its winner.
const HEATS: [(Work, usize, &[Work]); 3] = [
    (Work::OneToken, 1, &[]),
    (Work::Prompt, 256, &[Work::ShortPrompt, Work::Experts]),
    (Work::FewTokens, 4, &[]),
];

/// `None` if nothing could be timed.
pub(super) async fn race(gpu: &Gpu) -> Option<Tuning> {
    let started = Instant::now();
    let mut workload: Option<(usize, Case)> = None;
    let time = async |tuning: Tuning, tokens: usize| {
        workload.take_if(|(own, _)| *own != tokens);
        let (_, case) = workload.get_or_insert_with(|| {
            (tokens, Workload { rows: 4096, columns: 4096, tokens, experts: None }.case())
        });
        case.time(&gpu.with_tuning(tuning).await?, SAMPLE).await
    };
    run_heats(gpu.tuning, || started.elapsed(), time).await
}

async fn run_heats(
    defaults: Tuning,
    elapsed: impl Fn() -> Duration,
    mut time: impl AsyncFnMut(Tuning, usize) -> Result<Duration>,
) -> Option<Tuning> {
    let mut chosen = None;
    let mut longest_trial = Duration::ZERO;
    for (work, tokens, followers) in HEATS {
        let mut best: Option<(usize, Variant, Duration)> = None;
        for (rung, variant) in work.ladder(defaults.capabilities).into_iter().enumerate() {
            // Compiling cannot be interrupted, so a trial starts only if one well beyond the longest so far would fit.
            let started = elapsed();
            if started + 2 * longest_trial > BUDGET {
                break;
            }
            let outcome = time(defaults.with(work, variant), tokens).await;
            longest_trial = longest_trial.max(elapsed() - started);
            tracing::info!("racing {variant}: {outcome:?}");
            if let Ok(time) = outcome
                && best.is_none_or(|(.., best)| time < best.mul_f64(MARGIN))
            {
                best = Some((rung, variant, time));
            }
        }
        if let Some((rung, variant, _)) = best {
            let follow =
                |tuning: Tuning, &work: &Work| tuning.with(work, work.ladder(tuning.capabilities)[rung]);
            chosen = Some(followers.iter().fold(chosen.unwrap_or(defaults).with(work, variant), follow));
        }
    }
    chosen.map(Tuning::with_attention_to_match)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::super::capabilities::Capabilities;
    use super::*;
    use crate::error::error;

    fn defaults() -> Tuning {
        let capabilities = Capabilities {
            narrowest: 32,
            widest: 32,
            has_integer_units: true,
            matrix_side: Some(16),
            ..Capabilities::BASELINE
        };
        Tuning::defaults(capabilities, None)
    }

    /// The outcome and the time taken, where each trial takes `trial` and a variant runs in `microseconds`.
    fn planted(trial: u64, microseconds: fn(Variant) -> Option<u64>) -> (Option<Tuning>, Duration) {
        let clock = Cell::new(Duration::ZERO);
        let time = async |tuning: Tuning, tokens| {
            clock.set(clock.get() + Duration::from_millis(trial));
            let (work, ..) = HEATS.into_iter().find(|heat| heat.1 == tokens).unwrap();
            microseconds(tuning.of(work)).map(Duration::from_micros).ok_or_else(|| error!(Device, "planted"))
        };
        (pollster::block_on(run_heats(defaults(), || clock.get(), time)), clock.get())
    }

    #[test]
    fn a_near_tie_keeps_the_defaults() {
        let (chosen, _) = planted(1, |variant| {
            Some(if variant.uses_matrices() || variant.uses_integers() { 100 } else { 95 })
        });
        assert_eq!(chosen, Some(defaults()));
    }

    #[test]
    fn slow_or_failing_matrices_give_way_to_integers() {
        let slow: fn(Variant) -> _ = |variant| Some(if variant.uses_matrices() { 300 } else { 100 });
        for microseconds in [slow, |variant| (!variant.uses_matrices()).then_some(100)] {
            let chosen = planted(1, microseconds).0.unwrap();
            assert!(!chosen.uses(Variant::uses_matrices), "{chosen}");
            assert!(Work::ALL[..5].iter().all(|&work| chosen.of(work).uses_integers()), "{chosen}");
        }
    }

    #[test]
    fn slow_compiling_ends_the_race_in_time() {
        for trial in [150, 400, 900, 1900] {
            let (chosen, taken) = planted(trial, |_| Some(100));
            assert!(chosen == Some(defaults()) && taken <= BUDGET, "{taken:?}");
        }
    }

    #[test]
    fn a_device_that_runs_nothing_leaves_no_choice() {
        assert_eq!(planted(1, |_| None).0, None);
    }
}
