//! Tile sizes and kernel variants: the candidates, each adapter's defaults, and the choice that was measured.

use std::fmt;

use super::record::Record;

/// The kinds of product that have a kernel of their own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Work {
    OneToken,
    FewTokens,
    Prompt,
    /// A prompt's products with experts.
    Experts,
}

/// Sizes are rows, then tokens.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// For mat_vec.wgsl: at most `lanes` invocations make a team.
    Vector { lanes: usize, team: [usize; 2] },
    /// For mat_tiled.wgsl.
    Matrix { workgroup: [usize; 2], invocation: [usize; 2] },
}

const fn vector(lanes: usize, team: [usize; 2]) -> Shape {
    Shape::Vector { lanes, team }
}

const fn matrix(workgroup: [usize; 2], invocation: [usize; 2]) -> Shape {
    Shape::Matrix { workgroup, invocation }
}

impl Work {
    pub const ALL: [Self; 4] = [Self::OneToken, Self::FewTokens, Self::Prompt, Self::Experts];

    /// A GPU's default comes first. A software adapter's comes last: it pays most for loads whose address
    /// differs between invocations, in workgroup memory too, and with one lane all read the same input.
    fn shapes(self) -> Vec<Shape> {
        match self {
            Self::OneToken => [(32, 4), (32, 2), (16, 4), (32, 8), (8, 4), (1, 8)]
                .map(|(lanes, rows)| vector(lanes, [rows, 1]))
                .into(),
            Self::FewTokens => {
                vec![vector(32, [4, 4]), vector(16, [4, 4]), vector(32, [2, 8]), vector(1, [4, 4])]
            }
            Self::Prompt => vec![
                matrix([64, 64], [8, 4]),
                matrix([64, 64], [4, 4]),
                matrix([64, 64], [8, 8]),
                matrix([32, 32], [4, 4]),
                vector(1, [4, 8]),
            ],
            Self::Experts => vec![
                matrix([64, 32], [8, 4]),
                matrix([64, 32], [4, 4]),
                matrix([64, 16], [4, 4]),
                vector(32, [4, 8]),
                vector(1, [4, 8]),
            ],
        }
    }

    pub fn candidates(self) -> Vec<Tile> {
        let variants = |shape| [false, true].map(|integer| Tile { shape, integer });
        self.shapes().into_iter().flat_map(variants).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Tile {
    pub(super) shape: Shape,
    /// Whether inputs are rounded to 8 bits for integer dot products, where weights are quantized.
    pub integer: bool,
}

impl Tile {
    /// Of a workgroup.
    pub(super) fn tokens(self) -> usize {
        match self.shape {
            Shape::Vector { team: [_, tokens], .. } | Shape::Matrix { workgroup: [_, tokens], .. } => tokens,
        }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shape {
            Shape::Vector { lanes, team: [rows, tokens] } => write!(f, "mat_vec {rows}x{tokens}/{lanes}")?,
            Shape::Matrix { workgroup: [rows, tokens], invocation: [own_rows, own_tokens] } => {
                write!(f, "mat_tiled {rows}x{tokens}/{own_rows}x{own_tokens}")?;
            }
        }
        f.write_str(if self.integer { " int8" } else { "" })
    }
}

/// A tile for each kind of work.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Tiles([Tile; Work::ALL.len()]);

impl Tiles {
    pub fn defaults(software: bool) -> Self {
        Self(Work::ALL.map(|work| {
            let shapes = work.shapes();
            Tile { shape: shapes[if software { shapes.len() - 1 } else { 0 }], integer: false }
        }))
    }

    pub fn of(self, work: Work) -> Tile {
        self.0[work as usize]
    }

    pub fn with(mut self, work: Work, tile: Tile) -> Self {
        self.0[work as usize] = tile;
        self
    }

    #[cfg(test)]
    pub fn with_integers(self) -> Self {
        Self(self.0.map(|tile| Tile { integer: true, ..tile }))
    }

    pub(super) fn round_inputs(self) -> bool {
        self.0.iter().any(|tile| tile.integer)
    }

    /// Where the measured choice is kept, as it displays. The version changes when a name changes its meaning.
    pub(super) fn record(info: &wgpu::AdapterInfo) -> Option<Record> {
        Record::of("tuning", 1, info)
    }

    /// Only candidates are accepted, so no file can ask for a kernel that was never validated.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let mut names = str::from_utf8(text).ok()?.split(", ");
        let tiles = Work::ALL.into_iter().try_fold(Self::defaults(false), |tiles, work| {
            let name = names.next()?;
            Some(tiles.with(work, work.candidates().into_iter().find(|tile| tile.to_string() == name)?))
        });
        tiles.filter(|_| names.next().is_none())
    }
}

impl fmt::Display for Tiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|tile| tile.to_string()).join(", "))
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Tuning {
    /// The narrowest subgroup that a kernel can meet; 1 where subgroups are not used.
    pub subgroup: usize,
    /// Invocations in a workgroup of mat_vec.wgsl: always whole subgroups.
    pub workgroup: usize,
    /// The most queries that share a workgroup of attention.wgsl, in fours: 1 or 2.
    pub query_quads: usize,
    pub tiles: Tiles,
}

impl Tuning {
    pub fn new(
        info: &wgpu::AdapterInfo,
        features: wgpu::Features,
        restrictions: &super::Restrictions,
    ) -> Self {
        let widths = (info.subgroup_min_size as usize, info.subgroup_max_size as usize);
        let subgroups = features.contains(wgpu::Features::SUBGROUP).then_some(widths);
        let software = info.device_type == wgpu::DeviceType::Cpu && !restrictions.hardware_tiles;
        let defaults = Self::with(software, subgroups);
        // Unit tests name the tiles that they mean.
        let measured = Tiles::record(info).filter(|_| !restrictions.hardware_tiles && !cfg!(test));
        let tiles = restrictions.tiles.or_else(|| {
            Tiles::parse(&measured?.read()?).inspect(|tiles| tracing::info!("tuned kernels: {tiles}"))
        });
        Self { tiles: tiles.filter(|_| !restrictions.baseline).unwrap_or(defaults.tiles), ..defaults }
    }

    /// `subgroups` is their least and their greatest width.
    pub fn with(software: bool, subgroups: Option<(usize, usize)>) -> Self {
        let usable = |&(least, most): &(usize, usize)| {
            least.is_power_of_two() && most.is_power_of_two() && most <= 128
        };
        let (subgroup, widest) = subgroups.filter(usable).unwrap_or((1, 1));
        let query_quads = if software { 1 } else { 2 };
        Self { subgroup, workgroup: widest.max(64), query_quads, tiles: Tiles::defaults(software) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lists_of_candidates_parse() {
        let defaults = Tiles::defaults(false);
        for work in Work::ALL {
            for tiles in work.candidates().into_iter().map(|tile| defaults.with(work, tile)) {
                assert_eq!(Tiles::parse(tiles.to_string().as_bytes()), Some(tiles));
            }
        }
        let text = defaults.to_string();
        for text in [text.replace("64x64", "640x64"), format!("{text}, {text}"), text[..14].into()] {
            assert_eq!(Tiles::parse(text.as_bytes()), None, "{text}");
        }
    }
}
