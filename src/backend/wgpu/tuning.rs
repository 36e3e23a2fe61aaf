//! Tile sizes, chosen for each adapter.

/// The shape of mat_vec.wgsl's work.
#[derive(Debug, Clone, Copy)]
pub(super) struct VectorTile {
    pub rows: usize,
    pub tokens: usize,
}

/// The shape of mat_tiled.wgsl's work, as rows and tokens.
#[derive(Debug, Clone, Copy)]
pub(super) struct MatrixTile {
    pub workgroup: [usize; 2],
    pub invocation: [usize; 2],
}

#[derive(Debug, Clone, Copy)]
pub(super) enum PromptTile {
    Matrix(MatrixTile),
    Vector(VectorTile),
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Tuning {
    /// The narrowest subgroup that a kernel can meet; 1 where subgroups are not used.
    pub subgroup: usize,
    /// Invocations in a workgroup of mat_vec.wgsl: always whole subgroups.
    pub workgroup: usize,
    /// The most invocations that share a row.
    pub lanes: usize,
    /// The most queries that share a workgroup of attention.wgsl, in fours: 1 or 2.
    pub query_quads: usize,
    pub one_token: VectorTile,
    pub few_tokens: VectorTile,
    pub many_tokens: PromptTile,
}

impl Tuning {
    pub fn new(info: &wgpu::AdapterInfo, features: wgpu::Features, hardware_tiles: bool) -> Self {
        let widths = (info.subgroup_min_size as usize, info.subgroup_max_size as usize);
        let subgroups = features.contains(wgpu::Features::SUBGROUP).then_some(widths);
        Self::with(info.device_type == wgpu::DeviceType::Cpu && !hardware_tiles, subgroups)
    }

    /// `subgroups` is their least and their greatest width.
    pub fn with(software: bool, subgroups: Option<(usize, usize)>) -> Self {
        let usable = |&(least, most): &(usize, usize)| {
            least.is_power_of_two() && most.is_power_of_two() && most <= 128
        };
        let (subgroup, widest) = subgroups.filter(usable).unwrap_or((1, 1));
        let hardware = Self {
            subgroup,
            workgroup: widest.max(64),
            lanes: 32,
            query_quads: 2,
            one_token: VectorTile { rows: 4, tokens: 1 },
            few_tokens: VectorTile { rows: 4, tokens: 4 },
            many_tokens: PromptTile::Matrix(MatrixTile { workgroup: [64, 64], invocation: [8, 4] }),
        };
        if !software {
            return hardware;
        }
        // A software adapter pays most for loads whose address differs between invocations, in workgroup
        // memory too. With one invocation to a row, all of them read the same input.
        Self {
            lanes: 1,
            query_quads: 1,
            one_token: VectorTile { rows: 8, tokens: 1 },
            many_tokens: PromptTile::Vector(VectorTile { rows: 4, tokens: 8 }),
            ..hardware
        }
    }

    /// How many invocations share a row of `groups` groups: the most that leaves few of them idle.
    pub fn lanes_for(&self, groups: usize) -> usize {
        let mut lanes = self.lanes;
        while lanes > 1 && 2 * groups.next_multiple_of(lanes) > 3 * groups {
            lanes /= 2;
        }
        lanes
    }
}
