#!/usr/bin/env python3
"""Prints what real GPU compilers make of Sconce's and llama.cpp's kernels, and needs no GPU.

The figures are static counts, not speeds. Whatever no option points at is set up under target/.
"""

import argparse
import os
import sys
from pathlib import Path

import compiler_tables as tables
import provision
from null_gpu import TARGETS, NullGpus
from null_runs import SIDES, NullRuns

LAYERS = 2
MODELS = list(dict.fromkeys(tables.MODELS.values()))
# Gemma adds heads of 256, and Qwen the recurrent kernels.
CHECKED_MODELS = [
    *(f"{model}:{LAYERS}" for model in MODELS),
    "gemma-3-12b:Q4_0:1",
    "qwen-3.5-9b:Q4_K_M:4",
]
# Tokens a step, two counts for each run. Together they reach every size of tile.
CHECKED_STEPS = [(512, 1), (32, 4)]


def check(runs: NullRuns, targets: list[str], models: list[str]) -> bool:
    passed = True
    for target in targets:
        spills = {
            dispatch.kernel.name: dispatch.kernel.spilled_bytes
            for model in models
            for sizes in CHECKED_STEPS
            for dispatch in runs.verified(target, model, *sizes)
        }
        spilling = {name: size for name, size in spills.items() if size}
        print(f"{target}: {len(spilling)} of {len(spills)} kernels spill", flush=True)
        for name, size in spilling.items():
            print(f"  {name}: {size} bytes an invocation", flush=True)
        passed &= not spilling
    return passed


def compare(runs: NullRuns, arguments: argparse.Namespace) -> None:
    def file(model: str, layers: int) -> Path:
        name, mix = model.split(":")
        return provision.synthetic(runs.sconce, name, mix, layers)

    recorded: tables.Recorded = {}
    for target in arguments.targets:
        for model in arguments.models or MODELS:
            path = file(model, LAYERS)
            sides = [runs.steps(side, target, path, LAYERS) for side in SIDES]
            tables.print_kernels(target, model, sides)
            recorded[target, model] = sides
    rows = list(tables.summary_rows(recorded))
    if layers := arguments.host_layers:
        path = file(tables.DENSE, layers)
        times: list[tables.Figure] = [
            round(runs.host_microseconds(side, "navi31", path)) for side in SIDES
        ]
        rows.append(tables.comparison(f"Host µs a decode step, {layers} layers", times))
    tables.print_summary(rows)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--check", action="store_true", help="only look for spills, and fail on any")
    cards = ", ".join(f"{name} is {target.card}" for name, target in TARGETS.items())
    add("--targets", nargs="+", choices=TARGETS, default=list(TARGETS), help=cards)
    advice = f"of {', '.join(MODELS)}; with --check, any NAME:QUANT:LAYERS"
    add("--models", nargs="+", metavar="MODEL", help=advice)
    advice = "layers of the model whose decode step is timed; 0 skips that (32)"
    add("--host-layers", type=int, default=32, metavar="N", help=advice)
    add("--sconce", type=Path, help="the binary; a release build for the host's time")
    add("--llama-bin", type=Path, help="llama.cpp's programs, built with Vulkan")
    mesa = os.environ.get("SCONCE_MESA", provision.HOME / "mesa")
    advice = "where the drivers are or will be unpacked; also $SCONCE_MESA"
    add("--mesa", type=Path, default=mesa, help=advice)
    arguments = parser.parse_args()
    if not arguments.check and not set(arguments.models or []) <= set(MODELS):
        parser.error(f"choose --models from {', '.join(MODELS)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    sconce = (arguments.sconce or provision.sconce()).resolve()
    home = provision.HOME / "compilers"
    gpus = NullGpus(arguments.mesa, home)
    if arguments.check:
        runs = NullRuns(gpus, sconce, None, home)
        models = arguments.models or CHECKED_MODELS
        sys.exit(0 if check(runs, arguments.targets, models) else 1)
    programs = (arguments.llama_bin or provision.llama_programs()).resolve()
    compare(NullRuns(gpus, sconce, programs / "llama-bench", home), arguments)


if __name__ == "__main__":
    main()
