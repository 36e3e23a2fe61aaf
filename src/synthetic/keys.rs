//! Each family's keys, as llama.cpp's converter writes them.

use super::Synthetic;
use super::shapes::*;
use crate::format::{Array, Metadata, Value};

pub(super) fn metadata(model: &Synthetic) -> Metadata {
    let shape = model.shape;
    let count = |count: usize| Value::Int(count as i64);
    let text = |text: &str| Value::String(text.into());
    let epsilon = |epsilon: f32| ("attention.layer_norm_rms_epsilon", Value::Float(epsilon.into()));
    let [experts, chosen] = shape.family.experts();
    let key_heads =
        (0..model.layers).map(|layer| if shape.family.attends(layer) { shape.key_heads as i64 } else { 0 });
    let key_heads = ("attention.head_count_kv", Value::Array(Array::Int(key_heads.collect())));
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
                ("expert_count", count(experts)),
                ("expert_used_count", count(chosen)),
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
        Family::GlmFlash => (
            "deepseek2",
            vec![
                epsilon(1e-5),
                ("attention.key_length", count(LATENT + ROTATED)),
                ("attention.value_length", count(LATENT)),
                ("attention.key_length_mla", count(shape.head_size)),
                ("attention.value_length_mla", count(shape.head_size)),
                ("attention.q_lora_rank", count(QUERY_RANK)),
                ("attention.kv_lora_rank", count(LATENT)),
                ("rope.dimension_count", count(ROTATED)),
                ("feed_forward_length", count(DENSE_INNER)),
                ("leading_dense_block_count", count(1)),
                ("expert_count", count(experts)),
                ("expert_used_count", count(chosen)),
                ("expert_shared_count", count(1)),
                ("expert_feed_forward_length", count(shape.inner)),
                ("expert_gating_func", count(2)),
                ("expert_weights_norm", Value::Bool(true)),
                ("expert_weights_scale", Value::Float(1.8f32.into())),
            ],
        ),
        Family::Lfm2 => ("lfm2", vec![epsilon(1e-5), key_heads, ("shortconv.l_cache", count(SHORT_TAPS))]),
        Family::GraniteHybrid => (
            "granitehybrid",
            vec![
                epsilon(1e-5),
                key_heads,
                ("attention.scale", Value::Float(0.007_812_5)),
                ("residual_scale", Value::Float(0.22f32.into())),
                ("logit_scale", Value::Float(6.0)),
                ("rope.scaling.finetuned", Value::Bool(false)),
                ("expert_count", count(experts)),
                ("expert_used_count", count(chosen)),
                ("expert_shared_feed_forward_length", count(2 * shape.inner)),
                ("ssm.conv_kernel", count(DELTA_TAPS)),
                ("ssm.state_size", count(MAMBA_STATE)),
                ("ssm.group_count", count(1)),
                ("ssm.time_step_rank", count(MAMBA_HEADS)),
                ("ssm.inner_size", count(2 * shape.width)),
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
