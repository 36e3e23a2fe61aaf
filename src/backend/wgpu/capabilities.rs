//! What an adapter offers to kernels.

use wgpu::{Adapter, Backend, CooperativeScalarType, DeviceType, Features};

use super::restrictions::{Kernels, Restrictions};

/// WebGPU's default limit, which all kernels without cooperative matrices keep to.
const PORTABLE_WORKGROUP_BYTES: usize = 16 << 10;
/// The product on cooperative matrices needs this much.
const MATRIX_WORKGROUP_BYTES: usize = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Capabilities {
    /// The narrowest subgroup that a kernel can meet; 1 where subgroups are not used.
    pub narrowest: usize,
    /// The widest, likewise.
    pub widest: usize,
    /// Whether it wants a software adapter's kernels, for which workgroup memory is as slow as any other.
    pub is_software: bool,
    /// Whether packed integer dot products are instructions. The race at the first load corrects a wrong guess.
    pub has_integer_units: bool,
    /// Of its square cooperative matrices with f16 factors and f32 sums.
    pub matrix_side: Option<usize>,
    /// Whether shaders/parts/emulated_matrices.wgsl stands in for those.
    pub emulates_matrices: bool,
    pub workgroup_bytes: usize,
}

impl Capabilities {
    /// Those of a real GPU with no optional feature.
    pub const BASELINE: Self = Self {
        narrowest: 1,
        widest: 1,
        is_software: false,
        has_integer_units: false,
        matrix_side: None,
        emulates_matrices: false,
        workgroup_bytes: PORTABLE_WORKGROUP_BYTES,
    };

    pub fn of(adapter: &Adapter, restrictions: &Restrictions) -> Self {
        if restrictions.is_baseline() {
            return Self::BASELINE;
        }
        let (narrowest, widest) = subgroup_widths(adapter).unwrap_or((1, 1));
        #[cfg(test)]
        let (narrowest, widest) = (restrictions.emulated_widths.filter(|_| widest > 1))
            .map_or((narrowest, widest), |widths| (widths.narrowest, widths.widest));
        let workgroup_bytes = adapter.limits().max_compute_workgroup_storage_size as usize;
        let wants_matrices = restrictions.kernels.is_none_or(|kernels| kernels == Kernels::Matrix);
        // The kernels divide a workgroup among two to eight subgroups.
        let suits_matrices = narrowest >= 8
            && widest <= 64.min(2 * narrowest)
            && workgroup_bytes >= MATRIX_WORKGROUP_BYTES
            && adapter.features().contains(Features::SHADER_F16);
        #[cfg(test)]
        let emulated_side = restrictions.emulated_side;
        #[cfg(not(test))]
        let emulated_side = None;
        let matrix_side =
            emulated_side.or_else(|| matrix_side(adapter)).filter(|_| wants_matrices && suits_matrices);
        Self {
            narrowest,
            widest,
            is_software: adapter.get_info().device_type == DeviceType::Cpu && restrictions.kernels.is_none(),
            // wgpu makes them up from shifts where they are missing, and only on Metal is that known to be so.
            has_integer_units: restrictions.kernels == Some(Kernels::Integer)
                || adapter.get_info().backend != Backend::Metal,
            matrix_side,
            emulates_matrices: emulated_side.is_some(),
            workgroup_bytes: matrix_side.map_or(PORTABLE_WORKGROUP_BYTES, |_| workgroup_bytes),
        }
    }

    pub fn features(self) -> Features {
        let mut features = Features::empty();
        features.set(Features::SUBGROUP, self.widest > 1);
        features.set(Features::SHADER_F16, self.matrix_side.is_some());
        features.set(
            Features::EXPERIMENTAL_COOPERATIVE_MATRIX,
            self.matrix_side.is_some() && !self.emulates_matrices,
        );
        features
    }
}

fn subgroup_widths(adapter: &Adapter) -> Option<(usize, usize)> {
    let info = adapter.get_info();
    // wgpu gives every Metal device 4 to 64, but Apple's own GPUs have 32.
    let (narrowest, widest) = match info.backend {
        Backend::Metal if info.name.starts_with("Apple") => (32, 32),
        _ => (info.subgroup_min_size as usize, info.subgroup_max_size as usize),
    };
    let is_usable = narrowest.is_power_of_two() && widest.is_power_of_two() && widest <= 128;
    (is_usable && adapter.features().contains(Features::SUBGROUP)).then_some((narrowest, widest))
}

fn matrix_side(adapter: &Adapter) -> Option<usize> {
    let offered = adapter.cooperative_matrix_properties();
    let has_side = |&side: &usize| {
        offered.iter().any(|matrix| {
            [matrix.m_size, matrix.n_size, matrix.k_size] == [side as u32; 3]
                && matrix.ab_type == CooperativeScalarType::F16
                && matrix.cr_type == CooperativeScalarType::F32
        })
    };
    let is_offered = adapter.features().contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
    [16, 8].into_iter().find(has_side).filter(|_| is_offered)
}
