//! The vector layer alone. `.ci/run arm` runs its tests under emulation.
#![allow(dead_code, unused_imports, reason = "the kernels that use it are not here")]

#[path = "../../src/simd/mod.rs"]
mod simd;
