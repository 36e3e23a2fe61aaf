"""Converts a Hugging Face model to GGUF, in llama.cpp's layout.

Usage: python tests/oracle/to_gguf.py FOLDER_OR_HUB_NAME OUT.gguf
Needs gguf, safetensors and huggingface_hub, but not torch.
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

import gguf
import gguf_gemma
import gguf_gpt_oss
import gguf_granite
import gguf_llama
import gguf_qwen
import huggingface_hub
import numpy as np
from checkpoint import Bytes, Config, Floats, Tensors, read_config, read_tensors
from gguf import GGMLQuantizationType as Format
from gguf_family import Family, block

__all__ = ["Floats", "convert", "find_folder"]

FAMILIES = (
    gguf_llama.FAMILIES
    | gguf_qwen.FAMILIES
    | gguf_gemma.FAMILIES
    | gguf_gpt_oss.FAMILIES
    | gguf_granite.FAMILIES
)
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
    "expert_count": "num_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
}
NUMBERS = {
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
    "rope.freq_base_swa": "rope_local_base_freq",
    "final_logit_softcapping": "final_logit_softcapping",
}
SCALING_NUMBERS = {
    "rope.scaling.factor": "factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
}
SCALING_SIZES = {
    "rope.scaling.original_context_length": "original_max_position_embeddings"
}
SCALING_FLAGS = {"rope.scaling.yarn_truncate": "truncate"}
# Beside vectors, llama.cpp keeps these in F32.
EXACT = (".bias", "ffn_gate_inp.weight", "ssm_conv1d.weight")
# By the stages of tokenizer.json's pre-tokenizer.
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {("Digits", "ByteLevel"): "smollm"}


def find_folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    wanted = ["config.json", "*token*.json", "model*.safetensors*"]
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=wanted))


def write_settings(writer: gguf.GGUFWriter, config: Config, family: Family) -> None:
    tables: list[tuple[dict[str, str], type]] = [(SIZES, int), (NUMBERS, float)]
    # The other scalings are a tensor of divisors.
    if config["rope_type"] not in ("default", "llama3", "proportional"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(config["rope_type"]))
        tables += [
            (SCALING_SIZES, int),
            (SCALING_NUMBERS, float),
            (SCALING_FLAGS, bool),
        ]
    common = {
        key: kind(config[setting])
        for table, kind in tables
        for key, setting in table.items()
        if setting in config
    }
    for key, value in (common | family.settings(config)).items():
        kind = (
            gguf.GGUFValueType.UINT32
            if type(value) is int
            else gguf.GGUFValueType.get_type(value)
        )
        writer.add_key_value(f"{writer.arch}.{key}", value, kind)


def join_qkv(tensors: Tensors) -> Tensors:
    """As llama.cpp's `--fuse-qkv` does, in the layers that have all three."""
    left = dict(tensors)
    for name in [name for name in left if ".v_proj." in name]:
        parts = [left.pop(name.replace("v_proj", f"{kind}_proj")) for kind in "qkv"]
        yield f"{block(name)}.attn_qkv.{name.rpartition('.')[2]}", np.concatenate(parts)
    yield from left.items()


def stored_format(config: Config, name: str, values: Floats, matrices: str) -> Format:
    if values.ndim == 1 or name.endswith(EXACT):
        return Format.F32
    packed = config.get("quantization_config", {}).get("quant_method") == "mxfp4"
    return Format.MXFP4 if packed and values.ndim == 3 else Format[matrices]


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
    folder: Path,
    out: Path,
    matrices: str = "F16",
    tensors_per_shard: int = 0,
    joined: bool = False,
    blocks: Mapping[str, tuple[Format, Bytes]] | None = None,
) -> None:
    """`blocks` are stored in place of the folder's tensors of those names, and must decode to them."""
    config = read_config(folder)
    family = FAMILIES[config["model_type"]]
    architecture = gguf.MODEL_ARCH_NAMES[family.architecture]
    writer = gguf.GGUFWriter(out, architecture, split_max_tensors=tensors_per_shard)
    write_settings(writer, config, family)
    write_vocabulary(writer, folder)

    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    tensors = family.rearrange(config, read_tensors(folder))
    for name, values in join_qkv(tensors) if joined else tensors:
        given = (blocks or {}).get(name)
        if not name.startswith(("blk.", "rope_freqs.")):
            module, _, part = name.rpartition(".")
            name = f"{names[module]}.{part}"
        if given:
            stored, encoded = given
            assert np.array_equal(gguf.dequantize(encoded, stored), values), name
        else:
            stored = stored_format(config, name, values, matrices)
            encoded = gguf.quantize(np.ascontiguousarray(values), stored)
        writer.add_tensor(name, encoded, raw_dtype=stored)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    convert(find_folder(sys.argv[1]), Path(sys.argv[2]))
