"""Tiny models of Gemma 3 and 4."""

import numpy as np
from checkpoint import Config
from tiny_model import (
    AGAINST_ECHOES,
    HEAD_NORMS,
    SMALL,
    Hook,
    Switch,
    TinyModel,
    Weights,
    beside_a_tower,
    changing,
    scaling,
    silencing,
    skipping,
    window_edges,
)

LARGEST_F16 = 65_504
LOCAL = "sliding_attention"
GLOBAL = "full_attention"
SANDWICH = ("post_attention_layernorm", "post_feedforward_layernorm")
GEMMA: Config = SMALL | {
    "head_dim": 16,
    "sliding_window": 8,
    "tie_word_embeddings": True,
}
SHARED_FEATURES: dict[str, Switch] = (
    HEAD_NORMS
    | window_edges(8)
    | {name: skipping(name) for name in SANDWICH}
    | {
        "embedding scale": Hook(
            "embed_tokens", lambda _, rows: rows / GEMMA["hidden_size"] ** 0.5
        )
    }
)


def beyond_f16(weights: Weights) -> Weights:
    """Makes every update but the first huge, as those of the released models are."""
    return {
        name: values * 2**15
        for name, values in weights.items()
        if name.split(".")[-2] in SANDWICH and "layers.0.post_attention" not in name
    }


def rope(local_base: float = 100.0, **changes: object) -> Config:
    turning = {
        "rope_type": "proportional",
        "partial_rotary_factor": 0.25,
        "rope_theta": 1000.0,
    }
    local = {"rope_type": "default", "rope_theta": local_base}
    return {"rope_parameters": {LOCAL: local, GLOBAL: turning | changes}}


GEMMA4: Config = (
    GEMMA
    | rope()
    | {
        "model_type": "gemma4_text",
        "layer_types": [LOCAL, GLOBAL],
        "hidden_size_per_layer_input": 0,
        # llama.cpp assumes this cap even where a model has none.
        "final_logit_softcapping": 30.0,
    }
)
# Scores are not scaled in this family.
GEMMA4_TUNING = (AGAINST_ECHOES, scaling("q_norm.weight", 0.25))

MODELS = {
    "gemma2": TinyModel(
        GEMMA
        | {
            "model_type": "gemma2",
            "rope_theta": 10_000.0,
            "query_pre_attn_scalar": GEMMA["head_dim"],
            "attn_logit_softcapping": 1.5,
            "final_logit_softcapping": 6.0,
        },
        window_edges(GEMMA["sliding_window"])
        | {
            "global layer": {"layer_types": [LOCAL] * 2},
            "capped scores": {"attn_logit_softcapping": None},
            "capped logits": {"final_logit_softcapping": None},
            "query scale": {"query_pre_attn_scalar": 256},
            "norm after attention": skipping("post_attention_layernorm"),
            "norm after feed-forward": skipping("post_feedforward_layernorm"),
        },
        tuning=(AGAINST_ECHOES, changing("norm.weight", lambda values: values - 1)),
        converter="theirs",
    ),
    "gemma4_unified": TinyModel(
        {key: value for key, value in GEMMA4.items() if "per_layer" not in key}
        | {
            "model_type": "gemma4_unified_text",
            "global_head_dim": 32,
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
        },
        SHARED_FEATURES | {"V norm": skipping("v_norm")},
        tuning=GEMMA4_TUNING,
        layout=beside_a_tower(
            "gemma4_unified", "model.language_model.", "model.vision_embedder"
        ),
    ),
    "gemma3": TinyModel(
        GEMMA
        | {
            "model_type": "gemma3_text",
            "num_hidden_layers": 6,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "query_pre_attn_scalar": 16,
            "rope_local_base_freq": 100.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        SHARED_FEATURES
        | {
            "global layer": {"layer_types": [LOCAL] * 6},
            "global base": {"rope_theta": 10_000.0},
            "local base": {"rope_local_base_freq": 10_000.0},
            "scaling": {"rope_scaling": None},
            "query scale": {"query_pre_attn_scalar": 256},
            "residuals beyond f16": Hook(
                "layers.4", lambda _, hidden: hidden.clamp(-LARGEST_F16, LARGEST_F16)
            ),
        },
        tuning=(changing("norm.weight", lambda values: values - 1), beyond_f16),
        layout=beside_a_tower("gemma3", "language_model.model.", "vision_tower"),
    ),
    "gemma4": TinyModel(
        GEMMA4
        | {
            "per_layer_config": {"1": {"head_dim": 32, "num_key_value_heads": 1}},
            "attention_k_eq_v": True,
            "final_logit_softcapping": 6.0,
        },
        SHARED_FEATURES
        | {
            "K as V": {"attention_k_eq_v": False},
            "V norm": skipping("v_norm"),
            "proportional RoPE": rope(partial_rotary_factor=1.0),
            "global base": rope(rope_theta=100.0),
            "local base": rope(local_base=1000.0),
            "soft cap": {"final_logit_softcapping": None},
            "layer scalar": changing("layer_scalar", np.ones_like),
        },
        tuning=(*GEMMA4_TUNING, scaling("layer_scalar", 0.5)),
        joined=True,
    ),
    "gemma4_shared": TinyModel(
        GEMMA4
        | {
            "num_hidden_layers": 6,
            "layer_types": [LOCAL, GLOBAL] * 3,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "global_head_dim": 32,
            "intermediate_size": 16,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 8,
            "vocab_size_per_layer_input": GEMMA["vocab_size"],
        },
        {
            "shared KV": {"num_kv_shared_layers": 0},
            "double width": changing(
                "down_proj.weight", lambda rows: rows * (np.arange(rows.shape[1]) < 16)
            ),
            "per-layer table": silencing("embed_tokens_per_layer"),
            "per-layer projection": silencing("per_layer_model_projection"),
            "per-layer norm": skipping("per_layer_projection_norm"),
        },
        tuning=(*GEMMA4_TUNING, scaling("post_per_layer_input_norm.weight", 0.5)),
    ),
    "gemma4_moe": TinyModel(
        GEMMA4
        | {
            "global_head_dim": 32,
            "num_global_key_value_heads": 1,
            "attention_k_eq_v": True,
            "enable_moe_block": True,
            "num_experts": 5,
            "top_k_experts": 2,
            "moe_intermediate_size": 20,
        },
        {
            "no fewer experts": {"top_k_experts": 1},
            "no more experts": {"top_k_experts": 3},
            "router's scale": changing("router.scale", np.ones_like),
            "experts' scales": changing("per_expert_scale", np.ones_like),
            "dense block": silencing("post_feedforward_layernorm_1"),
            "norm before experts": skipping("pre_feedforward_layernorm_2"),
            "norm after experts": skipping("post_feedforward_layernorm_2"),
        },
        # The router's logits are otherwise too close for a clear choice.
        tuning=(*GEMMA4_TUNING, scaling("router.scale", 8)),
        layout=beside_a_tower("gemma4", "model.language_model.", "model.vision_tower"),
    ),
}
