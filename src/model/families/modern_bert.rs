//! ModernBERT: a LayerNorm before each block, local and global layers with a rotation each, and a gated feed-forward.

use super::prelude::*;
use crate::error::ensure;
use crate::graph::Unary;
use crate::model::attention::Names;
use crate::model::retrieval::Pooling;
use crate::model::tensors::Layout;

pub(super) const FAMILY: Family = Family {
    defaults: &[("local_attention", 128.0), ("max_position_embeddings", 8192.0), ("rope_theta", 160_000.0)],
    aliases: &[("rope_theta", "global_rope_theta"), ("rope_local_base_freq", "local_rope_theta")],
    layout: Layout {
        roots: &["model."],
        layers: "layers",
        embedding: Name::new("token_embd", "embeddings.tok_embeddings"),
        // The head of pretraining.
        needless: &["head.", "decoder.", "cls."],
        ..Layout::DECODER
    },
    ..Family::new("modern-bert", &["modernbert"], read)
};

const EPSILON: Name<'_> = Name::new("attention.layer_norm_epsilon", "norm_eps");
/// Where llama.cpp's converter puts `norm_eps`. It fills the other key from one that transformers does not read.
const CONVERTED_EPSILON: Name<'_> = Name::new("attention.layer_norm_rms_epsilon", "norm_eps");
/// Of both sides together.
const WHOLE_WINDOW: Name<'_> = Name::new("attention.sliding_window", "local_attention");
const WINDOWS: Pattern = Pattern {
    period: Name::new("attention.sliding_window_pattern", "global_attn_every_n_layers"),
    starts_full: true,
    ..Pattern::of_windows(3)
};
const GATE: Name<'_> = Name::same("hidden_activation");
const GATES: [(&str, Activation); 5] = [
    ("gelu", Activation::GeluErf),
    ("gelu_pytorch_tanh", Activation::Gelu),
    ("gelu_new", Activation::Gelu),
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
];
const HEAD_POOLING: Name<'_> = Name::new("classifier.pooling_type", "classifier_pooling");
const HEAD_ACTIVATION: Name<'_> = Name::new("classifier.activation", "classifier_activation");
const HEAD_ACTIVATIONS: [(&str, Option<Unary>); 3] =
    [("gelu", Some(Unary::GeluErf)), ("tanh", Some(Unary::Tanh)), ("silu", None)];

const ATTENTION: Names = Names {
    joined: Name::new("attn_qkv", "attn.Wqkv"),
    output: Name::new("attn_output", "attn.Wo"),
    ..Names::USUAL
};
const GATE_AND_UP: Name<'_> = Name::new("ffn_up", "mlp.Wi");
const DOWN: Name<'_> = Name::new("ffn_down", "mlp.Wo");

struct ModernBert {
    common: Common,
    inner: usize,
    activation: Activation,
    global: Rope,
    local: Rope,
    whole_window: Option<usize>,
    /// For each layer, whether it has the window.
    slides: Vec<bool>,
    /// `None` for SiLU.
    head_activation: Option<Unary>,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    ensure!(
        settings.metadata.under("rope_scaling.").next().is_none(),
        Unsupported,
        "the model's `rope_scaling` is not supported in this family. State it for each kind of layer, in `rope_parameters`"
    );
    let is_converted = settings.is_gguf() && settings.peek(CONVERTED_EPSILON).is_some();
    let mut common = Common::encoder(settings, if is_converted { CONVERTED_EPSILON } else { EPSILON }, 1e-5)?;
    common.classifier_pooling = if settings.is_gguf() {
        Pooling::from_gguf(settings, HEAD_POOLING)?.unwrap_or(Pooling::Mean)
    } else {
        settings.choice(HEAD_POOLING, &[("cls", Pooling::First), ("mean", Pooling::Mean)])?
    };
    if settings.flag(Name::folder("attention_bias"))? {
        common.promised_biases.extend([ATTENTION.joined, ATTENTION.output]);
    }
    if settings.flag(Name::folder("mlp_bias"))? {
        common.promised_biases.extend([GATE_AND_UP, DOWN]);
    }
    Ok(Box::new(ModernBert {
        inner: settings.size(INNER_WIDTH)?,
        activation: settings.choice(GATE, &GATES)?,
        global: Rope::read(settings, common.heads.size, RopeStyle::default())?,
        local: Rope::read(settings, common.heads.size, RopeStyle::local())?,
        whole_window: settings.size_unless_zero(WHOLE_WINDOW)?,
        slides: WINDOWS.read(settings, common.layers)?,
        head_activation: settings.choice(HEAD_ACTIVATION, &HEAD_ACTIVATIONS)?,
        common,
    }))
}

impl Config for ModernBert {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let global = self.global.rotation(net)?;
        let local = self.local.rotation(net)?;
        let attention = Attention { names: ATTENTION, ..Attention::new(self.common.heads, None) };

        let embedded = net.embed(1.0)?;
        let mut hidden = net.layer_norm(embedded, Name::new("token_embd_norm", "embeddings.norm"))?;
        for (layer, &slides) in self.slides.iter().enumerate() {
            net.enter(layer);
            let window = self.whole_window.filter(|_| slides).map(|whole| whole / 2);
            let rotation = Some(if window.is_some() { &local } else { &global });
            // The embedding's norm serves the first layer.
            let normed = if layer == 0 { hidden } else { net.layer_norm(hidden, Name::same("attn_norm"))? };
            let update = Attention { window, rotation, ..attention }.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);

            let normed = net.layer_norm(hidden, Name::new("ffn_norm", "mlp_norm"))?;
            let [gate, up] = net.linear_split(normed, GATE_AND_UP, [self.inner; 2])?;
            let gated = net.graph.glu(gate, up, self.activation);
            let update = net.linear(gated, DOWN, net.width)?;
            hidden = net.graph.add(hidden, update);
        }
        net.leave_layers();
        let hidden = net.layer_norm(hidden, Name::new("output_norm", "final_norm"))?;
        net.finish_encoder(hidden, |net, pooled| self.classifier(net, pooled))
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        gguf.set_choice(GATE, &GATES, self.activation);
        self.global.write(gguf);
        self.local.write(gguf);
        gguf.set_some(WHOLE_WINDOW, self.whole_window);
        WINDOWS.write(gguf, &self.slides);
        gguf.set(HEAD_POOLING, self.common.classifier_pooling.gguf_number());
        gguf.set_choice(HEAD_ACTIVATION, &HEAD_ACTIVATIONS, self.head_activation);
    }
}

impl ModernBert {
    fn classifier(&self, net: &mut Net<'_>, pooled: ValueId) -> Result<ValueId> {
        net.tensors.enter_head();
        let inner = net.linear(pooled, Name::new("cls", "head.dense"), net.width)?;
        let inner = match self.head_activation {
            Some(function) => net.graph.unary(inner, function),
            None => net.graph.glu(inner, inner, Activation::Sigmoid),
        };
        let normed = net.layer_norm(inner, Name::new("cls.norm", "head.norm"))?;
        net.classify(normed, Name::new("cls.output", "classifier"))
    }
}
