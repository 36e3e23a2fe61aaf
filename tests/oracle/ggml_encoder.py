"""llama.cpp's encoders, for the formats that the gguf package can only decode."""

import ctypes

import gguf
import numpy as np
from checkpoint import Bytes, Floats
from gguf import GGMLQuantizationType as Format


def encode(
    ggml: ctypes.CDLL, rows: Floats, kind: Format, importance: Floats | None
) -> Bytes:
    """`importance` has a weight for each column."""
    encoded = np.zeros(gguf.quant_shape_to_byte_shape(rows.shape, kind), np.uint8)
    source, target, costs = (
        None if array is None else ctypes.c_void_p(array.ctypes.data)
        for array in (rows, encoded, importance)
    )
    extent = map(ctypes.c_int64, (0, *rows.shape))
    ggml.ggml_quantize_chunk(kind.value, source, target, *extent, costs)
    return encoded
