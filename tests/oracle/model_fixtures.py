"""Writes the tiny models of tests/fixtures/models, and what transformers makes of them.

Usage: python tests/oracle/model_fixtures.py LLAMA_CPP_SOURCE [NAME ...]
Needs torch, transformers, llama-cpp-python, `sconce` on the path, and what to_gguf.py needs.
"""

import copy
import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

# Before llama.cpp, which may load an older C++ runtime than torch needs.
import torch

# isort: split
import gguf
import llama_library
import numpy as np
import to_gguf
import transformers
import transformers_answers as oracle
from answers import MODELS, Case, Ranking, best, largest_error, lead, write_json
from checkpoint import Bytes, Config
from gguf import GGMLQuantizationType as Format
from model_table import TINY_MODELS
from safetensors.torch import save_file
from tiny_model import Hook, Switch, TinyModel, Weights, random_weight

# On log-probabilities. It allows for keys and values that are stored as f16.
TOLERANCE = 0.02
SENSITIVITY = 10 * TOLERANCE
# A router's lead that the same rounding does not overturn.
ROUTING_LEAD = 0.005
# Of prompt and continuation. Pages of KV hold 32 tokens, and all but the first outgrow one.
LENGTHS = [(1, 8), (7, 30), (45, 10), (75, 6)]
RANKED = 5
DTYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}

Blocks = dict[str, tuple[Format, Bytes]]


def build(config: Config, weights: Weights | None = None) -> oracle.Model:
    settings = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    model = transformers.AutoModelForCausalLM.from_config(
        settings, attn_implementation="eager"
    )
    state = model.state_dict(keep_vars=True)
    for name, values in (weights or {}).items():
        state[name].data = torch.tensor(values)
    return model.eval()


def random_weights(tiny: TinyModel, random: np.random.Generator) -> Weights:
    weights = {
        name: random_weight(random, name, tuple(values.shape))
        for name, values in build(tiny.config).state_dict().items()
        if values.is_floating_point()
        and (name != "lm_head.weight" or not tiny.config["tie_word_embeddings"])
    }
    for change in tiny.tuning:
        weights |= change(weights)
    return weights


def quantize(tiny: TinyModel, weights: Weights) -> Blocks:
    return {
        name: (Format[kind], llama_library.encode(weights[name], Format[kind]))
        for name, kind in tiny.quantized.items()
    }


def is_decisive(model: oracle.Model, case: Case) -> bool:
    """No error within the tolerance changes a token or an expert, and the tokens are not one loop."""
    clear = all(lead(ranking) > 2 * TOLERANCE for ranking in case.rankings)
    varied = 3 * len(set(case.tokens)) >= len(case.tokens)
    return (
        clear
        and varied
        and min(oracle.routing_leads(model, case.prefix(-1))) > ROUTING_LEAD
    )


def decisive_cases(model: oracle.Model, random: np.random.Generator) -> list[Case]:
    def find(prompt_length: int, length: int) -> Case:
        for _ in range(200):
            prompt = random.integers(0, model.config.vocab_size, prompt_length).tolist()
            case = oracle.continue_greedily(model, prompt, length, RANKED)
            if is_decisive(model, case):
                return case
        raise RuntimeError(f"no prompt of {prompt_length} has a decisive answer")

    return [find(*lengths) for lengths in LENGTHS]


def follow(model: oracle.Model, case: Case) -> list[Ranking]:
    positions = len(case.rankings)
    everything = model.config.vocab_size
    return oracle.rank(model, case.prefix(positions - 1), positions, everything)


def switched_off(tiny: TinyModel, weights: Weights, switch: Switch) -> oracle.Model:
    if isinstance(switch, dict):
        return build(tiny.config | switch, weights)
    if isinstance(switch, Hook):
        model = build(tiny.config, weights)
        switch.attach(model)
        return model
    return build(tiny.config, weights | switch(weights))


def check_features(tiny: TinyModel, weights: Weights, cases: list[Case]) -> None:
    idle = []
    for feature, switch in tiny.features.items():
        model = switched_off(tiny, weights, switch)
        moved = max(largest_error(case.rankings, follow(model, case)) for case in cases)
        print(f"  without {feature}: off by {moved:.2f}")
        if not moved > SENSITIVITY:
            idle.append(feature)
    assert not idle, f"the answers hardly depend on {idle}"


def check_with_llama_cpp(path: Path, cases: list[Case]) -> None:
    followed = [llama_library.follow(path, case) for case in cases]
    tokens = [[best(ranking) for ranking in rankings] for rankings in followed]
    error = max(map(largest_error, (case.rankings for case in cases), followed))
    print(f"  llama.cpp: off by {error:.4f}")
    assert tokens == [case.tokens for case in cases], "llama.cpp gives other tokens"
    # It rounds activations to the weights' format, which for BF16 is coarse.
    assert error < SENSITIVITY, "llama.cpp reads the file differently"


def write_folder(tiny: TinyModel, weights: Weights, out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    folder = out / "folder"
    config = tiny.config
    dtype = getattr(torch, DTYPES[tiny.format])
    if tiny.layout:
        config, arrays = tiny.layout(config, weights)
        tensors = {
            name: torch.tensor(
                values, dtype=None if values.dtype == np.uint8 else dtype
            ).contiguous()
            for name, values in arrays.items()
        }
        folder.mkdir(parents=True)
        save_file(tensors, folder / "model.safetensors")
    else:
        model = build(config, weights).to(dtype)
        model.save_pretrained(folder, max_shard_size="60KB" if tiny.sharded else "1GB")
        (folder / "generation_config.json").unlink()
        if tiny.converter == "theirs":
            config = {"architectures": [type(model).__name__]} | config
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def write_gguf(tiny: TinyModel, blocks: Blocks, out: Path, source: str) -> None:
    folder = out / "folder"
    if tiny.converter != "ours":
        script = Path(__file__).with_name("llama_converter.py")
        command: list[str | Path] = [
            sys.executable,
            script,
            source,
            "none",
            folder,
            out / "model.gguf",
        ]
        if tiny.converter == "sconce":
            command = ["sconce", "quantize", folder, out / "model.gguf", "F16"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return
    shards = 12 if tiny.sharded else 0
    to_gguf.convert(folder, out / "model.gguf", tiny.format, shards, blocks=blocks)
    if tiny.joined:
        to_gguf.convert(folder, out / "qkv.gguf", tiny.format, joined=True)


def write_model(name: str, tiny: TinyModel, source: str) -> None:
    print(name)
    random = np.random.default_rng(list(name.encode()))
    out = MODELS / name
    weights = random_weights(tiny, random)
    blocks = quantize(tiny, weights)
    for tensor, (kind, encoded) in blocks.items():
        weights[tensor] = gguf.dequantize(encoded, kind)
    write_folder(tiny, weights, out)

    # transformers loads the other layouts only with a whole vision tower, or a GPU.
    model = build(tiny.config, weights) if tiny.layout else oracle.load(out / "folder")
    cases = peer_cases = decisive_cases(model, random)
    check_features(tiny, weights, cases)
    if tiny.not_in_llama_cpp:
        switch = tiny.features[tiny.not_in_llama_cpp]
        peer_cases = decisive_cases(switched_off(tiny, weights, switch), random)
    peer_cases = [c for c in peer_cases if len(c.prompt) >= tiny.shortest_in_llama_cpp]
    write_gguf(tiny, blocks, out, source)
    if tiny.converter != "sconce":
        check_with_llama_cpp(min(out.glob("*.gguf")), peer_cases)
    if tiny.joined:
        check_with_llama_cpp(out / "qkv.gguf", peer_cases)

    whole = oracle.continue_greedily(model, cases[1].prompt, 2, model.config.vocab_size)
    answers = {
        "tolerance": TOLERANCE,
        "cases": [case.to_json() for case in cases],
        "whole_vocabulary": whole.to_json(),
    }
    write_json(out / "answers.json", answers)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    for chosen in sys.argv[2:] or TINY_MODELS:
        write_model(chosen, TINY_MODELS[chosen], sys.argv[1])
