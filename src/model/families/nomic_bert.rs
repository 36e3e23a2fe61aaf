//! nomic-bert: BERT with RoPE in place of learned positions, a gated feed-forward block, and biases only in its norms.

use super::bert::{self, Head, TokenTypes};
use super::prelude::*;
use crate::model::attention::Names;
use crate::model::tensors::Layout;
use crate::model::unread::{Neutral, ONE, ZERO};

pub(super) const FAMILY: Family = Family {
    defaults: &[
        ("hidden_size", 768.0),
        ("intermediate_size", 3072.0),
        ("max_position_embeddings", 2048.0),
        ("num_attention_heads", 12.0),
        ("num_hidden_layers", 12.0),
        ("rope_theta", 1000.0),
        ("type_vocab_size", 2.0),
    ],
    // The released models have the keys of their authors' own code.
    aliases: &[
        ("hidden_size", "n_embd"),
        ("intermediate_size", "n_inner"),
        ("layer_norm_eps", "layer_norm_epsilon"),
        ("max_position_embeddings", "max_trained_positions"),
        ("num_attention_heads", "n_head"),
        ("num_hidden_layers", "n_layer"),
        ("rope_theta", "rotary_emb_base"),
    ],
    unfollowed: &[
        ("activation_function", Neutral::Texts(&["swiglu"])),
        ("moe_every_n_layers", ZERO),
        ("parallel_block", ZERO),
        ("prenorm", ZERO),
        ("rotary_emb_fraction", ONE),
        ("rotary_emb_interleaved", ZERO),
        ("rotary_emb_scale_base", Neutral::None),
        ("use_rms_norm", ZERO),
    ],
    layout: Layout { roots: &["nomic_bert.", "bert."], layers: "encoder.layers", ..bert::LAYOUT },
    ..Family::new("nomic-bert", &["nomic_bert"], read)
};

const EMBEDDING_NORM: Name<'_> = Name::new("token_embd_norm", "emb_ln");
const ATTENTION: Names = Names {
    joined: Name::new("attn_qkv", "attn.Wqkv"),
    output: Name::new("attn_output", "attn.out_proj"),
    ..Names::USUAL
};
const AFTER_ATTENTION: Name<'_> = Name::new("attn_output_norm", "norm1");
const FEED_FORWARD: [Name<'_>; 3] =
    [Name::new("ffn_gate", "mlp.fc12"), Name::new("ffn_up", "mlp.fc11"), Name::new("ffn_down", "mlp.fc2")];
const AFTER_FEED_FORWARD: Name<'_> = Name::new("layer_output_norm", "norm2");

struct NomicBert {
    common: Common,
    inner: usize,
    activation: Activation,
    rope: Rope,
    types: TokenTypes,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let mut common = Common::encoder(settings, bert::EPSILON, 1e-12)?;
    common.promised_biases.extend([EMBEDDING_NORM, AFTER_ATTENTION, AFTER_FEED_FORWARD]);
    Ok(Box::new(NomicBert {
        inner: settings.size(INNER_WIDTH)?,
        activation: settings.choice(ACTIVATION, SILU)?,
        rope: Rope::read(settings, common.heads.size, RopeStyle::default())?,
        types: TokenTypes::read(settings)?,
        common,
    }))
}

impl Config for NomicBert {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let rotation = self.rope.rotation(net)?;
        let attention = Attention { names: ATTENTION, ..Attention::new(self.common.heads, Some(&rotation)) };

        let embedded = net.embed(1.0)?;
        let embedded = self.types.add(net, embedded)?;
        let mut hidden = net.layer_norm(embedded, EMBEDDING_NORM)?;
        for layer in 0..self.common.layers {
            net.enter(layer);
            let update = attention.apply(net, hidden)?;
            let sum = net.graph.add(hidden, update);
            hidden = net.layer_norm(sum, AFTER_ATTENTION)?;

            let update = net.feed_forward_named(hidden, FEED_FORWARD, self.inner, self.activation)?;
            let sum = net.graph.add(hidden, update);
            hidden = net.layer_norm(sum, AFTER_FEED_FORWARD)?;
        }
        net.finish_encoder(hidden, |net, pooled| Head::Pooler.apply(net, pooled))
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        self.rope.write(gguf);
        self.types.write(gguf);
    }
}
