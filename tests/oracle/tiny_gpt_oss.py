"""Tiny models of gpt-oss."""

from typing import Any

import gguf
import numpy as np
import torch
from checkpoint import FP4, Config, Floats
from tiny_model import (
    SMALL,
    Switch,
    TinyModel,
    Weights,
    changing,
    scaling,
    window_edges,
)
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

EXPERTS = ("gate_up_proj", "down_proj")
YARN: Config = {
    "rope_type": "yarn",
    "factor": 32.0,
    "original_max_position_embeddings": 256,
    "truncate": False,
}
GPT_OSS: Config = SMALL | {
    "model_type": "gpt_oss",
    "max_position_embeddings": 8192,
    "head_dim": 16,
    "sliding_window": 8,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "rope_theta": 1000.0,
    "rope_scaling": YARN,
}
# YaRN's magnitude sharpens the scores already.
TUNING = (scaling("q_proj.weight", 0.5), changing("sinks", lambda sinks: sinks * 2 + 2))
ALL_WINDOWED: Config = {"layer_types": ["sliding_attention"] * 2}
BIASES = [
    "q_proj.",
    "k_proj.",
    "v_proj.",
    "o_proj.",
    "router.",
    "gate_up_proj_",
    "down_proj_",
]
FEATURES: dict[str, Switch] = {
    "sinks": changing("sinks", lambda sinks: sinks - 100),
    "full layer": ALL_WINDOWED,
    "no more experts": {"num_experts_per_tok": 3},
    "gate before up": changing("gate_up_proj", lambda all: np.roll(all, 1, -1)),
}


def round_to_mxfp4(experts: Floats) -> Floats:
    kind = gguf.GGMLQuantizationType.MXFP4
    return gguf.dequantize(gguf.quantize(experts.mT.copy(), kind), kind).mT.copy()


def in_mxfp4(config: Config, weights: Weights) -> tuple[Config, dict[str, Any]]:
    tensors: dict[str, Any] = dict(weights)
    for name in [name for name in weights if name.endswith(EXPERTS)]:
        rows = tensors.pop(name).mT
        groups = rows.reshape(*rows.shape[:2], -1, 32)
        exponents = np.floor(np.log2(abs(groups).max(-1))) - 2
        codes = abs((groups / 2 ** exponents[..., None])[..., None] - FP4).argmin(-1)
        blocks = (codes[..., 0::2] + 16 * codes[..., 1::2]).astype(np.uint8)
        scales = (exponents + 127).astype(np.uint8)
        read = convert_moe_packed_tensors(torch.tensor(blocks), torch.tensor(scales))
        assert np.array_equal(read.float(), weights[name]), "transformers disagrees"
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
    return config | {"quantization_config": {"quant_method": "mxfp4"}}, tensors


MODELS = {
    "gpt_oss": TinyModel(
        GPT_OSS,
        FEATURES
        | window_edges(8)
        | {
            "clamp": {"swiglu_limit": 1000.0},
            "steeper sigmoid": {"swiglu_alpha": 1.0},
            "YaRN": {"rope_scaling": {"rope_type": "default"}},
            "unrounded ramp": {"rope_scaling": YARN | {"truncate": True}},
            **{f"{name}bias": scaling(f"{name}bias", 0) for name in BIASES},
        },
        not_in_llama_cpp="unrounded ramp",
        tuning=(
            *TUNING,
            scaling(("gate_up_proj", "gate_up_proj_bias"), 4),
            scaling("down_proj", 1 / 16),
        ),
    ),
    "gpt_oss_mxfp4": TinyModel(
        GPT_OSS | {"intermediate_size": 64, "rope_scaling": YARN | {"truncate": True}},
        FEATURES | {"rounded ramp": {"rope_scaling": YARN}},
        tuning=(
            *TUNING,
            scaling("down_proj", 1 / 4),
            changing(EXPERTS, round_to_mxfp4),
        ),
        layout=in_mxfp4,
    ),
}
