"""How far a quantized GGUF file's weights are from its source's, by the gguf package."""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from checkpoint import Floats

# Of each tensor, evenly spaced. The package decodes slowly.
SAMPLED_ROWS = 64

Samples = dict[str, tuple[str, Floats]]


@dataclass
class Squares:
    plain: float = 0
    # Each column's by the importance matrix.
    weighted: float = 0


def sample(path: Path) -> Samples:
    """Each tensor's type, and some of its rows."""
    samples = {}
    for tensor in gguf.GGUFReader(path).tensors:
        rows = tensor.data.reshape(-1, tensor.data.shape[-1])
        rows = np.ascontiguousarray(rows[:: max(1, len(rows) // SAMPLED_ROWS)])
        values = gguf.dequantize(rows, tensor.tensor_type).astype(np.float32)
        samples[tensor.name] = (tensor.tensor_type.name, values)
    return samples


def importances(path: Path) -> dict[str, Floats]:
    """With a mean of 1 for each matrix, and its experts taken together."""
    sums = {
        tensor.name.removesuffix(".in_sum2"): np.atleast_2d(tensor.data).sum(0)
        for tensor in gguf.GGUFReader(path).tensors
        if tensor.name.endswith(".in_sum2")
    }
    return {name: values / values.mean() for name, values in sums.items()}


def squares_by_type(
    source: Samples, quantized: Samples, importance: dict[str, Floats]
) -> dict[str, Squares]:
    sums: dict[str, Squares] = defaultdict(Squares)
    for name, (kind, values) in quantized.items():
        squares = np.square(values - source[name][1], dtype=np.float64)
        # No error matters in a column whose input is always zero.
        sums[kind].plain += float((squares * (importance.get(name, 1) > 0)).sum())
        sums[kind].weighted += float((squares * importance.get(name, 1)).sum())
    return sums


def ratios(
    ours: dict[str, Squares], theirs: dict[str, Squares], weighted: bool
) -> dict[str, float]:
    """Of root mean squares, for each type that loses anything. With `weighted`, the worse of both kinds."""
    return {
        kind: math.sqrt(
            max(
                ours[kind].plain / sums.plain,
                weighted * ours[kind].weighted / sums.weighted,
            )
        )
        for kind, sums in theirs.items()
        if sums.plain > 0
    }
