"""Tiny models of dense Granite, in both of transformers' classes."""

import numpy as np
from checkpoint import Config
from tiny_llama import pairing_neighbours
from tiny_model import AGAINST_ECHOES, SMALL, Switch, TinyModel, changing, scaling

GRANITE: Config = SMALL | {
    "embedding_multiplier": 1.5,
    "attention_multiplier": 0.1875,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
    "rope_theta": 1000.0,
}
MULTIPLIERS: dict[str, Switch] = {
    "embedding's multiplier": {"embedding_multiplier": 1.0},
    "scores' multiplier": {"attention_multiplier": 8**-0.5},
    "updates' multiplier": {"residual_multiplier": 1.0},
    "logits' divisor": {"logits_scaling": 1.0},
}
SHARPER = (scaling("q_proj.weight", 2), scaling("model.norm.weight", 2))

MODELS = {
    "granite": TinyModel(
        GRANITE | {"model_type": "granite"},
        MULTIPLIERS | {"RoPE base": {"rope_theta": 10_000.0}},
        tuning=SHARPER,
    ),
    "granite4": TinyModel(
        GRANITE
        | {
            "model_type": "granitemoehybrid",
            "layer_types": ["attention"] * 2,
            "position_embedding_type": "rope",
            "num_key_value_heads": 4,
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 40,
            "mamba_n_heads": 4,
            "tie_word_embeddings": True,
        },
        MULTIPLIERS
        | {
            "RoPE": {"position_embedding_type": "nope"},
            "pairing": pairing_neighbours(4),
            "gate before up": changing(
                "input_linear.weight", lambda rows: np.roll(rows, 40, axis=0)
            ),
        },
        tuning=(*SHARPER, AGAINST_ECHOES),
    ),
}
