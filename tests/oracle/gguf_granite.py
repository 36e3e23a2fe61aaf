"""llama.cpp's layout of dense Granite."""

import gguf_llama
import numpy as np
from checkpoint import Config, Tensors
from gguf import MODEL_ARCH
from gguf_family import Family, block

MULTIPLIERS = {
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


def settings(config: Config) -> Config:
    return {key: float(config[setting]) for key, setting in MULTIPLIERS.items()}


def hybrid_settings(config: Config) -> Config:
    """llama.cpp's converter also describes the Mamba layers and experts that are not there."""
    layers = config["num_hidden_layers"]
    return settings(config) | {
        "feed_forward_length": config["shared_intermediate_size"],
        "expert_shared_feed_forward_length": config["shared_intermediate_size"],
        "expert_count": 0,
        "attention.head_count_kv": [config["num_key_value_heads"]] * layers,
        "rope.scaling.finetuned": True,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 256,
        "ssm.group_count": 1,
        "ssm.inner_size": 2 * config["hidden_size"],
        "ssm.time_step_rank": config["mamba_n_heads"],
    }


def rearrange_hybrid(config: Config, tensors: Tensors) -> Tensors:
    for name, values in gguf_llama.rearrange(config, tensors):
        if name.endswith("input_linear.weight"):
            gate, up = np.split(values, 2)
            yield f"{block(name)}.ffn_gate.weight", gate
            yield f"{block(name)}.ffn_up.weight", up
        elif name.endswith("output_linear.weight"):
            yield f"{block(name)}.ffn_down.weight", values
        else:
            yield name, values


FAMILIES = {
    "granite": Family(MODEL_ARCH.GRANITE, gguf_llama.rearrange, settings),
    "granitemoehybrid": Family(MODEL_ARCH.GRANITE, rearrange_hybrid, hybrid_settings),
}
