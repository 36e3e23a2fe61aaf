"""Tiny models of Qwen 2, 3 and 3.5, Qwen3-Next, and Mixtral, which routes as they do."""

import numpy as np
from checkpoint import Config
from gguf_qwen import value_heads_in_turn
from tiny_model import (
    AGAINST_ECHOES,
    HEAD_NORMS,
    SMALL,
    Switch,
    TinyModel,
    Weights,
    beside_a_tower,
    changing,
    scaling,
    silencing,
    skipping,
)

EXPERTS: Config = {
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 20,
}
ROUTING: dict[str, Switch] = {
    "no fewer experts": {"num_experts_per_tok": 1},
    "no more experts": {"num_experts_per_tok": 3},
    "order of experts": changing("experts.down_proj", lambda all: all[::-1].copy()),
    "gate before up": changing(
        "gate_up_proj", lambda all: np.roll(all, all.shape[1] // 2, 1)
    ),
}
ROPE: Config = {
    "rope_type": "default",
    "rope_theta": 100.0,
    "partial_rotary_factor": 0.25,
    "mrope_section": [2, 1, 1],
    "mrope_interleaved": True,
}
QWEN35: Config = SMALL | {
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_conv_kernel_dim": 4,
    "rope_parameters": ROPE,
}
QWEN35_TUNING = (
    changing(
        ("layernorm.weight", "_norm.weight", "model.norm.weight"),
        lambda values: values - 1,
    ),
    # Slow decay, so that the state remembers far back.
    changing("A_log", lambda values: values * 4 - 3),
    scaling("linear_attn.out_proj.weight", 0.5),
    scaling("o_proj.weight", 2),
)


def without_attention_gate(weights: Weights) -> Weights:
    """Gates of a half, whatever the input."""
    keep = np.tile(
        np.repeat(np.array([1, 0], np.float32), QWEN35["head_dim"]),
        QWEN35["num_attention_heads"],
    )
    return changing("q_proj.weight", lambda rows: rows * keep[:, None])(weights)


DELTA_NET: dict[str, Switch] = {
    "decay rates": scaling("A_log", 0),
    "decay bias": scaling("dt_bias", 0),
    "decay by token": silencing("in_proj_a"),
    "strength by token": silencing("in_proj_b"),
    "oldest tap": changing("conv1d.weight", lambda taps: taps * (np.arange(4) > 0)),
    "output norm": changing("linear_attn.norm.weight", np.ones_like),
    "order of value heads": changing(
        "in_proj_b.weight", lambda rows: value_heads_in_turn(QWEN35, rows, 1)
    ),
    "attention gate": without_attention_gate,
    "partial RoPE": {"rope_parameters": ROPE | {"partial_rotary_factor": 0.5}},
    "norms from zero": changing("layernorm.weight", lambda values: values - 1),
    "Q norm": skipping("q_norm"),
}

MODELS = {
    "qwen2": TinyModel(
        SMALL
        | {
            "model_type": "qwen2",
            "rope_theta": 1000.0,
            "sliding_window": 8,
            "use_sliding_window": False,
            "max_window_layers": 0,
        },
        {
            "no window": {"use_sliding_window": True},
            "RoPE base": {"rope_theta": 10_000.0},
            **{f"{name} bias": scaling(f"{name}_proj.bias", 0) for name in "qkv"},
        },
        joined=True,
    ),
    "qwen3": TinyModel(
        SMALL
        | {
            "model_type": "qwen3",
            "head_dim": 16,
            "rope_theta": 1000.0,
            "tie_word_embeddings": True,
        },
        HEAD_NORMS | {"RoPE base": {"rope_theta": 10_000.0}},
        tuning=(AGAINST_ECHOES,),
    ),
    "qwen3_moe": TinyModel(
        SMALL
        | EXPERTS
        | {"model_type": "qwen3_moe", "head_dim": 16, "norm_topk_prob": True},
        HEAD_NORMS | ROUTING | {"weights that sum to 1": {"norm_topk_prob": False}},
    ),
    "qwen3_5": TinyModel(
        QWEN35 | {"model_type": "qwen3_5_text", "num_hidden_layers": 4},
        DELTA_NET,
        tuning=QWEN35_TUNING,
    ),
    "qwen3_5_moe": TinyModel(
        QWEN35
        | EXPERTS
        | {
            "model_type": "qwen3_5_moe_text",
            "layer_types": ["linear_attention", "full_attention"],
            "shared_expert_intermediate_size": 28,
        },
        ROUTING
        | {
            "shared expert": silencing("shared_expert"),
            "shared expert's gate": silencing("shared_expert_gate"),
            "order of value heads": DELTA_NET["order of value heads"],
        },
        tuning=QWEN35_TUNING,
        layout=beside_a_tower("qwen3_5_moe", "model.language_model.", "model.visual"),
        joined=True,
    ),
    "qwen3_next": TinyModel(
        QWEN35
        | EXPERTS
        | {
            "model_type": "qwen3_next",
            "layer_types": ["linear_attention", "full_attention"],
            "shared_expert_intermediate_size": 28,
            "rope_parameters": {
                key: value for key, value in ROPE.items() if "mrope" not in key
            },
        },
        ROUTING
        | {
            "decay rates": DELTA_NET["decay rates"],
            "order of strengths and decays": changing(
                "in_proj_ba.weight", lambda rows: np.roll(rows, 3, 0)
            ),
            "order of key heads": changing(
                "in_proj_qkvz.weight", lambda rows: np.roll(rows, len(rows) // 2, 0)
            ),
            "weights that sum to 1": {"norm_topk_prob": False},
        },
        tuning=QWEN35_TUNING,
        converter="theirs",
    ),
    "mixtral": TinyModel(
        SMALL
        | {
            "model_type": "mixtral",
            "num_local_experts": 5,
            "num_experts_per_tok": 2,
            "intermediate_size": 20,
            "rope_theta": 1000.0,
        },
        ROUTING,
        converter="theirs",
    ),
}
