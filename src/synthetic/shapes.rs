//! The sizes of the published models.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Llama,
    GptOss,
    Gemma3,
    Qwen35,
    GlmFlash,
    Lfm2,
    GraniteHybrid,
}

/// Of Qwen 3.5's attention among its DeltaNet layers.
pub(super) const ATTENTION_PERIOD: usize = 4;
pub(super) const DELTA_KEY_HEADS: usize = 16;
pub(super) const DELTA_VALUE_HEADS: usize = 32;
pub(super) const DELTA_HEAD_SIZE: usize = 128;
/// Mamba has as many.
pub(super) const DELTA_TAPS: usize = 4;

pub(super) const QUERY_RANK: usize = 768;
pub(super) const LATENT: usize = 512;
pub(super) const ROTATED: usize = 64;
/// Of GLM-4.7-Flash's first layer, which has no experts.
pub(super) const DENSE_INNER: usize = 10_240;

pub(super) const SHORT_TAPS: usize = 3;

pub(super) const MAMBA_HEADS: usize = 48;
pub(super) const MAMBA_STATE: usize = 128;

impl Family {
    /// All experts and the chosen ones, or zeros.
    pub fn experts(self) -> [usize; 2] {
        match self {
            Self::GptOss => [32, 4],
            Self::GlmFlash => [64, 4],
            Self::GraniteHybrid => [64, 6],
            Self::Llama | Self::Gemma3 | Self::Qwen35 | Self::Lfm2 => [0, 0],
        }
    }

    pub fn attends(self, layer: usize) -> bool {
        match self {
            Self::Qwen35 => (layer + 1).is_multiple_of(ATTENTION_PERIOD),
            Self::Lfm2 => [2, 5, 8, 10, 12, 14].contains(&layer),
            Self::GraniteHybrid => layer % 10 == 5,
            Self::Llama | Self::GptOss | Self::Gemma3 | Self::GlmFlash => true,
        }
    }
}

#[derive(Debug)]
pub(super) struct Shape {
    pub name: &'static str,
    pub family: Family,
    pub layers: usize,
    pub width: usize,
    /// Of the feed-forward block, or of each expert.
    pub inner: usize,
    pub query_heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    /// Whether the embedding is also the output head.
    pub tied: bool,
    pub context: usize,
    pub rope_base: f64,
}

pub(super) const SHAPES: &[Shape] = &[
    Shape {
        name: "llama-3.2-1b",
        family: Family::Llama,
        layers: 16,
        width: 2048,
        inner: 8192,
        query_heads: 32,
        key_heads: 8,
        head_size: 64,
        vocabulary: 128_256,
        tied: true,
        context: 131_072,
        rope_base: 500_000.0,
    },
    Shape {
        name: "llama-3-8b",
        family: Family::Llama,
        layers: 32,
        width: 4096,
        inner: 14_336,
        query_heads: 32,
        key_heads: 8,
        head_size: 128,
        vocabulary: 128_256,
        tied: false,
        context: 8192,
        rope_base: 500_000.0,
    },
    Shape {
        name: "gpt-oss-20b",
        family: Family::GptOss,
        layers: 24,
        width: 2880,
        inner: 2880,
        query_heads: 64,
        key_heads: 8,
        head_size: 64,
        vocabulary: 201_088,
        tied: false,
        context: 131_072,
        rope_base: 150_000.0,
    },
    Shape {
        name: "gemma-3-12b",
        family: Family::Gemma3,
        layers: 48,
        width: 3840,
        inner: 15_360,
        query_heads: 16,
        key_heads: 8,
        head_size: 256,
        vocabulary: 262_208,
        tied: true,
        context: 131_072,
        rope_base: 1e6,
    },
    Shape {
        name: "qwen-3.5-9b",
        family: Family::Qwen35,
        layers: 32,
        width: 4096,
        inner: 12_288,
        query_heads: 16,
        key_heads: 4,
        head_size: 256,
        vocabulary: 248_320,
        tied: false,
        context: 262_144,
        rope_base: 1e7,
    },
    Shape {
        name: "glm-4.7-flash",
        family: Family::GlmFlash,
        layers: 47,
        width: 2048,
        inner: 1536,
        query_heads: 20,
        key_heads: 1,
        head_size: 256,
        vocabulary: 154_880,
        tied: false,
        context: 202_752,
        rope_base: 1e6,
    },
    Shape {
        name: "lfm2-1.2b",
        family: Family::Lfm2,
        layers: 16,
        width: 2048,
        inner: 8192,
        query_heads: 32,
        key_heads: 8,
        head_size: 64,
        vocabulary: 65_536,
        tied: true,
        context: 128_000,
        rope_base: 1e6,
    },
    Shape {
        name: "granite-4.0-h-tiny",
        family: Family::GraniteHybrid,
        layers: 40,
        width: 1536,
        inner: 512,
        query_heads: 12,
        key_heads: 4,
        head_size: 128,
        vocabulary: 100_352,
        tied: true,
        context: 131_072,
        rope_base: 10_000.0,
    },
];
