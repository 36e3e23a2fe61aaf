//! Each family's tensors as llama.cpp lays them out, with the formats that its quantizer gives them.

use super::Synthetic;
use super::keys::metadata;
use super::noise::{Noise, Spread};
use super::shapes::*;
use crate::Result;
use crate::format::{Checkpoint, Dialect, Tensor};
use crate::quant::{Format, Site, Traits};

/// Larger than what all layers add to it, so that tokens stay distinct at any depth and choose different experts.
const EMBEDDING_DEVIATION: f32 = 16.0;
const BIAS: Spread = Spread { mean: 0.0, deviation: 0.02 };
const RATES: Spread = Spread { mean: -0.1, deviation: 0.02 };

pub(super) fn checkpoint(model: &Synthetic) -> Result<Checkpoint> {
    let Shape { family, width, vocabulary, tied, .. } = *model.shape;
    let mut tensors = Tensors { model, noise: Noise::default(), list: vec![], layer: None };
    let format = tensors.format("token_embd", width);
    tensors.add("token_embd.weight", format, &[vocabulary, width], Spread::centered(EMBEDDING_DEVIATION));
    if tied {
        // Random signs keep a token from predicting itself.
        let deviation = Spread::preserving(width).deviation / EMBEDDING_DEVIATION;
        let name = if family == Family::Lfm2 { "token_embd_norm.weight" } else { "output_norm.weight" };
        tensors.exact(name, &[width], Spread::centered(deviation));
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

struct Tensors<'a> {
    model: &'a Synthetic,
    noise: Noise,
    list: Vec<Tensor>,
    layer: Option<usize>,
}

impl Tensors<'_> {
    fn block(&mut self, layer: usize) {
        let Shape { family, width, inner, query_heads, head_size, .. } = *self.model.shape;
        self.norms(&["attn_norm"], width);
        match family {
            Family::Llama => {
                self.attention(head_size);
                self.norms(&["ffn_norm"], width);
                self.feed_forward("", inner);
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
                self.feed_forward("", inner);
            }
            Family::Qwen35 => {
                if family.attends(layer) {
                    // A gate follows each query head.
                    self.attention(2 * head_size);
                    self.norms(&["attn_q_norm", "attn_k_norm"], head_size);
                } else {
                    self.delta_net();
                }
                self.norms(&["post_attention_norm"], width);
                self.feed_forward("", inner);
            }
            Family::GlmFlash => {
                self.latent_attention();
                self.norms(&["ffn_norm"], width);
                if layer == 0 {
                    return self.feed_forward("", DENSE_INNER);
                }
                self.experts();
                self.exact("exp_probs_b.bias", &family.experts()[..1], BIAS);
                self.feed_forward("_shexp", inner);
            }
            Family::Lfm2 => {
                if family.attends(layer) {
                    self.attention(head_size);
                    self.norms(&["attn_q_norm", "attn_k_norm"], head_size);
                } else {
                    self.matrix("shortconv.in_proj", [3 * width, width]);
                    self.exact("shortconv.conv.weight", &[width, SHORT_TAPS], Spread::preserving(SHORT_TAPS));
                    self.matrix("shortconv.out_proj", [width, width]);
                }
                self.norms(&["ffn_norm"], width);
                self.feed_forward("", inner);
            }
            Family::GraniteHybrid => {
                if family.attends(layer) {
                    self.attention(head_size);
                } else {
                    self.mamba();
                }
                self.norms(&["ffn_norm"], width);
                self.experts();
                self.feed_forward("_shexp", 2 * inner);
            }
        }
    }

    fn latent_attention(&mut self) {
        let Shape { width, query_heads: heads, head_size, .. } = *self.model.shape;
        self.matrix("attn_q_a", [QUERY_RANK, width]);
        self.norms(&["attn_q_a_norm"], QUERY_RANK);
        self.matrix("attn_q_b", [heads * head_size, QUERY_RANK]);
        self.matrix("attn_kv_a_mqa", [LATENT + ROTATED, width]);
        self.norms(&["attn_kv_a_norm"], LATENT);
        self.matrix("attn_k_b", [heads, LATENT, head_size - ROTATED]);
        self.matrix("attn_v_b", [heads, head_size, LATENT]);
        self.matrix("attn_output", [width, heads * head_size]);
    }

    fn mamba(&mut self) {
        let width = self.model.shape.width;
        let inner = 2 * width;
        let channels = inner + 2 * MAMBA_STATE;
        self.matrix("ssm_in", [inner + channels + MAMBA_HEADS, width]);
        self.exact("ssm_conv1d.weight", &[channels, DELTA_TAPS], Spread::preserving(DELTA_TAPS));
        self.exact("ssm_conv1d.bias", &[channels], BIAS);
        self.exact("ssm_a", &[MAMBA_HEADS, 1], RATES);
        self.exact("ssm_d", &[MAMBA_HEADS, 1], Spread::NORM);
        self.exact("ssm_dt.bias", &[MAMBA_HEADS], BIAS);
        self.norms(&["ssm_norm"], inner);
        self.matrix("ssm_out", [width, inner]);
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
        self.exact("ssm_a", &[DELTA_VALUE_HEADS], RATES);
        self.exact("ssm_dt.bias", &[DELTA_VALUE_HEADS], BIAS);
        self.norms(&["ssm_norm"], DELTA_HEAD_SIZE);
        self.matrix("ssm_out", [width, values]);
    }

    /// Their names have that `ending`.
    fn feed_forward(&mut self, ending: &str, inner: usize) {
        let width = self.model.shape.width;
        self.matrix(&format!("ffn_gate{ending}"), [inner, width]);
        self.matrix(&format!("ffn_up{ending}"), [inner, width]);
        self.matrix(&format!("ffn_down{ending}"), [width, inner]);
    }

    fn experts(&mut self) {
        let Shape { family, width, inner, .. } = *self.model.shape;
        let [count, _] = family.experts();
        self.matrix("ffn_gate_inp", [count, width]);
        if family == Family::GptOss {
            self.exact("ffn_gate_inp.bias", &[count], BIAS);
        }
        for (name, [rows, columns]) in [
            ("ffn_gate_exps", [inner, width]),
            ("ffn_up_exps", [inner, width]),
            ("ffn_down_exps", [width, inner]),
        ] {
            self.matrix(name, [count, rows, columns]);
            if family == Family::GptOss {
                self.exact(&format!("{name}.bias"), &[count, rows], BIAS);
            }
        }
    }

    fn format(&self, name: &str, columns: usize) -> Format {
        let Shape { family, query_heads, key_heads, tied, .. } = *self.model.shape;
        let traits = Traits {
            layers: self.model.layers,
            grouping: query_heads / key_heads,
            experts: family.experts()[0],
            is_tied: tied,
            ..Traits::default()
        };
        let site = Site::new(name, self.layer.unwrap_or(0), traits);
        self.model.quantization.wanted(site, traits, columns).fitting(columns)
    }

    fn matrix<const N: usize>(&mut self, name: &str, shape: [usize; N]) {
        let columns = shape[N - 1];
        self.add(&format!("{name}.weight"), self.format(name, columns), &shape, Spread::preserving(columns));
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
