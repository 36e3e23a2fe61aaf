"""Rewrites some fixtures in Ollama's layouts, as tests/fixtures/ollama.

Usage: python tests/oracle/ollama_fixtures.py
Needs gguf.
"""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format
from gguf import GGUFValueType as Type

FIXTURES = Path(__file__).parent.parent / "fixtures"


class File:
    """Its keys lack the architecture's name."""

    def __init__(self, path: Path) -> None:
        reader = gguf.GGUFReader(path)
        self.architecture = reader.fields.pop("general.architecture").contents()
        self.keys: dict[str, Any] = {
            key.removeprefix(f"{self.architecture}."): field.contents()
            for key, field in reader.fields.items()
            if not key.startswith("GGUF.")
        }
        self.tensors: dict[str, tuple[Any, Format]] = {
            tensor.name: (tensor.data, tensor.tensor_type) for tensor in reader.tensors
        }

    def remove(self, *keys: str) -> None:
        for key in keys:
            del self.keys[key]

    def rename(self, key: str, new_key: str) -> None:
        self.keys[new_key] = self.keys.pop(key)

    def rename_tensors(self, part: str, new_part: str) -> None:
        assert any(part in name for name in self.tensors), part
        self.tensors = {
            name.replace(part, new_part): held for name, held in self.tensors.items()
        }

    def add_tensors(self, *names: str) -> None:
        for name in names:
            self.tensors[name] = np.ones((2, 8), np.float32), Format.F32

    def add_tower(self) -> None:
        self.keys["vision.block_count"] = 1
        self.add_tensors("v.blk.0.attn_q.weight", "mm.input_projection.weight")

    def write(self, path: Path) -> None:
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.keys.items():
            is_whole = key.startswith(("general.", "tokenizer."))
            kind = Type.UINT32 if type(value) is int else Type.get_type(value)
            writer.add_key_value(
                key if is_whole else f"{self.architecture}.{key}", value, kind
            )
        for name, (values, stored) in self.tensors.items():
            writer.add_tensor(name, values, raw_dtype=stored)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def gemma3(file: File) -> None:
    file.add_tower()
    file.keys["mm.tokens_per_image"] = 256
    file.rename("rope.freq_base_swa", "rope.local.freq_base")
    file.remove("rope.freq_base", "rope.scaling.type", "rope.scaling.factor")
    file.remove("attention.layer_norm_rms_epsilon")


def gemma3_vocabulary(file: File) -> None:
    file.architecture = "gemma3"
    file.keys |= {"attention.sliding_window": 512, "context_length": 32768}
    file.keys["tokenizer.ggml.add_padding_token"] = False
    file.remove("tokenizer.ggml.add_space_prefix", "tokenizer.chat_template")


def embedding_gemma(file: File) -> None:
    file.architecture = "gemma3"
    file.remove("attention.causal", "rope.freq_base_swa")
    file.remove(*[key for key in file.keys if key.startswith("dense_")])
    file.rename_tensors("dense_2", "dense.0")
    file.rename_tensors("dense_3", "dense.1")
    file.rename_tensors("output_norm", "norm")


def gemma4_moe(file: File) -> None:
    file.add_tower()
    file.add_tensors("a.conv1d.0.weight", "model.vision_tower.std_bias")
    file.rename_tensors("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")


def gemma4_vocabulary(file: File) -> None:
    file.architecture = "gemma4"
    file.keys |= {"tokenizer.ggml.model": "llama", "tokenizer.ggml.pre": "gemma4"}
    file.keys.pop("tokenizer.ggml.add_space_prefix", None)


def gpt_oss(file: File) -> None:
    file.architecture = "gptoss"
    file.remove("expert_feed_forward_length", "rope.scaling.type")
    file.remove("rope.scaling.yarn_truncate")
    file.rename_tensors("attn_output", "attn_out")
    file.rename_tensors("attn_sinks.weight", "attn_sinks")
    file.rename_tensors("post_attention_norm", "ffn_norm")


def ministral3(file: File) -> None:
    file.add_tower()
    file.keys |= {"image_token_index": 10, "spatial_merge_size": 2}
    file.keys |= {"rope.scaling.beta_fast": 32.0, "rope.scaling.beta_slow": 1.0}
    file.keys["rope.scaling.mscale"] = 1.0
    file.rename("rope.scaling.yarn_log_multiplier", "rope.scaling.mscale_all_dim")
    file.rename("attention.temperature_scale", "rope.scaling_beta")


def mistral(file: File) -> None:
    file.keys["attention.head_dim"] = file.keys["attention.key_length"]
    heads = file.keys["attention.head_count"]
    file.keys["rope.dimension_count"] = file.keys["embedding_length"] // heads


def qwen3_moe(file: File) -> None:
    file.keys["norm_top_k_prob"] = True
    file.remove("expert_feed_forward_length")


def qwen3_5_moe(file: File) -> None:
    file.add_tower()
    file.add_tensors("mtp.fc.weight")
    heads = file.keys["attention.head_count_kv"]
    recurrent = file.keys.pop("attention.recurrent_layers")
    file.keys["attention.head_count_kv"] = [
        0 if is_so else heads for is_so in recurrent
    ]
    sections = file.keys["rope.dimension_sections"][:3]
    for key in ["rope.dimension_sections", "rope.mrope_section", "mrope_sections"]:
        file.keys[key] = sections
    for key in ["norm_top_k_prob", "rope.mrope_interleaved", "ssm.v_head_reordered"]:
        file.keys[key] = True
    file.keys |= {"image_token_id": 5, "vision_start_token_id": 6}
    file.keys |= {"feed_forward_length": 0, "nextn_predict_layers": 1}
    file.rename_tensors("ssm_dt.bias", "ssm_dt")


def bert(file: File) -> None:
    file.keys["normalize_embeddings"] = True


def xlm_roberta(file: File) -> None:
    key = "tokenizer.ggml.precompiled_charsmap"
    file.keys[key] = list(base64.b64encode(bytes(file.keys[key])).decode())


REWRITES: dict[str, Callable[[File], None]] = {
    "models/gemma3/model.gguf": gemma3,
    "models/gemma4_moe/model.gguf": gemma4_moe,
    "models/gpt_oss/model.gguf": gpt_oss,
    "models/ministral3/model.gguf": ministral3,
    "models/mistral/model.gguf": mistral,
    "models/qwen3_moe/model.gguf": qwen3_moe,
    "models/qwen3_5_moe/model.gguf": qwen3_5_moe,
    "encoders/bert/model.gguf": bert,
    "encoders/embedding_gemma/model.gguf": embedding_gemma,
    "encoders/xlm_roberta/model.gguf": xlm_roberta,
    "text/gemma3.gguf": gemma3_vocabulary,
    "text/gemma4.gguf": gemma4_vocabulary,
}

if __name__ == "__main__":
    (FIXTURES / "ollama").mkdir(exist_ok=True)
    for source, rewrite in REWRITES.items():
        rewritten = File(FIXTURES / source)
        rewrite(rewritten)
        rewritten.write(FIXTURES / "ollama" / f"{rewrite.__name__}.gguf")
