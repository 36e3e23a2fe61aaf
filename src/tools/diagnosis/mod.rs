//! Checks of a device against the reference.

mod doctor;
#[cfg(test)]
mod real_shapes;
#[cfg(test)]
mod tests;
mod tune;
mod verify;

use std::fmt;

pub use self::doctor::doctor;
pub use self::tune::{Trial, tune};
pub use self::verify::verify;

/// What a check found on one device. It displays in a form that can be pasted into a bug report.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The device, with its driver, features and limits.
    pub device: String,
    /// How many comparisons with the reference it passed.
    pub passed: usize,
    /// What was wrong. Empty for a sound device.
    pub faults: Vec<String>,
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.device)?;
        self.faults.iter().try_for_each(|fault| writeln!(f, "FAILED {fault}"))?;
        write!(f, "{} passed, {} failed", self.passed, self.faults.len())
    }
}
