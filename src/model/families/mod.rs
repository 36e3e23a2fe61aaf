//! One file for each family: its config, which reads and writes its keys, and its forward pass.

mod bert;
mod deepseek;
mod gemma2;
mod gemma3;
mod gemma4;
mod glm4_moe;
mod gpt_oss;
mod granite;
mod lfm;
pub(super) mod llama;
mod modern_bert;
mod nemotron_h;
mod nomic_bert;
mod olmo;
mod phi3;
mod qwen;
mod qwen35;
mod qwen4;
mod smollm3;

use super::family::Family;

pub(super) const FAMILIES: &[Family] = &[
    llama::LLAMA,
    llama::MIXTRAL,
    llama::MINISTRAL,
    smollm3::FAMILY,
    olmo::OLMO3,
    olmo::OLMO2,
    phi3::FAMILY,
    qwen::QWEN2,
    qwen::QWEN3,
    qwen::QWEN3_MOE,
    qwen::QWEN3_VL,
    qwen::QWEN3_VL_MOE,
    qwen35::DENSE,
    qwen35::MOE,
    qwen35::NEXT,
    qwen4::DENSE,
    qwen4::MOE,
    gemma2::FAMILY,
    gemma3::FAMILY,
    gemma4::FAMILY,
    gemma4::UNIFIED,
    gpt_oss::FAMILY,
    granite::DENSE,
    granite::MOE,
    granite::HYBRID,
    nemotron_h::DENSE,
    nemotron_h::MOE,
    glm4_moe::FAMILY,
    deepseek::V3,
    deepseek::GLM_FLASH,
    lfm::LFM2,
    lfm::LFM2_MOE,
    lfm::LFM3,
    bert::BERT,
    bert::ROBERTA,
    nomic_bert::FAMILY,
    modern_bert::FAMILY,
    gemma3::EMBEDDING,
];

/// What nearly every family's file uses.
mod prelude {
    pub(super) use crate::error::Result;
    pub(super) use crate::graph::{Activation, ValueId};
    pub(super) use crate::model::attention::{Attention, Norms};
    pub(super) use crate::model::common::{ACTIVATION, Common, INNER_WIDTH, SILU, WINDOW};
    pub(super) use crate::model::family::{Config, Family};
    pub(super) use crate::model::name::Name;
    pub(super) use crate::model::net::{ATTENTION_NORM, FEED_FORWARD_NORM, Net};
    pub(super) use crate::model::ollama::Translation;
    pub(super) use crate::model::pattern::Pattern;
    pub(super) use crate::model::rope::{Rope, RopeStyle};
    pub(super) use crate::model::settings::Settings;
    pub(super) use crate::model::writer::Writer;
    pub(super) use crate::quant::Traits;
}
