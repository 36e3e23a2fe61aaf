"""llama.cpp's layout of gpt-oss."""

from checkpoint import Config, Tensors
from gguf import MODEL_ARCH
from gguf_family import Family, block


def rearrange(_: Config, tensors: Tensors) -> Tensors:
    for name, values in tensors:
        if ".experts." not in name:
            yield f"{name}.weight" if name.endswith("sinks") else name, values
            continue
        part, rows = ("bias", values) if "bias" in name else ("weight", values.mT)
        if "down_proj" in name:
            yield f"{block(name)}.ffn_down_exps.{part}", rows
        else:
            yield f"{block(name)}.ffn_gate_exps.{part}", rows[:, 0::2]
            yield f"{block(name)}.ffn_up_exps.{part}", rows[:, 1::2]


def settings(config: Config) -> Config:
    return {
        "expert_count": config["num_local_experts"],
        "expert_feed_forward_length": config["intermediate_size"],
    }


FAMILIES = {"gpt_oss": Family(MODEL_ARCH.GPT_OSS, rearrange, settings)}
