//! BERT and RoBERTa: learned positions, and a LayerNorm after each block. GGUF calls both `bert`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::prelude::*;
use crate::format::Array;
use crate::graph::{Input, Unary};
use crate::model::attention::Names;
use crate::model::tensors::Layout;
use crate::model::unread::{Neutral, ZERO};

pub(super) const BERT: Family = Family {
    defaults: &[("max_position_embeddings", 512.0), ("type_vocab_size", 2.0)],
    unfollowed: &[
        ("position_embedding_type", Neutral::Texts(&["absolute"])),
        ("is_decoder", ZERO),
        ("add_cross_attention", ZERO),
    ],
    layout: LAYOUT,
    from_ollama,
    ..Family::new("bert", &["bert"], |settings| read(settings, 0, Head::Pooler))
};
/// Its positions start after the id of its padding token.
pub(super) const ROBERTA: Family = Family {
    model_types: &["roberta", "xlm-roberta", "camembert"],
    read: |settings| {
        let padding: usize = settings.get(Name::folder("pad_token_id"))?.unwrap_or(1);
        read(settings, padding.saturating_add(1), Head::Own)
    },
    ..BERT
};

pub(super) const LAYOUT: Layout = Layout {
    roots: &["bert.", "roberta."],
    layers: "encoder.layer",
    embedding: Name::new("token_embd", "embeddings.word_embeddings"),
    // The heads of pretraining.
    needless: &["pooler.", "cls.", "lm_head."],
    ..Layout::DECODER
};

pub(super) const EPSILON: Name<'_> = Name::new("attention.layer_norm_epsilon", "layer_norm_eps");
const GELU_FORM: Name<'_> = Name::new("hidden_activation", "hidden_act");
const GELU_FORMS: [(&str, Unary); 3] =
    [("gelu", Unary::GeluErf), ("gelu_pytorch_tanh", Unary::Gelu), ("gelu_new", Unary::Gelu)];
const TYPE_COUNT: Name<'_> = Name::new("tokenizer.ggml.token_type_count", "type_vocab_size");

const POSITIONS: Name<'_> = Name::new("position_embd", "embeddings.position_embeddings");
const TYPES: Name<'_> = Name::new("token_types", "embeddings.token_type_embeddings");
const EMBEDDING_NORM: Name<'_> = Name::new("token_embd_norm", "embeddings.LayerNorm");
const ATTENTION: Names = Names {
    apart: [
        Name::new("attn_q", "attention.self.query"),
        Name::new("attn_k", "attention.self.key"),
        Name::new("attn_v", "attention.self.value"),
    ],
    output: Name::new("attn_output", "attention.output.dense"),
    ..Names::USUAL
};
const AFTER_ATTENTION: Name<'_> = Name::new("attn_output_norm", "attention.output.LayerNorm");
const UP: Name<'_> = Name::new("ffn_up", "intermediate.dense");
const DOWN: Name<'_> = Name::new("ffn_down", "output.dense");
const AFTER_FEED_FORWARD: Name<'_> = Name::new("layer_output_norm", "output.LayerNorm");

struct Bert {
    common: Common,
    inner: usize,
    activation: Unary,
    /// The rows of a folder's table before that of position 0.
    skipped_positions: usize,
    types: TokenTypes,
    head: Head,
}

fn read(settings: &Settings<'_>, skipped_positions: usize, head: Head) -> Result<Box<dyn Config>> {
    let mut common = Common::encoder(settings, EPSILON, 1e-12)?;
    common.skip_positions(settings, skipped_positions)?;
    if !settings.is_gguf() {
        common.promised_biases.extend(ATTENTION.apart);
        common.promised_biases.extend([ATTENTION.output, UP, DOWN]);
    }
    common.promised_biases.extend([EMBEDDING_NORM, AFTER_ATTENTION, AFTER_FEED_FORWARD]);
    Ok(Box::new(Bert {
        common,
        inner: settings.size(INNER_WIDTH)?,
        activation: settings.choice(GELU_FORM, &GELU_FORMS)?,
        skipped_positions,
        types: TokenTypes::read(settings)?,
        head,
    }))
}

impl Config for Bert {
    fn common(&self) -> &Common {
        &self.common
    }

    fn forward(&self, net: &mut Net<'_>) -> Result<()> {
        let attention = Attention { names: ATTENTION, ..Attention::new(self.common.heads, None) };

        let embedded = net.embed(1.0)?;
        let embedded = self.types.add(net, embedded)?;
        let positions = self.positions(net)?;
        let embedded = net.graph.add(embedded, positions);
        let mut hidden = net.layer_norm(embedded, EMBEDDING_NORM)?;
        for layer in 0..self.common.layers {
            net.enter(layer);
            let update = attention.apply(net, hidden)?;
            let sum = net.graph.add(hidden, update);
            hidden = net.layer_norm(sum, AFTER_ATTENTION)?;

            let inner = net.linear(hidden, UP, self.inner)?;
            let inner = net.graph.unary(inner, self.activation);
            let update = net.linear(inner, DOWN, net.width)?;
            let sum = net.graph.add(hidden, update);
            hidden = net.layer_norm(sum, AFTER_FEED_FORWARD)?;
        }
        net.finish_encoder(hidden, |net, pooled| self.head.apply(net, pooled))
    }

    fn write(&self, gguf: &mut Writer) {
        gguf.set(INNER_WIDTH, self.inner);
        gguf.set_choice(GELU_FORM, &GELU_FORMS, self.activation);
        self.types.write(gguf);
    }
}

impl Bert {
    fn positions(&self, net: &mut Net<'_>) -> Result<ValueId> {
        let rows = self.skipped_positions + self.common.context;
        let mut table = net.tensors.get(POSITIONS, ".weight", &[rows, net.width])?.clone();
        if self.skipped_positions > 0 {
            table = table.pick_rows(rows, self.skipped_positions..rows);
            net.tensors.record(POSITIONS, ".weight", table.clone());
        }
        let table = net.matrix(table, POSITIONS)?;
        Ok(net.graph.gather(table, Input::Position, 1.0))
    }
}

/// The embeddings that tell the two texts of a pair apart.
pub(super) struct TokenTypes {
    /// Where it is not stated, the table tells, if there is one.
    count: Option<usize>,
    is_optional: bool,
}

impl TokenTypes {
    pub fn read(settings: &Settings<'_>) -> Result<Self> {
        Ok(Self { count: settings.optional_size(TYPE_COUNT)?, is_optional: settings.is_gguf() })
    }

    pub fn add(&self, net: &mut Net<'_>, embedded: ValueId) -> Result<ValueId> {
        if self.is_optional && net.tensors.peek(TYPES, ".weight").is_none() {
            return Ok(embedded);
        }
        let table = net.weight(TYPES, self.count.unwrap_or(net.tensors.rows(TYPES)), net.width)?;
        let types = net.graph.gather(table, Input::TokenType, 1.0);
        Ok(net.graph.add(embedded, types))
    }

    pub fn write(&self, gguf: &mut Writer) {
        gguf.set(TYPE_COUNT, gguf.shape(TYPES)[0]);
    }
}

/// A classifier is a projection, tanh, and a projection to the labels. This tells where a folder has the first.
#[derive(Clone, Copy)]
pub(super) enum Head {
    /// It is the model's pooler.
    Pooler,
    Own,
}

impl Head {
    pub fn apply(self, net: &mut Net<'_>, pooled: ValueId) -> Result<ValueId> {
        let [first, last] = match self {
            Self::Pooler => ["pooler.dense", "classifier"],
            Self::Own => {
                net.tensors.enter_head();
                ["classifier.dense", "classifier.out_proj"]
            }
        };
        let first = Name::new("cls", first);
        let last = Name::new("cls.output", last);
        if net.is_gguf() && net.tensors.peek(first, ".weight").is_none() {
            tracing::warn!(
                "this reranker lacks its pooler, which llama.cpp's converter leaves out, so its scores are not those \
                 of the original. Run the model's folder, or convert that with Sconce"
            );
            return net.classify(pooled, last);
        }
        let inner = net.linear(pooled, first, net.width)?;
        let inner = net.graph.unary(inner, Unary::Tanh);
        net.classify(inner, last)
    }
}

fn from_ollama(file: &mut Translation<'_>) -> Result<()> {
    const CHARSMAP: &str = "tokenizer.ggml.precompiled_charsmap";
    // A request says whether its embeddings are normalized.
    file.remove("normalize_embeddings");
    // Some files list the letters of its base64.
    if let Some(letters) = file.get::<&[String]>(CHARSMAP)
        && let Ok(bytes) = BASE64_STANDARD.decode(letters.concat())
    {
        file.set(CHARSMAP, Array::Int(bytes.into_iter().map(i64::from).collect()));
    }
    Ok(())
}
