//! Gemma 4: Gemma 3's plan with wider global heads, and by variant per-layer embeddings, shared KV or experts.

use super::gemma3::{self, AFTER_ATTENTION, AFTER_FEED_FORWARD, BEFORE_FEED_FORWARD, WINDOWS};
use super::prelude::*;
use crate::error::{ensure, error};
use crate::format::Array;
use crate::graph::{Input, Mask, Rotation, Scores};
use crate::model::attention::{KEY, KEY_NORM, Memory, Names, OUTPUT, Projections, QUERY_NORM, VALUE};
use crate::model::common::{HeadSizes, KEY_HEADS, QUERY_HEADS, says_bidirectional};
use crate::model::experts::Experts;
use crate::model::ollama::unknown_layout;
use crate::model::writer::VocabularyLayout;

pub(super) const FAMILY: Family = Family {
    defaults: &[("global_head_dim", 512.0), ("head_dim", 256.0), ("hidden_size_per_layer_input", 256.0)],
    from_ollama,
    ..Family::new("gemma4", &["gemma4_text"], read)
};
/// The 12B's class, which differs only in what it lacks.
pub(super) const UNIFIED: Family = Family {
    model_types: &["gemma4_unified_text"],
    defaults: &[("global_head_dim", 512.0), ("head_dim", 256.0), ("sliding_window", 1024.0)],
    ..FAMILY
};

const SHARED_LAYERS: Name<'_> = Name::new("attention.shared_kv_layers", "num_kv_shared_layers");
const INPUT_WIDTH: Name<'_> = Name::new("embedding_length_per_layer_input", "hidden_size_per_layer_input");
const KEY_IS_VALUE: Name<'_> = Name::folder("attention_k_eq_v");
// Of global layers, and of local ones.
const KEY_SIZES: [Name<'_>; 2] =
    [Name::new("attention.key_length", "global_head_dim"), Name::new("attention.key_length_swa", "head_dim")];
const VALUE_SIZES: [Name<'_>; 2] =
    [Name::gguf("attention.value_length"), Name::gguf("attention.value_length_swa")];

const INPUT_TABLE: Name<'_> = Name::new("per_layer_token_embd", "embed_tokens_per_layer");
const INPUT_PROJECTION: Name<'_> = Name::new("per_layer_model_proj", "per_layer_model_projection");

const VOCABULARY: VocabularyLayout = VocabularyLayout {
    lists_merges: true,
    // llama.cpp parses replies from the text, which leaves control tokens out.
    shown: &[
        "<|channel>",
        "<channel|>",
        "<|tool_call>",
        "<tool_call|>",
        "<|tool_response>",
        "<tool_response|>",
        "<|\"|>",
    ],
};

struct Gemma4 {
    common: Common,
    activation: Activation,
    layers: Vec<Layer>,
    /// One for each kind of layer and size of head.
    ropes: Vec<Rope>,
    /// Layers from this one on use the keys and values of the latest earlier layer of their kind.
    first_shared: usize,
    /// In global layers. Where it is not stated, it holds if they have no V.
    key_is_value: Option<bool>,
    /// Of each layer's own embedding of a token.
    input_width: Option<usize>,
    experts: Option<Experts>,
}

struct Layer {
    heads: HeadSizes,
    /// Its index among the model's.
    rope: usize,
    /// A layer that has one is local.
    window: Option<usize>,
    inner: usize,
}

fn read(settings: &Settings<'_>) -> Result<Box<dyn Config>> {
    let common = Common::decoder(settings)?;
    let first_shared = common.layers.saturating_sub(settings.get(SHARED_LAYERS)?.unwrap_or(0));
    let mut local = WINDOWS.read(settings, common.layers)?;
    // transformers makes the last layer global, whatever the list says.
    local[common.layers - 1] &= settings.is_gguf();
    let doubles = settings.flag(Name::folder("use_double_wide_mlp"))?;
    let mut layers: Vec<Layer> = vec![];
    let mut ropes = vec![];
    for (index, local) in local.into_iter().enumerate() {
        let heads = read_heads(settings, index, local)?;
        let alike =
            layers.iter().find(|layer| layer.window.is_some() == local && layer.heads.size == heads.size);
        let rope = alike.map_or(ropes.len(), |layer| layer.rope);
        if rope == ropes.len() {
            let style = RopeStyle { local, must_be_stated: true, ..RopeStyle::default() };
            ropes.push(Rope::read(settings, heads.size, style)?);
        }
        let window = local.then(|| read_window(settings, common.mask)).transpose()?;
        let inner = settings.layer_size(INNER_WIDTH, index)? << usize::from(doubles && index >= first_shared);
        layers.push(Layer { heads, rope, window, inner });
    }
    let activation = gemma3::read_activation(settings)?;
    Ok(Box::new(Gemma4 {
        common,
        activation,
        layers,
        ropes,
        first_shared,
        key_is_value: settings.get(KEY_IS_VALUE)?,
        input_width: settings.size_unless_zero(INPUT_WIDTH)?,
        experts: read_experts(settings, activation)?,
    }))
}

fn read_window(settings: &Settings<'_>, mask: Mask) -> Result<usize> {
    let stated = settings.size(WINDOW)?;
    // It may be stated for both sides together, of which transformers gives each one more than half.
    let is_whole = says_bidirectional(settings) || settings.is_gguf() && mask == Mask::Bidirectional;
    Ok(if is_whole { stated / 2 + 1 } else { stated })
}

fn read_heads(settings: &Settings<'_>, layer: usize, local: bool) -> Result<HeadSizes> {
    // The keys of transformers' `per_layer_config` are padded with zeros.
    let own = |name: &str| {
        let padded = |digits| format!("per_layer_config.{layer:0digits$}.{name}");
        (1..=4).find_map(|digits| settings.optional_size(Name::folder(&padded(digits))).transpose())
    };
    let kind = usize::from(local);
    let size = own("head_dim").unwrap_or_else(|| settings.size(KEY_SIZES[kind]))?;
    settings.confirm(VALUE_SIZES[kind], size);
    let mut keys = own("num_key_value_heads");
    if keys.is_none() && !local && settings.flag(KEY_IS_VALUE)? {
        keys = settings.optional_size(Name::folder("num_global_key_value_heads")).transpose();
    }
    let keys = keys.unwrap_or_else(|| settings.layer_size(KEY_HEADS, layer))?;
    HeadSizes::new(settings.layer_size(QUERY_HEADS, layer)?, keys, size)
}

fn read_experts(settings: &Settings<'_>, activation: Activation) -> Result<Option<Experts>> {
    let has_count = settings.size_unless_zero(Name::gguf("expert_count"))?.is_some();
    if !has_count && !settings.flag(Name::folder("enable_moe_block"))? {
        return Ok(None);
    }
    let sizes = Experts::read(settings, "top_k_experts", "moe_intermediate_size")?;
    Ok(Some(Experts { activation, module: "experts", router: "router.proj", stays_joined: true, ..sizes }))
}

impl Config for Gemma4 {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let rotations = self.ropes.iter().map(|rope| rope.rotation(net)).collect::<Result<Vec<_>>>()?;
        // The latest of a global layer, and of a local one.
        let mut latest: [Option<Shared>; 2] = [None; 2];

        let mut hidden = net.embed((net.width as f32).sqrt())?;
        let inputs = self.input_width.map(|size| self.layer_inputs(net, hidden, size)).transpose()?;
        for (index, layer) in self.layers.iter().enumerate() {
            net.enter(index);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let shared = &mut latest[usize::from(layer.window.is_some())];
            let update = self.attention(net, normed, index, &rotations[layer.rope], shared)?;
            let update = net.norm(update, AFTER_ATTENTION)?;
            hidden = net.graph.add(hidden, update);

            let update = self.feed_forward(net, hidden, layer.inner)?;
            let update = net.norm(update, AFTER_FEED_FORWARD)?;
            hidden = net.graph.add(hidden, update);

            if let Some((inputs, size)) = inputs.zip(self.input_width) {
                let own = net.graph.slice(inputs, index * size, size);
                let gate = net.linear(hidden, Name::new("inp_gate", "per_layer_input_gate"), size)?;
                let gated = net.graph.glu(gate, own, self.activation);
                let update = net.linear(gated, Name::new("proj", "per_layer_projection"), net.width)?;
                let update = net.norm(update, Name::new("post_norm", "post_per_layer_input_norm"))?;
                hidden = net.graph.add(hidden, update);
            }
            let factor = Name::new("layer_output_scale.weight", "layer_scalar");
            let factor = net.tensors.optional_vector(factor, "", &[1])?;
            hidden = net.scale(hidden, factor.map_or(1.0, |factor| factor[0]));
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        let layers = || self.layers.iter();
        gguf.set_by_layer(INNER_WIDTH, layers().map(|layer| layer.inner));
        gguf.set_by_layer(QUERY_HEADS, layers().map(|layer| layer.heads.queries));
        gguf.set_by_layer(KEY_HEADS, layers().map(|layer| layer.heads.keys));
        gguf.set(WINDOWS.list, Array::Bool(layers().map(|layer| layer.window.is_some()).collect()));
        for local in [false, true] {
            let Some(layer) = layers().find(|layer| layer.window.is_some() == local) else { continue };
            gguf.set(KEY_SIZES[usize::from(local)], layer.heads.size);
            gguf.set(VALUE_SIZES[usize::from(local)], layer.heads.size);
            gguf.set_some(Name::gguf("rope.dimension_count_swa"), local.then_some(layer.heads.size));
            let stated = |window| if self.common.mask == Mask::Causal { window } else { 2 * (window - 1) };
            gguf.set_some(WINDOW, layer.window.map(stated));
            self.ropes[layer.rope].write(gguf);
        }
        gguf.set(SHARED_LAYERS, self.layers.len() - self.first_shared);
        gguf.set(INPUT_WIDTH, self.input_width.unwrap_or(0));
        gguf.keep_format(INPUT_PROJECTION);
        if let Some(experts) = &self.experts {
            experts.write(gguf);
        }
        gguf.vocabulary = VOCABULARY;
    }

    fn traits(&self) -> Traits {
        Traits { experts: self.experts.map_or(0, |experts| experts.count), ..self.common.traits() }
    }
}

/// A layer's keys and values, which later ones may share.
#[derive(Clone, Copy)]
struct Shared {
    memory: Memory,
    heads: HeadSizes,
}

impl Gemma4 {
    fn attention(
        &self,
        net: &mut Net<'_>,
        input: ValueId,
        index: usize,
        rotation: &Rotation,
        shared: &mut Option<Shared>,
    ) -> Result<ValueId> {
        let Layer { heads, window, .. } = self.layers[index];
        let projections = Projections::new(Names::USUAL, heads, heads.size);
        let query = projections.query(net, input, None)?;
        let query = net.norm_by_runs(query, QUERY_NORM, heads.size)?;
        let query = net.graph.rope(query, heads.size, rotation);
        if index < self.first_shared {
            let key = projections.key(net, input)?;
            let has_values =
                [VALUE, Names::USUAL.joined].iter().any(|&name| net.tensors.peek(name, ".weight").is_some());
            let key_is_value = window.is_none() && self.key_is_value.unwrap_or(!has_values);
            let value = if key_is_value { key } else { projections.value(net, input)? };
            let value = net.norm_with(value, vec![1.0; heads.size].into());
            let key = net.norm_by_runs(key, KEY_NORM, heads.size)?;
            let key = net.graph.rope(key, heads.size, rotation);
            *shared = Some(Shared { memory: Memory::new(net, key, value, heads.size, window), heads });
        } else {
            // Some checkpoints keep these, unused.
            [KEY, KEY_NORM, VALUE].into_iter().for_each(|name| _ = net.tensors.find(name, ".weight"));
            [KEY, VALUE].into_iter().for_each(|name| _ = net.tensors.find(name, ".scale"));
        }
        let fits = |shared: &Shared| {
            shared.heads.size == heads.size && heads.queries.is_multiple_of(shared.heads.keys)
        };
        let shared = shared.filter(fits).ok_or_else(|| {
            error!(
                InvalidModel,
                "the model is corrupt: layer {index} has no earlier KV to share. Download or convert it again"
            )
        })?;
        let attended = shared.memory.attend(net, query, Scores::scaled(1.0));
        net.linear(attended, OUTPUT, net.width)
    }

    /// A dense block, and beside it the experts where there are any.
    fn feed_forward(&self, net: &mut Net<'_>, hidden: ValueId, inner: usize) -> Result<ValueId> {
        let normed = net.norm(hidden, BEFORE_FEED_FORWARD)?;
        let dense = net.feed_forward(normed, inner, self.activation)?;
        let Some(experts) = &self.experts else { return Ok(dense) };
        let scales = Name::new("ffn_down_exps.scale", "router.per_expert_scale");
        let scales = net.tensors.vector(scales, "", &[experts.count])?;
        let weight = net.tensors.vector(Name::new("ffn_gate_inp", "router"), ".scale", &[net.width])?;
        let routed =
            net.norm_with(hidden, weight.iter().map(|weight| weight / (net.width as f32).sqrt()).collect());
        let logits = experts.logits(net, routed)?;
        let normed = net.norm(hidden, Name::new("pre_ffw_norm_2", "pre_feedforward_layernorm_2"))?;
        let sparse = experts.apply_routed(net, normed, logits, scales)?;
        let dense = net.norm(dense, Name::new("post_ffw_norm_1", "post_feedforward_layernorm_1"))?;
        let sparse = net.norm(sparse, Name::new("post_ffw_norm_2", "post_feedforward_layernorm_2"))?;
        Ok(net.graph.add(dense, sparse))
    }

    /// Every layer's own embedding of each token, of `size` values, side by side.
    fn layer_inputs(&self, net: &mut Net<'_>, embedded: ValueId, size: usize) -> Result<ValueId> {
        let width = self.layers.len().saturating_mul(size);
        let table = net.weight(INPUT_TABLE, net.tensors.rows(INPUT_TABLE), width)?;
        ensure!(
            table.rows >= net.embedding().rows,
            Unsupported,
            "{} lacks rows for some tokens. Use a standard model of this family",
            table.name()
        );
        let looked_up = net.graph.gather(table, Input::Token, (size as f32).sqrt());
        let looked_up = net.adapt_lookup(looked_up, INPUT_TABLE, (size as f32).sqrt())?;
        let projected = net.linear(embedded, INPUT_PROJECTION, width)?;
        let projected = net.scale(projected, 1.0 / (net.width as f32).sqrt());
        let projected =
            net.norm_by_runs(projected, Name::new("per_layer_proj_norm", "per_layer_projection_norm"), size)?;
        let sum = net.graph.add(looked_up, projected);
        Ok(net.scale(sum, std::f32::consts::FRAC_1_SQRT_2))
    }
}

fn from_ollama(file: &mut Translation<'_>) -> Result<()> {
    const TOKENIZER: &str = "tokenizer.ggml.model";
    file.skip_towers();
    file.rename_tensors("ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale");
    if file.get(TOKENIZER) == Some("llama") && file.value("tokenizer.ggml.merges").is_some() {
        file.set(TOKENIZER, "gemma4");
    }
    // Without it, every pair of a global head would turn.
    if file.is_changed() && file.has_tensors("blk.") && file.tensor("rope_freqs.weight").is_none() {
        return Err(unknown_layout("it lacks the tensor rope_freqs.weight"));
    }
    Ok(())
}
