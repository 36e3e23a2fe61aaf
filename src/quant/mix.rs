//! Which format each matrix gets when a model is quantized. The names mean what they mean in llama.cpp.

use std::fmt;
use std::str::FromStr;

use super::Format::{self, *};
use crate::error::{Error, error};

/// A type to quantize a model to, parsed from its name, such as `Q8_0` or `Q4_K_M`.
///
/// As in llama.cpp, a name stands for a mix: the matrices that suffer most get more bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quantization {
    name: &'static str,
    main: Format,
    grade: Grade,
    /// GGUF's `general.file_type`.
    file_type: u32,
}

/// Tells apart the mixes of one main format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Grade {
    ExtraSmall,
    Small,
    Medium,
    Large,
}

const fn mix(name: &'static str, main: Format, grade: Grade, file_type: u32) -> Quantization {
    Quantization { name, main, grade, file_type }
}

const MIXES: &[Quantization] = {
    use Grade::*;
    &[
        mix("F32", F32, Medium, 0),
        mix("F16", F16, Medium, 1),
        mix("BF16", BF16, Medium, 32),
        mix("Q8_0", Q8_0, Medium, 7),
        mix("Q6_K", Q6_K, Medium, 18),
        mix("Q5_1", Q5_1, Medium, 9),
        mix("Q5_K_M", Q5_K, Medium, 17),
        mix("Q5_K_S", Q5_K, Small, 16),
        mix("Q5_0", Q5_0, Medium, 8),
        mix("Q4_1", Q4_1, Medium, 3),
        mix("Q4_K_M", Q4_K, Medium, 15),
        mix("Q4_K_S", Q4_K, Small, 14),
        mix("Q4_0", Q4_0, Medium, 2),
        mix("IQ4_NL", IQ4_NL, Medium, 25),
        mix("IQ4_XS", IQ4_XS, Medium, 30),
        mix("MXFP4_MOE", MXFP4, Medium, 38),
        mix("Q3_K_L", Q3_K, Large, 13),
        mix("Q3_K_M", Q3_K, Medium, 12),
        mix("Q3_K_S", Q3_K, Small, 11),
        mix("IQ3_M", IQ3_S, Medium, 27),
        mix("IQ3_S", IQ3_S, Small, 26),
        mix("IQ3_XS", IQ3_S, ExtraSmall, 22),
        mix("IQ3_XXS", IQ3_XXS, Medium, 23),
        mix("Q2_K", Q2_K, Medium, 10),
    ]
};

/// What a matrix does, as far as that decides its format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The output head, and an embedding that is tied to it.
    Head,
    Embedding,
    Query,
    Key,
    /// Also queries, keys and values in one matrix.
    Value,
    AttentionOutput,
    GateOrUp,
    Down,
    /// Routers and other small matrices that steer the rest, and are never quantized.
    Exact,
    Other,
}

/// Where a matrix stands in its model.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Site {
    pub role: Role,
    pub has_experts: bool,
    pub layer: usize,
    /// How many matrices of its role come before it, and how many there are. Only values are counted so.
    pub rank: (usize, usize),
}

/// What a mix asks about the whole model.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Traits {
    pub layers: usize,
    /// Query heads for each KV head.
    pub grouping: usize,
    pub experts: usize,
    /// One of the models of 80 layers whose V matrices get more bits.
    pub is_70b: bool,
    pub is_tied: bool,
    pub has_importance: bool,
}

impl Site {
    /// `name` is GGUF's, without the layer and `.weight`.
    pub fn new(name: &str, layer: usize, traits: Traits) -> Self {
        let role = match name {
            "output" => Role::Head,
            "token_embd" | "per_layer_token_embd" if traits.is_tied => Role::Head,
            "token_embd" | "per_layer_token_embd" => Role::Embedding,
            "attn_q" => Role::Query,
            "attn_k" => Role::Key,
            "attn_v" | "attn_qkv" | "attn_qkv_gate" => Role::Value,
            "attn_output" => Role::AttentionOutput,
            "ffn_gate_inp" | "ffn_gate_inp_shexp" | "ssm_conv1d" | "per_layer_model_proj" => Role::Exact,
            "position_embd" | "token_types" | "cls.output" => Role::Exact,
            "shortconv.conv" | "ple_conv1d" | "ssm_norm" | "indexer.q_proj" | "indexer.k_proj" => Role::Exact,
            _ if name.starts_with("ffn_gate") || name.starts_with("ffn_up") => Role::GateOrUp,
            _ if name.starts_with("ffn_down") => Role::Down,
            _ => Role::Other,
        };
        Self { role, has_experts: name.ends_with("_exps"), layer, rank: (layer, traits.layers) }
    }
}

/// The first and last eighth, and every third between them.
fn is_favoured((index, count): (usize, usize)) -> bool {
    index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2
}

impl Quantization {
    /// The format that it is named after.
    pub(crate) fn main_format(self) -> Format {
        self.main
    }

    /// The mix that is named after `format`, or the smallest if none is.
    pub(crate) fn named_after(format: Format) -> Self {
        let is_its = |mix: &&Self| mix.main == format && mix.grade == Grade::Medium;
        *MIXES.iter().find(is_its).unwrap_or(&MIXES[MIXES.len() - 1])
    }

    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn file_type(self) -> u32 {
        self.file_type
    }

    /// What the mix wants for a matrix. [`Format::fitting`] says what its width allows.
    pub(crate) fn wanted(self, site: Site, traits: Traits, columns: usize) -> Format {
        use Grade::*;
        let Traits { layers, has_importance, .. } = traits;
        let is_grouped = traits.grouping >= 4;
        let eight_experts = traits.experts == 8;
        let is_early = site.layer < layers / 8;
        let is_late = site.layer >= 7 * layers / 8;
        let is_favoured_layer = is_favoured((site.layer, layers));
        let format = match (site.role, self.main, self.grade) {
            (Role::Exact, ..) => F32,
            (_, F32 | F16 | BF16 | Q8_0, _) => self.main,
            (_, MXFP4, _) if site.has_experts => MXFP4,
            (_, MXFP4, _) => Q8_0,

            (Role::Head, main, _) if !columns.is_multiple_of(main.block_values()) => Q8_0,
            (Role::Head, IQ3_XXS, _) => Q5_K,
            (Role::Head, ..) => Q6_K,
            (Role::Embedding, IQ3_XXS, _) => IQ3_S,

            (Role::Key | Role::Value, ..) if eight_experts => Q8_0,
            (Role::Query | Role::Key, IQ3_S, ExtraSmall) => IQ3_XXS,
            (Role::Query | Role::Key, IQ3_XXS, _) => IQ2_S,

            (Role::Value, Q2_K | IQ3_XXS | IQ3_S, _) if is_grouped => Q4_K,
            (Role::Value, Q2_K, _) => Q3_K,
            (Role::Value, IQ3_XXS, _) if !has_importance => IQ3_S,
            (Role::Value, IQ3_S, Medium) => Q4_K,
            (Role::Value, Q3_K, Medium) if site.rank.0 >= 2 => Q4_K,
            (Role::Value, Q3_K, Medium | Large) => Q5_K,
            (Role::Value, IQ4_NL | IQ4_XS, _) if is_grouped => Q5_K,
            (Role::Value, Q4_K | Q5_K, Medium) if is_favoured(site.rank) => Q6_K,
            (Role::Value, Q4_K, Small) if site.rank.0 < 4 => Q5_K,

            (Role::AttentionOutput, Q3_K, Large) if eight_experts => Q3_K,
            (Role::AttentionOutput, Q2_K | Q3_K | Q4_K | IQ3_XXS | IQ3_S | IQ4_NL | IQ4_XS, _)
                if eight_experts =>
            {
                Q5_K
            }
            (Role::AttentionOutput | Role::Down, Q2_K, _) => Q3_K,
            (Role::AttentionOutput | Role::Down, Q3_K, Large) => Q5_K,
            (Role::AttentionOutput, IQ3_XXS, _) => IQ3_S,
            (Role::AttentionOutput, Q3_K | IQ3_S, Medium) => Q4_K,

            (Role::Down, IQ3_XXS, _) if !has_importance && is_early => Q4_K,
            (Role::Down, IQ3_XXS, _) if !has_importance => Q3_K,
            (Role::Down, Q3_K, Medium) if site.layer < layers / 16 => Q5_K,
            (Role::Down, Q3_K, Medium) => Q4_K,
            (Role::Down, IQ3_S, Medium) if is_early || eight_experts && is_favoured_layer => Q4_K,
            (Role::Down, Q4_K | Q5_K, Medium) if is_favoured_layer => Q6_K,
            (Role::Down, Q4_K, Small) if is_early => Q5_K,
            (Role::Down, IQ4_NL | IQ4_XS, _) if is_early && !has_importance => Q5_K,
            (Role::Down, Q4_0, _) if is_early && has_importance => Q4_1,
            (Role::Down, Q5_0, _) if is_early && has_importance => Q5_1,

            (Role::GateOrUp, IQ3_S, ExtraSmall) if !is_early && !is_late => IQ3_XXS,
            _ => self.main,
        };
        if traits.is_70b && site.role == Role::Value && matches!(format, Q3_K | Q4_K) { Q5_K } else { format }
    }
}

impl FromStr for Quantization {
    type Err = Error;

    /// A format's own name means its medium mix.
    fn from_str(name: &str) -> Result<Self, Error> {
        let named = MIXES.iter().copied().find(|mix| mix.name.eq_ignore_ascii_case(name));
        let of_format = || MIXES.iter().find(|mix| mix.main.name().eq_ignore_ascii_case(name));
        named.or_else(|| of_format().map(|mix| Self::named_after(mix.main))).ok_or_else(|| {
            let names: Vec<_> = MIXES.iter().map(|mix| mix.name).collect();
            error!(InvalidRequest, "cannot quantize to `{name}`. Choose one of {}", names.join(", "))
        })
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
