"""Towers and adapters with the shapes of released ones, whose weights mean nothing."""

import json
import math
import shutil
import struct
from pathlib import Path

import provision

FIXTURES = provision.ROOT / "tests" / "fixtures"
# Width, heads, inner width, and patches along a side.
TOWERS = {
    "smolvlm": (768, 12, 3072, 32),
    "siglip-400m": (1152, 16, 4304, 64),
    "pixtral": (1024, 16, 4096, 48),
}
# 1/1024 in F16.
SMALL = b"\x00\x14"

Shapes = dict[str, list[int]]


def read_shapes(file: Path) -> Shapes:
    data = file.read_bytes()
    header = json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])
    return {name: it["shape"] for name, it in header.items() if "shape" in it}


def write_tensors(file: Path, shapes: Shapes) -> None:
    header = {}
    end = 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + SMALL * (end // 2))


def tower(name: str) -> Path:
    """The tiny Idefics 3 of the tests, with its SigLIP widened. Any other is that test's own."""
    if name not in TOWERS:
        return FIXTURES / "towers" / name / "folder"
    width, heads, inner, side = TOWERS[name]
    folder = provision.HOME / f"tower-{name}"
    shutil.copytree(tower("idefics3"), folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    tiny = config["vision_config"]
    sizes = {tiny["hidden_size"]: width, tiny["intermediate_size"]: inner}
    shapes = read_shapes(folder / "model.safetensors")
    for tensor, shape in shapes.items():
        if "position_embedding" in tensor:
            shape[:] = side * side, width
        elif "vision_model" in tensor:
            shape[:] = [sizes.get(size, size) for size in shape]
        elif "connector" in tensor:
            shape[1] = width * config["scale_factor"] ** 2
    write_tensors(folder / "model.safetensors", shapes)

    edge = {"longest_edge": side * tiny["patch_size"]}
    tiny |= {"hidden_size": width, "intermediate_size": inner}
    tiny |= {"num_attention_heads": heads, "image_size": edge["longest_edge"]}
    config["text_config"]["max_position_embeddings"] = 4096
    processor = json.loads((folder / "processor_config.json").read_text())
    processor["image_processor"] |= {"size": edge, "max_image_size": edge}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "processor_config.json").write_text(json.dumps(processor))
    return folder


def adapter(shapes: Shapes, rank: int) -> Path:
    """For every matrix in the layers of a Llama, given its GGUF tensors' rows and columns."""
    modules = {
        f"attn_{it}": f"self_attn.{it[0]}_proj" for it in ("q", "k", "v", "output")
    }
    modules |= {f"ffn_{it}": f"mlp.{it}_proj" for it in ("gate", "up", "down")}
    factors = {}
    for name, shape in shapes.items():
        _, layer, kind, *_ = [*name.split("."), ""]
        if kind in modules:
            module = f"base_model.model.model.layers.{layer}.{modules[kind]}"
            factors[f"{module}.lora_A.weight"] = [rank, shape[1]]
            factors[f"{module}.lora_B.weight"] = [shape[0], rank]
    folder = provision.HOME / f"adapter-{rank}"
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / "adapter_model.safetensors", factors)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    return folder
