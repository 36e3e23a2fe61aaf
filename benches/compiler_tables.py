"""The tables that compilers.py prints."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import kernel_counts as counts
from kernel_counts import ATTENTION, DECODE_PRODUCT, PROMPT_PRODUCT
from machine_code import vector_instructions
from null_runs import SIDES, Steps, named
from recording import Dispatch, Kernel

# Where each format is counted. The first also stands for a dense layer.
MODELS = {
    "Q4_K": "llama-3-8b:Q4_K_M",
    "Q6_K": "llama-3-8b:Q4_K_M",
    "Q8_0": "llama-3-8b:Q8_0",
    "MXFP4": "gpt-oss-20b:MXFP4",
}
DENSE = MODELS["Q4_K"]
LISTED = f"{DECODE_PRODUCT}|{PROMPT_PRODUCT}|{ATTENTION}|prepare|quantize|causal_conv|state_space|route_sigmoid"
PHASES = ["decode", "prompt"]

# By target and model, then in the order of SIDES.
Recorded = dict[tuple[str, str], list[Steps]]
Figure = float | None
Row = list[str]


def print_table(title: str, heading: Row, rows: Iterable[Row]) -> None:
    print(f"\n## {title}\n")
    for cells in [heading, ["---"] * len(heading), *rows]:
        print("|", " | ".join(cells), "|", flush=True)


def cell(figure: Figure) -> str:
    if figure is None:
        return "-"
    return f"{figure:,}" if isinstance(figure, int) else f"{figure:.2f}"


def kernel_row(kernel: Kernel, dispatches: list[Dispatch]) -> Row:
    loop = counts.hot_loop(kernel).own
    grids = sorted({it.workgroups for it in dispatches if it.kernel is kernel})
    decodes = re.match(DECODE_PRODUCT, kernel.name) and counts.formats(kernel)
    figures = [
        kernel.registers,
        kernel.spilled_bytes,
        kernel.statistics.get("LDS size"),
        kernel.waves_a_simd,
        vector_instructions(loop),
        counts.a_weight(kernel) if decodes else None,
    ]
    shown = sorted(loop.keys() - {"control", "other vector"})
    contents = ", ".join(f"{loop[name]} {name}" for name in shown)
    return [kernel.name, " ".join(map(str, grids)), *map(cell, figures), contents]


def print_kernels(target: str, model: str, steps: list[list[Dispatch]]) -> None:
    rows = []
    for step in steps:
        for kernel in dict.fromkeys(it.kernel for it in named(LISTED, step)):
            if (row := kernel_row(kernel, step)) not in rows:
                rows.append(row)
    heading = ["Kernel", "Workgroups", "Registers", "Spilled bytes", "Workgroup bytes"]
    heading += ["Waves a SIMD", "Vector instructions", "A weight", "In the hot loop"]
    print_table(f"{model} on {target}", heading, rows)


def comparison(what: str, figures: list[Figure]) -> Row:
    ours, theirs = figures
    ratio = ours / theirs if ours is not None and theirs else None
    return [what, *map(cell, (ours, theirs, ratio))]


def worst(choose: Callable[[list[float]], float], figures: list[Figure]) -> Figure:
    """Unknown if any one is."""
    known = [figure for figure in figures if figure is not None]
    return choose(known) if known and len(known) == len(figures) else None


def products(pattern: str, name: str, step: list[Dispatch]) -> list[Dispatch]:
    """A kernel for two formats has a loop for each, so it cannot stand for either."""
    return [it for it in named(pattern, step) if counts.formats(it.kernel) == [name]]


def decode_rows(name: str, sides: list[Steps]) -> Iterator[Row]:
    plain = []
    prepared = []
    waves = []
    for step in (steps.decode for steps in sides):
        own = products(DECODE_PRODUCT, name, step)
        plain.append(worst(max, [counts.a_weight(it.kernel) for it in own]))
        prepared.append(
            worst(max, [counts.a_weight_with_inputs(it, step) for it in own])
        )
        waves.append(worst(min, [it.kernel.waves_a_simd for it in own]))
    yield comparison(f"Decode {name}: vector instructions a weight", plain)
    yield comparison(f"Decode {name}: the same, with the rounding of inputs", prepared)
    yield comparison(f"Decode {name}: waves a SIMD", waves)


def prompt_rows(name: str, sides: list[Steps], unit: str) -> Iterator[Row]:
    kernels = [
        [it.kernel for it in products(PROMPT_PRODUCT, name, steps.prompt)]
        for steps in sides
    ]

    def most(count: Callable[[Kernel], Figure]) -> list[Figure]:
        return [worst(max, list(map(count, own))) for own in kernels]

    staged = most(partial(counts.with_staging, unit=unit))
    if unit == "matrix":
        what = f"Prompt {name}: vector instructions a matrix instruction, with staging"
        row = comparison(what, staged)
        for column, own in enumerate(kernels, 1):
            if kinds := {kind for kernel in own for kind in counts.sums(kernel)}:
                row[column] += f" ({' and '.join(sorted(kinds))} sums)"
        yield row
    else:
        what = f"Prompt {name} on navi21: vector instructions a `dot4`"
        yield comparison(what, most(partial(counts.in_the_hot_loop, unit=unit)))
        yield comparison(f"{what}, with staging", staged)


def layer_rows(sides: list[Steps]) -> Iterator[Row]:
    for phase in PHASES:
        last = [named(ATTENTION, getattr(steps, phase))[-1] for steps in sides]
        waves: list[Figure] = [it.kernel.waves_a_simd for it in last]
        yield comparison(f"Attention, {phase}: waves a SIMD", waves)
        if phase == "decode":
            launched: list[Figure] = list(map(counts.waves_launched, last))
            yield comparison("Attention, decode: waves launched at 513 keys", launched)
    for phase in PHASES:
        barriers: list[Figure] = [
            counts.barriers_a_layer(getattr(steps, phase)) for steps in sides
        ]
        yield comparison(f"Barriers a dense layer, {phase}", barriers)


def summary_rows(recorded: Recorded) -> Iterator[Row]:
    """Those that the recorded targets and models allow."""
    for name, model in MODELS.items():
        if sides := recorded.get(("navi31", model)):
            yield from decode_rows(name, sides)
    for target, unit in [("navi31", "matrix"), ("navi21", "dot4")]:
        for name, model in MODELS.items():
            if sides := recorded.get((target, model)):
                yield from prompt_rows(name, sides, unit)
    if sides := recorded.get(("navi31", DENSE)):
        yield from layer_rows(sides)
    for target in dict.fromkeys(target for target, _ in recorded):
        models = [sides for key, sides in recorded.items() if key[0] == target]
        spills: list[Figure] = [
            max(
                it.kernel.spilled_bytes
                for own in side
                for it in own.prompt + own.decode
            )
            for side in zip(*models, strict=True)
        ]
        yield comparison(f"Most spilled bytes an invocation, on {target}", spills)


def print_summary(rows: Iterable[Row]) -> None:
    title = "Side by side, on navi31 unless named. Only the host's time is a speed"
    print_table(title, ["", *SIDES, "Ratio"], rows)
