//! Qwen 3.5 and Qwen3-Next: gated DeltaNet layers among layers of gated attention, dense or with experts.

use super::prelude::*;
use crate::format::{Array, Value};
use crate::model::attention::Gate;
use crate::model::delta_net::DeltaNet;
use crate::model::experts::{AMONG_CHOSEN, Experts};
use crate::model::net::SHARED_EXPERT;
use crate::model::rope::Sections;
use crate::model::unread::Neutral;

pub(super) const DENSE: Family = Family {
    defaults: &[("head_dim", 256.0), ("partial_rotary_factor", 0.25)],
    unfollowed: &[("output_gate_type", Neutral::Texts(&["silu", "swish"]))],
    from_ollama,
    ..Family::new("qwen35", &["qwen3_5_text"], |settings| {
        read(settings, |settings, _| Block::dense(settings))
    })
};
pub(super) const MOE: Family = Family {
    architecture: "qwen35moe",
    model_types: &["qwen3_5_moe_text"],
    read: |settings| read(settings, |settings, _| Block::sparse(settings, false)),
    ..DENSE
};
pub(super) const NEXT: Family = Family {
    defaults: DENSE.defaults,
    ..Family::new("qwen3next", &["qwen3_next"], |settings| {
        read(settings, |settings, layer| match super::qwen::is_dense_layer(settings, layer)? {
            true => Block::dense(settings),
            false => Block::sparse(settings, true),
        })
    })
};

pub(super) const RECURRENT: Pattern = Pattern {
    list: Name::gguf("attention.recurrent_layers"),
    kind: "linear_attention",
    period: Name::same("full_attention_interval"),
    usual_period: 4,
    starts_full: false,
};
const SHARED_WIDTH: Name<'_> =
    Name::new("expert_shared_feed_forward_length", "shared_expert_intermediate_size");
const POST_ATTENTION_NORM: Name<'_> = Name::new("post_attention_norm", "post_attention_layernorm");
const SHARED: [Name<'_>; 3] = [
    Name::new(SHARED_EXPERT[0], "mlp.shared_expert.gate_proj"),
    Name::new(SHARED_EXPERT[1], "mlp.shared_expert.up_proj"),
    Name::new(SHARED_EXPERT[2], "mlp.shared_expert.down_proj"),
];
const SHARED_GATE: Name<'_> = Name::new("ffn_gate_inp_shexp", "mlp.shared_expert_gate");

struct Qwen35 {
    common: Common,
    rope: Rope,
    /// Qwen3-Next has one axis.
    sections: Option<Sections>,
    /// For each layer, whether it is a DeltaNet.
    recurrent: Vec<bool>,
    /// If any is.
    delta_net: Option<DeltaNet>,
    /// For each layer.
    blocks: Vec<Block>,
}

/// The feed-forward block, which is Qwen 4's too.
pub(super) enum Block {
    Dense { inner: usize },
    Sparse { experts: Experts, shared: usize, unused_inner: Option<usize> },
}

fn read(
    settings: &Settings<'_>,
    read_block: fn(&Settings<'_>, usize) -> Result<Block>,
) -> Result<Box<dyn Config>> {
    let common = Common::decoder(settings)?.with_drafting_layers(settings)?;
    let is_next = common.architecture == NEXT.architecture;
    let recurrent = RECURRENT.read(settings, common.layers)?;
    settings.choice(ACTIVATION, SILU)?;
    Ok(Box::new(Qwen35 {
        rope: Rope::read(settings, common.heads.size, RopeStyle { partial: true, ..RopeStyle::default() })?,
        sections: (!is_next).then(|| Sections::read(settings, &[11, 11, 10])).transpose()?,
        delta_net: recurrent.contains(&true).then(|| DeltaNet::read(settings, is_next)).transpose()?,
        recurrent,
        blocks: (0..common.layers).map(|layer| read_block(settings, layer)).collect::<Result<_>>()?,
        common,
    }))
}

impl Block {
    pub fn dense(settings: &Settings<'_>) -> Result<Self> {
        Ok(Self::Dense { inner: settings.size(INNER_WIDTH)? })
    }

    /// Only some classes heed `norm_topk_prob`.
    pub fn sparse(settings: &Settings<'_>, heeds_norm: bool) -> Result<Self> {
        let among_chosen = !heeds_norm || settings.get(AMONG_CHOSEN)?.unwrap_or(true);
        Ok(Self::Sparse {
            experts: Experts {
                among_chosen,
                ..Experts::read(settings, "num_experts_per_tok", "moe_intermediate_size")?
            },
            shared: settings.size(SHARED_WIDTH)?,
            unused_inner: settings.get(INNER_WIDTH)?,
        })
    }

    pub fn apply(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        match *self {
            Self::Dense { inner } => net.feed_forward(input, inner, Activation::Silu),
            Self::Sparse { experts, shared, .. } => {
                let routed = experts.apply(net, input)?;
                let result = net.feed_forward_named(input, SHARED, shared, Activation::Silu)?;
                let gate = net.linear(input, SHARED_GATE, 1)?;
                let gated = net.graph.glu(gate, result, Activation::Sigmoid);
                Ok(net.graph.add(routed, gated))
            }
        }
    }

    pub fn write(&self, gguf: &mut Writer) {
        match *self {
            Self::Dense { inner } => gguf.set(INNER_WIDTH, inner),
            Self::Sparse { experts, shared, unused_inner } => {
                experts.write(gguf);
                gguf.set(SHARED_WIDTH, shared);
                gguf.set_some(INNER_WIDTH, unused_inner);
            }
        }
    }

    pub fn traits(&self, common: &Common) -> Traits {
        Traits {
            layers: common.layers + common.drafting_layers,
            experts: if let Self::Sparse { experts, .. } = self { experts.count } else { 0 },
            ..common.traits()
        }
    }
}

impl Config for Qwen35 {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        net.norms_from_zero = !net.is_gguf();
        let mut rotation = self.rope.rotation(net)?;
        self.sections.iter().for_each(|sections| sections.apply(&mut rotation));
        let attention = Attention::new(self.common.heads, Some(&rotation));
        let attention = Attention { norms: Some(Norms::BY_HEAD), gate: Some(Gate::InQuery), ..attention };

        let mut hidden = net.embed(1.0)?;
        for (layer, (&recurrent, block)) in self.recurrent.iter().zip(&self.blocks).enumerate() {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = match &self.delta_net {
                Some(delta_net) if recurrent => delta_net.apply(net, normed)?,
                _ => attention.apply(net, normed)?,
            };
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, POST_ATTENTION_NORM)?;
            let update = block.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        self.rope.write(gguf);
        self.sections.iter().for_each(|sections| sections.write(gguf));
        RECURRENT.write(gguf, &self.recurrent);
        self.delta_net.iter().for_each(|delta_net| delta_net.write(gguf));
        self.blocks[0].write(gguf);
    }

    fn traits(&self) -> Traits {
        self.blocks[0].traits(&self.common)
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
