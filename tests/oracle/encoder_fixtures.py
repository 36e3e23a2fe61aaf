"""Writes the tiny models of tests/fixtures/encoders, and what sentence-transformers makes of them.

Usage: python tests/oracle/encoder_fixtures.py LLAMA_CPP_SOURCE [NAME ...]
Needs torch, sentence-transformers, sentencepiece and protobuf. Each model.gguf is the work of llama.cpp's converter.
"""

import copy
import json
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import encoder_answers as oracle
import numpy as np
import torch
import transformers
from answers import MODELS, write_json
from checkpoint import Config
from encoder_samples import AWKWARD, LONG_TEXT, QUERY, TEXTS
from encoder_table import TINY_ENCODERS
from encoder_vocabularies import Vocabulary
from safetensors.numpy import load_file, save_file
from tiny_encoder import Edit, Files, Switch, TinyEncoder
from tiny_model import Weights, random_weight

OUT = MODELS.parent / "encoders"
# On an embedding's values and on scores. It allows for keys and values that are rounded to f16.
TOLERANCE = 0.002
# For a model that attends both ways, where the reference back end rounds nothing.
EXACT_TOLERANCE = 5e-6
SENSITIVITY = 10

Answers = dict[str, oracle.Rows]


@dataclass(frozen=True)
class Folder:
    tiny: TinyEncoder
    vocabulary: Vocabulary
    config: Config
    files: Files
    # A dense module's have its folder before their names.
    weights: Weights

    def switched(self, switch: Switch) -> "Folder":
        if isinstance(switch, dict):
            return replace(self, config=self.config | switch)
        if isinstance(switch, Edit):
            edited = {switch.path: self.files[switch.path] | switch.settings}
            return replace(self, files=self.files | edited)
        return replace(self, weights=self.weights | switch(self.weights))

    def write(self, path: Path) -> None:
        model = build(self.config)
        state = model.state_dict(keep_vars=True)
        for name in state.keys() & self.weights.keys():
            state[name].data = torch.tensor(self.weights[name])
        model.half().save_pretrained(path)
        (path / "generation_config.json").unlink(missing_ok=True)
        self.rename_tensors(path / "model.safetensors")
        self.vocabulary.tokenizer.save(str(path / "tokenizer.json"), pretty=False)
        settings = self.vocabulary.settings | {"model_max_length": self.context}
        files = self.files | {"config.json": self.config}
        for name, content in (files | {"tokenizer_config.json": settings}).items():
            (path / name).parent.mkdir(exist_ok=True)
            as_json = json.dumps(content, indent=2) + "\n"
            (path / name).write_text(content if isinstance(content, str) else as_json)
        for module in {name.split("/")[0] for name in self.weights if "/" in name}:
            own = {
                name.removeprefix(f"{module}/"): values.astype(np.float16)
                for name, values in self.weights.items()
                if name.startswith(module)
            }
            save_file(own, path / module / "model.safetensors")

    def rename_tensors(self, path: Path) -> None:
        tensors = load_file(path)
        for old, new in self.tiny.renames.items():
            tensors = {name.replace(old, new): row for name, row in tensors.items()}
        if "embeddings.position_embeddings.weight" in tensors:
            tensors["embeddings.position_ids"] = np.arange(self.context)[None]
        save_file(tensors, path, {"format": "pt"})

    @property
    def context(self) -> int:
        skipped = 2 if "roberta" in self.config["model_type"] else 0
        return int(self.config["max_position_embeddings"]) - skipped

    def answers(self) -> Answers:
        with tempfile.TemporaryDirectory() as scratch:
            self.write(Path(scratch))
            model = oracle.load(scratch, self.tiny.reranks)
            if self.tiny.reranks:
                return {
                    "plain": oracle.score(model, QUERY, TEXTS),
                    "truncated": oracle.score(model, QUERY, [LONG_TEXT]),
                }
            answers = {
                "plain": oracle.embed(model, TEXTS),
                "truncated": oracle.embed(model, [LONG_TEXT]),
            }
            if model.prompts.get("query"):
                answers["prompted"] = oracle.embed(model, TEXTS, "query")
            return answers


def build(config: Config) -> Any:
    settings = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    return getattr(transformers, config["architectures"][0])(settings)


def random_folder(name: str, tiny: TinyEncoder) -> Folder:
    vocabulary = tiny.vocabulary()
    config = tiny.config | {"vocab_size": vocabulary.tokenizer.get_vocab_size()}
    # Tied weights are listed once.
    shapes = {own: tuple(p.shape) for own, p in build(config).named_parameters()}
    for path, settings in tiny.files.items():
        if path.endswith("Dense/config.json"):
            module = path.replace("config.json", "linear")
            rows = settings["out_features"]
            shapes[f"{module}.weight"] = (rows, settings["in_features"])
            shapes |= {f"{module}.bias": (rows,)} if settings["bias"] else {}
    random = np.random.default_rng(list(name.encode()))
    weights = {
        own: random_weight(
            random, "bias" if own.endswith("bias") else own.lower(), shape
        )
        for own, shape in shapes.items()
    }
    for change in tiny.tuning:
        weights |= change(weights)
    return Folder(tiny, vocabulary, config, tiny.files, weights)


def check_features(folder: Folder, answers: Answers) -> None:
    idle = []
    tiny = folder.tiny
    for features, limit in [(tiny.features, TOLERANCE), (tiny.subtle, EXACT_TOLERANCE)]:
        for feature, switch in features.items():
            other = folder.switched(switch).answers()
            moved = max(np.abs(np.subtract(answers[k], other[k])).max() for k in other)
            print(f"  without {feature}: off by {moved:.5f}")
            if not moved > SENSITIVITY * limit:
                idle.append(feature)
    assert not idle, f"the answers hardly depend on {idle}"


def token_cases(path: Path, reranks: bool) -> Config:
    """What the model's tokenizer makes of awkward texts, and of pairs that must be cut."""
    tokenizer = oracle.load(path, reranks).tokenizer
    texts = [
        {
            "text": text,
            "most": most,
            "ids": tokenizer.encode(text, truncation=bool(most), max_length=most),
        }
        for text, most in [*((text, None) for text in AWKWARD), (TEXTS[2], 9)]
    ]
    pairs = []
    if reranks and not tokenizer.chat_template:
        for first, second in [(1, 2), (2, 1), (0, 2), (2, 0), (2, 2)]:
            for most in [None, 14, 15]:
                pair = [TEXTS[first], TEXTS[second]]
                found = tokenizer(*pair, truncation=bool(most), max_length=most)
                ids = found["input_ids"]
                second_type = len(ids) - sum(found.get("token_type_ids", []))
                case = {"texts": pair, "most": most, "ids": ids}
                pairs.append(case | {"second_type": second_type})
    return {"texts": texts, "pairs": pairs}


def write_model(source: Path, name: str, tiny: TinyEncoder) -> None:
    print(name)
    folder = random_folder(name, tiny)
    answers = folder.answers()
    check_features(folder, answers)
    out = OUT / name
    shutil.rmtree(out, ignore_errors=True)
    folder.write(out / "folder")
    tokens = token_cases(out / "folder", tiny.reranks)
    if tiny.converts:
        script = Path(__file__).with_name("llama_converter.py")
        arguments = [
            folder.vocabulary.pre_tokenizer,
            out / "folder",
            out / "model.gguf",
        ]
        command = [sys.executable, "-B", *map(str, [script, source, *arguments])]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
    # Only now, as transformers and the converter would not read these.
    config = {tiny.older_keys.get(key, key): v for key, v in folder.config.items()}
    (out / "folder/config.json").write_text(json.dumps(config, indent=2) + "\n")
    in_llama_cpp = answers["plain"] if tiny.in_llama_cpp else None
    if tiny.not_in_llama_cpp:
        switch = tiny.features[tiny.not_in_llama_cpp]
        in_llama_cpp = folder.switched(switch).answers()["plain"]
    is_causal = config["model_type"] == "qwen3"
    fixture = {
        "tolerance": TOLERANCE,
        "exact_tolerance": TOLERANCE if is_causal else EXACT_TOLERANCE,
        "query": QUERY if tiny.reranks else None,
        **answers,
        "in_llama_cpp": in_llama_cpp,
        "tokens": tokens,
    }
    write_json(out / "answers.json", fixture)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    for chosen in sys.argv[2:] or TINY_ENCODERS:
        write_model(Path(sys.argv[1]), chosen, TINY_ENCODERS[chosen])
    samples = {"texts": TEXTS, "long_text": LONG_TEXT}
    (OUT / "samples.json").write_text(json.dumps(samples, ensure_ascii=False) + "\n")
