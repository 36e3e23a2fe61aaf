//! DeepSeek V3 and GLM-4.7-Flash: latent attention, and the experts of GLM-4.5.

use super::glm4_moe::{ALIASES, Blocks};
use super::prelude::*;
use crate::model::common::RMS_EPSILON;
use crate::model::latent_attention::LatentAttention;

pub(super) const V3: Family = Family {
    defaults: &[
        ("first_k_dense_replace", 3.0),
        ("n_group", 8.0),
        ("num_nextn_predict_layers", 1.0),
        ("q_lora_rank", 1536.0),
        ("routed_scaling_factor", 2.5),
        ("topk_group", 4.0),
    ],
    aliases: ALIASES,
    ..Family::new("deepseek2", &["deepseek_v3"], read)
};
pub(super) const GLM_FLASH: Family = Family {
    model_types: &["glm4_moe_lite"],
    defaults: &[
        ("first_k_dense_replace", 1.0),
        ("num_nextn_predict_layers", 1.0),
        ("q_lora_rank", 768.0),
        ("rms_norm_eps", 1e-5),
        ("routed_scaling_factor", 1.8),
    ],
    ..V3
};

/// The first GGUF files of GLM-4.7-Flash do not say that it routes by sigmoids.
const VOCABULARY_OF_GLM_FLASH: usize = 154_880;

struct DeepSeek {
    common: Common,
    attention: LatentAttention,
    blocks: Blocks,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let mut common = Common::causal(settings, RMS_EPSILON)?.with_drafting_layers(settings)?;
    Ok(Box::new(DeepSeek {
        attention: LatentAttention::read(settings, &mut common)?,
        blocks: Blocks::read(settings, common.layers, common.vocabulary == Some(VOCABULARY_OF_GLM_FLASH))?,
        common,
    }))
}

impl Config for DeepSeek {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let rotation = self.attention.rope.rotation(net)?;
        let mut hidden = net.embed(1.0)?;
        for layer in 0..self.common.layers {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = self.attention.apply(net, normed, &rotation)?;
            hidden = net.graph.add(hidden, update);
            hidden = self.blocks.add(net, hidden, FEED_FORWARD_NORM)?;
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        self.attention.write(gguf);
        self.blocks.write(gguf);
    }

    fn traits(&self) -> Traits {
        self.blocks.traits(&self.common)
    }
}
