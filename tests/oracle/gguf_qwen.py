"""llama.cpp's layout of Qwen 2, 3 and 3.5."""

import re
from collections import defaultdict

import numpy as np
from checkpoint import Config, Floats, Tensors
from gguf import MODEL_ARCH
from gguf_family import Family, block

# Dense Qwen 3.5 keeps these pairs of projections as one matrix each.
JOINED = {
    "attn_qkv_gate": ("in_proj_qkv", "in_proj_z"),
    "ssm_beta_alpha": ("in_proj_b", "in_proj_a"),
}


def stack_experts(config: Config, tensors: Tensors) -> Tensors:
    waiting: dict[str, dict[int, Floats]] = defaultdict(dict)
    for name, values in tensors:
        if found := re.search(r"experts\.(\d+)\.(\w+)_proj", name):
            stack = f"{block(name)}.ffn_{found[2]}_exps.weight"
            waiting[stack][int(found[1])] = values
            if len(waiting[stack]) == config["num_experts"]:
                parts = waiting.pop(stack)
                yield stack, np.stack([parts[expert] for expert in sorted(parts)])
        elif name.endswith("experts.gate_up_proj"):
            gate, up = np.split(values, 2, axis=1)
            yield f"{block(name)}.ffn_gate_exps.weight", gate
            yield f"{block(name)}.ffn_up_exps.weight", up
        elif name.endswith("experts.down_proj"):
            yield f"{block(name)}.ffn_down_exps.weight", values
        else:
            yield name, values


def value_heads_in_turn(config: Config, rows: Floats, size: int) -> Floats:
    """Reorders the last rows, `size` to a value head, so that key heads take turns."""
    order = np.arange(len(rows))
    tail = order[-config["linear_num_value_heads"] * size :]
    by_key_head = tail.reshape(config["linear_num_key_heads"], -1, size)
    tail[:] = by_key_head.swapaxes(0, 1).flatten()
    return rows[order]


def rearrange_qwen35(config: Config, tensors: Tensors) -> Tensors:
    size = config["linear_value_head_dim"]
    for name, values in stack_experts(config, tensors):
        match name.partition("linear_attn.")[2].removesuffix(".weight"):
            case "A_log":
                rates = -np.exp(value_heads_in_turn(config, values, 1))
                yield f"{block(name)}.ssm_a", rates
            case "dt_bias":
                yield (
                    f"{block(name)}.ssm_dt.bias",
                    value_heads_in_turn(config, values, 1),
                )
            case "in_proj_a" | "in_proj_b":
                yield name, value_heads_in_turn(config, values, 1)
            case "in_proj_qkv" | "in_proj_z" | "conv1d":
                yield name, value_heads_in_turn(config, values.squeeze(), size)
            case "out_proj":
                yield name, value_heads_in_turn(config, values.T, size).T
            case "" if name.endswith("norm.weight"):
                yield name, values + 1
            case _:
                yield name, values[0] if "shared_expert_gate" in name else values


def rearrange_dense_qwen35(config: Config, tensors: Tensors) -> Tensors:
    waiting: dict[str, dict[str, Floats]] = defaultdict(dict)
    for name, values in rearrange_qwen35(config, tensors):
        module = name.split(".")[-2]
        joined = next((key for key in JOINED if module in JOINED[key]), None)
        if joined is None:
            yield name, values
            continue
        whole = f"{block(name)}.{joined}.weight"
        waiting[whole][module] = values
        if len(waiting[whole]) == 2:
            parts = waiting.pop(whole)
            yield whole, np.vstack([parts[part] for part in JOINED[joined]])


def qwen35_settings(config: Config) -> Config:
    heads = config["linear_num_value_heads"]
    rotated = config["partial_rotary_factor"]
    settings = {
        "ssm.conv_kernel": config["linear_conv_kernel_dim"],
        "ssm.state_size": config["linear_key_head_dim"],
        "ssm.group_count": config["linear_num_key_heads"],
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * config["linear_value_head_dim"],
        "full_attention_interval": config.get("full_attention_interval", 4),
        "rope.dimension_count": int(config["head_dim"] * rotated),
        "rope.dimension_sections": [*config["mrope_section"], 0],
    }
    if "layer_types" in config:
        recurrent = [kind == "linear_attention" for kind in config["layer_types"]]
        settings["attention.recurrent_layers"] = recurrent
    return settings


FAMILIES = {
    "qwen2": Family(MODEL_ARCH.QWEN2),
    "qwen3": Family(MODEL_ARCH.QWEN3),
    "qwen3_moe": Family(MODEL_ARCH.QWEN3MOE, stack_experts),
    "qwen3_5_text": Family(MODEL_ARCH.QWEN35, rearrange_dense_qwen35, qwen35_settings),
    "qwen3_5_moe_text": Family(MODEL_ARCH.QWEN35MOE, rearrange_qwen35, qwen35_settings),
}
