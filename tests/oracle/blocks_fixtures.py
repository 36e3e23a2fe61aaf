"""Writes tests/fixtures/blocks: what the gguf package and llama.cpp make of each format.
Also writes the tables in src/quant/codebook, from the gguf package.

Usage: python tests/oracle/blocks_fixtures.py LLAMA_CPP_BIN
Needs what to_gguf.py needs, and libggml-base in LLAMA_CPP_BIN or in ../lib from there.
The gguf package must know Q2_0 and F8_E4M3: put a recent llama.cpp's gguf-py in PYTHONPATH.
"""

import ctypes
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import ggml_encoder
import gguf
import llama_programs
import numpy as np
import to_gguf
from answers import write_json
from gguf import GGMLQuantizationType as Format
from numpy.typing import NDArray
from smollm2 import HUB_NAME, MIXES
from to_gguf import Floats

OUT = Path(__file__).parent.parent / "fixtures" / "blocks"
TABLES = Path(__file__).parents[2] / "src" / "quant" / "codebook"
VALUES = 1024
COLUMNS = 256

# For each kind of scale: its bits, those that may be random while it stays finite,
# and its edge cases: zero, subnormal, negative, negative zero, and the largest.
SCALES = {
    "f32": ("<u4", 0xBFFF_FFFF, [0, 1, 0xBF80_0001, 0x8000_0000, 0x7F7F_FFFF]),
    "f16": ("<u2", 0xBFFF, [0, 0x0003, 0xB555, 0x8000, 0x7BFF]),
    "bf16": ("<u2", 0xBFFF, [0, 0x0003, 0xBF81, 0x8000, 0x7F7F]),
    "e8m0": ("u1", 0xBF, [0, 1, 2, 127, 251]),
}
# The kind of each format's scales, and their offsets in a block.
WRITABLE = {
    "F32": ("f32", [0]),
    "F16": ("f16", [0]),
    "BF16": ("bf16", [0]),
    "Q8_0": ("f16", [0]),
    "Q4_0": ("f16", [0]),
    "Q5_0": ("f16", [0]),
    "Q4_K": ("f16", [0, 2]),
    "Q6_K": ("f16", [208]),
    "MXFP4": ("e8m0", [0]),
    "Q4_1": ("f16", [0, 2]),
    "Q5_1": ("f16", [0, 2]),
    "Q2_K": ("f16", [80, 82]),
    "Q3_K": ("f16", [108]),
    "Q5_K": ("f16", [0, 2]),
    "IQ4_NL": ("f16", [0]),
    "IQ4_XS": ("f16", [0]),
    "IQ3_XXS": ("f16", [0]),
    "IQ3_S": ("f16", [0]),
    "IQ2_S": ("f16", [0]),
}
FORMATS = WRITABLE | {
    "IQ2_XXS": ("f16", [0]),
    "IQ2_XS": ("f16", [0]),
    "IQ1_S": ("f16", [0]),
    "IQ1_M": ("f16", [48]),
    "NVFP4": ("e4m3", []),
    "Q2_0": ("f16", [0]),
    "Q1_0": ("f16", [0]),
    "TQ2_0": ("f16", [64]),
    "TQ1_0": ("f16", [52]),
    "F8_E4M3": ("e4m3", []),
}
# The formats that have a codebook of their own, and the name of its table.
CODEBOOKS = {
    "IQ1_S": "iq1",
    "IQ2_XXS": "iq2_xxs",
    "IQ2_XS": "iq2_xs",
    "IQ2_S": "iq2_s",
    "IQ3_XXS": "iq3_xxs",
    "IQ3_S": "iq3_s",
}


def with_every_code(blocks: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """As F8_E4M3's values, but for NaN, or as NVFP4's four scales."""
    codes = np.arange(256, dtype=np.uint8)
    if blocks.shape[1] == 1:
        return codes[codes & 0x7F != 0x7F, None]
    return np.hstack([codes.reshape(-1, 4), np.resize(blocks[:, 4:], (64, 32))])


def random_blocks(name: str) -> NDArray[np.uint8]:
    random = np.random.default_rng(Format[name].value)
    values, size = gguf.GGML_QUANT_SIZES[Format[name]]
    blocks = random.integers(0, 256, (VALUES // values, size), np.uint8)
    kind, offsets = FORMATS[name]
    if kind == "e4m3":
        return with_every_code(blocks)
    bits, finite, edges = SCALES[kind]
    for field, offset in enumerate(offsets):
        scales = (random.integers(0, 1 << 32, len(blocks)) & finite).astype(bits)
        # Staggered, so that a block's zero scale does not meet a zero minimum.
        staggered = np.roll(edges, -field)[: len(blocks) - 1]
        scales[: len(staggered)] = staggered
        if name == "IQ1_M":
            # Its scale is spread over the top nibbles of four shorts.
            tops = blocks[:, offset + 1 :: 2]
            nibbles = (scales[:, None] >> np.arange(0, 16, 4)) & 15
            tops[:] = (tops & 15) | nibbles << 4
        else:
            stored = scales.view(np.uint8).reshape(len(blocks), -1)
            blocks[:, offset : offset + scales.itemsize] = stored
    return blocks


def weights(count: int) -> Floats:
    """Heavy-tailed, as trained weights are."""
    return (0.05 * np.random.default_rng(count).standard_t(5, count)).astype(np.float32)


def awkward_weights() -> Floats:
    groups = weights(VALUES).reshape(-1, 32)
    groups[0] = 0
    groups[1] = -0.75
    groups[2] = np.abs(groups[2])
    groups[3, 17] = 900
    groups[4] *= 1e-4
    # Exactly between two steps, with extremes of equal size and opposite sign.
    groups[5] = [127, -127, *np.arange(-14.5, 15)]
    groups[6] = np.arange(-16, 16) / 2
    groups[7] = np.arange(-16, 16) / 4
    return groups.ravel()


def ggml_round_trip_error(
    ggml: ctypes.CDLL, name: str, values: Floats, importance: Floats | None
) -> float:
    """Root mean square, with each column's squares times its importance."""
    rows = values.reshape(-1, COLUMNS)
    encoded = ggml_encoder.encode(ggml, rows, Format[name], importance)
    errors = gguf.dequantize(encoded, Format[name]).astype(np.float64) - rows
    return float(
        np.sqrt(np.mean(errors**2 * (1 if importance is None else importance)))
    )


def write_blocks(programs: Path) -> None:
    library = next(programs.parent.glob("*/libggml-base.*"))
    ggml = ctypes.CDLL(str(library))
    awkward = awkward_weights()
    typical = weights(8 * VALUES)
    awkward.tofile(OUT / "awkward.f32")
    typical.tofile(OUT / "typical.f32")
    importance = np.random.default_rng(0).lognormal(-0.5, 1, COLUMNS).astype(np.float32)
    importance.tofile(OUT / "importance.f32")
    errors: dict[str, list[float | None]] = {}
    for name in FORMATS:
        blocks = random_blocks(name)
        decoded = gguf.dequantize(blocks, Format[name])
        assert np.isfinite(decoded).all(), name
        blocks.tofile(OUT / f"{name}.bin")
        decoded.tofile(OUT / f"{name}.f32")
    for name in WRITABLE:
        plain = None
        try:
            gguf.quantize(awkward, Format[name]).tofile(OUT / f"awkward.{name}.bin")
        except NotImplementedError:
            plain = ggml_round_trip_error(ggml, name, typical, None)
        if name not in ("F32", "F16", "BF16", "Q8_0", "MXFP4"):
            errors[name] = [
                plain,
                ggml_round_trip_error(ggml, name, typical, importance),
            ]
    write_json(OUT / "typical_errors.json", errors)
    numbers = {name: Format[name].value for name in FORMATS}
    write_json(OUT / "type_numbers.json", numbers)


def write_codebooks() -> None:
    for name, table in CODEBOOKS.items():
        quantizer = getattr(gguf.quants, name)
        quantizer.init_grid()
        entries = quantizer.grid.reshape(quantizer.grid_shape)
        entries.astype(np.int8).tofile(OUT / f"codebook.{name}.bin")
        digits = np.searchsorted(np.unique(entries), entries)
        words = ["".join(map(str, entry)) for entry in digits]
        lines = (" ".join(words[at : at + 16]) for at in range(0, len(words), 16))
        (TABLES / f"{table}.txt").write_text("\n".join(lines) + "\n")


def write_mixes(programs: Path) -> None:
    """For each mix and each kind of matrix: its columns, and its format in every layer."""
    mixes = {}
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "F16.gguf"
        to_gguf.convert(to_gguf.find_folder(HUB_NAME), source)
        for mix in MIXES:
            quantized = gguf.GGUFReader(llama_programs.quantize(programs, source, mix))
            matrices = [tensor for tensor in quantized.tensors if len(tensor.shape) > 1]
            # Among one kind's names, this is the order of the layers.
            matrices.sort(key=lambda tensor: (len(tensor.name), tensor.name))
            kinds = defaultdict(list)
            for tensor in matrices:
                kind = tensor.name.split(".")[-2]
                kinds[kind, int(tensor.shape[0])].append(tensor.tensor_type.name)
            mixes[mix] = [[*kind, formats] for kind, formats in kinds.items()]
    write_json(OUT / "smollm2_mixes.json", mixes)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_blocks(Path(sys.argv[1]))
    write_codebooks()
    write_mixes(Path(sys.argv[1]))
