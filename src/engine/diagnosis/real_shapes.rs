//! A layer or two of real models' shapes, with synthetic weights, verified within WebGPU's default limits.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use pollster::block_on;

use super::verify::verify_on;
use crate::backend::suite::data::Random;
use crate::backend::suite::tests::adapter;
use crate::backend::wgpu::{Gpu, Restrictions};
use crate::format::{Array, Checkpoint, Dialect, Metadata, Storage, Tensor, Value};
use crate::quant::Format::{self, F32, MXFP4, Q4_0};
use crate::{EngineOptions, Model, ModelOptions, Result};

/// An endless file. The count of blocks that repeat is prime, so neighbouring rows differ.
struct Repeating(Vec<u8>);

impl Storage for Repeating {
    fn size(&self) -> u64 {
        u64::MAX
    }

    fn read(&self, range: Range<u64>) -> Result<Cow<'_, [u8]>> {
        let (start, length) =
            ((range.start % self.0.len() as u64) as usize, (range.end - range.start) as usize);
        let mut bytes = self.0[start..self.0.len().min(start + length)].to_vec();
        while bytes.len() < length {
            bytes.extend_from_slice(&self.0[..self.0.len().min(length - bytes.len())]);
        }
        Ok(bytes.into())
    }
}

fn tensor(name: &str, format: Format, shape: &[usize]) -> Tensor {
    let blocks = Random::new(name.len() as u64).matrix(format, 1, 1021 * format.block_values());
    let storage = Arc::new(Repeating(blocks.read(0..1).unwrap().into()));
    Tensor { name: name.into(), format, shape: shape.into(), storage, offset: 0 }
}

fn assert_sound(architecture: &str, counts: &[(&str, i64)], mut metadata: Metadata, tensors: Vec<Tensor>) {
    let restrictions = Restrictions { binding_limit: Some(128 << 20), ..Restrictions::default() };
    let Some(gpu) = adapter(block_on(Gpu::open(0, restrictions))) else { return };
    metadata.0.insert("general.architecture".into(), Value::String(architecture.into()));
    metadata
        .0
        .extend(counts.iter().map(|(key, count)| (format!("{architecture}.{key}"), Value::Int(*count))));
    let model =
        Model::new(&Checkpoint::new(Dialect::Gguf, metadata, tensors).unwrap(), &ModelOptions::default());
    let diagnosis =
        block_on(verify_on(Box::new(gpu), &model.unwrap(), &EngineOptions::default(), 0)).unwrap();
    assert!(diagnosis.faults.is_empty() && diagnosis.passed > 30, "{diagnosis}");
}

#[test]
fn gpt_oss_20b() {
    let counts = [
        ("block_count", 1),
        ("context_length", 131_072),
        ("embedding_length", 2880),
        ("attention.head_count", 64),
        ("attention.head_count_kv", 8),
        ("attention.key_length", 64),
        ("attention.sliding_window", 128),
        ("expert_count", 32),
        ("expert_used_count", 4),
        ("expert_feed_forward_length", 2880),
    ];
    let mut tensors = vec![
        tensor("token_embd.weight", Q4_0, &[201_088, 2880]),
        tensor("output.weight", Q4_0, &[201_088, 2880]),
        tensor("blk.0.attn_q.weight", Q4_0, &[4096, 2880]),
        tensor("blk.0.attn_k.weight", Q4_0, &[512, 2880]),
        tensor("blk.0.attn_v.weight", Q4_0, &[512, 2880]),
        tensor("blk.0.attn_output.weight", Q4_0, &[2880, 4096]),
        tensor("blk.0.attn_sinks.weight", F32, &[64]),
        tensor("blk.0.ffn_gate_inp.weight", F32, &[32, 2880]),
    ];
    for norm in ["output_norm", "blk.0.attn_norm", "blk.0.post_attention_norm"] {
        tensors.push(tensor(&format!("{norm}.weight"), F32, &[2880]));
    }
    for part in ["gate", "up", "down"] {
        tensors.push(tensor(&format!("blk.0.ffn_{part}_exps.weight"), MXFP4, &[32, 2880, 2880]));
        tensors.push(tensor(&format!("blk.0.ffn_{part}_exps.bias"), F32, &[32, 2880]));
    }
    assert_sound("gpt-oss", &counts, Metadata::default(), tensors);
}

#[test]
fn gemma_4() {
    let counts = [
        ("block_count", 2),
        ("context_length", 131_072),
        ("embedding_length", 1536),
        ("feed_forward_length", 6144),
        ("attention.head_count", 8),
        ("attention.head_count_kv", 1),
        ("attention.key_length", 512),
        ("attention.key_length_swa", 256),
        ("attention.sliding_window", 512),
        ("final_logit_softcapping", 30),
    ];
    let mut tensors =
        vec![tensor("token_embd.weight", Q4_0, &[262_144, 1536]), tensor("output_norm.weight", F32, &[1536])];
    for (layer, size) in [256, 512].into_iter().enumerate() {
        let mut add = |name: &str, format, shape: &[usize]| {
            tensors.push(tensor(&format!("blk.{layer}.{name}.weight"), format, shape))
        };
        for (name, rows) in
            [("attn_q", 8 * size), ("attn_k", size), ("attn_v", size), ("ffn_gate", 6144), ("ffn_up", 6144)]
        {
            add(name, Q4_0, &[rows, 1536]);
        }
        add("attn_output", Q4_0, &[1536, 8 * size]);
        add("ffn_down", Q4_0, &[1536, 6144]);
        ["attn_q_norm", "attn_k_norm"].into_iter().for_each(|name| add(name, F32, &[size]));
        ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"]
            .into_iter()
            .for_each(|name| add(name, F32, &[1536]));
    }
    let pattern =
        ("gemma4.attention.sliding_window_pattern".into(), Value::Array(Array::Bool(vec![true, false])));
    assert_sound("gemma4", &counts, Metadata([pattern].into()), tensors);
}
