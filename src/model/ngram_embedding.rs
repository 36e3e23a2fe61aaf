//! A layer's own embedding of the latest few tokens, looked up by their hashes and gated by each residual stream.

use super::name::Name;
use super::net::Net;
use super::settings::Settings;
use super::writer::Writer;
use crate::error::{Result, ensure, error};
use crate::format::{Array, Tensor};
use crate::graph::{Activation, Ngrams, Part, Unary, ValueId};

/// A folder counts them from 1.
const LAYERS: Name<'_> = Name::new("ple.layers", "ple_layer_ids");
const LENGTH: Name<'_> = Name::new("ple.ngram_size", "ngram_size");
const HEADS_A_LENGTH: Name<'_> = Name::new("ple.heads_per_ngram", "heads_per_ngram");
const TAPS: Name<'_> = Name::new("ple.conv_kernel", "ple_conv_kernel_size");
const SEPARATOR: Name<'_> = Name::new("ple.eos_token_id", "eos_token_id");
const ROW_WIDTH: Name<'_> = Name::gguf("embedding_length_per_layer_input");
/// The multipliers, and where each head's rows start and how many they are. They are tensors in a folder.
const CONSTANTS: [Name<'_>; 3] = [
    Name::new("ple.layer_multipliers", "layer_multipliers"),
    Name::new("ple.head_offsets", "ngram_heads_offsets"),
    Name::new("ple.head_vocab_sizes", "ngram_heads_vocab_sizes"),
];
const LONGEST: usize = 64;

/// In GGUF it belongs to no layer.
const TABLE: Name<'_> = Name::new("per_layer_token_embd", "ple.ple_embedding.ngram_embedding");
const FILTERS: Name<'_> = Name::new("ple_conv1d", "ple.conv1d");

pub(super) struct NgramEmbedding {
    pub layer: usize,
    ngrams: Ngrams,
    /// Of all heads.
    width: usize,
    taps: usize,
}

impl NgramEmbedding {
    /// One for each layer that has it.
    pub fn read_all(settings: &Settings<'_>, model_width: usize, layers: usize) -> Result<Vec<Self>> {
        // A segment of embeddings brings its own placeholders.
        settings.value(Name::gguf("ple.image_token_id"));
        let read = |&stated: &i64| {
            let layer = usize::try_from(stated.saturating_sub((!settings.is_gguf()).into())).ok();
            let layer = layer.filter(|&layer| layer < layers);
            let layer = layer.ok_or_else(|| settings.corrupt(LAYERS, format_args!("has {stated}")))?;
            Self::read(settings, layer, model_width)
        };
        settings.get::<&[i64]>(LAYERS)?.unwrap_or_default().iter().map(read).collect()
    }

    fn read(settings: &Settings<'_>, layer: usize, model_width: usize) -> Result<Self> {
        let length = settings.size(LENGTH)?;
        let count = (length - 1).saturating_mul(settings.size(HEADS_A_LENGTH)?);
        let constant = |name: Name<'_>| -> Result<&[i64]> {
            let Some(name) = name.folder.filter(|_| !settings.is_gguf()) else {
                return settings.require(name);
            };
            let ending = format!("layers.{layer}.ple.ple_embedding.{name}");
            let metadata = &settings.checkpoint.metadata;
            metadata.require(metadata.0.keys().find(|key| key.ends_with(&ending)).unwrap_or(&ending))
        };
        let [multipliers, starts, sizes] =
            [constant(CONSTANTS[0])?, constant(CONSTANTS[1])?, constant(CONSTANTS[2])?];
        let rows = |(&start, &size): (&i64, &i64)| {
            let rows = usize::try_from(start).ok()?..usize::try_from(start.checked_add(size)?).ok()?;
            (!rows.is_empty()).then_some(rows)
        };
        let heads: Vec<_> = starts.iter().zip(sizes).filter_map(rows).collect();
        let width = match settings.is_gguf() {
            true => count.saturating_mul(settings.size(ROW_WIDTH)?),
            false => settings.size_or(Name::folder("ple_embed_dim"), model_width)?,
        };
        let separator =
            settings.require::<&[i64]>(SEPARATOR)?.first().and_then(|&token| u32::try_from(token).ok());
        let is_sound = (2..=LONGEST).contains(&length) && multipliers.len() == length && heads.len() == count;
        let separator = separator.filter(|_| is_sound && width.is_multiple_of(count)).ok_or_else(|| {
            error!(
                InvalidModel,
                "the model is corrupt: the settings of its n-grams do not fit each other. Download or convert it again"
            )
        })?;
        let ngrams = Ngrams { multipliers: multipliers.into(), heads, separator };
        Ok(Self { layer, ngrams, width, taps: settings.size(TAPS)? })
    }

    pub fn write(&self, gguf: &mut Writer) {
        let Ngrams { multipliers, heads, separator } = &self.ngrams;
        gguf.set(LAYERS, Array::Int(vec![self.layer as i64]));
        gguf.set(LENGTH, multipliers.len());
        gguf.set(HEADS_A_LENGTH, heads.len() / (multipliers.len() - 1));
        gguf.set(TAPS, self.taps);
        gguf.set(SEPARATOR, *separator as usize);
        gguf.set(ROW_WIDTH, self.width / heads.len());
        gguf.set(CONSTANTS[0], Array::Int(multipliers.clone()));
        gguf.set(CONSTANTS[1], Array::Int(heads.iter().map(|rows| rows.start as i64).collect()));
        gguf.set(CONSTANTS[2], Array::Int(heads.iter().map(|rows| rows.len() as i64).collect()));
    }

    /// What it adds to the `streams`.
    pub fn apply(&self, net: &mut Net<'_>, streams: ValueId) -> Result<ValueId> {
        let (width, all) = (net.width, net.graph.width(streams));
        let table = self.table(net)?;
        let table = net.matrix(table, TABLE)?;
        let embedded = net.graph.gather_ngrams(table, self.ngrams.clone(), 1.0);
        let key = net.linear(embedded, Name::new("ple_key", "ple.key_proj"), all)?;
        let value = net.linear(embedded, Name::new("ple_value", "ple.value_proj"), width)?;

        let key = net.grouped_norm(key, Name::new("ple_norm_key", "ple.norm_key"), width)?;
        let query = net.grouped_norm(streams, Name::new("ple_norm_query", "ple.norm_query"), width)?;
        let products = net.graph.glu(key, query, Activation::Identity);
        let gates = net.graph.sum(products, all / width, true, 1.0 / (width as f32).sqrt());
        let gates = net.graph.unary(gates, Unary::SignedRoot);
        let values = net.graph.join(&[Part { step: 0, ..net.graph.whole_rows(value) }], all / width);
        let gated = net.graph.glu(gates, values, Activation::Sigmoid);

        // Its taps lie as far apart as an n-gram is long.
        let gap = self.ngrams.multipliers.len();
        let filters = net.tensors.vector(FILTERS, ".weight", &[all, self.taps])?;
        let spread = |own: &[f32]| -> Vec<f32> {
            (0..=(own.len() - 1) * gap).map(|tap| if tap % gap == 0 { own[tap / gap] } else { 0.0 }).collect()
        };
        let normed = net.grouped_norm(gated, Name::new("ple_norm_conv", "ple.norm_conv"), width)?;
        let mixed =
            net.graph.causal_conv(normed, filters.chunks(self.taps).flat_map(spread).collect(), None, true);
        Ok(net.graph.add(gated, mixed))
    }

    /// A folder may have it in shards.
    fn table(&self, net: &mut Net<'_>) -> Result<Tensor> {
        let columns = self.width / self.ngrams.heads.len();
        let tensors = &mut net.tensors;
        tensors.enter((!tensors.is_gguf()).then_some(self.layer));
        let mut shards = vec![];
        let shard = |index: usize| format!(".shard_{index}.weight");
        while let Some(rows) = tensors.peek(TABLE, &shard(shards.len())).map(Tensor::rows) {
            let name = Name { gguf: None, ..TABLE };
            shards.push(tensors.get(name, &shard(shards.len()), &[rows, columns])?.clone());
        }
        if shards.is_empty() {
            shards.push(tensors.get(TABLE, ".weight", &[tensors.rows(TABLE), columns])?.clone());
            tensors.forget(TABLE, ".weight");
        }
        let table = Tensor::concatenated(shards)?;
        ensure!(
            self.ngrams.heads.iter().all(|rows| rows.end <= table.rows()),
            InvalidModel,
            "the model is corrupt: its n-grams reach beyond the {} rows of {}. Download or convert it again",
            table.rows(),
            table.name
        );
        tensors.enter(None);
        tensors.record(TABLE, ".weight", table.clone());
        tensors.enter(Some(self.layer));
        Ok(table)
    }
}
