"""Writes the tiny models of tests/fixtures/towers, and what transformers makes of pictures.

Usage: python tests/oracle/vision_fixtures.py LLAMA_CPP_SOURCE [NAME ...]
Needs torch, torchvision, transformers, and what llama.cpp's converter needs, which writes mmproj.gguf.
"""

import copy
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from answers import MODELS, Case, largest_error, lead, write_json
from checkpoint import Config
from safetensors.torch import load_file, save_file
from tiny_model import Hook, Switch, Weights, random_weight
from vision_answers import Chat, continue_greedily, follow, inputs_of, says
from vision_table import TINY_TOWERS, TinyTower

TOWERS = MODELS.parent / "towers"
TOLERANCE = 0.02
SENSITIVITY = 5 * TOLERANCE
LENGTH = 6
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}{% if part.type == 'image' %}MARKER"
    "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def chats(word: str) -> list[Chat]:
    """The first needs no resizing by most, so that llama.cpp can be held to it."""
    earlier = [says("user", "tall.png", "and", "speck.png"), says("assistant", "two")]
    return [
        [says("user", "square.png", word)],
        [says("user", word, "wide.png")],
        [*earlier, says("user", "wide.png", word)],
    ]


def make_tokenizer(tiny: TinyTower) -> Any:
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: id for id, token in enumerate(["<pad>", *letters, "ĊĊ"])}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("Ċ", "Ċ")]))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.add_special_tokens(["<pad>", "<end>", *tiny.tokens.values()])
    named = {name: it for name, it in tiny.tokens.items() if name.endswith("_token")}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        eos_token="<end>",
        pad_token="<pad>",
        extra_special_tokens=named,
    )


def merged(config: Config, changes: Config) -> Config:
    return config | {
        key: merged(config.get(key) or {}, value) if isinstance(value, dict) else value
        for key, value in changes.items()
    }


def build(config: Config, weights: Weights) -> Any:
    settings = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    model = transformers.AutoModelForImageTextToText.from_config(
        settings, attn_implementation="eager"
    )
    state = model.state_dict(keep_vars=True)
    for name, values in weights.items():
        state[name].data = torch.tensor(values)
    return model.eval()


def random_weights(tiny: TinyTower, config: Config, seed: list[int]) -> Weights:
    random = np.random.default_rng(seed)
    weights = {}
    for name, values in build(config, {}).state_dict().items():
        # A convolution is a matrix over all that it spans.
        shape = (len(values), values[0].numel()) if values.dim() > 3 else values.shape
        kind = "norm" if "ln_pre" in name else name.replace("norm", "", "bias" in name)
        weights[name] = random_weight(random, kind, shape or (1,)).reshape(values.shape)
    if config["text_config"]["tie_word_embeddings"]:
        del weights["lm_head.weight"]
    for change in tiny.tuning:
        weights |= change(weights)
    return weights


def decisive(model: Any, processor: Any, index: int) -> tuple[Chat, Case]:
    for attempt in range(200):
        chat = chats(f"what{attempt}")[index]
        case = continue_greedily(model, inputs_of(processor, chat), LENGTH)
        # transformers would take a control token in the reply for another image.
        is_plain = max(case.tokens) < processor.tokenizer.eos_token_id
        if is_plain and all(lead(ranking) > 2 * TOLERANCE for ranking in case.rankings):
            return chat, case
    raise RuntimeError("no question has a decisive answer")


def moved(
    config: Config, weights: Weights, switch: Switch, inputs: Any, case: Case
) -> float:
    """How far the answer moves without a feature."""
    if isinstance(switch, dict):
        factors = switch.get("inputs", {})
        inputs = {name: it * factors.get(name, 1) for name, it in inputs.items()}
        model = build(merged(config, switch), weights)
    elif isinstance(switch, Hook):
        model = build(config, weights)
        switch.attach(model)
    else:
        model = build(config, weights | switch(weights))
    return largest_error(case.rankings, follow(model, inputs, case))


def nest_as_released(file: Path) -> None:
    tensors = {
        name.replace("vision_tower.", "vision_tower.vision_model."): values.clone()
        for name, values in load_file(file).items()
    }
    save_file(tensors, file)


def write_model(name: str, tiny: TinyTower, llama_cpp: str) -> None:
    print(name)
    processor = tiny.processor(make_tokenizer(tiny))
    processor.chat_template = TEMPLATE.replace("MARKER", tiny.marker)
    tokenizer = processor.tokenizer
    text = {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": None}
    text["eos_token_id"] = tokenizer.eos_token_id
    if "hidden_size_per_layer_input" in tiny.config["text_config"]:
        text["vocab_size_per_layer_input"] = len(tokenizer)
    ids = {key: tokenizer.vocab[tiny.tokens[it]] for key, it in tiny.ids.items()}
    config = merged(tiny.config, ids | {"text_config": text})
    weights = random_weights(tiny, config, list(name.encode()))
    model = build(config, weights)

    found = [decisive(model, processor, index) for index in range(len(chats("")))]
    for feature, switch in tiny.features.items():
        change = max(
            moved(config, weights, switch, inputs_of(processor, chat), case)
            for chat, case in found
        )
        print(f"  without {feature}: off by {change:.2f}")
        assert change > SENSITIVITY, f"the answers hardly depend on {feature}"

    out = TOWERS / name
    shutil.rmtree(out, ignore_errors=True)
    model.half().save_pretrained(out / "folder")
    if name == "gemma3":
        nest_as_released(out / "folder/model.safetensors")
    processor.save_pretrained(out / "folder")
    (out / "folder/generation_config.json").unlink()
    for file in (out / "folder").glob("*.json"):
        write_json(file, json.loads(file.read_text(encoding="utf-8")))
    cases = [{"messages": chat} | case.to_json() for chat, case in found]
    write_json(out / "answers.json", {"tolerance": TOLERANCE, "cases": cases})
    converter = Path(llama_cpp, "convert_hf_to_gguf.py")
    options = ["--mmproj", "--outtype=f16", f"--outfile={out}/mmproj.gguf"]
    subprocess.run(
        [sys.executable, converter, out / "folder", *options],
        check=True,
        capture_output=True,
    )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    for chosen in sys.argv[2:] or TINY_TOWERS:
        write_model(chosen, TINY_TOWERS[chosen], sys.argv[1])
