//! Runs the target of src/fuzzing.rs that $SCONCE_FUZZ_TARGET names, after writing its seeds to $SCONCE_FUZZ_CORPUS.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use sconce::fuzzing::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let wanted = env::var("SCONCE_FUZZ_TARGET").unwrap_or_default();
    &TARGETS.iter().find(|(name, _)| *name == wanted).expect("start this through fuzz/run").1
});

fn write_seeds() {
    let Some(corpus) = env::var_os("SCONCE_FUZZ_CORPUS").map(PathBuf::from) else { return };
    for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("a writable corpus");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |bytes: &[u8]| {
    (TARGET.run)(bytes);
});
