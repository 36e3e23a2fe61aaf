//! Qwen 4 and Qwen3.8-Flash-Next: Qwen 3.5's blocks between several residual streams, with sparse attention. The latter
//! also embeds n-grams.

use super::prelude::*;
use super::qwen35::{Block, RECURRENT};
use crate::graph::Part;
use crate::model::attention::Gate;
use crate::model::common::RMS_EPSILON;
use crate::model::delta_net::DeltaNet;
use crate::model::indexer::Indexer;
use crate::model::ngram_embedding::NgramEmbedding;
use crate::model::pattern::{self, KINDS};
use crate::model::rope::Sections;
use crate::model::tensors::Layout;

pub(super) const DENSE: Family = Family {
    defaults: &[
        ("hc_count", 4.0),
        ("hc_lowrank", 320.0),
        ("head_dim", 256.0),
        ("heads_per_ngram", 8.0),
        ("indexer_budget", 2048.0),
        ("indexer_compress_ratio", 4.0),
        ("indexer_head_dim", 256.0),
        ("ngram_size", 3.0),
        ("num_key_value_heads", 2.0),
        ("ple_conv_kernel_size", 4.0),
    ],
    layout: Layout { final_norm: None, ..Layout::DECODER },
    ..Family::new("qwen4", &["qwen4_text"], |settings| read(settings, Block::dense(settings)?))
};
pub(super) const MOE: Family = Family {
    architecture: "qwen4exp",
    model_types: &["qwen4_exp_text", "qwen4_moe_text"],
    read: |settings| read(settings, Block::sparse(settings, true)?),
    ..DENSE
};

const STREAMS: Name<'_> = Name::new("hyper_connection.count", "hc_count");
const RANK: Name<'_> = Name::new("hyper_connection.low_rank", "hc_lowrank");
/// llama.cpp has only the sigmoid, and transformers SiLU unless it is told otherwise.
const OUTPUT_GATE: Name<'_> = Name::new("ssm.output_gate", "output_gate_type");
const GATES: [(&str, Activation); 2] = [("sigmoid", Activation::Sigmoid), ("silu", Activation::Silu)];

struct Qwen4 {
    common: Common,
    streams: usize,
    rank: usize,
    rope: Rope,
    sections: Sections,
    /// For each layer, whether it is a DeltaNet.
    recurrent: Vec<bool>,
    /// If any is.
    delta_net: Option<DeltaNet>,
    /// If any is not.
    indexer: Option<Indexer>,
    embeddings: Vec<NgramEmbedding>,
    block: Block,
}

fn read(settings: &Settings<'_>, block: Block) -> Result<Box<dyn Config>> {
    let common = Common::causal(settings, RMS_EPSILON)?.with_drafting_layers(settings)?;
    let choices = [("linear_attention", true), ("indexed_attention", false), ("full_attention", false)];
    let listed = pattern::kinds(settings, KINDS, common.layers, &choices)?;
    let recurrent = listed.map_or_else(|| RECURRENT.read(settings, common.layers), Ok)?;
    let usual = settings.choice(ACTIVATION, SILU)?;
    let gate = if settings.is_gguf() || settings.peek(OUTPUT_GATE).is_some() {
        settings.choice(OUTPUT_GATE, &GATES)?
    } else {
        usual
    };
    let mut delta_net = recurrent.contains(&true).then(|| DeltaNet::read(settings, false)).transpose()?;
    delta_net.iter_mut().for_each(|delta_net| delta_net.gate = gate);
    let attending = recurrent.iter().position(|recurrent| !recurrent);
    Ok(Box::new(Qwen4 {
        streams: settings.size(STREAMS)?,
        rank: settings.size(RANK)?,
        rope: Rope::read(settings, common.heads.size, RopeStyle { partial: true, ..RopeStyle::default() })?,
        sections: Sections::read(settings, &[11, 11, 10])?,
        recurrent,
        delta_net,
        indexer: attending.map(|layer| Indexer::read(settings, layer, common.layers)).transpose()?,
        embeddings: NgramEmbedding::read_all(settings, common.width, common.layers)?,
        block,
        common,
    }))
}

impl Qwen4 {
    /// One copy of `input` for each stream.
    fn spread(&self, net: &mut Net<'_>, input: ValueId) -> ValueId {
        net.graph.join(&[Part { step: 0, ..net.graph.whole_rows(input) }], self.streams)
    }

    /// A gated mean of the streams, and if it `writes`, for each stream the gate of what is written back. `gguf` starts
    /// the names of its tensors, as `folder` does.
    fn read_streams(
        &self,
        net: &mut Net<'_>,
        streams: ValueId,
        [gguf, folder]: [&str; 2],
        writes: bool,
    ) -> Result<(ValueId, Option<ValueId>)> {
        let names = [
            ("norm", "hc_norm"),
            ("down", "input_mix_weight_down"),
            ("up", "input_mix_weight_up"),
            ("inject", "block_inject_weight"),
        ]
        .map(|(own, other)| (format!("{gguf}_{own}"), format!("{folder}.{other}")));
        let [norm, down, up, inject] = names.each_ref().map(|(own, other)| Name::new(own, other));
        let share = 1.0 / self.streams as f32;

        let normed = net.grouped_norm(streams, norm, net.width)?;
        let (narrow, gates) = if writes {
            let [narrow, gates] = net.linear_pair(
                normed,
                &format!("{gguf}_down_inject"),
                [down, inject],
                [self.rank, self.streams],
            )?;
            (narrow, Some(net.scale(gates, share)))
        } else {
            (net.linear(normed, down, self.rank)?, None)
        };
        let narrow = net.scale(narrow, share);
        let narrow = net.graph.glu(narrow, narrow, Activation::Sigmoid);
        let wide = net.linear(narrow, up, net.graph.width(streams))?;
        let gated = net.graph.glu(wide, normed, Activation::Sigmoid);
        Ok((net.graph.sum(gated, net.width, false, share), gates))
    }

    /// Runs a block on the streams, and adds its result to each.
    fn around(
        &self,
        net: &mut Net<'_>,
        streams: ValueId,
        names: [&str; 2],
        block: impl FnOnce(&mut Net<'_>, ValueId) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let (input, gates) = self.read_streams(net, streams, names, true)?;
        let update = block(net, input)?;
        let doubled = net.scale(update, 2.0);
        let copies = self.spread(net, doubled);
        let gated = net.graph.glu(gates.expect("asked for"), copies, Activation::Sigmoid);
        Ok(net.graph.add(streams, gated))
    }
}

impl Config for Qwen4 {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        net.norms_from_zero = !net.is_gguf();
        let mut rotation = self.rope.rotation(net)?;
        self.sections.apply(&mut rotation);
        let attention = Attention::new(self.common.heads, Some(&rotation));
        let attention = Attention { norms: Some(Norms::BY_HEAD), gate: Some(Gate::InQuery), ..attention };

        let embedded = net.embed(1.0)?;
        let mut streams = self.spread(net, embedded);
        for (layer, &recurrent) in self.recurrent.iter().enumerate() {
            net.enter(layer);
            if let Some(embedding) = self.embeddings.iter().find(|embedding| embedding.layer == layer) {
                let update = embedding.apply(net, streams)?;
                streams = net.graph.add(streams, update);
            }
            streams = self.around(net, streams, ["hc_attn", "attn_hyper_connection"], |net, input| {
                if let Some(delta_net) = self.delta_net.as_ref().filter(|_| recurrent) {
                    return delta_net.apply(net, input);
                }
                let sparse =
                    self.indexer.as_ref().map(|indexer| indexer.apply(net, input, &rotation)).transpose()?;
                Attention { sparse, ..attention }.apply(net, input)
            })?;
            streams = self.around(net, streams, ["hc_ffn", "mlp_hyper_connection"], |net, input| {
                self.block.apply(net, input)
            })?;
        }
        net.leave_layers();
        let (hidden, _) = self.read_streams(net, streams, ["output_hc", "hyper_connection_mixer"], false)?;
        net.finish_decoder(hidden)
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(STREAMS, self.streams);
        gguf.set(RANK, self.rank);
        self.rope.write(gguf);
        self.sections.write(gguf);
        RECURRENT.write(gguf, &self.recurrent);
        if let Some(delta_net) = &self.delta_net {
            delta_net.write(gguf);
            gguf.set_choice(OUTPUT_GATE, &GATES, delta_net.gate);
            if delta_net.gate != GATES[0].1 {
                gguf.only_here("`output_gate_type`");
            }
        }
        self.indexer.iter().for_each(|indexer| indexer.write(gguf, &self.recurrent));
        self.embeddings.iter().for_each(|embedding| embedding.write(gguf));
        self.block.write(gguf);
    }

    fn traits(&self) -> Traits {
        self.block.traits(&self.common)
    }
}
