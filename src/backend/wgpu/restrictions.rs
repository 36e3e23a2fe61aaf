//! Ways to open an adapter other than at its best.

use crate::error::{Result, error};

/// The most that kernels may use. Each also gives a software adapter the tiles of a real GPU.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kernels {
    /// No optional feature, and every index checked.
    Baseline,
    /// f32 throughout, and inputs read straight from their buffer.
    Float,
    /// Integer dot products.
    Integer,
    /// Cooperative matrices.
    Matrix,
}

impl Kernels {
    pub(super) fn from_environment() -> Result<Option<Self>> {
        let Some(name) = std::env::var_os("SCONCE_KERNELS").filter(|name| !name.is_empty()) else {
            return Ok(None);
        };
        match name.to_ascii_lowercase().to_str() {
            Some("baseline") => Ok(Some(Self::Baseline)),
            Some("float") => Ok(Some(Self::Float)),
            Some("integer") => Ok(Some(Self::Integer)),
            Some("matrix") => Ok(Some(Self::Matrix)),
            _ => Err(error!(
                InvalidRequest,
                "SCONCE_KERNELS is {name:?}. Set it to matrix, integer, float or baseline, or unset it"
            )),
        }
    }
}

/// Holds an adapter to less than it can do, as a weaker one would be.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Restrictions {
    /// Use these, whatever was measured.
    pub kernels: Option<Kernels>,
    pub binding_limit: Option<u64>,
    /// A piece of WGSL, and the fault that replaces it.
    #[cfg(test)]
    pub planted: Option<(&'static str, &'static str)>,
    /// See [`super::hostile`].
    #[cfg(test)]
    pub hostile: bool,
    /// Whether to keep wgpu's checks on every index, whatever the kernels.
    #[cfg(test)]
    pub checked: Option<bool>,
    /// Emulate cooperative matrices of this side.
    #[cfg(test)]
    pub emulated_side: Option<usize>,
    /// Emulate these subgroups.
    #[cfg(test)]
    pub emulated_widths: Option<super::wide_subgroups::Widths>,
}

impl Restrictions {
    #[cfg(test)]
    pub fn to(kernels: Kernels) -> Self {
        Self { kernels: Some(kernels), ..Self::default() }
    }

    pub(super) fn is_baseline(&self) -> bool {
        self.kernels == Some(Kernels::Baseline)
    }

    pub(super) fn checks_indices(&self) -> bool {
        #[cfg(test)]
        if let Some(checked) = self.checked {
            return checked;
        }
        self.is_baseline()
    }
}
