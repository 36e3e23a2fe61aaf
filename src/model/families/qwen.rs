//! Qwen 2, whose Q, K and V have biases; Qwen 3, which normalizes heads instead; and Qwen 3 with experts.
//! Qwen3-Embedding and Qwen3-Reranker are Qwen 3, and so is the text model of Qwen3-VL, with a few changes for images.

use super::prelude::*;
use crate::graph::Given;
use crate::model::attention::OUTPUT;
use crate::model::experts::{AMONG_CHOSEN, Experts};
use crate::model::family::Judge;
use crate::model::pattern::{self, SLIDING};
use crate::model::rope::Sections;

const DEFAULT_WINDOW: (&str, f64) = ("sliding_window", 4096.0);
pub(super) const QWEN2: Family = Family {
    defaults: &[DEFAULT_WINDOW],
    ..Family::new("qwen2", &["qwen2"], |settings| read(settings, Variant::Two))
};
pub(super) const QWEN3: Family = Family {
    defaults: &[DEFAULT_WINDOW, ("head_dim", 128.0)],
    judge: Some(Judge { title: "qwen3-reranker", template: RERANK_TEMPLATE }),
    ..Family::new("qwen3", &["qwen3"], |settings| read(settings, Variant::Three))
};
pub(super) const QWEN3_MOE: Family = Family {
    defaults: &[DEFAULT_WINDOW],
    from_ollama: |file| {
        file.remove_if("norm_top_k_prob", true);
        file.state_expert_width();
        Ok(())
    },
    ..Family::new("qwen3moe", &["qwen3_moe"], |settings| read(settings, Variant::Sparse))
};
pub(super) const QWEN3_VL: Family = Family {
    defaults: &[("head_dim", 128.0), ("rope_theta", 500_000.0)],
    ..Family::new("qwen3vl", &["qwen3_vl_text"], |settings| read(settings, Variant::Three))
};
pub(super) const QWEN3_VL_MOE: Family = Family {
    defaults: &[("rope_theta", 500_000.0)],
    ..Family::new("qwen3vlmoe", &["qwen3_vl_moe_text"], |settings| read(settings, Variant::Sparse))
};

const RERANK_TEMPLATE: &str = concat!(
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct ",
    "provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n",
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that answer the query\n",
    "<Query>: {query}\n<Document>: {document}<|im_end|>\n",
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
);

const DEEPSTACK_LAYERS: Name<'_> = Name::gguf("n_deepstack_layers");

#[derive(Clone, Copy, PartialEq, Eq)]
enum Variant {
    Two,
    Three,
    Sparse,
}

struct Qwen {
    common: Common,
    variant: Variant,
    /// A model with experts in every layer need not state it.
    inner: Option<usize>,
    activation: Activation,
    rope: Rope,
    /// For each layer.
    windows: Vec<Option<usize>>,
    /// For each layer.
    blocks: Vec<Block>,
    vision: Option<Vision>,
}

struct Vision {
    sections: Sections,
    /// After each of the first so many layers, an image's rows get more of the tower's features.
    deepstack_layers: usize,
}

fn sees(settings: &Settings<'_>) -> bool {
    [QWEN3_VL.architecture, QWEN3_VL_MOE.architecture].contains(&settings.family.architecture)
}

fn read_vision(settings: &Settings<'_>) -> Result<Vision> {
    let listed: Option<&[i64]> =
        settings.checkpoint.metadata.get("vision_config.deepstack_visual_indexes")?;
    let in_folder = if settings.is_gguf() { 0 } else { listed.map_or(3, <[i64]>::len) };
    Ok(Vision {
        sections: Sections::read(settings, &[24, 20, 20])?,
        deepstack_layers: settings.get(DEEPSTACK_LAYERS)?.unwrap_or(in_folder),
    })
}

#[derive(Clone, Copy)]
enum Block {
    Dense { inner: usize },
    Sparse(Experts),
}

fn read(settings: &Settings<'_>, variant: Variant) -> Result<Box<dyn Config>> {
    let mut common = Common::decoder(settings)?;
    if variant == Variant::Two {
        // Its output projection has no bias, whatever the setting.
        common.promised_biases.retain(|&name| name != OUTPUT);
    }
    Ok(Box::new(Qwen {
        variant,
        inner: settings.get(INNER_WIDTH)?,
        activation: settings.choice(ACTIVATION, SILU)?,
        rope: Rope::read(settings, common.heads.size, RopeStyle::default())?,
        windows: read_windows(settings, variant, common.layers)?,
        blocks: (0..common.layers)
            .map(|layer| read_block(settings, variant, layer))
            .collect::<Result<_>>()?,
        vision: sees(settings).then(|| read_vision(settings)).transpose()?,
        common,
    }))
}

/// No released model switches the window on, and GGUF cannot say so.
fn read_windows(settings: &Settings<'_>, variant: Variant, layers: usize) -> Result<Vec<Option<usize>>> {
    if !settings.flag(Name::folder("use_sliding_window"))? {
        return Ok(vec![None; layers]);
    }
    let window = settings.size_unless_zero(WINDOW)?;
    let listed = pattern::listed(settings, layers, SLIDING)?;
    let first: usize = settings.get(Name::folder("max_window_layers"))?.unwrap_or(28);
    let slides =
        |layer| variant == Variant::Sparse || listed.as_ref().map_or(layer >= first, |list| list[layer]);
    Ok((0..layers).map(|layer| window.filter(|_| slides(layer))).collect())
}

fn read_block(settings: &Settings<'_>, variant: Variant, layer: usize) -> Result<Block> {
    if variant != Variant::Sparse || is_dense_layer(settings, layer)? {
        return Ok(Block::Dense { inner: settings.size(INNER_WIDTH)? });
    }
    Ok(Block::Sparse(Experts {
        among_chosen: settings.get(AMONG_CHOSEN)?.unwrap_or(settings.is_gguf()) || sees(settings),
        ..Experts::read(settings, "num_experts_per_tok", "moe_intermediate_size")?
    }))
}

/// Of a model with experts.
pub(super) fn is_dense_layer(settings: &Settings<'_>, layer: usize) -> Result<bool> {
    let listed: &[i64] = settings.get(Name::folder("mlp_only_layers"))?.unwrap_or_default();
    let step = settings.size_or(Name::folder("decoder_sparse_step"), 1)?;
    Ok(listed.contains(&(layer as i64)) || !(layer + 1).is_multiple_of(step))
}

impl Qwen {
    fn experts(&self) -> Option<&Experts> {
        self.blocks
            .iter()
            .find_map(|block| if let Block::Sparse(experts) = block { Some(experts) } else { None })
    }
}

impl Config for Qwen {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let mut rotation = self.rope.rotation(net)?;
        self.vision.iter().for_each(|vision| vision.sections.apply(&mut rotation));
        let norms = (self.variant != Variant::Two).then_some(Norms::BY_HEAD);
        let attention = Attention { norms, ..Attention::new(self.common.heads, Some(&rotation)) };

        let mut hidden = net.embed(1.0)?;
        for (layer, (&window, block)) in self.windows.iter().zip(&self.blocks).enumerate() {
            net.enter(layer);
            let normed = net.norm(hidden, ATTENTION_NORM)?;
            let update = Attention { window, ..attention }.apply(net, normed)?;
            hidden = net.graph.add(hidden, update);

            let normed = net.norm(hidden, FEED_FORWARD_NORM)?;
            let update = match *block {
                Block::Dense { inner } => net.feed_forward(normed, inner, self.activation)?,
                Block::Sparse(experts) => experts.apply(net, normed)?,
            };
            hidden = net.graph.add(hidden, update);

            let count = self.vision.as_ref().map_or(0, |vision| vision.deepstack_layers);
            if layer < count {
                let features =
                    net.graph.given(Given::Addition { index: layer, count }, net.graph.shape(hidden));
                hidden = net.graph.add(hidden, features);
            }
        }
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set_some(INNER_WIDTH, self.inner);
        self.rope.write(gguf);
        if let Some(vision) = &self.vision {
            vision.sections.write(gguf);
            gguf.set(DEEPSTACK_LAYERS, vision.deepstack_layers);
        }
        if let Some(experts) = self.experts() {
            experts.write(gguf);
        }
    }

    fn traits(&self) -> Traits {
        Traits {
            experts: self.experts().map_or(0, |experts| experts.count),
            is_70b: self.variant == Variant::Two && self.common.layers == 80,
            ..self.common.traits()
        }
    }
}
