//! Llama 2 and 3, Mistral, Mixtral, SmolLM2, and Ministral 3, whose queries grow with their position.

use super::prelude::*;
use crate::model::attention::{KEY, QUERY};
use crate::model::experts::{Experts, NUMBERED};
use crate::model::pattern::{self, SLIDING};

pub(super) const LLAMA: Family = Family {
    defaults: &[("sliding_window", 4096.0)],
    from_ollama: llama_from_ollama,
    ..Family::new("llama", &["llama", "mistral"], |settings| read(settings, RopeStyle::default()))
};
pub(super) const MIXTRAL: Family = Family {
    model_types: &["mixtral"],
    defaults: &[
        ("num_experts_per_tok", 2.0),
        ("num_key_value_heads", 8.0),
        ("num_local_experts", 8.0),
        ("rms_norm_eps", 1e-5),
        ("rope_theta", 1e6),
    ],
    ..LLAMA
};
pub(super) const MINISTRAL: Family = Family {
    defaults: &[("head_dim", 128.0), ("rms_norm_eps", 1e-5)],
    from_ollama: ministral_from_ollama,
    ..Family::new("mistral3", &["ministral3"], |settings| {
        read(settings, RopeStyle { must_be_stated: true, has_strength: true, ..RopeStyle::default() })
    })
};

struct Llama {
    common: Common,
    inner: usize,
    activation: Activation,
    experts: Option<Experts>,
    rope: Rope,
    window: Option<usize>,
    /// For each layer, whether it has the window.
    slides: Vec<bool>,
}

fn read(settings: &Settings<'_>, style: RopeStyle) -> Result<Box<dyn Config>> {
    let common = Common::decoder(settings)?;
    let style = RopeStyle { pairs_neighbours: settings.is_gguf(), ..style };
    let model_type = settings.get(Name::folder("model_type"))?;
    // transformers runs a Mistral that lists its layers as the first Ministral, whose layers differ.
    let listed = match model_type {
        Some("mistral") => pattern::listed(settings, common.layers, SLIDING)?,
        _ => None,
    };
    let has_experts =
        model_type == Some("mixtral") || settings.size_unless_zero(Name::gguf("expert_count"))?.is_some();
    Ok(Box::new(Llama {
        experts: has_experts.then(|| read_experts(settings)).transpose()?,
        inner: settings.size(INNER_WIDTH)?,
        activation: settings.choice(ACTIVATION, SILU)?,
        rope: Rope::read(settings, common.heads.size, style)?,
        window: settings.size_unless_zero(WINDOW)?.filter(|_| model_type != Some("llama")),
        slides: listed.unwrap_or(vec![true; common.layers]),
        common,
    }))
}

fn read_experts(settings: &Settings<'_>) -> Result<Experts> {
    let experts = Experts::read_with(settings, "num_experts_per_tok", INNER_WIDTH)?;
    // transformers renames them as it loads, and can save either.
    if settings.checkpoint.tensors.iter().any(|tensor| tensor.name.ends_with("mlp.gate.weight")) {
        return Ok(experts);
    }
    Ok(Experts {
        module: "block_sparse_moe.experts",
        router: "block_sparse_moe.gate",
        projections: &NUMBERED,
        ..experts
    })
}

impl Config for Llama {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let rotation = self.rope.rotation(net)?;
        let attention = Attention::new(self.common.heads, Some(&rotation));

        let mut hidden = net.embed(1.0)?;
        for (layer, &slides) in self.slides.iter().enumerate() {
            net.enter(layer);
            let window = self.window.filter(|_| slides);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = Attention { window, ..attention }.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, FEED_FORWARD_NORM)?;
            let update = match &self.experts {
                Some(experts) => experts.apply(net, normed)?,
                None => net.feed_forward(normed, self.inner, self.activation)?,
            };
            hidden = net.graph.add(hidden, update);
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        self.experts.iter().for_each(|experts| experts.write(gguf));
        self.rope.write(gguf);
        if let Some(window) = self.window.filter(|_| self.slides.contains(&true)) {
            gguf.set(WINDOW, window);
            gguf.only_here("sliding window");
        }
        pair_neighbours(gguf, self.common.heads.size);
    }

    fn traits(&self) -> Traits {
        let traits = self.common.traits();
        let is_70b =
            self.common.architecture == LLAMA.architecture && traits.layers == 80 && traits.grouping > 1;
        Traits { is_70b, experts: self.experts.map_or(0, |experts| experts.count), ..traits }
    }
}

/// llama.cpp rotates neighbouring values in this family, where transformers pairs the halves of a head of `size`.
pub(super) fn pair_neighbours(gguf: &mut Writer, size: usize) {
    pair_neighbours_of(gguf, [QUERY, KEY], size);
}

pub(in crate::model) fn pair_neighbours_of(gguf: &mut Writer, names: [Name<'_>; 2], size: usize) {
    let source = move |index: usize, _| index / size * size + index % 2 * (size / 2) + index % size / 2;
    for name in names {
        gguf.reorder(name, ".weight", source);
        gguf.reorder(name, ".bias", source);
    }
}

fn llama_from_ollama(file: &mut Translation<'_>) -> Result<()> {
    const LLAMA3_END_OF_TURN: usize = 128_009;
    // Beside this key, the rotated part is given as the width over the heads, whatever their size.
    if let Some(size) = file.remove("attention.head_dim") {
        file.set("rope.dimension_count", size);
    }
    let tokens: &[String] = file.get("tokenizer.ggml.tokens").unwrap_or_default();
    if tokens.get(LLAMA3_END_OF_TURN).is_some_and(|token| token == "<|eot_id|>") {
        file.name_pre_tokenizer("llama-bpe");
    }
    Ok(())
}

fn ministral_from_ollama(file: &mut Translation<'_>) -> Result<()> {
    file.skip_towers();
    file.remove("image_token_index");
    file.remove("spatial_merge_size");
    file.remove_if("rope.scaling.type", "");
    file.remove_if("rope.scaling.mscale", 1f32);
    file.rename("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast");
    file.rename("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow");
    file.rename("rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier");
    file.rename("rope.scaling_beta", "attention.temperature_scale");
    file.name_pre_tokenizer("tekken");
    Ok(())
}
