//! Nemotron-H: each layer is one block, of Mamba-2, of attention without rotation, or of squared ReLUs, dense or as experts.

use super::prelude::*;
use crate::graph::Unary;
use crate::model::attention::Names;
use crate::model::experts::Experts;
use crate::model::mamba::{self, Mamba};
use crate::model::net::SHARED_EXPERT;
use crate::model::pattern;
use crate::model::router::Usual;
use crate::model::tensors::Layout;

pub(super) const DENSE: Family = Family {
    // The list of layers tells how many they are.
    defaults: &[
        ("head_dim", 128.0),
        ("layer_norm_epsilon", 1e-5),
        ("num_hidden_layers", 1.0),
        ("num_key_value_heads", 8.0),
    ],
    aliases: &[
        ("layers_block_type", "layer_types"),
        ("n_groups", "mamba_n_groups"),
        ("conv_kernel", "mamba_d_conv"),
        ("num_experts", "n_routed_experts"),
    ],
    unfollowed: mamba::UNFOLLOWED,
    layout: Layout {
        roots: &["backbone.", "model."],
        embedding: Name::new("token_embd", "embeddings"),
        final_norm: Some(Name::new("output_norm", "norm_f")),
        ..Layout::DECODER
    },
    ..Family::new("nemotron_h", &["nemotron_h"], read)
};
pub(super) const MOE: Family = Family { architecture: "nemotron_h_moe", model_types: &[], ..DENSE };

const EPSILON: Name<'_> = Name::new("attention.layer_norm_rms_epsilon", "layer_norm_epsilon");
const KINDS: Name<'_> = Name::folder("layers_block_type");
const LETTERS: Name<'_> = Name::folder("hybrid_override_pattern");
const SHARED_WIDTH: Name<'_> =
    Name::new("expert_shared_feed_forward_length", "moe_shared_expert_intermediate_size");
const LATENT: Name<'_> = Name::same("moe_latent_size");

const NAMES: Names = Names {
    apart: [
        Name::new("attn_q", "mixer.q_proj"),
        Name::new("attn_k", "mixer.k_proj"),
        Name::new("attn_v", "mixer.v_proj"),
    ],
    output: Name::new("attn_output", "mixer.o_proj"),
    ..Names::USUAL
};
const FEED_FORWARD: [Name<'_>; 2] =
    [Name::new("ffn_up", "mixer.up_proj"), Name::new("ffn_down", "mixer.down_proj")];
const SHARED: [Name<'_>; 2] = [
    Name::new(SHARED_EXPERT[1], "mixer.shared_experts.up_proj"),
    Name::new(SHARED_EXPERT[2], "mixer.shared_experts.down_proj"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Mamba,
    Attention,
    /// With its width.
    Dense(usize),
    Experts,
}

struct Nemotron {
    common: Common,
    kinds: Vec<Kind>,
    mamba: Mamba,
    sparse: Option<Sparse>,
}

struct Sparse {
    experts: Experts,
    shared: usize,
    /// The width that the experts work in, if not the model's.
    latent: Option<usize>,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let mut common = Common::causal(settings, EPSILON)?.with_drafting_layers(settings)?;
    let kinds =
        if settings.is_gguf() { kinds_in_gguf(settings, &common)? } else { kinds_in_folder(settings)? };
    common.layers = kinds.len();
    common.promised_biases.clear();
    let sparse = kinds.contains(&Kind::Experts).then(|| read_sparse(settings)).transpose()?;
    if sparse.is_some() {
        common.architecture = MOE.architecture;
    }
    settings.choice(Name::folder("mlp_hidden_act"), &[("relu2", ())])?;
    settings.choice(Name::folder("mamba_hidden_act"), SILU)?;
    // llama.cpp's converter writes what config.json has of a rotation.
    settings.value(Name::gguf("rope.dimension_count"));
    settings.value(Name::gguf("rope.freq_base"));
    let sizes = ["mamba_num_heads", "n_groups", "ssm_state_size", "conv_kernel"];
    let inner = |heads: usize| Ok(heads.saturating_mul(settings.size(Name::folder("mamba_head_dim"))?));
    Ok(Box::new(Nemotron { common, kinds, mamba: Mamba::read(settings, "mixer", sizes, inner)?, sparse }))
}

fn kinds_in_gguf(settings: &Settings<'_>, common: &Common) -> Result<Vec<Kind>> {
    let kind = |sizes| match sizes {
        (0, true) => Kind::Attention,
        (0, false) => Kind::Mamba,
        _ if common.architecture == MOE.architecture => Kind::Experts,
        (inner, _) => Kind::Dense(inner),
    };
    let widths = pattern::sizes(settings, INNER_WIDTH, common.layers)?;
    Ok(widths.into_iter().zip(pattern::attending(settings, common.layers)?).map(kind).collect())
}

fn kinds_in_folder(settings: &Settings<'_>) -> Result<Vec<Kind>> {
    let dense = Kind::Dense(settings.size(INNER_WIDTH)?);
    let choices = [
        (["mamba", "linear_attention", "M"], Kind::Mamba),
        (["attention", "full_attention", "*"], Kind::Attention),
        (["mlp", "mlp", "-"], dense),
        (["moe", "moe", "E"], Kind::Experts),
    ];
    let choices: Vec<_> =
        choices.into_iter().flat_map(|(names, kind)| names.map(|name| (name, kind))).collect();
    let (name, stated): (_, Vec<String>) = match settings.get::<&[String]>(KINDS)? {
        Some(listed) => (KINDS, listed.into()),
        None => (LETTERS, settings.require::<&str>(LETTERS)?.chars().map(String::from).collect()),
    };
    settings.entry(&stated, name, 0)?;
    stated.iter().map(|kind| settings.meaning(name, kind, &choices)).collect()
}

fn read_sparse(settings: &Settings<'_>) -> Result<Sparse> {
    let sizes = Experts::read(settings, "num_experts_per_tok", "moe_intermediate_size")?;
    let experts = Experts {
        activation: Activation::ReluSquared,
        module: "mixer.experts",
        router: "mixer.gate",
        ..sizes
    };
    let usual = Usual { is_sigmoid: true, among_chosen: false };
    Ok(Sparse {
        experts: experts.with_routing(settings, "mixer.gate.e_score_correction_bias", usual)?,
        shared: settings.size(SHARED_WIDTH)?,
        latent: settings.size_unless_zero(LATENT)?,
    })
}

fn feed_forward(
    net: &mut Net<'_>,
    input: ValueId,
    [up, down]: [Name<'_>; 2],
    inner: usize,
) -> Result<ValueId> {
    let wide = net.linear(input, up, inner)?;
    let squared = net.graph.unary(wide, Unary::ReluSquared);
    net.linear(squared, down, net.width)
}

impl Sparse {
    fn apply(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let experts = &self.experts;
        let logits = experts.logits(net, input)?;
        let narrow = self
            .latent
            .map(|width| net.linear(input, Name::new("ffn_latent_down", "mixer.fc1_latent_proj"), width));
        let scales = vec![experts.scale; experts.count].into();
        let mut routed = experts.apply_routed(net, narrow.unwrap_or(Ok(input))?, logits, scales)?;
        if self.latent.is_some() {
            routed = net.linear(routed, Name::new("ffn_latent_up", "mixer.fc2_latent_proj"), net.width)?;
        }
        let shared = feed_forward(net, input, SHARED, self.shared)?;
        Ok(net.graph.add(routed, shared))
    }
}

impl Config for Nemotron {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let attention = Attention { names: NAMES, ..Attention::new(self.common.heads, None) };
        let mut hidden = net.embed(1.0)?;
        for (layer, &kind) in self.kinds.iter().enumerate() {
            net.enter(layer);
            let normed = net.norm(hidden, Name::new("attn_norm", "norm"))?;
            let update = match kind {
                Kind::Mamba => self.mamba.apply(net, normed)?,
                Kind::Attention => attention.apply(net, normed)?,
                Kind::Dense(inner) => feed_forward(net, normed, FEED_FORWARD, inner)?,
                Kind::Experts => self.sparse.as_ref().expect("read for this layer").apply(net, normed)?,
            };
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        let width = |kind: &Kind| match (kind, &self.sparse) {
            (Kind::Dense(inner), _) => *inner,
            (Kind::Experts, Some(sparse)) => sparse.experts.inner,
            _ => 0,
        };
        gguf.set_by_layer(INNER_WIDTH, self.kinds.iter().map(width));
        pattern::write_attending(
            gguf,
            self.common.heads.keys,
            self.kinds.iter().map(|&kind| kind == Kind::Attention),
        );
        gguf.set(Name::gguf("attention.layer_norm_epsilon"), self.common.epsilon);
        self.mamba.write(gguf);
        if let Some(sparse) = &self.sparse {
            sparse.experts.write(gguf);
            gguf.set(SHARED_WIDTH, sparse.shared);
            gguf.set_some(LATENT, sparse.latent);
        }
    }

    fn traits(&self) -> Traits {
        Traits {
            experts: self.sparse.as_ref().map_or(0, |sparse| sparse.experts.count),
            ..self.common.traits()
        }
    }
}
