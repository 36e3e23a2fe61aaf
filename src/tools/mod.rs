//! What measures and checks models and devices, on top of the engine.

mod bench;
mod diagnosis;
#[cfg(not(target_family = "wasm"))]
mod evaluation;

pub use self::bench::{BenchOptions, BenchReport};
pub use self::diagnosis::{Diagnosis, Trial, doctor, tune, verify};
#[cfg(not(target_family = "wasm"))]
pub use self::evaluation::{Baseline, Calibration, Corpus, Divergence, Perplexity};
