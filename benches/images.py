#!/usr/bin/env python3
"""Times the first token after an image on the CPU, by turns with a native llama-mtmd-cli.

Both read the same files, and the time is that of the whole process.
"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

import provision
from blank_weights import FIXTURES
from compare import positive, print_row

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def seconds(command: list[object]) -> float:
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("peer", type=Path, help="llama-mtmd-cli, built for this processor")
    add("--model", default=SMOLVLM, help="a folder or a hub name (%(default)s)")
    add("--image", type=Path, default=FIXTURES / "images" / "square.png")
    add("--sconce", type=Path, help="a release binary")
    add("--rounds", type=positive, default=3, help="(%(default)s)")
    arguments = parser.parse_args()

    sconce = arguments.sconce or provision.sconce()
    provision.HOME.mkdir(parents=True, exist_ok=True)
    file = provision.HOME / "seeing.gguf"
    provision.run(sconce, "quantize", arguments.model, file, "Q8_0")
    shared: list[object] = [
        "-m",
        file,
        "--mmproj",
        file.with_name(f"mmproj-{file.name}"),
    ]
    shared += ["--image", arguments.image, "-p", "Describe the picture.", "-n", 1]
    shared += ["-t", os.cpu_count()]
    theirs = [arguments.peer, *shared, "--no-warmup", "-fa"]
    commands = {
        "Sconce": [sconce, "run", "--device", "cpu", *shared],
        "llama.cpp": [*theirs, "off"],
        "llama.cpp, flash attention": [*theirs, "on"],
    }
    rounds = [list(map(seconds, commands.values())) for _ in range(arguments.rounds)]
    medians = [statistics.median(own) for own in zip(*rounds, strict=True)]
    print_row(["Program", "Seconds", "Over Sconce's"])
    print_row(["---"] * 3)
    for name, median in zip(commands, medians, strict=True):
        print_row([name, f"{median:.2f}", f"{median / medians[0]:.2f}"])


if __name__ == "__main__":
    main()
