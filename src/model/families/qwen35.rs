//! Qwen 3.5: gated DeltaNet layers among layers of gated attention, dense or with experts.

use super::prelude::*;
use crate::format::{Array, Value};
use crate::model::delta_net::DeltaNet;
use crate::model::experts::Experts;
use crate::model::rope::Sections;
use crate::model::unread::Neutral;

pub(super) const DENSE: Family = Family {
    defaults: &[("head_dim", 256.0), ("partial_rotary_factor", 0.25)],
    unfollowed: &[("output_gate_type", Neutral::Texts(&["silu", "swish"]))],
    from_ollama,
    ..Family::new("qwen35", &["qwen3_5_text"], |settings| read(settings, read_dense))
};
pub(super) const MOE: Family = Family {
    architecture: "qwen35moe",
    model_types: &["qwen3_5_moe_text"],
    read: |settings| read(settings, read_sparse),
    ..DENSE
};

const RECURRENT: Pattern = Pattern {
    list: Name::gguf("attention.recurrent_layers"),
    kind: "linear_attention",
    period: Name::same("full_attention_interval"),
    usual_period: 4,
    starts_full: false,
};
const SHARED_WIDTH: Name<'_> =
    Name::new("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
const POST_ATTENTION_NORM: Name<'_> = Name::new("post_attention_norm", "post_attention_layernorm");
const SHARED_EXPERT: [Name<'_>; 3] = [
    Name::new("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
    Name::new("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    Name::new("ffn_down_shexp", "mlp.shared_expert.down_proj"),
];
const SHARED_GATE: Name<'_> = Name::new("ffn_gate_inp_shexp", "mlp.shared_expert_gate");

struct Qwen35 {
    common: Common,
    /// After the others, GGUF has so many layers that only draft tokens.
    drafting_layers: usize,
    activation: Activation,
    rope: Rope,
    sections: Sections,
    /// For each layer, whether it is a DeltaNet.
    recurrent: Vec<bool>,
    /// If any is.
    delta_net: Option<DeltaNet>,
    block: Block,
}

enum Block {
    Dense { inner: usize },
    Sparse { experts: Experts, shared: usize, unused_inner: Option<usize> },
}

fn read(settings: &Settings<'_>, read_block: fn(&Settings<'_>) -> Result<Block>) -> Result<Box<dyn Config>> {
    let mut common = Common::decoder(settings)?;
    let drafting_layers: usize = settings.get(Name::gguf("nextn_predict_layers"))?.unwrap_or(0);
    let drafting_layers = drafting_layers.min(common.layers - 1);
    common.layers -= drafting_layers;
    let recurrent = RECURRENT.read(settings, common.layers)?;
    Ok(Box::new(Qwen35 {
        drafting_layers,
        activation: settings.choice(ACTIVATION, SILU)?,
        rope: Rope::read(settings, common.heads.size, RopeStyle { partial: true, ..RopeStyle::default() })?,
        sections: Sections::read(settings, &[11, 11, 10])?,
        delta_net: recurrent.contains(&true).then(|| DeltaNet::read(settings)).transpose()?,
        recurrent,
        block: read_block(settings)?,
        common,
    }))
}

fn read_dense(settings: &Settings<'_>) -> Result<Block> {
    Ok(Block::Dense { inner: settings.size(INNER_WIDTH)? })
}

fn read_sparse(settings: &Settings<'_>) -> Result<Block> {
    Ok(Block::Sparse {
        experts: Experts::read(settings, "num_experts_per_tok", "moe_intermediate_size")?,
        shared: settings.size(SHARED_WIDTH)?,
        unused_inner: settings.get(INNER_WIDTH)?,
    })
}

impl Config for Qwen35 {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        net.norms_from_zero = !net.is_gguf();
        let mut rotation = self.rope.rotation(net)?;
        self.sections.apply(&mut rotation);
        let attention =
            Attention { head_norms: true, gated: true, ..Attention::new(self.common.heads, Some(&rotation)) };

        let mut hidden = net.embed(1.0)?;
        for (layer, &recurrent) in self.recurrent.iter().enumerate() {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = match &self.delta_net {
                Some(delta_net) if recurrent => delta_net.apply(net, normed)?,
                _ => attention.apply(net, normed)?,
            };
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, POST_ATTENTION_NORM)?;
            let update = match self.block {
                Block::Dense { inner } => net.feed_forward(normed, inner, self.activation)?,
                Block::Sparse { experts, shared, .. } => {
                    let routed = experts.apply(net, normed)?;
                    hidden = net.graph.add(hidden, routed);
                    let result = net.feed_forward_named(normed, SHARED_EXPERT, shared, self.activation)?;
                    let gate = net.linear(normed, SHARED_GATE, 1)?;
                    net.graph.glu(gate, result, Activation::Sigmoid)
                }
            };
            hidden = net.graph.add(hidden, update);
        }
        (0..self.drafting_layers).for_each(|extra| net.tensors.skip_layer(self.common.layers + extra));
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        self.rope.write(gguf);
        self.sections.write(gguf);
        RECURRENT.write(gguf, &self.recurrent);
        if let Some(delta_net) = &self.delta_net {
            delta_net.write(gguf);
        }
        match self.block {
            Block::Dense { inner } => gguf.set(INNER_WIDTH, inner),
            Block::Sparse { experts, shared, unused_inner } => {
                experts.write(gguf);
                gguf.set(SHARED_WIDTH, shared);
                gguf.set_some(INNER_WIDTH, unused_inner);
            }
        }
    }

    fn traits(&self) -> Traits {
        Traits {
            layers: self.common.layers + self.drafting_layers,
            experts: if let Block::Sparse { experts, .. } = self.block { experts.count } else { 0 },
            ..self.common.traits()
        }
    }
}

fn from_ollama(file: &mut Translation<'_>) -> Result<()> {
    const KEY_HEADS: &str = "attention.head_count_kv";
    const SECTIONS: &str = "rope.dimension_sections";
    file.skip_towers();
    file.remove("image_token_id");
    file.remove_if("norm_top_k_prob", true);
    file.remove_if("ssm.v_head_reordered", true);
    file.remove_if("rope.mrope_interleaved", true);
    file.rename("mrope_sections", SECTIONS);
    file.rename("rope.mrope_section", SECTIONS);
    if let Some(&[time, height, width]) = file.get::<&[i64]>(SECTIONS) {
        file.set(SECTIONS, Array::Int(vec![time, height, width, 0]));
    }
    file.rename_tensors("ssm_dt", "ssm_dt.bias");

    // A recurrent layer is listed as one without KV heads.
    if let Some(heads) = file.get::<&[i64]>(KEY_HEADS).filter(|heads| heads.len() > 1 && heads.contains(&0)) {
        let recurrent = Array::Bool(heads.iter().map(|&count| count == 0).collect());
        let most = heads.iter().copied().max().unwrap_or(0);
        file.set("attention.recurrent_layers", recurrent);
        file.set(KEY_HEADS, Value::Int(most));
    }
    // The layers that only draft tokens have names of their own, so none of the numbered ones is such a layer.
    if file.has_tensors("mtp.") {
        file.remove_tensors("mtp.");
        let drafting: usize = file.get("nextn_predict_layers").unwrap_or(0);
        let layers = file.get::<usize>("block_count").unwrap_or(0);
        let last = format!("blk.{}.", layers.saturating_sub(1));
        if !file.has_tensors(&format!("{last}nextn.")) {
            file.remove("nextn_predict_layers");
            if !file.has_tensors(&last) {
                file.set("block_count", layers.saturating_sub(drafting));
            }
        }
    }
    Ok(())
}
