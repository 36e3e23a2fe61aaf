//! Dense Granite: Llama's plan, with a multiplier each for the embedding, the scores, the updates and the logits.

use std::ops::Range;

use super::llama;
use super::prelude::*;
use crate::error::ensure;
use crate::model::adapters::Target;
use crate::model::net::{Cut, FEED_FORWARD};

pub(super) const DENSE: Family = Family {
    defaults: &[("attention_multiplier", 1.0)],
    ..Family::new("granite", &["granite"], |settings| Ok(Box::new(read(settings, INNER_WIDTH)?)))
};
/// Granite 4's class, whose models without Mamba layers and experts are `granite` in GGUF.
pub(super) const HYBRID: Family = Family {
    model_types: &["granitemoehybrid"],
    defaults: &[
        ("attention_multiplier", 1.0),
        ("num_local_experts", 8.0),
        ("shared_intermediate_size", 1024.0),
    ],
    read: read_hybrid,
    ..DENSE
};

const EMBEDDING_SCALE: Name<'_> = Name::new("embedding_scale", "embedding_multiplier");
const ATTENTION_SCALE: Name<'_> = Name::new("attention.scale", "attention_multiplier");
const RESIDUAL_SCALE: Name<'_> = Name::new("residual_scale", "residual_multiplier");
const LOGIT_DIVISOR: Name<'_> = Name::new("logit_scale", "logits_scaling");
/// llama.cpp uses this key as the switch for RoPE in this family.
const ROTATES: Name<'_> = Name::gguf("rope.scaling.finetuned");
/// llama.cpp's converter writes the sizes of Mamba layers even where there are none.
const MAMBA_SIZES: [&str; 5] =
    ["ssm.conv_kernel", "ssm.group_count", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank"];

const GATE_AND_UP: Name<'_> = Name::folder("shared_mlp.input_linear");
const DOWN: Name<'_> = Name::new("ffn_down", "shared_mlp.output_linear");

struct Granite {
    common: Common,
    inner: usize,
    /// Whether the feed-forward block has [`GATE_AND_UP`].
    is_joined: bool,
    activation: Activation,
    rope: Rope,
    rotates: bool,
    embedding_scale: f32,
    attention_scale: f32,
    residual_scale: f32,
    logit_divisor: f32,
}

fn read(settings: &Settings<'_>, inner: Name<'_>) -> Result<Granite> {
    ensure!(
        settings.size_unless_zero(Name::new("expert_count", "num_local_experts"))?.is_none(),
        Unsupported,
        "Granite models with experts are not supported. Use a dense one"
    );
    for key in MAMBA_SIZES {
        settings.value(Name::gguf(key));
    }
    let common = Common::decoder(settings)?;
    let style = RopeStyle { pairs_neighbours: settings.is_gguf(), ..RopeStyle::default() };
    Ok(Granite {
        inner: settings.size(inner)?,
        is_joined: false,
        activation: settings.choice(ACTIVATION, SILU)?,
        rope: Rope::read(settings, common.heads.size, style)?,
        rotates: settings.get(ROTATES)?.unwrap_or(true),
        embedding_scale: multiplier(settings, EMBEDDING_SCALE, 1.0)?,
        attention_scale: multiplier(settings, ATTENTION_SCALE, 1.0 / (common.heads.size as f32).sqrt())?,
        residual_scale: multiplier(settings, RESIDUAL_SCALE, 1.0)?,
        logit_divisor: multiplier(settings, LOGIT_DIVISOR, 1.0)?,
        common,
    })
}

fn read_hybrid(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    // Where none is listed, every layer is Mamba's.
    let kinds: &[String] = settings.get(Name::folder("layer_types"))?.unwrap_or_default();
    ensure!(
        !kinds.is_empty() && kinds.iter().all(|kind| kind == "attention" || kind == "full_attention"),
        Unsupported,
        "Granite models with Mamba layers are not supported. Use one whose `layer_types` are all `attention`"
    );
    Ok(Box::new(Granite {
        is_joined: true,
        rotates: settings.get(Name::folder("position_embedding_type"))? == Some("rope"),
        ..read(settings, Name::folder("shared_intermediate_size"))?
    }))
}

fn multiplier(settings: &Settings<'_>, name: Name<'_>, usual: f32) -> Result<f32> {
    match settings.non_null::<f64>(name)?.map(|stated| stated as f32) {
        None => Ok(usual),
        // GGUF uses 0 for "not set".
        Some(0.0) if settings.is_gguf() => Ok(usual),
        Some(stated) if stated > 0.0 && stated.is_normal() => Ok(stated),
        Some(stated) => Err(settings.corrupt(name, format_args!("is {stated}"))),
    }
}

impl Granite {
    fn feed_forward(&self, net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
        let inner = self.inner;
        let mut project = |name, kept: Range<usize>| -> Result<ValueId> {
            let cuts = [Cut { period: 2 * inner, kept: kept.clone() }];
            let product = if self.is_joined {
                let half = net
                    .tensors
                    .get(GATE_AND_UP, ".weight", &[2 * inner, net.width])?
                    .pick_rows(2 * inner, kept);
                net.tensors.record(name, ".weight", half.clone());
                let weight = net.matrix(half, name)?;
                let product = net.graph.mat_mul(input, weight, None);
                net.adapt(product, input, Target { name, rows: inner, cuts: &[] })?
            } else {
                net.linear(input, name, inner)?
            };
            // A GGUF file does not say which class it came from, so an adapter may have the names of either.
            net.adapt(product, input, Target { name: GATE_AND_UP, rows: 2 * inner, cuts: &cuts })
        };
        let [gate, up, down] = FEED_FORWARD;
        let gate = project(gate, 0..inner)?;
        let up = project(up, inner..2 * inner)?;
        let gated = net.graph.glu(gate, up, self.activation);
        if self.is_joined {
            return net.linear(gated, DOWN, net.width);
        }
        let product = net.linear(gated, down, net.width)?;
        net.adapt(product, gated, Target { name: Name { gguf: None, ..DOWN }, rows: net.width, cuts: &[] })
    }
}

impl Config for Granite {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        net.logit_divisor = self.logit_divisor;
        let rotation = self.rope.rotation(net)?;
        let rotation = self.rotates.then_some(&rotation);
        let attention =
            Attention { scale: self.attention_scale, ..Attention::new(self.common.heads, rotation) };

        let mut hidden = net.embed(self.embedding_scale)?;
        for layer in 0..self.common.layers {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = attention.apply(net, normed)?;
            let update = net.scale(update, self.residual_scale);
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, FEED_FORWARD_NORM)?;
            let update = self.feed_forward(net, normed)?;
            let update = net.scale(update, self.residual_scale);
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        gguf.set(EMBEDDING_SCALE, self.embedding_scale);
        gguf.set(ATTENTION_SCALE, self.attention_scale);
        gguf.set(RESIDUAL_SCALE, self.residual_scale);
        gguf.set(LOGIT_DIVISOR, self.logit_divisor);
        gguf.set(ROTATES, self.rotates);
        self.rope.write(gguf);
        llama::pair_neighbours(gguf, self.common.heads.size);
    }
}
