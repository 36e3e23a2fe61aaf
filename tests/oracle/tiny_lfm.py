"""Tiny models of LFM2, dense and with experts, and of LFM3."""

import numpy as np
from checkpoint import Config
from tiny_deepseek import SIGMOID_ROUTING
from tiny_model import (
    AGAINST_ECHOES,
    HEAD_NORMS,
    SMALL,
    Switch,
    TinyModel,
    changing,
    scaling,
    silencing,
    skipping,
    window_edges,
    without_oldest_tap,
)
from tiny_qwen import EXPERTS, ROUTING

LFM: Config = {key: value for key, value in SMALL.items() if key != "rms_norm_eps"} | {
    "norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "conv_L_cache": 3,
    "layer_types": ["conv", "full_attention"],
}
CONVOLUTION: dict[str, Switch] = {
    "oldest tap": without_oldest_tap("conv.conv.weight"),
    "order of the gates": changing("in_proj.weight", lambda rows: np.roll(rows, 32, 0)),
}
TUNING = (scaling("conv.out_proj.weight", 0.5), AGAINST_ECHOES)


def ropes(fraction: float = 0.5, local_base: float = 100.0) -> Config:
    full = {"rope_type": "proportional", "rope_theta": 1000.0}
    return {
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": local_base},
            "full_attention": full | {"partial_rotary_factor": fraction},
        }
    }


MODELS = {
    "lfm2": TinyModel(
        LFM
        | {
            "model_type": "lfm2",
            "rope_theta": 100.0,
            "block_ff_dim": 50,
            "block_auto_adjust_ff_dim": True,
            "block_ffn_dim_multiplier": 1.0,
            "block_multiple_of": 8,
        },
        CONVOLUTION
        | {
            "Q norm": skipping("q_layernorm"),
            "K norm": skipping("k_layernorm"),
            "RoPE base": {"rope_theta": 10_000.0},
        },
        tuning=TUNING,
        converter="theirs",
    ),
    "lfm2_moe": TinyModel(
        LFM
        | EXPERTS
        | {"model_type": "lfm2_moe", "rope_theta": 100.0, "num_dense_layers": 1},
        ROUTING | SIGMOID_ROUTING,
        tuning=(*TUNING, scaling("experts.down_proj", 2)),
        converter="theirs",
    ),
    "lfm3": TinyModel(
        LFM
        | ropes()
        | {
            "model_type": "lfm3",
            "num_hidden_layers": 3,
            "layer_types": ["conv", "full_attention", "sliding_attention"],
            "head_dim": 16,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "conv_L_cache": 7,
            "sliding_window": 12,
            "pad_token_id": None,
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
        CONVOLUTION
        | HEAD_NORMS
        | window_edges(12)
        | {
            "heads' gates": silencing("g_proj"),
            "norm after the operator": skipping("post_operator_norm"),
            "norm after feed-forward": skipping("post_ffn_norm"),
            "proportional RoPE": ropes(fraction=1.0),
            "local base": ropes(local_base=1000.0),
        },
        tuning=(AGAINST_ECHOES,),
        converter="theirs",
    ),
}
