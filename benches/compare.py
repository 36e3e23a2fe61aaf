#!/usr/bin/env python3
"""Runs Sconce and llama.cpp alternately on the same files, and prints their speeds.

Whatever no option points at is set up under target/. Each figure is the median of the
rounds. llama.cpp runs with and without flash attention, and the better median counts.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import provision

MIB = 1 << 20
PHASES = ["prefill", "decode"]
COLUMNS = [
    "File",
    "Device",
    *("Prefill tok/s", "llama.cpp", "Ratio"),
    *("Decode tok/s", "llama.cpp", "Ratio"),
    "Dispatches a layer",
    "Peak MiB",
    "Allowed MiB",
]

Report = dict[str, Any]
# Measures once, given llama-bench's options.
Peer = Callable[[list[object]], Report]


@dataclass(frozen=True)
class Row:
    cells: list[str]
    note: str


def read_json(*command: object, **variables: str) -> Any:
    words = list(map(str, command))
    environment = variables | dict(os.environ)
    done = subprocess.run(words, capture_output=True, env=environment, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr.decode(errors='replace')}")
    return json.loads(done.stdout)


def native_peer(python: Path) -> Peer:
    script = Path(__file__).with_name("native_peer.py")
    # The bindings import numpy, whose idle threads would take time from llama.cpp's.
    quiet = {"OPENBLAS_NUM_THREADS": "1"}
    return lambda options: dict(read_json(python, script, *options, **quiet))


def vulkan_peer(programs: Path, adapter: str) -> Peer:
    """`adapter` is Sconce's name for the one to use."""
    variables = {}
    if "llvmpipe" in adapter:
        # llama.cpp takes a software adapter only when told to, and it would use
        # lavapipe's emulation of cooperative matrices and f16, which is slower.
        variables = {
            "GGML_VK_VISIBLE_DEVICES": "0",
            "GGML_VK_DISABLE_COOPMAT": "1",
            "GGML_VK_DISABLE_COOPMAT2": "1",
            "GGML_VK_DISABLE_F16": "1",
        }

    def measure(options: list[object]) -> Report:
        command = [programs / "llama-bench", *options, "-ngl", 999, "-r", 1]
        prefill, decode = read_json(*command, "-o", "json", **variables)
        theirs = decode["gpu_info"]
        if not theirs or theirs not in adapter:
            sys.exit(
                f"Sconce ran on {adapter}, but llama.cpp on {theirs or 'the CPU'}. "
                "Choose its adapter with GGML_VK_VISIBLE_DEVICES"
            )
        return {
            "prefill": prefill["avg_ts"],
            "decode": decode["avg_ts"],
            "build": f"llama.cpp {decode['build_commit']} with Vulkan",
        }

    return measure


def find_peer(arguments: argparse.Namespace, device: str, name: str) -> Peer:
    if device == "cpu":
        python = arguments.python or provision.python(provision.NATIVE_LLAMA_CPP)
        return native_peer(python)
    return vulkan_peer(arguments.llama_bin or provision.llama_programs(), name)


def median(reports: list[Report], key: str) -> float:
    return float(statistics.median(report[key] for report in reports))


def cost_cells(
    arguments: argparse.Namespace, file: Path, ours: list[Report]
) -> list[str]:
    context = max(arguments.p, arguments.n)
    facts = read_json(arguments.sconce, "inspect", "-m", file, "-c", context, "--json")
    layers = facts["metadata"][f"{facts['architecture']}.block_count"]
    weights = sum(tensor["bytes"] for tensor in facts["tensors"])
    allowed = 1.15 * (weights + facts["memory"]["kv_bytes"]) + 150 * MIB
    peak = max(report["peak_host_bytes"] or 0 for report in ours)
    return [
        f"{median(ours, 'dispatches_per_token') / layers:.1f}",
        f"{peak / MIB:.0f}" if peak else "unknown",
        f"{allowed / MIB:.0f}",
    ]


def compare(arguments: argparse.Namespace, file: Path, device: str) -> Row:
    options = ["-m", file, "-p", arguments.p, "-n", arguments.n, "-t", arguments.t]
    bench = [arguments.sconce, "bench", *options, "--device", device, "-r", 1, "--json"]
    ours: list[Report] = []
    theirs: dict[int, list[Report]] = {flash: [] for flash in arguments.flash_attention}
    for number in range(arguments.rounds):
        print(f"{file.name} on {device}: round {number + 1}", file=sys.stderr)
        ours.append(read_json(*bench))
        peer = find_peer(arguments, device, ours[0]["device"])
        for flash, reports in theirs.items():
            reports.append(peer([*options, "-fa", flash]))

    cells, settings = [file.stem, device], []
    for phase in PHASES:
        rate = median(ours, f"{phase}_tok_s")
        best, flash = max(
            (median(runs, phase), flash) for flash, runs in theirs.items()
        )
        cells += [f"{rate:.1f}", f"{best:.1f}", f"{rate / best:.2f}"]
        settings.append(f"-fa {flash} for {phase}")
    build = theirs[flash][0]["build"]
    note = f"{file.stem} on {ours[0]['device']}: {build}, {', '.join(settings)}"
    return Row(cells + cost_cells(arguments, file, ours), note)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add, devices = parser.add_argument, ["cpu", "gpu"]
    add("files", nargs="*", type=Path, help="default: SmolLM2 at Q8_0 and Q4_0")
    add("--devices", nargs="+", choices=devices, default=devices)
    add("-p", type=positive, default=512, help="prompt tokens (%(default)s)")
    add("-n", type=positive, default=128, help="decoded tokens (%(default)s)")
    add("-t", type=positive, default=os.cpu_count(), help="threads (%(default)s)")
    add("--rounds", type=positive, default=5, help="(%(default)s)")
    add(
        "--flash-attention",
        nargs="+",
        type=int,
        choices=[0, 1],
        default=[0, 1],
        help="the settings to try llama.cpp with (both)",
    )
    add("--sconce", type=Path, help="a release binary")
    add("--python", type=Path, help="one with a native llama-cpp-python, and gguf")
    add("--llama-bin", type=Path, help="llama.cpp's programs, built with Vulkan")
    return parser.parse_args()


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|")


def main() -> None:
    arguments = parse_arguments()
    arguments.sconce = arguments.sconce or provision.sconce()
    files = arguments.files or [
        provision.smollm2(mix, arguments.python, arguments.llama_bin)
        for mix in ("Q8_0", "Q4_0")
    ]
    rows = [
        compare(arguments, file, device)
        for device in arguments.devices
        for file in files
    ]
    for cells in (COLUMNS, ["---"] * len(COLUMNS), *(row.cells for row in rows)):
        print_row(cells)
    sizes = f"-p {arguments.p} -n {arguments.n} -t {arguments.t}"
    print(f"\n`{sizes}`, median of {arguments.rounds}. The peers:\n")
    for row in rows:
        print("-", row.note)


if __name__ == "__main__":
    main()
