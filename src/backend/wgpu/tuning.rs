//! Tile sizes and kernel variants: the candidates, each adapter's defaults, and the choice that was measured.

use std::fmt;

use wgpu::{CooperativeScalarType, Features};

use crate::backend::record::Record;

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
    /// For mat_cooperative.wgsl, on matrices of `side` by `side`.
    Cooperative { side: usize },
}

/// The rows, and the tokens, of a workgroup of mat_cooperative.wgsl.
pub(super) const COOPERATIVE_TILE: usize = 64;

/// What the factors of a product with quantized weights are rounded to. Other weights always get f32.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Arithmetic {
    Float,
    Half,
    /// Inputs of 8 bits, for integer dot products.
    Integer,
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
        let variants = |shape| {
            let halves = matches!(shape, Shape::Matrix { .. }).then_some(Arithmetic::Half);
            let kinds = [Arithmetic::Float, Arithmetic::Integer].into_iter().chain(halves);
            kinds.map(move |arithmetic| Tile { shape, arithmetic })
        };
        let sides = if matches!(self, Self::Prompt | Self::Experts) { &[16, 8][..] } else { &[] };
        let cooperative = sides
            .iter()
            .map(|&side| Tile { shape: Shape::Cooperative { side }, arithmetic: Arithmetic::Half });
        let mut tiles: Vec<_> = self.shapes().into_iter().flat_map(variants).collect();
        // Early, as tuning may run out of time and these have the most to gain.
        tiles.splice(1..1, cooperative);
        tiles
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Tile {
    pub(super) shape: Shape,
    pub(super) arithmetic: Arithmetic,
}

impl Tile {
    /// Of a workgroup.
    pub(super) fn tokens(self) -> usize {
        match self.shape {
            Shape::Vector { team: [_, tokens], .. } | Shape::Matrix { workgroup: [_, tokens], .. } => tokens,
            Shape::Cooperative { .. } => COOPERATIVE_TILE,
        }
    }

    /// The nearest tile that rounds nothing, for as many tokens.
    pub(super) fn exact(self) -> Self {
        let shape = match self.shape {
            Shape::Cooperative { .. } => matrix([COOPERATIVE_TILE; 2], [8, 4]),
            shape => shape,
        };
        Self { shape, arithmetic: Arithmetic::Float }
    }

    fn features(self) -> Features {
        match (self.shape, self.arithmetic) {
            (Shape::Cooperative { .. }, _) => {
                Features::SHADER_F16 | Features::SUBGROUP | Features::EXPERIMENTAL_COOPERATIVE_MATRIX
            }
            (_, Arithmetic::Half) => Features::SHADER_F16,
            _ => Features::empty(),
        }
    }

    pub(super) fn runs_on(self, adapter: &wgpu::Adapter) -> bool {
        let has_matrices = |side| {
            // Four subgroups must fit a workgroup.
            adapter.get_info().subgroup_max_size <= 64
                && adapter.cooperative_matrix_properties().iter().any(|offered| {
                    [offered.m_size, offered.n_size, offered.k_size] == [side as u32; 3]
                        && offered.ab_type == CooperativeScalarType::F16
                        && offered.cr_type == CooperativeScalarType::F32
                })
        };
        adapter.features().contains(self.features())
            && if let Shape::Cooperative { side } = self.shape { has_matrices(side) } else { true }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.shape {
            Shape::Vector { lanes, team: [rows, tokens] } => write!(f, "mat_vec {rows}x{tokens}/{lanes}")?,
            Shape::Matrix { workgroup: [rows, tokens], invocation: [own_rows, own_tokens] } => {
                write!(f, "mat_tiled {rows}x{tokens}/{own_rows}x{own_tokens}")?;
            }
            Shape::Cooperative { side } => write!(f, "mat_cooperative {side}x{side}")?,
        }
        f.write_str(match self.arithmetic {
            Arithmetic::Float => "",
            Arithmetic::Half => " f16",
            Arithmetic::Integer => " int8",
        })
    }
}

/// A tile for each kind of work.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Tiles([Tile; Work::ALL.len()]);

impl Tiles {
    pub fn defaults(software: bool) -> Self {
        Self(Work::ALL.map(|work| {
            let shapes = work.shapes();
            Tile { shape: shapes[if software { shapes.len() - 1 } else { 0 }], arithmetic: Arithmetic::Float }
        }))
    }

    pub fn of(self, work: Work) -> Tile {
        self.0[work as usize]
    }

    pub fn with(mut self, work: Work, tile: Tile) -> Self {
        self.0[work as usize] = tile;
        self
    }

    /// Each kind of work takes the first of its candidates whose name has all the `words`, if it has one.
    #[cfg(test)]
    pub fn named(words: &[&str]) -> Self {
        Work::ALL.into_iter().fold(Self::defaults(false), |tiles, work| {
            let is_named = |tile: &Tile| words.iter().all(|word| tile.to_string().contains(word));
            work.candidates().into_iter().find(is_named).map_or(tiles, |tile| tiles.with(work, tile))
        })
    }

    pub(super) fn uses(self, arithmetic: Arithmetic) -> bool {
        self.0.iter().any(|tile| tile.arithmetic == arithmetic)
    }

    pub(super) fn features(self) -> Features {
        self.0.iter().fold(Features::empty(), |all, tile| all | tile.features())
    }

    pub(super) fn run_on(self, adapter: &wgpu::Adapter) -> bool {
        self.0.iter().all(|tile| tile.runs_on(adapter))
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
    /// The widest, likewise.
    pub widest_subgroup: usize,
    /// Invocations in a workgroup of mat_vec.wgsl: always whole subgroups.
    pub workgroup: usize,
    /// The most queries that share a workgroup of attention.wgsl, in fours: 1 or 2.
    pub query_quads: usize,
    pub tiles: Tiles,
}

impl Tuning {
    pub fn new(adapter: &wgpu::Adapter, restrictions: &super::Restrictions) -> Self {
        let info = &adapter.get_info();
        let widths = (info.subgroup_min_size as usize, info.subgroup_max_size as usize);
        let subgroups =
            (adapter.features().contains(Features::SUBGROUP) && !restrictions.baseline).then_some(widths);
        let software = info.device_type == wgpu::DeviceType::Cpu && !restrictions.hardware_tiles;
        let defaults = Self::with(software, subgroups);
        // Unit tests name the tiles that they mean.
        let measured = Tiles::record(info).filter(|_| !restrictions.hardware_tiles && !cfg!(test));
        let tiles = restrictions.tiles.or_else(|| {
            Tiles::parse(&measured?.read()?).inspect(|tiles| tracing::info!("tuned kernels: {tiles}"))
        });
        Self {
            tiles: tiles
                .filter(|tiles| !restrictions.baseline && tiles.run_on(adapter))
                .unwrap_or(defaults.tiles),
            ..defaults
        }
    }

    /// `subgroups` is their least and their greatest width.
    pub fn with(software: bool, subgroups: Option<(usize, usize)>) -> Self {
        let usable = |&(least, most): &(usize, usize)| {
            least.is_power_of_two() && most.is_power_of_two() && most <= 128
        };
        let (subgroup, widest) = subgroups.filter(usable).unwrap_or((1, 1));
        let query_quads = if software { 1 } else { 2 };
        Self {
            subgroup,
            widest_subgroup: widest,
            workgroup: widest.max(64),
            query_quads,
            tiles: Tiles::defaults(software),
        }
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
