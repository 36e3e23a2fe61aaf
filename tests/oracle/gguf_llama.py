"""llama.cpp's layout of Llama, Mistral and Ministral 3."""

import math

import numpy as np
from checkpoint import Config, Floats, Tensors
from gguf import MODEL_ARCH
from gguf_family import Family

# The projections that are rotated, and the setting that counts their heads.
ROTATED = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}


def pair_neighbours(rows: Floats, heads: int) -> Floats:
    """Shuffles the two halves of each head's rows together."""
    first, second = np.split(np.arange(len(rows)).reshape(heads, -1), 2, axis=1)
    return rows[np.dstack([first, second]).ravel()]


def llama3_divisors(config: Config) -> Floats:
    """What each pair's frequency is divided by, which is how GGUF holds this scaling."""
    exponents = np.arange(0, config["head_dim"], 2) / config["head_dim"]
    wavelengths = math.tau * config["rope_theta"] ** exponents
    turns = config["original_max_position_embeddings"] / wavelengths
    band = [config["low_freq_factor"], config["high_freq_factor"]]
    slowed = np.interp(turns, band, [1 / config["factor"], 1])
    return np.asarray(1 / slowed, np.float32)


def rearrange(config: Config, tensors: Tensors) -> Tensors:
    """llama.cpp rotates neighbouring values here, where transformers pairs the halves."""
    if config["rope_type"] == "llama3":
        yield "rope_freqs.weight", llama3_divisors(config)
    for name, values in tensors:
        heads = ROTATED.get(name.split(".")[-2])
        yield name, pair_neighbours(values, config[heads]) if heads else values


def ministral_settings(config: Config) -> Config:
    return {
        "rope.scaling.yarn_log_multiplier": float(config["mscale_all_dim"]),
        "attention.temperature_scale": float(config["llama_4_scaling_beta"]),
    }


FAMILIES = {
    "llama": Family(MODEL_ARCH.LLAMA, rearrange),
    "mistral": Family(MODEL_ARCH.LLAMA, rearrange),
    "ministral3": Family(MODEL_ARCH.MISTRAL3, rearrange, ministral_settings),
}
