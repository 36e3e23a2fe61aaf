"""Tiny models of Llama, Mistral and Ministral 3."""

import numpy as np
from checkpoint import Config
from gguf_llama import pair_neighbours
from tiny_model import SMALL, Switch, TinyModel, Weights, changing


def reversing_kv_heads(heads: int) -> Switch:
    return changing(
        "k_proj.weight", lambda rows: np.vstack(np.split(rows, heads)[::-1])
    )


def tying(weights: Weights) -> Weights:
    return {"lm_head.weight": weights["model.embed_tokens.weight"]}


def pairing_neighbours(heads: int) -> Switch:
    return lambda weights: {
        name: pair_neighbours(rows, heads)
        for name, rows in weights.items()
        if name.endswith(("q_proj.weight", "k_proj.weight"))
    }


LLAMA: Config = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "vocab_size": 61,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
}
NARROW: Config = {
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
LLAMA3_SCALING: Config = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN: Config = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 4.0,
    "original_max_position_embeddings": 64,
}
MINISTRAL: Config = YARN | {
    "factor": 16.0,
    "original_max_position_embeddings": 16,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "llama_4_scaling_beta": 0.3,
}
BIASED = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]

MODELS = {
    "llama2": TinyModel(
        LLAMA
        | {
            "hidden_size": 42,
            "intermediate_size": 37,
            "num_attention_heads": 3,
            "rms_norm_eps": 0.05,
            "rope_scaling": None,
        },
        {
            "own output head": tying,
            "default RoPE base": {"rope_theta": 100_000.0},
            "pairing": pairing_neighbours(3),
            "epsilon": {"rms_norm_eps": 1e-6},
            "SiLU": {"hidden_act": "gelu"},
            "layer norms": changing("layernorm.weight", np.ones_like),
            "final norm": changing("model.norm.weight", np.ones_like),
        },
        format="F32",
    ),
    "llama3": TinyModel(
        LLAMA
        | {
            "hidden_size": 64,
            "intermediate_size": 32,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "vocab_size": 163,
            "tie_word_embeddings": True,
            "rope_theta": 500.0,
            "rope_scaling": LLAMA3_SCALING,
        },
        {
            "grouped queries": reversing_kv_heads(2),
            "RoPE base": {"rope_theta": 10_000.0},
            "scaling": {"rope_scaling": None},
            "low band": {"rope_scaling": LLAMA3_SCALING | {"low_freq_factor": 2.0}},
            "high band": {"rope_scaling": LLAMA3_SCALING | {"high_freq_factor": 2.0}},
        },
        format="BF16",
        sharded=True,
    ),
    "mistral": TinyModel(
        LLAMA
        | {
            "model_type": "mistral",
            "num_hidden_layers": 3,
            "hidden_size": 35,
            "intermediate_size": 48,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 16,
            "sliding_window": 11,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
        },
        {
            "window": {"sliding_window": None},
            "window no shorter": {"sliding_window": 10},
            "window no longer": {"sliding_window": 12},
            "scale by head size": changing(
                "q_proj.weight", lambda rows: rows * np.float32(16 / (35 // 4)) ** 0.5
            ),
            "RoPE base": {"rope_parameters": {"rope_theta": 10_000.0}},
        },
        not_in_llama_cpp="window",
    ),
    "linear": TinyModel(
        LLAMA
        | NARROW
        | {
            "attention_bias": True,
            "mlp_bias": True,
            "rope_theta": 1000.0,
            "rope_scaling": {"type": "linear", "factor": 4.0},
        },
        {"scaling": {"rope_scaling": None}}
        | {f"{name} bias": changing(f"{name}.bias", np.zeros_like) for name in BIASED},
    ),
    "yarn": TinyModel(
        LLAMA | NARROW | {"rope_parameters": YARN},
        {
            "scaling": {"rope_parameters": {"rope_theta": YARN["rope_theta"]}},
            "magnitude": {"rope_parameters": YARN | {"attention_factor": 1.0}},
            "whole-pair ramp": {"rope_parameters": YARN | {"truncate": False}},
            "fast end": {"rope_parameters": YARN | {"beta_fast": 4.0}},
            "slow end": {"rope_parameters": YARN | {"beta_slow": 2.0}},
        },
    ),
    "ministral3": TinyModel(
        SMALL
        | {"model_type": "ministral3", "head_dim": 16, "rope_parameters": MINISTRAL},
        {
            "scaling": {"rope_parameters": MINISTRAL | {"factor": 1.0}},
            "no magnitude": {"rope_parameters": MINISTRAL | {"mscale_all_dim": 0.0}},
            "temperature": {
                "rope_parameters": MINISTRAL | {"llama_4_scaling_beta": 0.0}
            },
            "temperature's steps": {
                "rope_parameters": MINISTRAL | {"original_max_position_embeddings": 17}
            },
        },
    ),
}
