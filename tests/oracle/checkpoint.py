"""Reads the text model of a Hugging Face folder, without torch."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

Config = dict[str, Any]
Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
Tensors = Iterator[tuple[str, Floats]]

# What the four bits of an MXFP4 weight stand for.
FP4 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()
NOT_TEXT = re.compile(
    r"(model\.)?(vision_tower|vision_embedder|visual|multi_modal_projector|mtp)\."
)


def read_config(folder: Path) -> Config:
    """config.json with its defaults, and any spelling of RoPE at the top level."""
    config: Config = json.loads((folder / "config.json").read_bytes())
    config = config.get("text_config", config)
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if "sliding_attention" in rope:
        local_base = rope["sliding_attention"]["rope_theta"]
        rope = rope["full_attention"] | {"rope_local_base_freq": local_base}
    heads = config["num_attention_heads"]
    defaults = {
        "num_key_value_heads": heads,
        "head_dim": config["hidden_size"] // heads,
        "rope_theta": 10_000,
        "rope_type": rope.get("type", "default"),
    }
    if config["model_type"] == "gemma3_text":
        defaults["rope_theta"] = 1e6
    if not config.get("use_sliding_window", True):
        config["sliding_window"] = None
    given = {key: value for key, value in (config | rope).items() if value is not None}
    return defaults | given


def unpack_mxfp4(blocks: Bytes, scales: Bytes) -> Floats:
    """gpt-oss's experts, as a folder without MXFP4 would hold them."""
    codes = np.stack([blocks % 16, blocks // 16], -1).reshape(*scales.shape, 32)
    values = FP4[codes] * 2.0 ** (scales[..., None] - 127.0)
    return np.asarray(values.reshape(*scales.shape[:2], -1).mT, np.float32)


def read_tensors(folder: Path) -> Tensors:
    """Under the names that they have in a model with no vision tower."""
    packed: dict[str, Bytes] = {}
    for shard in sorted(folder.glob("*.safetensors")):
        for name, tensor in sorted(safetensors.deserialize(shard.read_bytes())):
            stored = np.frombuffer(tensor["data"], np.uint8)
            if tensor["dtype"] == "U8":
                packed[name] = stored.reshape(tensor["shape"])
            elif not NOT_TEXT.match(name):
                kind = gguf.GGMLQuantizationType[tensor["dtype"]]
                values = gguf.dequantize(stored, kind).reshape(tensor["shape"])
                yield name.replace("language_model.", ""), values
    for stem in sorted({name.rpartition("_")[0] for name in packed}):
        yield stem, unpack_mxfp4(packed[f"{stem}_blocks"], packed[f"{stem}_scales"])
