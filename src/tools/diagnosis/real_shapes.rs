//! A layer or two of real models' shapes, with synthetic weights, verified within WebGPU's default limits.

use pollster::block_on;

use super::verify::verify_on;
use crate::backend::suite::tests::adapter;
use crate::backend::wgpu::{Gpu, Restrictions};
use crate::format::{Array, Checkpoint, Dialect, Metadata, Value};
use crate::quant::Format::{F32, Q4_0};
use crate::synthetic::{Noise, Spread};
use crate::{EngineOptions, Model, ModelOptions, Synthetic};

fn assert_sound(model: &Model) {
    let restrictions = Restrictions { binding_limit: Some(128 << 20), ..Restrictions::default() };
    let Some(gpu) = adapter(block_on(Gpu::open(0, restrictions))) else { return };
    let diagnosis = block_on(verify_on(Box::new(gpu), model, &EngineOptions::default(), 0)).unwrap();
    assert!(diagnosis.faults.is_empty() && diagnosis.passed > 30, "{diagnosis}");
}

#[test]
fn gpt_oss_20b() {
    let whole: Synthetic = "gpt-oss-20b:MXFP4".parse().unwrap();
    assert_sound(&Model::synthetic(&whole.with_layers(1).unwrap()).unwrap());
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
    let mut noise = Noise::default();
    let mut tensor = |name: &str, format, shape: &[usize]| {
        let spread = shape.get(1).map_or(Spread::NORM, |&columns| Spread::preserving(columns));
        noise.tensor(name, format, shape, spread)
    };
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
    let mut metadata =
        Metadata(counts.map(|(key, count)| (format!("gemma4.{key}"), Value::Int(count))).into());
    metadata.0.extend([
        ("general.architecture".into(), Value::String("gemma4".into())),
        ("gemma4.attention.sliding_window_pattern".into(), Value::Array(Array::Bool(vec![true, false]))),
    ]);
    let checkpoint = Checkpoint::new(Dialect::Gguf, metadata, tensors).unwrap();
    assert_sound(&Model::new(&checkpoint, &ModelOptions::default()).unwrap());
}
