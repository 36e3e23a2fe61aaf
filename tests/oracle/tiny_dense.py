"""Tiny models of Phi-3, Phi-4, SmolLM3, and OLMo 2 and 3."""

import numpy as np
from checkpoint import Config
from tiny_llama import pairing_neighbours
from tiny_model import (
    AGAINST_ECHOES,
    HEAD_NORMS,
    SMALL,
    TinyModel,
    changing,
    scaling,
    skipping,
    window_edges,
)

PHI: Config = SMALL | {
    "model_type": "phi3",
    "pad_token_id": None,
    "eos_token_id": 2,
    "rope_theta": 100.0,
    "original_max_position_embeddings": 256,
}
SHORT = [1.0, 1.5, 1.25]
LONG = [2.0, 3.0, 9.0]
LONG_ROPE: Config = {"type": "longrope", "short_factor": SHORT, "long_factor": LONG}
YARN: Config = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 8.0,
    "original_max_position_embeddings": 32,
}
PLAIN: Config = {"rope_type": "default", "rope_theta": 100.0}


def olmo_ropes(full: Config = YARN, sliding: Config = PLAIN) -> Config:
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


MODELS = {
    "phi3": TinyModel(
        PHI | {"sliding_window": 12},
        window_edges(12)
        | {
            "window": {"sliding_window": None},
            "gate before up": changing(
                "gate_up_proj.weight", lambda rows: np.roll(rows, 24, axis=0)
            ),
        },
        not_in_llama_cpp="window",
        converter="theirs",
    ),
    # One of its replies grows beyond the original context.
    "phi4": TinyModel(
        PHI
        | {
            "partial_rotary_factor": 0.75,
            "original_max_position_embeddings": 32,
            "rope_scaling": LONG_ROPE,
            "tie_word_embeddings": True,
        },
        {
            "short factors": {"rope_scaling": LONG_ROPE | {"short_factor": LONG}},
            "long factors": {"rope_scaling": LONG_ROPE | {"long_factor": SHORT}},
            "magnitude": {"rope_scaling": LONG_ROPE | {"attention_factor": 1.0}},
            "no later change": {"original_max_position_embeddings": 33},
            "no earlier change": {"original_max_position_embeddings": 31},
        },
        tuning=(AGAINST_ECHOES,),
        converter="theirs",
        shortest_in_llama_cpp=33,
    ),
    "smollm3": TinyModel(
        SMALL
        | {
            "model_type": "smollm3",
            "num_hidden_layers": 4,
            "pad_token_id": None,
            "bos_token_id": 1,
            "eos_token_id": 2,
            "rope_theta": 100.0,
            "no_rope_layers": [1, 1, 1, 0],
        },
        {
            "a layer without RoPE": {"no_rope_layers": [1, 1, 1, 1]},
            "pairing": pairing_neighbours(2),
        },
        tuning=(scaling("o_proj.weight", 1.5),),
        converter="theirs",
    ),
    "olmo2": TinyModel(
        SMALL | {"model_type": "olmo2", "eos_token_id": 2, "rope_theta": 100.0},
        HEAD_NORMS
        | {
            "norm after attention": skipping("post_attention_layernorm"),
            "norm after feed-forward": skipping("post_feedforward_layernorm"),
        },
        tuning=(scaling("layernorm.weight", 0.25),),
        converter="theirs",
    ),
    "olmo3": TinyModel(
        SMALL
        | olmo_ropes()
        | {
            "model_type": "olmo3",
            "eos_token_id": 2,
            "sliding_window": 12,
            "layer_types": ["sliding_attention", "full_attention"],
        },
        HEAD_NORMS
        | window_edges(12)
        | {
            "YaRN in full layers": olmo_ropes(full=PLAIN),
            "no YaRN in windows": olmo_ropes(sliding=YARN),
            "norm after attention": skipping("post_attention_layernorm"),
            "norm after feed-forward": skipping("post_feedforward_layernorm"),
        },
        tuning=(scaling("layernorm.weight", 0.25),),
        converter="theirs",
    ),
}
