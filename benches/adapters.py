#!/usr/bin/env python3
"""Measures what a LoRA adapter on every matrix costs, by turns with and without it."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from typing import Any

import blank_weights
import provision
from compare import positive, print_row


def printed(*command: object) -> Any:
    return json.loads(subprocess.check_output([*map(str, command), "--json"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "file", nargs="?", type=Path, help="a Llama; default: 3.2 1B's shapes at Q4_K_M"
    )
    add("--sconce", type=Path, help="a release binary")
    add("--device", default="cpu", help="(%(default)s)")
    add("--rank", type=positive, default=16, help="(%(default)s)")
    add("--rounds", type=positive, default=5, help="(%(default)s)")
    arguments = parser.parse_args()

    sconce = arguments.sconce or provision.sconce()
    file = arguments.file or provision.synthetic(sconce, "llama-3.2-1b", "Q4_K_M", None)
    tensors = printed(sconce, "inspect", file, "--device", "cpu")["tensors"]
    shapes = {tensor["name"]: tensor["shape"] for tensor in tensors}
    adapter = blank_weights.adapter(shapes, arguments.rank)
    bench = [sconce, "bench", "-m", file, "--device", arguments.device, "-n", 32]
    rounds = [
        (printed(*bench), printed(*bench, "--lora", adapter))
        for _ in range(arguments.rounds)
    ]
    print_row(["", "Without", "With", "Ratio"])
    print_row(["---"] * 4)
    for figure in ("prefill_tok_s", "decode_tok_s", "dispatches_per_token"):
        plain, adapted = (
            statistics.median(report[figure] for report in side)
            for side in zip(*rounds, strict=True)
        )
        print_row([figure, f"{plain:.1f}", f"{adapted:.1f}", f"{adapted / plain:.2f}"])


if __name__ == "__main__":
    main()
