"""Writes tests/fixtures/scaled: tiny models whose weights have scales beside them.

transformers answers from each FP8 folder, and llama.cpp's converter writes the GGUF files.

Usage: python tests/oracle/scaled_fixtures.py LLAMA_CPP_SOURCE
Needs accelerate, what model_fixtures.py needs, and that source's gguf-py in PYTHONPATH.
"""

import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch

# isort: split
import numpy as np
import transformers
import transformers_answers as oracle
from answers import MODELS, write_json
from checkpoint import Config, Floats
from model_fixtures import TOLERANCE, build, decisive_cases, random_weights
from safetensors.torch import save_file
from tiny_model import SMALL, TinyModel, Weights, scaling

OUT = MODELS.parent / "scaled"
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
MINISTRAL: Config = SMALL | {
    "model_type": "ministral3",
    "architectures": ["Ministral3ForCausalLM"],
    "hidden_size": 64,
    "intermediate_size": 64,
    "head_dim": 16,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 100.0,
        "factor": 16.0,
        "original_max_position_embeddings": 16,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.3,
    },
}
# The shapes of models/qwen3_moe, so that its adapters fit.
QWEN: Config = SMALL | {
    "model_type": "qwen3_moe",
    "architectures": ["Qwen3MoeForCausalLM"],
    "num_experts": 5,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 20,
    "head_dim": 16,
    "norm_topk_prob": True,
    "rope_theta": 10000.0,
}
WIDE_QWEN = QWEN | {
    "num_hidden_layers": 1,
    "num_experts": 3,
    "hidden_size": 64,
    "moe_intermediate_size": 64,
}

Stored = dict[str, Any]


def with_experts_apart(weights: Weights) -> Weights:
    """As releases have them."""
    apart = {}
    for name, values in weights.items():
        module, _, kind = name.rpartition(".")
        if not module.endswith("experts"):
            apart[name] = values
            continue
        parts = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
        for expert, matrix in enumerate(values):
            for part, own in zip(parts, np.split(matrix, len(parts)), strict=True):
                apart[f"{module}.{expert}.{part}.weight"] = own
    return apart


def to_fp8(values: Floats, block: list[int] | None, random: Any) -> Stored:
    """Scales differ by up to 8 times, so that no block can do with another's."""
    rows, columns = block or values.shape
    tiles = torch.tensor(values).unflatten(1, (-1, columns))
    tiles = tiles.unflatten(0, (-1, min(rows, len(values))))
    scales = tiles.abs().amax((1, 3), keepdim=True) / 440
    scales = (scales * torch.tensor(8 ** random.random(scales.shape))).bfloat16()
    weight = (tiles / scales).to(torch.float8_e4m3fn).reshape(values.shape)
    if block:
        return {"weight": weight, "weight_scale_inv": scales[:, 0, :, 0].float()}
    return {
        "weight": weight,
        "weight_scale_inv": scales.reshape(()),
        "activation_scale": torch.tensor(0.03, dtype=torch.bfloat16),
    }


def to_nvfp4(values: Floats, random: Any) -> tuple[Stored, Floats]:
    """In ModelOpt's layout, and what that stands for."""
    runs = torch.tensor(values).unflatten(1, (-1, 16))
    overall = runs.abs().max() / (6 * 440) * 8 ** random.random()
    scales = (runs.abs().amax(2) / (6 * overall)).to(torch.float8_e4m3fn)
    steps = scales.float()[..., None] * overall
    codes = ((runs / steps)[..., None] - E2M1).abs().argmin(-1)
    pairs = codes.flatten(1).to(torch.uint8)
    stored = {
        "weight": pairs[:, ::2] | pairs[:, 1::2] << 4,
        "weight_scale": scales,
        "weight_scale_2": overall,
        "input_scale": torch.tensor(0.03),
    }
    return stored, (E2M1[codes] * steps).flatten(1).numpy()


def write_folder(folder: Path, config: Config, tensors: Stored) -> None:
    folder.mkdir(parents=True)
    save_file(
        {name: values.contiguous() for name, values in tensors.items()},
        folder / "model.safetensors",
    )
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def convert(folder: Path, out: Path) -> None:
    """By llama.cpp's converter, with its default type and no vocabulary."""
    converter = importlib.import_module("convert_hf_to_gguf")
    text_model = importlib.import_module("conversion.base").TextModel

    def no_vocabulary(model: Any) -> None:
        model.gguf_writer.add_tokenizer_model("none")

    with (
        mock.patch.object(text_model, "_set_vocab_gpt2", no_vocabulary),
        mock.patch("sys.argv", ["", str(folder), "--outfile", str(out)]),
    ):
        converter.main()


def write_answers(out: Path, model: oracle.Model, random: Any) -> None:
    cases = decisive_cases(model, random)
    whole = oracle.continue_greedily(model, cases[1].prompt, 2, model.config.vocab_size)
    answers = {
        "tolerance": TOLERANCE,
        "cases": [case.to_json() for case in cases],
        "whole_vocabulary": whole.to_json(),
    }
    write_json(out / "answers.json", answers)


def write_fp8(name: str, config: Config, block: list[int] | None) -> None:
    random = np.random.default_rng(list(name.encode()))
    weights = with_experts_apart(random_weights(TinyModel(config, {}), random))
    tensors = {}
    for tensor, values in weights.items():
        if tensor.endswith("_proj.weight"):
            for part, stored in to_fp8(values, block, random).items():
                tensors[tensor.removesuffix("weight") + part] = stored
        else:
            tensors[tensor] = torch.tensor(values).bfloat16()
    quantization = {
        "quant_method": "fp8",
        "activation_scheme": "dynamic" if block else "static",
        "weight_block_size": block,
    }
    folder = OUT / name / "folder"
    write_folder(folder, config | {"quantization_config": quantization}, tensors)
    # Without a GPU it multiplies the weights out, and leaves activations unrounded.
    write_answers(OUT / name, oracle.load(folder), random)
    # The converter multiplies out the scales of blocks.
    if not block:
        convert(folder, OUT / name / "model.gguf")


def write_nvfp4(name: str, config: Config) -> None:
    random = np.random.default_rng(list(name.encode()))
    # Devices round the inputs of these matrices to 8 bits. The layer adds little to the
    # embeddings, so that stays within the tolerance.
    tuning = (scaling(("o_proj.weight", "down_proj"), 1 / 32),)
    weights = random_weights(TinyModel(config, {}, tuning=tuning), random)
    tensors = {}
    for tensor, values in with_experts_apart(weights).items():
        if tensor.endswith("_proj.weight"):
            # These are views of `weights`.
            parts, values[:] = to_nvfp4(values, random)
            for part, stored in parts.items():
                tensors[tensor.removesuffix("weight") + part] = stored
        else:
            tensors[tensor] = torch.tensor(values).bfloat16()
    for layer in range(config["num_hidden_layers"]):
        for kind in "kv":
            scale = f"model.layers.{layer}.self_attn.{kind}_proj.{kind}_scale"
            tensors[scale] = torch.tensor(0.05)
    quantization = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    (OUT / name).mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / name
        write_folder(folder, config | {"quantization_config": quantization}, tensors)
        convert(folder, OUT / name / "model.gguf")
    write_answers(OUT / name, build(config, weights), random)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.path.append(sys.argv[1])
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    shutil.rmtree(OUT, ignore_errors=True)
    write_fp8("fp8_tensors", MINISTRAL, None)
    write_fp8("fp8_experts", QWEN, None)
    write_fp8("fp8_blocks", WIDE_QWEN | {"hidden_size": 192}, [64, 64])
    write_nvfp4("nvfp4", WIDE_QWEN)
