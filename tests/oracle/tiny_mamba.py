"""Tiny models with Mamba-2 layers: Granite 4's hybrids and Nemotron-H."""

import numpy as np
from checkpoint import Config, Floats
from tiny_deepseek import GROUPED, SIGMOID, SIGMOID_ROUTING
from tiny_granite import GRANITE, MULTIPLIERS, SHARPER
from tiny_model import (
    SMALL,
    Switch,
    TinyModel,
    changing,
    scaling,
    silencing,
    without_oldest_tap,
)
from tiny_qwen import ROUTING

INNER = 64
STATE = 8


def swapping_groups(taps: Floats) -> Floats:
    """Of `B`."""
    first, second = np.split(np.arange(INNER, INNER + 2 * STATE), 2)
    swapped = taps.copy()
    swapped[first], swapped[second] = taps[second], taps[first]
    return swapped


MAMBA: dict[str, Switch] = {
    "decay rates": scaling("A_log", 0),
    "time's bias": scaling("dt_bias", 0),
    "skips": scaling(".D", 0),
    "convolution's bias": scaling("conv1d.bias", 0),
    "oldest tap": without_oldest_tap("conv1d.weight"),
    "groups": changing("conv1d.weight", swapping_groups),
    "gated norm": changing(("mamba.norm.weight", "mixer.norm.weight"), np.ones_like),
}
# Slow decay, so that the state remembers far back.
TUNING = (changing("A_log", lambda values: values * 2 - 2), scaling("dt_bias", 4))
NEMOTRON: Config = {
    key: value for key, value in SMALL.items() if key != "rms_norm_eps"
} | {
    "model_type": "nemotron_h",
    "layer_norm_epsilon": 1e-5,
    "head_dim": 16,
    "mamba_num_heads": 4,
    "mamba_head_dim": INNER // 4,
    "n_groups": 2,
    "ssm_state_size": STATE,
    "conv_kernel": 4,
    "chunk_size": 16,
    "num_hidden_layers": 3,
}

MODELS = {
    "granite4_hybrid": TinyModel(
        GRANITE
        | {
            "model_type": "granitemoehybrid",
            "layer_types": ["mamba", "attention"],
            "position_embedding_type": "nope",
            "num_local_experts": 5,
            "num_experts_per_tok": 2,
            "intermediate_size": 12,
            "shared_intermediate_size": 20,
            "mamba_n_heads": 4,
            "mamba_d_head": INNER // 4,
            "mamba_n_groups": 2,
            "mamba_d_state": STATE,
            "mamba_d_conv": 4,
            "mamba_expand": 2,
            "mamba_chunk_size": 16,
        },
        MAMBA
        | MULTIPLIERS
        | ROUTING
        | {
            "no RoPE": {"position_embedding_type": "rope"},
            "shared expert": silencing("shared_mlp"),
        },
        tuning=(*TUNING, *SHARPER, scaling("router.weight", 2)),
        converter="theirs",
    ),
    "nemotron_h": TinyModel(
        NEMOTRON | {"hybrid_override_pattern": "M*-"},
        MAMBA | {"sign before the square": scaling("up_proj.weight", -1)},
        tuning=TUNING,
        converter="theirs",
    ),
    "nemotron_h_moe": TinyModel(
        NEMOTRON
        | SIGMOID
        | GROUPED
        | {
            "hybrid_override_pattern": "M*E",
            "moe_shared_expert_intermediate_size": 20,
            "moe_latent_size": 16,
        },
        SIGMOID_ROUTING
        | {
            "groups": {"topk_group": 3},
            "experts' scale": {"routed_scaling_factor": 1.0},
            "shared expert": silencing("shared_experts"),
        },
        tuning=(*TUNING, scaling("experts.down_proj", 0.5)),
        converter="theirs",
    ),
}
