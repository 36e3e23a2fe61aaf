#!/usr/bin/env python3
"""Prints what real GPU compilers make of Sconce's and llama.cpp's kernels, and needs no GPU.

The figures are static counts, not speeds. Whatever no option points at is set up under target/.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import blank_weights
import compiler_tables as tables
import provision
from null_gpu import TARGETS, NullGpus
from null_runs import SIDES, NullRuns

LAYERS = 2
# A null GPU has 4 GiB, which the whole model exceeds.
TIMED_LAYERS = 16
ALL_LAYERS = 32
MODELS = list(dict.fromkeys(tables.MODELS.values()))
# Whose own kernels have tables, for Sconce alone: latent attention, a convolution, and Mamba-2.
FURTHER_MODELS = [
    "glm-4.7-flash:Q4_K_M:2",
    "lfm2-1.2b:Q4_K_M:3",
    "granite-4.0-h-tiny:Q4_K_M:6",
]
# Gemma adds heads of 256, and Qwen the delta rule.
CHECKED_MODELS = [
    *(f"{model}:{LAYERS}" for model in MODELS),
    "gemma-3-12b:Q4_0:1",
    "qwen-3.5-9b:Q4_K_M:4",
    *FURTHER_MODELS,
]
TABULATED = [*MODELS, *FURTHER_MODELS, *blank_weights.TOWERS]
# The tiny ones add clamping, positions in two dimensions, and DeepStack.
CHECKED_TOWERS = [*blank_weights.TOWERS, "gemma4", "qwen3_vl"]
# Tokens a step, two counts for each run. Together they reach every size of tile.
CHECKED_STEPS = [(512, 1), (32, 4)]


def check(runs: NullRuns, targets: list[str], models: list[str]) -> bool:
    passed = True
    for target in targets:
        recorded = [
            runs.verified(target, model, *sizes)
            for model in models
            for sizes in CHECKED_STEPS
            if model not in CHECKED_TOWERS
        ]
        recorded += [runs.tower(target, it) for it in models if it in CHECKED_TOWERS]
        spills = {
            it.kernel.name: it.kernel.spilled_bytes for own in recorded for it in own
        }
        spilling = {name: size for name, size in spills.items() if size}
        print(f"{target}: {len(spilling)} of {len(spills)} kernels spill", flush=True)
        for name, size in spilling.items():
            print(f"  {name}: {size} bytes an invocation", flush=True)
        passed &= not spilling
    return passed


def model_file(runs: NullRuns, model: str, layers: int) -> Path:
    name, mix = model.split(":")
    return provision.synthetic(runs.sconce, name, mix, layers)


def host_rows(runs: NullRuns) -> Iterator[tables.Row]:
    files = [model_file(runs, tables.DENSE, it) for it in (LAYERS, TIMED_LAYERS)]
    measured: list[tables.Figure] = []
    whole: list[tables.Figure] = []
    for side in SIDES:
        few, many = (runs.host_microseconds(side, "navi31", file) for file in files)
        a_layer = (many - few) / (TIMED_LAYERS - LAYERS)
        measured.append(round(many))
        whole.append(round(many + a_layer * (ALL_LAYERS - TIMED_LAYERS)))
    what = "Host µs a decode step"
    yield tables.comparison(f"{what}, {TIMED_LAYERS} layers", measured)
    yield tables.comparison(f"{what}, extended to {ALL_LAYERS} layers", whole)


def compare(runs: NullRuns, arguments: argparse.Namespace) -> None:
    recorded: tables.Recorded = {}
    for target in arguments.targets:
        for model in arguments.models or TABULATED:
            if model in FURTHER_MODELS:
                step = runs.verified(target, model, *CHECKED_STEPS[0])
                tables.print_kernels(target, model, [step])
                continue
            if model in blank_weights.TOWERS:
                tables.print_kernels(target, model, [runs.tower(target, model)])
                continue
            path = model_file(runs, model, LAYERS)
            sides = [runs.steps(side, target, path, LAYERS) for side in SIDES]
            steps = [step for side in sides for step in (side.prompt, side.decode)]
            tables.print_kernels(target, model, steps)
            recorded[target, model] = sides
    rows = list(tables.summary_rows(recorded))
    if not arguments.no_timing:
        rows += host_rows(runs)
    tables.print_summary(rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--check", action="store_true", help="only look for spills, and fail on any")
    cards = ", ".join(f"{name} is {target.card}" for name, target in TARGETS.items())
    add("--targets", nargs="+", choices=TARGETS, default=list(TARGETS), help=cards)
    known = TABULATED
    advice = f"of {', '.join(known)}; with --check, any NAME:QUANT:LAYERS"
    add("--models", nargs="+", metavar="MODEL", help=advice)
    add("--no-timing", action="store_true", help="leave out the host's time")
    add("--sconce", type=Path, help="the binary; a release build for the host's time")
    add("--llama-bin", type=Path, help="llama.cpp's programs, built with Vulkan")
    mesa = os.environ.get("SCONCE_MESA", provision.HOME / "mesa")
    advice = "where the drivers are or will be unpacked; also $SCONCE_MESA"
    add("--mesa", type=Path, default=mesa, help=advice)
    arguments = parser.parse_args()
    if not arguments.check and not set(arguments.models or []) <= set(known):
        parser.error(f"choose --models from {', '.join(known)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    sconce = (arguments.sconce or provision.sconce()).resolve()
    home = provision.HOME / "compilers"
    gpus = NullGpus(arguments.mesa, home)
    if arguments.check:
        runs = NullRuns(gpus, sconce, None, home)
        models = arguments.models or CHECKED_MODELS + CHECKED_TOWERS
        sys.exit(0 if check(runs, arguments.targets, models) else 1)
    programs = (arguments.llama_bin or provision.llama_programs()).resolve()
    compare(NullRuns(gpus, sconce, programs / "llama-bench", home), arguments)


if __name__ == "__main__":
    main()
