"""A tiny model's description, and the ways to switch one of its features off."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from checkpoint import Config, Floats
from transformers_answers import Model

Weights = dict[str, Floats]
# Gives the weights that replace some of the model's own.
Change = Callable[[Weights], Weights]
# Gives config.json and the tensors, as a released checkpoint arranges them.
Layout = Callable[[Config, Weights], tuple[Config, dict[str, Any]]]


@dataclass(frozen=True)
class Hook:
    """Replaces the output of modules, given their first input and their output."""

    ending: str
    replace: Callable[[Any, Any], Any]

    def attach(self, model: Model) -> None:
        for name, module in model.named_modules():
            if name.endswith(self.ending):
                module.register_forward_hook(
                    lambda _, inputs, output: self.replace(inputs[0], output)
                )


# Switches a feature off. Settings replace the model's own.
Switch = Config | Change | Hook


@dataclass(frozen=True)
class TinyModel:
    # Written as config.json just as it stands, to keep each spelling.
    config: Config
    features: Mapping[str, Switch]
    format: str = "F16"
    sharded: bool = False
    # A feature that llama.cpp leaves out for this architecture.
    not_in_llama_cpp: str | None = None
    # Who writes the GGUF file: to_gguf.py, llama.cpp's own converter, or Sconce, where that lacks the family.
    converter: Literal["ours", "theirs", "sconce"] = "ours"
    # llama.cpp answers as transformers does only after prompts of this length.
    shortest_in_llama_cpp: int = 0
    # Applied in turn to the random weights.
    tuning: tuple[Change, ...] = ()
    # Without one, transformers saves the model.
    layout: Layout | None = None
    # Also written as qkv.gguf, with Q, K and V in one matrix.
    joined: bool = False
    # The formats of some matrices in the GGUF file. The folder has what those decode to.
    quantized: Mapping[str, str] = field(default_factory=dict)


def random_weight(
    random: np.random.Generator, name: str, shape: tuple[int, ...]
) -> Floats:
    """Large enough that attention is selective and that every layer has a say."""
    if "norm" in name or name.endswith(("scale", "scalar")):
        values = random.uniform(0.5, 1.5, shape)
    elif name.endswith("bias"):
        values = random.normal(0, 0.2, shape)
    else:
        gain = 2 if "embed_tokens" in name or "lm_head" in name else 1.1
        values = random.normal(0, gain / np.sqrt(shape[-1]), shape)
    # Eight significant bits, which F16 and BF16 both hold exactly.
    return np.asarray(np.round(values * 128).clip(-255, 255) / 128, np.float32)


def changing(
    ending: str | tuple[str, ...], change: Callable[[Floats], Floats]
) -> Change:
    return lambda weights: {
        name: change(values)
        for name, values in weights.items()
        if name.endswith(ending)
    }


def scaling(ending: str | tuple[str, ...], factor: float) -> Change:
    return changing(ending, lambda values: values * np.float32(factor))


def skipping(ending: str) -> Hook:
    return Hook(ending, lambda given, _: given)


def silencing(ending: str) -> Hook:
    return Hook(ending, lambda _, output: torch.zeros_like(output))


def beside_a_tower(model_type: str, root: str, tower: str) -> Layout:
    def arrange(config: Config, weights: Weights) -> tuple[Config, Weights]:
        tensors = {
            root + name.removeprefix("model.")
            if name.startswith("model.")
            else name: values
            for name, values in weights.items()
        }
        tensors[f"{tower}.patch_embedding.weight"] = np.ones((2, 3), np.float32)
        return {"model_type": model_type, "text_config": config}, tensors

    return arrange


# A tied head would otherwise favour the last token, whose embedding the residual holds.
AGAINST_ECHOES = changing(
    ("model.norm.weight", "model.embedding_norm.weight"),
    lambda values: values * np.resize(np.array([1, -1], np.float32), len(values)),
)
SMALL: Config = {
    "num_hidden_layers": 2,
    "vocab_size": 61,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-6,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "tie_word_embeddings": False,
}
HEAD_NORMS: dict[str, Switch] = {
    "Q norm": skipping("q_norm"),
    "K norm": skipping("k_norm"),
}


def window_edges(window: int) -> dict[str, Switch]:
    return {
        "window no shorter": {"sliding_window": window - 1},
        "window no longer": {"sliding_window": window + 1},
    }


def without_oldest_tap(ending: str) -> Change:
    return changing(ending, lambda taps: taps * (np.arange(taps.shape[-1]) > 0))
