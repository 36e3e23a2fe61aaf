//! Consent to wgpu's experimental features.
//!
//! Safety: wgpu does not promise that these are free of undefined behaviour. The only one in use is cooperative
//! matrices, by one shader of our own, whose loads and stores stay within its workgroup arrays for any input.
//! A device gets it only after `sconce tune` has checked that shader on the same adapter and driver, or to do so.
#![allow(unsafe_code)]

use wgpu::{ExperimentalFeatures, Features};

pub(super) fn consent(features: Features) -> ExperimentalFeatures {
    if !features.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX) {
        return ExperimentalFeatures::disabled();
    }
    // SAFETY: see the top of this file.
    unsafe { ExperimentalFeatures::enabled() }
}
