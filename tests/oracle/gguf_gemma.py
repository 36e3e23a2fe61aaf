"""llama.cpp's layout of Gemma 3 and 4."""

import numpy as np
from checkpoint import Config, Tensors
from gguf import MODEL_ARCH
from gguf_family import Family, block

GEMMA4_NAMES = {
    "layer_scalar": "layer_output_scale.weight",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "experts.down_proj": "ffn_down_exps.weight",
}
# Divides a frequency so far that its pair stays still.
STILL = 1e30


def rearrange_gemma3(_: Config, tensors: Tensors) -> Tensors:
    for name, values in tensors:
        yield name, values + 1 if name.endswith("norm.weight") else values


def global_heads(config: Config) -> tuple[int, int]:
    """The size and the KV heads of global layers, from either spelling."""
    own: Config = next(iter(config.get("per_layer_config", {}).values()), {})
    heads = config.get("num_global_key_value_heads") or config["num_key_value_heads"]
    size = own.get("head_dim") or config["global_head_dim"]
    return size, own.get("num_key_value_heads") or heads


def rearrange_gemma4(config: Config, tensors: Tensors) -> Tensors:
    pairs = global_heads(config)[0] // 2
    turning = np.arange(pairs) < int(pairs * config["partial_rotary_factor"])
    yield "rope_freqs.weight", np.where(turning, 1, STILL).astype(np.float32)
    for name, values in tensors:
        own = GEMMA4_NAMES.get(name.split(".", 3)[-1])
        yield f"{block(name)}.{own}" if own else name, values


def gemma4_settings(config: Config) -> Config:
    local = [kind == "sliding_attention" for kind in config["layer_types"]]
    size, heads = global_heads(config)
    shared = config.get("num_kv_shared_layers", 0)
    inner = config["intermediate_size"]
    settings = {
        "attention.sliding_window_pattern": local,
        "attention.shared_kv_layers": shared,
        "attention.head_count_kv": [
            config["num_key_value_heads"] if slides else heads for slides in local
        ],
        "embedding_length_per_layer_input": config.get(
            "hidden_size_per_layer_input", 0
        ),
    }
    for key in [
        "attention.key_length",
        "attention.value_length",
        "rope.dimension_count",
    ]:
        settings |= {key: size, f"{key}_swa": config["head_dim"]}
    if config.get("use_double_wide_mlp"):
        widths = [inner] * (len(local) - shared) + [2 * inner] * shared
        settings["feed_forward_length"] = widths
    if config.get("enable_moe_block"):
        settings["expert_used_count"] = config["top_k_experts"]
    return settings


FAMILIES = {
    "gemma3_text": Family(MODEL_ARCH.GEMMA3, rearrange_gemma3),
    "gemma4_unified_text": Family(MODEL_ARCH.GEMMA4, rearrange_gemma4, gemma4_settings),
    "gemma4_text": Family(MODEL_ARCH.GEMMA4, rearrange_gemma4, gemma4_settings),
}
