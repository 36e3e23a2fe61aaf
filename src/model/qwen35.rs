//! Qwen 3.5: gated DeltaNet layers among layers of gated attention, dense or with experts.

use super::attention::Attention;
use super::experts::Experts;
use super::net::{INNER_WIDTH, Net};
use super::rotation::Rope;
use super::settings::{Names, Settings};
use super::{Family, ollama_layout};
use crate::error::{Result, ensure};
use crate::graph::{Activation, DeltaShape, ValueId};

const DEFAULTS: &[(&str, f64)] = &[("head_dim", 256.0), ("partial_rotary_factor", 0.25)];
pub(super) const DENSE: Family =
    Family { architecture: "qwen35", model_types: &["qwen3_5_text"], defaults: DEFAULTS, forward };
pub(super) const MOE: Family =
    Family { architecture: "qwen35moe", model_types: &["qwen3_5_moe_text"], defaults: DEFAULTS, forward };

fn forward(net: &mut Net<'_>) -> Result<()> {
    let settings = net.settings;
    settings.ensure_activation(Activation::Silu)?;
    let length = |key| Ok(settings.get::<&[i64]>([key, ""])?.map(<[i64]>::len));
    if length("rope.dimension_sections")? == Some(3) || length("attention.head_count_kv")? > Some(1) {
        return Err(ollama_layout());
    }
    // GGUF counts the layers that only draft tokens.
    let drafting: usize = settings.get(["nextn_predict_layers", ""])?.unwrap_or(0);
    for _ in 0..drafting.min(net.layers - 1) {
        net.layers -= 1;
        net.tensors.enter(Some(net.layers));
        net.tensors.skip_layer();
    }
    net.norms_from_zero = !settings.is_gguf();
    let heads = settings.heads(net.width)?;
    // Text has one position in all three sections of the multimodal rotation, which makes it the plain one.
    let rotation = Rope { partial: true, ..Rope::new(settings, heads.size) }.read(&mut net.tensors)?;
    let attention = Attention { head_norms: true, gated: true, ..Attention::new(heads, &rotation) };
    let period = settings.size_or(["full_attention_interval"; 2], 4)?;

    let mut hidden = net.embed()?;
    for layer in 0..net.layers {
        net.enter(layer);
        let normed = net.norm(hidden, ["attn_norm", "input_layernorm"])?;
        let recurrent =
            settings.is_local(layer, ["attention.recurrent_layers", "linear_attention"], period)?;
        let update = if recurrent { delta_net(net, normed)? } else { attention.apply(net, normed)? };
        hidden = net.graph.add(hidden, update);

        let normed = net.norm(hidden, ["post_attention_norm", "post_attention_layernorm"])?;
        let update = if settings.architecture == MOE.architecture {
            let routed = routed_experts(net, normed)?;
            hidden = net.graph.add(hidden, routed);
            shared_expert(net, normed)?
        } else {
            net.feed_forward(normed, settings.size(INNER_WIDTH)?, Activation::Silu)?
        };
        hidden = net.graph.add(hidden, update);
    }
    net.head(hidden)
}

fn delta_shape(settings: Settings<'_>) -> Result<DeltaShape> {
    let key_heads = settings.size(["ssm.group_count", "linear_num_key_heads"])?;
    let value_heads = settings.size(["ssm.time_step_rank", "linear_num_value_heads"])?;
    let key_size = settings.size(["ssm.state_size", "linear_key_head_dim"])?;
    let value_size = settings.size(["ssm.inner_size", "linear_value_head_dim"])?
        / if settings.is_gguf() { value_heads } else { 1 };
    ensure!(
        value_heads.is_multiple_of(key_heads) && value_size > 0,
        InvalidModel,
        "the model is corrupt: it cannot have {key_heads} key heads and {value_heads} value heads of {value_size} \
         values. Download or convert it again"
    );
    // llama.cpp's converter reorders the value heads.
    Ok(DeltaShape { key_heads, value_heads, key_size, value_size, in_turn: settings.is_gguf() })
}

/// Two projections of the given widths, which newer GGUF files keep as one matrix called `joined`.
fn pair_of_projections(
    net: &mut Net<'_>,
    input: ValueId,
    joined: &str,
    [(first, cut), (second, rest)]: [(Names<'_>, usize); 2],
) -> Result<[ValueId; 2]> {
    if net.tensors.find([joined, ""], ".weight").is_none() {
        return Ok([net.linear(input, first, cut)?, net.linear(input, second, rest)?]);
    }
    let width = cut + rest;
    let mut part = |run| net.linear_part(input, [joined, ""], width, &[(width, run)]);
    Ok([part(0..cut)?, part(cut..width)?])
}

fn delta_net(net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
    let shape = delta_shape(net.settings)?;
    let (heads, values) = (shape.value_heads, shape.value_heads * shape.value_size);
    let channels = 2 * shape.key_heads * shape.key_size + values;
    let mixed = (["attn_qkv", "linear_attn.in_proj_qkv"], channels);
    let gate = (["attn_gate", "linear_attn.in_proj_z"], values);
    let [mixed, gate] = pair_of_projections(net, input, "attn_qkv_gate", [mixed, gate])?;
    let strength = (["ssm_beta", "linear_attn.in_proj_b"], heads);
    let decay = (["ssm_alpha", "linear_attn.in_proj_a"], heads);
    let [strength, decay] = pair_of_projections(net, input, "ssm_beta_alpha", [strength, decay])?;

    let taps = net.settings.size(["ssm.conv_kernel", "linear_conv_kernel_dim"])?;
    let filters = net.tensors.vector(["ssm_conv1d", "linear_attn.conv1d"], ".weight", &[channels, taps])?;
    let mixed = net.graph.causal_conv(mixed, filters);
    let mut rates = net.tensors.vector(["ssm_a", "linear_attn.A_log"], "", &[heads])?;
    if !net.settings.is_gguf() {
        rates = rates.iter().map(|logarithm| -logarithm.exp()).collect();
    }
    let decay_bias = net.tensors.vector(["ssm_dt.bias", "linear_attn.dt_bias"], "", &[heads])?;
    let recalled = net.graph.gated_delta(mixed, [decay, strength], [rates, decay_bias], shape);

    // Unlike the family's other norms, this one stores its weight as it is.
    let weight = net.tensors.vector(["ssm_norm", "linear_attn.norm"], ".weight", &[shape.value_size])?;
    let normed = net.norm_with(recalled, weight);
    let gated = net.graph.glu(gate, normed, Activation::Silu);
    net.linear(gated, ["ssm_out", "linear_attn.out_proj"], net.width)
}

fn routed_experts(net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
    let experts = Experts::read(net.settings, "num_experts_per_tok", "moe_intermediate_size")?;
    let logits = experts.logits(net, input, "mlp.gate")?;
    experts.apply(net, input, logits)
}

fn shared_expert(net: &mut Net<'_>, input: ValueId) -> Result<ValueId> {
    let inner =
        net.settings.size(["expert_shared_feed_forward_length", "shared_expert_intermediate_size"])?;
    let names = [
        ["ffn_gate_shexp", "mlp.shared_expert.gate_proj"],
        ["ffn_up_shexp", "mlp.shared_expert.up_proj"],
        ["ffn_down_shexp", "mlp.shared_expert.down_proj"],
    ];
    let result = net.feed_forward_named(input, names, inner, Activation::Silu)?;
    let gate = net.linear(input, ["ffn_gate_inp_shexp", "mlp.shared_expert_gate"], 1)?;
    Ok(net.graph.glu(gate, result, Activation::Sigmoid))
}
