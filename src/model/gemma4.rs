//! Gemma 4: Gemma 3's plan with wider global heads, and by variant per-layer embeddings, shared KV or experts.

use super::attention::{JOINED, KEY, KEY_NORM, OUTPUT, Projections, QUERY_NORM, VALUE};
use super::experts::Experts;
use super::net::{INNER_WIDTH, Net};
use super::rotation::Rope;
use super::settings::{HeadSettings, Settings, WINDOW};
use super::{Family, gemma3};
use crate::error::{Result, ensure, error};
use crate::graph::{Activation, CacheId, Input, Rotation, ValueId};

pub(super) const FAMILY: Family = Family {
    architecture: "gemma4",
    model_types: &["gemma4_text"],
    defaults: &[("global_head_dim", 512.0), ("head_dim", 256.0), ("hidden_size_per_layer_input", 256.0)],
    forward,
};

fn forward(net: &mut Net<'_>) -> Result<()> {
    let settings = net.settings;
    let shared: usize = settings.get(["attention.shared_kv_layers", "num_kv_shared_layers"])?.unwrap_or(0);
    let first_shared = net.layers.saturating_sub(shared);
    // The latest cache of a global layer, and of a local one.
    let mut caches: [Option<CacheId>; 2] = [None; 2];

    let mut hidden = gemma3::embed(net)?;
    let layer_inputs = per_layer_inputs(net, hidden)?;
    for layer in 0..net.layers {
        // transformers makes the last layer global, whatever the list says.
        let local = settings.slides(layer, 6)? && (settings.is_gguf() || layer + 1 < net.layers);
        let heads = heads(settings, layer, local)?;
        net.tensors.enter(None);
        let rope = Rope { local, ..Rope::new(settings, heads.size) };
        rope.ensure_stated()?;
        let rotation = rope.read(&mut net.tensors)?;
        net.enter(layer);

        let normed = net.norm(hidden, ["attn_norm", "input_layernorm"])?;
        let query = Projections::new(heads, heads.size).query(net, normed, None)?;
        let query = net.norm_by_runs(query, QUERY_NORM, heads.size)?;
        let query = net.graph.rope(query, heads.size, &rotation);
        let cache = &mut caches[usize::from(local)];
        if layer < first_shared {
            *cache = Some(write_cache(net, normed, heads, &rotation, local)?);
        } else {
            // Some checkpoints keep these, unused.
            [KEY, KEY_NORM, VALUE].into_iter().for_each(|names| _ = net.tensors.find(names, ".weight"));
        }
        let fits = |&cache: &CacheId| {
            net.graph.cache(cache).sizes[0] == heads.size
                && heads.queries.is_multiple_of(net.graph.cache(cache).heads)
        };
        let cache = cache.filter(fits).ok_or_else(|| {
            error!(
                InvalidModel,
                "the model is corrupt: layer {layer} has no earlier KV to share. Download or convert it again"
            )
        })?;
        let attended = net.graph.attention(query, cache, 1.0, None);
        let update = net.linear(attended, OUTPUT, net.width)?;
        let update = net.norm(update, ["post_attention_norm", "post_attention_layernorm"])?;
        hidden = net.graph.add(hidden, update);

        let doubled = layer >= first_shared && settings.get(["", "use_double_wide_mlp"])? == Some(true);
        let update =
            feed_forward(net, hidden, settings.layer_size(INNER_WIDTH, layer)? << usize::from(doubled))?;
        let update = net.norm(update, ["post_ffw_norm", "post_feedforward_layernorm"])?;
        hidden = net.graph.add(hidden, update);

        if let Some(inputs) = layer_inputs {
            let size = net.graph.width(inputs) / net.layers;
            let own = net.graph.slice(inputs, layer * size, size);
            let gate = net.linear(hidden, ["inp_gate", "per_layer_input_gate"], size)?;
            let gated = net.graph.glu(gate, own, Activation::Gelu);
            let update = net.linear(gated, ["proj", "per_layer_projection"], net.width)?;
            let update = net.norm(update, ["post_norm", "post_per_layer_input_norm"])?;
            hidden = net.graph.add(hidden, update);
        }
        let factor = net.tensors.optional_vector(["layer_output_scale.weight", "layer_scalar"], "", &[1])?;
        hidden = net.scale(hidden, factor.map_or(1.0, |factor| factor[0]));
    }
    net.head(hidden)
}

fn heads(settings: Settings<'_>, layer: usize, local: bool) -> Result<HeadSettings> {
    let (suffix, name) = if local { ("_swa", "head_dim") } else { ("", "global_head_dim") };
    let key = format!("attention.key_length{suffix}");
    let size = settings.layer_override("head_dim", layer)?.map_or_else(|| settings.size([&key, name]), Ok)?;
    settings.confirm([&format!("attention.value_length{suffix}"), ""], size);
    let mut keys = ["attention.head_count_kv", "num_key_value_heads"];
    if !local
        && settings.get(["", "attention_k_eq_v"])? == Some(true)
        && settings.has(["", "num_global_key_value_heads"])
    {
        keys[1] = "num_global_key_value_heads";
    }
    HeadSettings::new(
        settings.layer_size(["attention.head_count", "num_attention_heads"], layer)?,
        settings
            .layer_override("num_key_value_heads", layer)?
            .map_or_else(|| settings.layer_size(keys, layer), Ok)?,
        size,
    )
}

fn write_cache(
    net: &mut Net<'_>,
    input: ValueId,
    heads: HeadSettings,
    rotation: &Rotation,
    local: bool,
) -> Result<CacheId> {
    let projections = Projections::new(heads, heads.size);
    let key = projections.key(net, input)?;
    let has_values = [VALUE, JOINED].into_iter().any(|names| net.tensors.find(names, ".weight").is_some());
    let key_is_value = !local && net.settings.get(["", "attention_k_eq_v"])?.unwrap_or(!has_values);
    let value = if key_is_value { key } else { projections.value(net, input)? };
    let value = net.norm_with(value, vec![1.0; heads.size].into());
    let key = net.norm_by_runs(key, KEY_NORM, heads.size)?;
    let key = net.graph.rope(key, heads.size, rotation);
    let window = local.then(|| net.settings.size(WINDOW)).transpose()?;
    Ok(net.graph.kv_write(key, value, heads.size, window))
}

/// A dense block, and beside it the experts where there are any.
fn feed_forward(net: &mut Net<'_>, hidden: ValueId, inner: usize) -> Result<ValueId> {
    let normed = net.norm(hidden, ["ffn_norm", "pre_feedforward_layernorm"])?;
    let dense = net.feed_forward(normed, inner, Activation::Gelu)?;
    let has_experts = match net.settings.is_gguf() {
        true => net.settings.get(["expert_count", ""])?.unwrap_or(0usize) > 0,
        false => net.settings.get(["", "enable_moe_block"])? == Some(true),
    };
    if !has_experts {
        return Ok(dense);
    }
    let mut experts = Experts::read(net.settings, "top_k_experts", "moe_intermediate_size")?;
    (experts.activation, experts.module) = (Activation::Gelu, "experts");
    experts.scales =
        Some(net.tensors.vector(["ffn_down_exps.scale", "router.per_expert_scale"], "", &[experts.count])?);
    let weight = net.tensors.vector(["ffn_gate_inp", "router"], ".scale", &[net.width])?;
    let routed =
        net.norm_with(hidden, weight.iter().map(|weight| weight / (net.width as f32).sqrt()).collect());
    let logits = experts.logits(net, routed, "router.proj")?;
    let normed = net.norm(hidden, ["pre_ffw_norm_2", "pre_feedforward_layernorm_2"])?;
    let sparse = experts.apply(net, normed, logits)?;
    let dense = net.norm(dense, ["post_ffw_norm_1", "post_feedforward_layernorm_1"])?;
    let sparse = net.norm(sparse, ["post_ffw_norm_2", "post_feedforward_layernorm_2"])?;
    Ok(net.graph.add(dense, sparse))
}

/// Every layer's own embedding of each token, side by side.
fn per_layer_inputs(net: &mut Net<'_>, embedded: ValueId) -> Result<Option<ValueId>> {
    const TABLE: [&str; 2] = ["per_layer_token_embd", "embed_tokens_per_layer"];
    let size: usize =
        net.settings.get(["embedding_length_per_layer_input", "hidden_size_per_layer_input"])?.unwrap_or(0);
    if size == 0 {
        return Ok(None);
    }
    let (width, vocabulary) = (net.layers.saturating_mul(size), net.embedding().rows);
    let rows = net.tensors.find(TABLE, ".weight").map_or(vocabulary, |table| table.rows());
    let table = net.tensors.get(TABLE, ".weight", &[rows, width])?;
    ensure!(
        rows >= vocabulary,
        Unsupported,
        "{} lacks rows for some tokens. Use a standard model of this family",
        table.name
    );
    let looked_up =
        net.graph.gather(net.matrix(table.clone(), TABLE[0])?, Input::Token, (size as f32).sqrt());
    let projected = net.linear(embedded, ["per_layer_model_proj", "per_layer_model_projection"], width)?;
    let projected = net.scale(projected, 1.0 / (net.width as f32).sqrt());
    let projected =
        net.norm_by_runs(projected, ["per_layer_proj_norm", "per_layer_projection_norm"], size)?;
    let sum = net.graph.add(looked_up, projected);
    Ok(Some(net.scale(sum, std::f32::consts::FRAC_1_SQRT_2)))
}
