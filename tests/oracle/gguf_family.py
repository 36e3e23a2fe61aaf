"""What the converter must know of a family."""

from collections.abc import Callable
from dataclasses import dataclass

import gguf
from checkpoint import Config, Tensors


@dataclass(frozen=True)
class Family:
    architecture: gguf.MODEL_ARCH
    # Gives llama.cpp's values, under its names or those that the gguf package maps to them.
    rearrange: Callable[[Config, Tensors], Tensors] = lambda _, tensors: tensors
    # Keys, after the architecture's name, that join or replace the common ones.
    settings: Callable[[Config], Config] = lambda _: {}


def block(name: str) -> str:
    """llama.cpp's name for the layer of one of transformers' tensors."""
    return f"blk.{name.split('.')[2]}"
