"""Write tests/fixtures/format with the `gguf` and `safetensors` packages.

Every model holds the same five tensors. Value i of each is (i % 251 + 1) / 4,
which every float type here holds exactly, so the tests can compute it too.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFEndian, GGUFValueType, GGUFWriter, quantize
from numpy.typing import NDArray
from safetensors.torch import save_file

OUT = Path(__file__).parent.parent / "fixtures" / "format"

# The last tensor's size is no multiple of 32, so the end of the file is padded.
TENSORS = [
    ("token_embd.weight", (3, 8), Type.F16),
    ("blk.0.experts.weight", (2, 3, 4), Type.BF16),
    ("blk.0.attn_q.weight", (2, 32), Type.Q8_0),
    ("blk.0.ffn_up.weight", (32, 32), Type.F32),
    ("output_norm.weight", (5,), Type.F32),
]


def values(shape: tuple[int, ...]) -> NDArray[np.float32]:
    return (
        ((np.arange(math.prod(shape)) % 251 + 1) / 4).astype(np.float32).reshape(shape)
    )


def write_gguf(
    name: str, alignment: int = 32, weights: bool = True, **options: Any
) -> None:
    writer = GGUFWriter(OUT / name, "llama", **options)
    if alignment != 32:
        writer.add_custom_alignment(alignment)
    for kind, number in [
        (GGUFValueType.UINT8, 200),
        (GGUFValueType.INT8, -100),
        (GGUFValueType.UINT16, 60_000),
        (GGUFValueType.INT16, -30_000),
        (GGUFValueType.UINT32, 4_000_000_000),
        (GGUFValueType.INT32, -2_000_000_000),
        (GGUFValueType.UINT64, 1 << 40),
        (GGUFValueType.INT64, -(1 << 40)),
        (GGUFValueType.FLOAT32, 0.5),
        (GGUFValueType.FLOAT64, 0.1),
    ]:
        writer.add_key_value(f"test.{kind.name.lower()}", number, kind)
    writer.add_bool("test.bool", True)
    writer.add_array("test.nested", [[1, 2], [3]])
    writer.add_token_list(["a", "é", "<s>"])
    writer.add_token_scores([0.0, -1.5, 2.0])
    for tensor, shape, stored in TENSORS if weights else []:
        writer.add_tensor(tensor, quantize(values(shape), stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n")


def write_folder(name: str, shards: dict[str, slice]) -> None:
    folder = OUT / name
    folder.mkdir(exist_ok=True)
    config = {
        "hidden_size": 32,
        "rope_scaling": {"factor": 8.0, "rope_type": "llama3"},
        "sliding_window": None,
        "tie_word_embeddings": True,
        "architectures": ["LlamaForCausalLM"],
        "factors": [1, 1.5],
        "time_step_limit": [0.0, math.inf],
        "comment": 'a "NaN" stays',
    }
    write_json(folder / "config.json", config)
    write_json(folder / "generation_config.json", {"eos_token_id": [2, 0]})
    write_json(folder / "tokenizer.json", {"version": "1.0"})
    dtypes = {Type.F16: torch.float16, Type.BF16: torch.bfloat16}
    weight_map: dict[str, str] = {}
    for file, part in shards.items():
        tensors = {
            tensor: torch.from_numpy(values(shape)).to(
                dtypes.get(stored, torch.float32)
            )
            for tensor, shape, stored in TENSORS[part]
        }
        save_file(tensors, folder / file, metadata={"format": "pt"})
        weight_map |= dict.fromkeys(tensors, file)
    if len(shards) > 1:
        write_json(folder / "model.safetensors.index.json", {"weight_map": weight_map})


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    write_gguf("align-32.gguf")
    write_gguf("align-64.gguf", alignment=64)
    write_gguf("big-endian.gguf", weights=False, endianess=GGUFEndian.BIG)
    write_gguf("vocabulary.gguf", weights=False)
    write_gguf("split.gguf", split_max_tensors=2)
    write_folder("single", {"model.safetensors": slice(5)})
    write_folder(
        "sharded",
        {
            "model-00001-of-00002.safetensors": slice(3),
            "model-00002-of-00002.safetensors": slice(3, 5),
        },
    )


if __name__ == "__main__":
    main()
