"""Writes LoRA adapters for some tiny models into tests/fixtures/adapters, and what peft makes of them.

Usage: python tests/oracle/adapter_fixtures.py LLAMA_CPP_SOURCE [NAME ...]
Needs torch, transformers, peft, and what llama.cpp's converter needs, which writes the GGUF adapters.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
import transformers_answers as oracle
from answers import MODELS, Case, largest_error, lead, write_json

ADAPTERS = MODELS.parent / "adapters"
TOLERANCE = 0.02
SENSITIVITY = 5 * TOLERANCE
# Of the adapters `all` and `few`.
SCALES = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (0.5, -0.75)]
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
# By model: the parameters that no module of their own holds.
PARAMETERS: dict[str, list[str]] = {
    "llama3": [],
    "qwen2": [],
    "granite4": [],
    "gemma4_shared": [],
    "qwen3_5": [],
    "qwen3_moe": [*EXPERTS, "mlp.gate.weight"],
    "gpt_oss": [*EXPERTS, "router.weight"],
}


def configs(name: str, base: Any) -> dict[str, peft.LoraConfig]:
    """One for every matrix, and one with PEFT's other ways to scale."""
    matrices = {
        path.rsplit(".", 1)[-1]
        for path, module in base.named_modules()
        if isinstance(module, torch.nn.Linear)
    }
    inner = sorted(matrices - {"lm_head"})
    return {
        "all": peft.LoraConfig(
            r=3,
            lora_alpha=6,
            target_modules=[*inner, "embed_tokens", "lm_head"],
            target_parameters=PARAMETERS[name] or None,
        ),
        "few": peft.LoraConfig(
            r=4,
            lora_alpha=2,
            target_modules=["q_proj", "k_proj", "o_proj"],
            use_rslora=True,
            rank_pattern={"o_proj": 16},
            alpha_pattern={"layers.1.self_attn.q_proj": 5},
        ),
        "plain": peft.LoraConfig(r=2, lora_alpha=3, target_modules=inner),
    }


def adapted(folder: Path, config: peft.LoraConfig, random: np.random.Generator) -> Any:
    model = peft.get_peft_model(oracle.load(folder), config)
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            values = np.round(random.normal(0, 0.125, parameter.shape) * 256) / 256
            parameter.data = torch.tensor(values, dtype=torch.float32)
    return model.eval()


def mixed(folder: Path, adapters: dict[Path, float]) -> Any:
    """peft takes only one adapter of parameters at a time, so each is merged in turn."""
    model = oracle.load(folder)
    if model.config.tie_word_embeddings:
        # Merging into one would change the other.
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        model.config.tie_word_embeddings = False
    for path, scale in adapters.items():
        model = peft.PeftModel.from_pretrained(model, path)
        for module in model.modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                module.scaling["default"] *= scale
        model = model.merge_and_unload()
    return model


def decisive(model: Any, random: np.random.Generator) -> Case:
    for _ in range(200):
        prompt = random.integers(0, model.config.vocab_size, 40).tolist()
        case = oracle.continue_greedily(model, prompt, 5, 5)
        clear = all(lead(ranking) > 2 * TOLERANCE for ranking in case.rankings)
        if clear and min(oracle.routing_leads(model, case.prefix(-1))) > 0.005:
            return case
    raise RuntimeError("no prompt has a decisive answer")


def distance(model: Any, case: Case) -> float:
    count = len(case.tokens)
    everything = model.config.vocab_size
    rankings = oracle.rank(model, case.prefix(count - 1), count, everything)
    return largest_error(case.rankings, rankings)


def check_every_matrix_counts(model: Any, case: Case) -> None:
    assert distance(model, case) < TOLERANCE / 10, "merging changes peft's answer"
    factors = {name: it for name, it in model.named_parameters() if "lora_" in name}
    kind_of = {name: name.split(".lora_")[0].split(".layers.")[-1] for name in factors}
    for kind in {kind.lstrip("0123456789") for kind in kind_of.values()}:
        own = {
            it: it.data for name, it in factors.items() if kind_of[name].endswith(kind)
        }
        for parameter, values in own.items():
            parameter.data = torch.zeros_like(values)
        assert distance(model, case) > 2 * TOLERANCE, f"{kind} hardly counts"
        for parameter, values in own.items():
            parameter.data = values


def write_adapters(name: str, llama_cpp: str) -> None:
    print(name)
    random = np.random.default_rng(list(name.encode()))
    folder = MODELS / name / "folder"
    out = ADAPTERS / name
    shutil.rmtree(out, ignore_errors=True)
    models = {}
    for kind, config in configs(name, oracle.load(folder)).items():
        models[kind] = adapted(folder, config, random)
        config.base_model_name_or_path = None
        models[kind].save_pretrained(out / kind, save_embedding_layers=kind == "all")
        (out / kind / "README.md").unlink()

    cases = []
    for scales in SCALES:
        model = mixed(
            folder, dict(zip((out / "all", out / "few"), scales, strict=True))
        )
        case = decisive(model, random)
        assert not any(scales) or distance(oracle.load(folder), case) > SENSITIVITY
        if scales == (1, 0):
            check_every_matrix_counts(models["all"], case)
        cases.append({"scales": scales} | case.to_json())
    plain = decisive(models["plain"], random).to_json()
    write_json(out / "answers.json", {"cases": cases, "plain": plain})

    # It goes by the class, which the tiny models do not name.
    base = Path(tempfile.mkdtemp())
    settings = json.loads((folder / "config.json").read_text())
    settings["architectures"] = [type(oracle.load(folder)).__name__]
    if name == "granite4":
        # transformers would rename its `layer_types`, which the converter then takes for Mamba's.
        settings = oracle.load(folder).config.to_dict() | settings
        del settings["model_type"]
    write_json(base / "config.json", settings)
    converter = Path(llama_cpp, "convert_lora_to_gguf.py")
    options = [f"--base={base}", "--outtype=f16", f"--outfile={out}/plain.gguf"]
    done = subprocess.run(
        [sys.executable, converter, out / "plain", *options],
        check=False,
        capture_output=True,
        text=True,
    )
    shutil.rmtree(base)
    if done.returncode:
        print("  llama.cpp does not convert it:", done.stderr.splitlines()[-1])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    for chosen in sys.argv[2:] or PARAMETERS:
        write_adapters(chosen, sys.argv[1])
