//! Consent to wgpu's experimental features.
//!
//! Safety: wgpu does not promise that these are free of undefined behaviour. The only one in use is cooperative
//! matrices, through shaders/parts/matrices.wgsl. Its loads and stores are made by whole subgroups, at offsets in
//! workgroup arrays that follow from constants and the subgroup's number alone, and so from no input.
#![allow(unsafe_code)]

use wgpu::{ExperimentalFeatures, Features};

pub(super) fn consent(features: Features) -> ExperimentalFeatures {
    if !features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX) {
        return ExperimentalFeatures::disabled();
    }
    // SAFETY: see the top of this file.
    unsafe { ExperimentalFeatures::enabled() }
}
