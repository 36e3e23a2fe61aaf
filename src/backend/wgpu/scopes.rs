//! Catches a browser's errors in order.
//!
//! A browser reports an uncaptured error whenever it likes, while the read-back of work that never ran succeeds,
//! with zeros. Natively errors come at once, and there are no scopes.

use std::cell::RefCell;

use wgpu::{Device, ErrorFilter, ErrorScopeGuard};

const FILTERS: &[ErrorFilter] = match cfg!(target_family = "wasm") {
    true => &[ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory],
    false => &[],
};

/// Innermost first, which is the order that they must end in.
pub(super) struct Scopes(RefCell<Vec<ErrorScopeGuard>>);

fn open(device: &Device) -> Vec<ErrorScopeGuard> {
    let mut scopes: Vec<_> = FILTERS.iter().map(|&filter| device.push_error_scope(filter)).collect();
    scopes.reverse();
    scopes
}

impl Scopes {
    pub fn new(device: &Device) -> Self {
        Self(open(device).into())
    }

    /// The most telling error since the last call: a lack of memory makes later calls invalid.
    pub async fn error(&self, device: &Device) -> Option<wgpu::Error> {
        let ended: Vec<_> = self.0.take().into_iter().map(ErrorScopeGuard::pop).collect();
        self.0.replace(open(device));
        let mut first = None;
        for error in ended {
            first = first.or(error.await);
        }
        first
    }
}
