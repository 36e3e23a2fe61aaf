"""Static figures for a recorded kernel, by the same rules for Sconce's and llama.cpp's."""

import re
from collections import Counter
from itertools import pairwise

from machine_code import Loop, vector_instructions
from recording import Dispatch, Kernel

# Sconce's names, then llama.cpp's.
DECODE_PRODUCT = r"mat_vec|mul_mat_vec"
PROMPT_PRODUCT = r"mat_cooperative|mat_tiled|matmul"
ATTENTION = r"attention(_cooperative)? |flash_attn"
FORMATS = ["Q4_K", "Q6_K", "Q8_0", "MXFP4"]


def formats(kernel: Kernel) -> list[str]:
    return [name for name in FORMATS if name in kernel.name.upper()]


def setting(kernel: Kernel, name: str) -> int:
    """A constant in the name of one of Sconce's kernels."""
    return int(dict(re.findall(r"(\w+)=(\d+)", kernel.name))[name])


def hot_loop(kernel: Kernel) -> Loop:
    """The one that multiplies most in a round."""

    def products(loop: Loop) -> int:
        return 64 * loop.own["matrix"] + 4 * loop.own["dot4"] + loop.own["multiply-add"]

    return max(kernel.code.all(), key=products, default=Loop())


def outermost_loop(kernel: Kernel) -> Loop:
    """The one around the hot loop that walks a product's columns: the first of unknown length."""
    loop = hot_loop(kernel)
    while loop.rounds is not None:
        around = [outer for outer in kernel.code.all() if loop in outer.inner]
        if not around:
            break
        (loop,) = around
    return loop


def weights_a_round(kernel: Kernel) -> int:
    """What an invocation of a decode kernel takes in one round of the hot loop."""
    if kernel.name.startswith("mat_vec"):
        return 32 * setting(kernel, "ROWS")
    if "_q8_1_" in kernel.name:
        return 4 * hot_loop(kernel).own["dot4"]
    # Its float kernels take 16 of a K format for each row, and otherwise 8 in a loop unrolled four times.
    return (16 if "_k_" in kernel.name else 32) * kernel.constants[1]


def a_weight(kernel: Kernel) -> float:
    return vector_instructions(hot_loop(kernel).own) / weights_a_round(kernel)


def staging_a_weight(kernel: Kernel) -> float | None:
    """What `mat_vec_staged` spends on a chunk outside its hot loop, over the chunk's weights."""
    hot = hot_loop(kernel)
    chunk = next((loop for loop in kernel.code.all() if hot in loop.inner), None)
    if not chunk:
        return None
    others = [loop for loop in chunk.inner if loop is not hot]
    if (counts := Loop(chunk.own, others).whole_round()) is None:
        return None
    weights = setting(kernel, "CHUNK") // setting(kernel, "LANES")
    return vector_instructions(counts) / (weights * setting(kernel, "ROWS"))


def a_weight_with_inputs(product: Dispatch, step: list[Dispatch]) -> float | None:
    """With the rounding of the inputs, spread over all the weights that they meet."""
    kernel = product.kernel
    extra = 0.0
    if kernel.name.startswith("mat_vec_staged"):
        staging = staging_a_weight(kernel)
        return None if staging is None else a_weight(kernel) + staging
    if "_q8_1_" in kernel.name:
        # An invocation of that kernel rounds four inputs.
        rounding = next(it.kernel for it in step if "quantize_q8_1" in it.kernel.name)
        each = vector_instructions(hot_loop(rounding).own) / 4
        extra = each / (product.workgroups * kernel.constants[1])
    return a_weight(kernel) + extra


def share(counts: Counter[str] | None, unit: str) -> float | None:
    return (
        vector_instructions(counts) / counts[unit] if counts and counts[unit] else None
    )


def in_the_hot_loop(kernel: Kernel, unit: str) -> float | None:
    """Vector instructions for each of the class `unit`."""
    return share(hot_loop(kernel).own, unit)


def with_staging(kernel: Kernel, unit: str) -> float | None:
    """The same for a whole step along the columns, with the loads and the decoding of its tiles."""
    return share(outermost_loop(kernel).whole_round(), unit)


def sums(kernel: Kernel) -> set[str]:
    """The types in which its matrix instructions add."""
    return set(re.findall(r"v_wmma_([a-z]+\d+)_", kernel.forms[-1].read_text()))


def waves_launched(dispatch: Dispatch) -> int | None:
    size = dispatch.kernel.workgroup_size
    return size and dispatch.workgroups * -(-size // dispatch.kernel.wave_size)


def barriers_a_layer(step: list[Dispatch]) -> int | None:
    """From the last layer but one's attention to the last's."""
    places = [at for at, it in enumerate(step) if re.match(ATTENTION, it.kernel.name)]
    if not (layers := list(pairwise(places))):
        return None
    start, end = layers[-1]
    return sum(dispatch.after_barrier for dispatch in step[start:end])
