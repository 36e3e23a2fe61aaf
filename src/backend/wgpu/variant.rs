//! The variants of the kernels that take most of the time, and which of them suit which work.

use std::fmt;

use super::capabilities::Capabilities;

/// The kinds of work that each have a variant of their own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Work {
    OneToken,
    FewTokens,
    ShortPrompt,
    Prompt,
    /// A prompt's products with experts.
    Experts,
    /// A prompt's attention.
    Attention,
}

/// Sizes are rows, then tokens. With `integer`, inputs are rounded to 8 bits for packed dot products.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Variant {
    /// mat_vec.wgsl: at most `lanes` invocations make a team.
    Direct {
        lanes: usize,
        team: [usize; 2],
    },
    /// mat_vec_staged.wgsl, likewise.
    Staged {
        lanes: usize,
        team: [usize; 2],
        integer: bool,
    },
    /// mat_tiled.wgsl.
    Tiled {
        workgroup: [usize; 2],
        invocation: [usize; 2],
        integer: bool,
    },
    /// mat_cooperative.wgsl.
    Cooperative {
        workgroup: [usize; 2],
    },
    Attention,
    CooperativeAttention,
}

const fn direct(lanes: usize, team: [usize; 2]) -> Variant {
    Variant::Direct { lanes, team }
}

const fn staged(lanes: usize, team: [usize; 2]) -> Variant {
    Variant::Staged { lanes, team, integer: false }
}

const fn staged_bytes(lanes: usize, team: [usize; 2]) -> Variant {
    Variant::Staged { lanes, team, integer: true }
}

const fn tiled(workgroup: [usize; 2], invocation: [usize; 2]) -> Variant {
    Variant::Tiled { workgroup, invocation, integer: false }
}

const fn tiled_bytes(workgroup: [usize; 2], invocation: [usize; 2]) -> Variant {
    Variant::Tiled { workgroup, invocation, integer: true }
}

const fn cooperative(workgroup: [usize; 2]) -> Variant {
    Variant::Cooperative { workgroup }
}

impl Work {
    pub const ALL: [Self; 6] =
        [Self::OneToken, Self::FewTokens, Self::ShortPrompt, Self::Prompt, Self::Experts, Self::Attention];

    /// A real GPU's defaults: it takes the first that it has the units for, and the next if that one fails.
    pub(super) fn ladder(self, capabilities: Capabilities) -> Vec<Variant> {
        // A subgroup keeps 4 by 4 matrices in its registers.
        let large = 8 * capabilities.matrix_side.unwrap_or(0);
        let small = [tiled_bytes([64, 32], [8, 4]), tiled([64, 32], [8, 4])];
        let rungs = match self {
            Self::OneToken => vec![staged_bytes(32, [2, 1]), staged(32, [4, 1]), direct(32, [4, 1])],
            Self::FewTokens => vec![staged_bytes(16, [2, 4]), staged(16, [4, 4]), direct(32, [4, 4])],
            Self::ShortPrompt => vec![cooperative([64, 32]), small[0], small[1]],
            Self::Prompt => {
                vec![cooperative([large; 2]), tiled_bytes([128, 64], [8, 8]), tiled([64, 64], [8, 4])]
            }
            Self::Experts => vec![cooperative([large, 64]), small[0], small[1]],
            Self::Attention => vec![Variant::CooperativeAttention, Variant::Attention],
        };
        rungs.into_iter().filter(|variant| variant.runs_with(capabilities)).collect()
    }

    /// A software adapter pays most for loads whose address differs between invocations, in workgroup memory too.
    /// With one lane, all read the same input.
    pub(super) fn for_software(self) -> Variant {
        match self {
            Self::OneToken => direct(1, [8, 1]),
            Self::FewTokens => direct(1, [4, 4]),
            Self::ShortPrompt | Self::Prompt | Self::Experts => direct(1, [4, 8]),
            Self::Attention => Variant::Attention,
        }
    }

    /// All that `sconce tune` may try, with the likeliest first.
    pub(super) fn candidates(self, capabilities: Capabilities) -> Vec<Variant> {
        let others = match self {
            Self::OneToken => vec![
                staged_bytes(16, [2, 1]),
                staged_bytes(32, [4, 1]),
                staged(32, [2, 1]),
                staged(16, [4, 1]),
                direct(32, [2, 1]),
                direct(16, [4, 1]),
            ],
            Self::FewTokens => vec![staged_bytes(32, [2, 4]), staged_bytes(32, [4, 4]), direct(32, [2, 8])],
            Self::ShortPrompt => vec![cooperative([64, 64]), tiled([32, 32], [4, 4])],
            Self::Prompt => vec![
                cooperative([128, 64]),
                tiled_bytes([64, 64], [8, 4]),
                tiled_bytes([128, 128], [8, 8]),
                tiled([64, 64], [4, 4]),
                tiled([64, 64], [8, 8]),
            ],
            Self::Experts => vec![cooperative([64, 32]), tiled_bytes([64, 64], [8, 4]), direct(32, [4, 8])],
            Self::Attention => vec![],
        };
        let mut all = self.ladder(capabilities);
        for variant in others.into_iter().chain([self.for_software()]) {
            if variant.runs_with(capabilities) && !all.contains(&variant) {
                all.push(variant);
            }
        }
        all
    }
}

impl Variant {
    /// Of a product's workgroup.
    pub(super) fn tokens(self) -> usize {
        match self {
            Self::Direct { team: [_, tokens], .. }
            | Self::Staged { team: [_, tokens], .. }
            | Self::Tiled { workgroup: [_, tokens], .. }
            | Self::Cooperative { workgroup: [_, tokens] } => tokens,
            Self::Attention | Self::CooperativeAttention => unreachable!("{self} is no product"),
        }
    }

    pub(super) fn uses_integers(self) -> bool {
        matches!(self, Self::Staged { integer: true, .. } | Self::Tiled { integer: true, .. })
    }

    pub(super) fn uses_matrices(self) -> bool {
        matches!(self, Self::Cooperative { .. } | Self::CooperativeAttention)
    }

    /// The nearest product that takes any weights and rounds nothing. An expert's tile keeps its tokens.
    pub(super) fn exact(self) -> Self {
        match self {
            Self::Staged { team: [_, tokens], .. } => direct(32, [4, tokens]),
            Self::Tiled { integer: true, .. } | Self::Cooperative { .. } => {
                tiled([64, self.tokens().min(64)], [8, 4])
            }
            _ => self,
        }
    }

    fn runs_with(self, capabilities: Capabilities) -> bool {
        match self {
            // Four neighbours round a group together.
            Self::Staged { integer: true, .. } => {
                capabilities.has_integer_units && capabilities.narrowest >= 4
            }
            Self::Tiled { integer: true, .. } => capabilities.has_integer_units,
            _ => !self.uses_matrices() || capabilities.matrix_side.is_some(),
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Direct { lanes, team: [rows, tokens] } => write!(f, "mat_vec {rows}x{tokens}/{lanes}"),
            Self::Staged { lanes, team: [rows, tokens], .. } => {
                write!(f, "mat_vec_staged {rows}x{tokens}/{lanes}")
            }
            Self::Tiled { workgroup: [rows, tokens], invocation: [own_rows, own_tokens], .. } => {
                write!(f, "mat_tiled {rows}x{tokens}/{own_rows}x{own_tokens}")
            }
            Self::Cooperative { workgroup: [rows, tokens] } => write!(f, "mat_cooperative {rows}x{tokens}"),
            Self::Attention => f.write_str("attention"),
            Self::CooperativeAttention => f.write_str("attention_cooperative"),
        }?;
        f.write_str(if self.uses_integers() { " int8" } else { "" })
    }
}
