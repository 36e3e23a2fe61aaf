"""Converts a Hugging Face model to GGUF, in llama.cpp's layout.

Usage: python tests/oracle/to_gguf.py FOLDER_OR_HUB_NAME OUT.gguf
Needs gguf, safetensors and huggingface_hub, but not torch.
"""

import json
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray

Config = dict[str, Any]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Family:
    architecture: gguf.MODEL_ARCH
    # llama.cpp rotates neighbouring values for these, where transformers pairs the halves.
    pairs_neighbours: bool


FAMILIES = {
    "llama": Family(gguf.MODEL_ARCH.LLAMA, pairs_neighbours=True),
    "mistral": Family(gguf.MODEL_ARCH.LLAMA, pairs_neighbours=True),
}
# GGUF's key, after the architecture's name, and the setting behind it.
SIZES = {
    "vocab_size": "vocab_size",
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.sliding_window": "sliding_window",
    "rope.dimension_count": "head_dim",
}
NUMBERS = {
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
}
SCALING_NUMBERS = {
    "rope.scaling.factor": "factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
SCALING_SIZES = {
    "rope.scaling.original_context_length": "original_max_position_embeddings"
}
# The projections that are rotated, and the setting that counts their heads.
ROTATED = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}
# By the stages of tokenizer.json's pre-tokenizer.
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {("Digits", "ByteLevel"): "smollm"}


def find_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    wanted = ["config.json", "*token*.json", "model*.safetensors*"]
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=wanted))


def read_config(folder: Path) -> Config:
    """config.json with its defaults, and either spelling of RoPE at the top level."""
    config: Config = json.loads((folder / "config.json").read_bytes())
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    heads = config["num_attention_heads"]
    defaults = {
        "num_key_value_heads": heads,
        "head_dim": config["hidden_size"] // heads,
        "rope_theta": 10_000,
        "rope_type": rope.get("type", "default"),
    }
    given = {key: value for key, value in (config | rope).items() if value is not None}
    return defaults | given


def read_tensors(folder: Path) -> Iterator[tuple[str, Floats]]:
    for shard in sorted(folder.glob("*.safetensors")):
        for name, tensor in sorted(safetensors.deserialize(shard.read_bytes())):
            stored = np.frombuffer(tensor["data"], np.uint8)
            values = gguf.dequantize(stored, Format[tensor["dtype"]])
            yield name, values.reshape(tensor["shape"])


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


def write_settings(writer: gguf.GGUFWriter, config: Config) -> None:
    tables = [(SIZES, writer.add_uint32), (NUMBERS, writer.add_float32)]
    match config["rope_type"]:
        case "default":
            pass
        case "llama3":
            writer.add_tensor("rope_freqs.weight", llama3_divisors(config))
        case other:
            writer.add_rope_scaling_type(gguf.RopeScalingType(other))
            tables.append((SCALING_SIZES, writer.add_uint32))
            tables.append((SCALING_NUMBERS, writer.add_float32))
    for table, add in tables:
        for key, setting in table.items():
            if setting in config:
                add(f"{writer.arch}.{key}", config[setting])


def write_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    """Byte-level BPE, or none."""
    if not (folder / "tokenizer.json").exists():
        writer.add_tokenizer_model("none")
        return
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    entries = {
        token: (text, gguf.TokenType.NORMAL)
        for text, token in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
        entries[added["id"]] = (added["content"], kind)
    texts, kinds = zip(*(entries[token] for token in range(len(entries))), strict=True)
    stages = tokenizer["pre_tokenizer"]["pretokenizers"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(PRE_TOKENIZERS[tuple(stage["type"] for stage in stages)])
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def convert(
    folder: Path, out: Path, matrices: str = "F16", tensors_per_shard: int = 0
) -> None:
    config = read_config(folder)
    family = FAMILIES[config["model_type"]]
    architecture = gguf.MODEL_ARCH_NAMES[family.architecture]
    writer = gguf.GGUFWriter(out, architecture, split_max_tensors=tensors_per_shard)
    write_settings(writer, config)
    write_vocabulary(writer, folder)

    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    for name, values in read_tensors(folder):
        module, _, part = name.rpartition(".")
        heads = ROTATED.get(module.rpartition(".")[2])
        if heads and family.pairs_neighbours:
            values = pair_neighbours(values, config[heads])
        stored = Format[matrices if values.ndim > 1 else "F32"]
        encoded = gguf.quantize(values, stored)
        writer.add_tensor(f"{names[module]}.{part}", encoded, raw_dtype=stored)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(find_folder(sys.argv[1]), Path(sys.argv[2]))
