//! Each family's keys and tensors as llama.cpp lays them out, with the formats that its quantizer gives them.

use super::Synthetic;
use super::noise::{Noise, Spread};
use super::shapes::{Family, Shape};
use crate::Result;
use crate::format::{Array, Checkpoint, Dialect, Metadata, Tensor, Value};
use crate::quant::{Format, Site, Traits};

/// Larger than what all layers add to it, so that tokens stay distinct at any depth and choose different experts.
const EMBEDDING_DEVIATION: f32 = 16.0;
const BIAS: Spread = Spread { mean: 0.0, deviation: 0.02 };

const EXPERTS: usize = 32;
const CHOSEN_EXPERTS: usize = 4;

const ATTENTION_PERIOD: usize = 4;
const DELTA_KEY_HEADS: usize = 16;
const DELTA_VALUE_HEADS: usize = 32;
const DELTA_HEAD_SIZE: usize = 128;
const DELTA_TAPS: usize = 4;

pub(super) fn checkpoint(model: &Synthetic) -> Result<Checkpoint> {
    let Shape { width, vocabulary, tied, .. } = *model.shape;
    let mut tensors = Tensors { model, noise: Noise::default(), list: vec![], layer: None };
    let format = tensors.format("token_embd", width);
    tensors.add("token_embd.weight", format, &[vocabulary, width], Spread::centered(EMBEDDING_DEVIATION));
    if tied {
        // Random signs keep a token from predicting itself.
        let deviation = Spread::preserving(width).deviation / EMBEDDING_DEVIATION;
        tensors.exact("output_norm.weight", &[width], Spread::centered(deviation));
    } else {
        tensors.norms(&["output_norm"], width);
        tensors.matrix("output", [vocabulary, width]);
    }
    for layer in 0..model.layers {
        tensors.layer = Some(layer);
        tensors.block(layer);
    }
    Checkpoint::new(Dialect::Gguf, metadata(model), tensors.list)
}

fn metadata(model: &Synthetic) -> Metadata {
    let shape = model.shape;
    let count = |count: usize| Value::Int(count as i64);
    let text = |text: &str| Value::String(text.into());
    let epsilon = |epsilon: f32| ("attention.layer_norm_rms_epsilon", Value::Float(epsilon.into()));
    let common = [
        ("block_count", count(model.layers)),
        ("context_length", count(shape.context)),
        ("vocab_size", count(shape.vocabulary)),
        ("embedding_length", count(shape.width)),
        ("feed_forward_length", count(shape.inner)),
        ("attention.head_count", count(shape.query_heads)),
        ("attention.head_count_kv", count(shape.key_heads)),
        ("attention.key_length", count(shape.head_size)),
        ("attention.value_length", count(shape.head_size)),
        ("rope.freq_base", Value::Float(shape.rope_base)),
    ];
    let (architecture, own) = match shape.family {
        Family::Llama => ("llama", vec![epsilon(1e-5)]),
        Family::GptOss => (
            "gpt-oss",
            vec![
                epsilon(1e-5),
                ("attention.sliding_window", count(128)),
                ("expert_count", count(EXPERTS)),
                ("expert_used_count", count(CHOSEN_EXPERTS)),
                ("expert_feed_forward_length", count(shape.inner)),
                ("rope.scaling.type", text("yarn")),
                ("rope.scaling.factor", Value::Float(32.0)),
                ("rope.scaling.original_context_length", count(4096)),
            ],
        ),
        Family::Gemma3 => (
            "gemma3",
            vec![
                epsilon(1e-6),
                ("attention.sliding_window", count(1024)),
                ("rope.scaling.type", text("linear")),
                ("rope.scaling.factor", Value::Float(8.0)),
            ],
        ),
        Family::Qwen35 => (
            "qwen35",
            vec![
                epsilon(1e-6),
                ("full_attention_interval", count(ATTENTION_PERIOD)),
                ("rope.dimension_count", count(shape.head_size / 4)),
                ("rope.dimension_sections", Value::Array(Array::Int(vec![11, 11, 10, 0]))),
                ("ssm.conv_kernel", count(DELTA_TAPS)),
                ("ssm.state_size", count(DELTA_HEAD_SIZE)),
                ("ssm.group_count", count(DELTA_KEY_HEADS)),
                ("ssm.time_step_rank", count(DELTA_VALUE_HEADS)),
                ("ssm.inner_size", count(DELTA_VALUE_HEADS * DELTA_HEAD_SIZE)),
            ],
        ),
    };
    let general = [
        ("general.architecture", text(architecture)),
        ("general.name", text(&model.to_string())),
        ("tokenizer.ggml.model", text("none")),
    ];
    let settings = common.into_iter().chain(own).map(|(key, value)| (format!("{architecture}.{key}"), value));
    Metadata(settings.chain(general.map(|(key, value)| (key.into(), value))).collect())
}

struct Tensors<'a> {
    model: &'a Synthetic,
    noise: Noise,
    list: Vec<Tensor>,
    layer: Option<usize>,
}

impl Tensors<'_> {
    fn block(&mut self, layer: usize) {
        let Shape { family, width, query_heads, head_size, .. } = *self.model.shape;
        self.norms(&["attn_norm"], width);
        match family {
            Family::Llama => {
                self.attention(head_size);
                self.norms(&["ffn_norm"], width);
                self.feed_forward();
            }
            Family::GptOss => {
                self.attention(head_size);
                self.exact("attn_sinks.weight", &[query_heads], Spread::NORM);
                self.norms(&["post_attention_norm"], width);
                self.experts();
            }
            Family::Gemma3 => {
                self.attention(head_size);
                self.norms(&["attn_q_norm", "attn_k_norm"], head_size);
                self.norms(&["post_attention_norm", "ffn_norm", "post_ffw_norm"], width);
                self.feed_forward();
            }
            Family::Qwen35 => {
                if (layer + 1).is_multiple_of(ATTENTION_PERIOD) {
                    // A gate follows each query head.
                    self.attention(2 * head_size);
                    self.norms(&["attn_q_norm", "attn_k_norm"], head_size);
                } else {
                    self.delta_net();
                }
                self.norms(&["post_attention_norm"], width);
                self.feed_forward();
            }
        }
    }

    fn attention(&mut self, rows_a_query: usize) {
        let Shape { family, width, query_heads, key_heads, head_size, .. } = *self.model.shape;
        for (name, shape) in [
            ("attn_q", [query_heads * rows_a_query, width]),
            ("attn_k", [key_heads * head_size, width]),
            ("attn_v", [key_heads * head_size, width]),
            ("attn_output", [width, query_heads * head_size]),
        ] {
            self.matrix(name, shape);
            if family == Family::GptOss {
                self.exact(&format!("{name}.bias"), &shape[..1], BIAS);
            }
        }
    }

    fn delta_net(&mut self) {
        let width = self.model.shape.width;
        let values = DELTA_VALUE_HEADS * DELTA_HEAD_SIZE;
        let channels = 2 * DELTA_KEY_HEADS * DELTA_HEAD_SIZE + values;
        self.matrix("attn_qkv", [channels, width]);
        self.matrix("attn_gate", [values, width]);
        self.matrix("ssm_alpha", [DELTA_VALUE_HEADS, width]);
        self.matrix("ssm_beta", [DELTA_VALUE_HEADS, width]);
        self.exact("ssm_conv1d.weight", &[channels, DELTA_TAPS], Spread::preserving(DELTA_TAPS));
        self.exact("ssm_a", &[DELTA_VALUE_HEADS], Spread { mean: -0.1, deviation: 0.02 });
        self.exact("ssm_dt.bias", &[DELTA_VALUE_HEADS], BIAS);
        self.norms(&["ssm_norm"], DELTA_HEAD_SIZE);
        self.matrix("ssm_out", [width, values]);
    }

    fn feed_forward(&mut self) {
        let Shape { width, inner, .. } = *self.model.shape;
        self.matrix("ffn_gate", [inner, width]);
        self.matrix("ffn_up", [inner, width]);
        self.matrix("ffn_down", [width, inner]);
    }

    fn experts(&mut self) {
        let Shape { width, inner, .. } = *self.model.shape;
        self.matrix("ffn_gate_inp", [EXPERTS, width]);
        self.exact("ffn_gate_inp.bias", &[EXPERTS], BIAS);
        for (name, [rows, columns]) in [
            ("ffn_gate_exps", [inner, width]),
            ("ffn_up_exps", [inner, width]),
            ("ffn_down_exps", [width, inner]),
        ] {
            let format = self.format(name, columns);
            self.add(
                &format!("{name}.weight"),
                format,
                &[EXPERTS, rows, columns],
                Spread::preserving(columns),
            );
            self.exact(&format!("{name}.bias"), &[EXPERTS, rows], BIAS);
        }
    }

    fn format(&self, name: &str, columns: usize) -> Format {
        let Shape { family, query_heads, key_heads, tied, .. } = *self.model.shape;
        let traits = Traits {
            layers: self.model.layers,
            grouping: query_heads / key_heads,
            experts: if family == Family::GptOss { EXPERTS } else { 0 },
            is_tied: tied,
            ..Traits::default()
        };
        let site = Site::new(name, self.layer.unwrap_or(0), traits);
        self.model.quantization.wanted(site, traits, columns).fitting(columns)
    }

    fn matrix(&mut self, name: &str, shape: [usize; 2]) {
        self.add(
            &format!("{name}.weight"),
            self.format(name, shape[1]),
            &shape,
            Spread::preserving(shape[1]),
        );
    }

    fn norms(&mut self, names: &[&str], size: usize) {
        names.iter().for_each(|name| self.exact(&format!("{name}.weight"), &[size], Spread::NORM));
    }

    fn exact(&mut self, name: &str, shape: &[usize], spread: Spread) {
        self.add(name, Format::F32, shape, spread);
    }

    fn add(&mut self, name: &str, format: Format, shape: &[usize], spread: Spread) {
        let name = self.layer.map_or(name.into(), |layer| format!("blk.{layer}.{name}"));
        self.list.push(self.noise.tensor(&name, format, shape, spread));
    }
}
