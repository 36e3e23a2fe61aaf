#!/usr/bin/env python3
"""Runs Sconce on the CPU by turns with builds of llama.cpp or its forks, and prints a table.

Each figure is the median of the rounds, and each ratio is to the fastest peer.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import provision
from compare import find_file, positive, print_row
from measurements import PHASES
from peers import capture, read_json

# Tokens a second, by phase.
Rates = dict[str, float]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", help="GGUF files, or NAME:QUANT[:LAYERS]")
    add(
        "--peer",
        nargs=2,
        action="append",
        required=True,
        metavar=("NAME", "FOLDER"),
        help="a folder with a native build's programs",
    )
    add("-p", type=positive, default=512, help="prompt tokens (%(default)s)")
    add("-n", type=positive, default=32, help="decoded tokens (%(default)s)")
    add("-t", type=positive, default=os.cpu_count(), help="threads (%(default)s)")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--depth", type=positive, default=0, help="a multiple of -p")
    kind.add_argument("--parallel", type=positive, default=1, help="requests at once")
    add("--rounds", type=positive, default=5, help="(%(default)s)")
    add("--sconce", type=Path, help="a release binary")
    parser.set_defaults(layers=None, python=None, llama_bin=None)
    arguments = parser.parse_args()
    if arguments.depth % arguments.p:
        parser.error("--depth must be a multiple of -p")
    return arguments


def last_row(*command: object) -> Rates:
    """Of the Markdown table that a program prints."""
    done = capture(*command)
    output = (done.stdout + done.stderr).decode(errors="replace")
    lines = [line for line in output.splitlines() if line.startswith("|")]
    if done.returncode or len(lines) < 3:
        sys.exit(f"{' '.join(done.args)} failed:\n{output}")
    names = map(str.strip, lines[0].split("|"))
    row = dict(zip(names, lines[-1].split("|"), strict=True))
    return {"prefill": float(row["S_PP t/s"]), "decode": float(row["S_TG t/s"])}


@dataclass
class Subject:
    arguments: argparse.Namespace
    file: Path

    def sconce(self) -> Rates:
        given = self.arguments
        report = read_json(
            *(given.sconce, "bench", "-m", self.file, "--device", "cpu", "--json"),
            *("-t", given.t, "-p", given.p, "-n", given.n, "-r", 1),
            *("-d", given.depth, "--parallel", given.parallel),
        )
        print(f"{self.file.stem} on {report['device']}", file=sys.stderr)
        rates = {phase: report[f"{phase}_tok_s"] for phase in PHASES}
        return rates | {"bandwidth": report["bandwidth_fraction"]}

    def peer(self, folder: Path) -> Rates:
        given = self.arguments
        common = ["-m", self.file, "-t", given.t, "-fa", 1]
        if given.parallel > 1:
            return last_row(
                *(folder / "llama-batched-bench", *common, "-npl", given.parallel),
                *("-npp", given.p, "-ntg", given.n),
                *("-c", given.parallel * (given.p + given.n)),
            )
        # ik_llama.cpp's llama-bench has no depth.
        if given.depth and (sweep := folder / "llama-sweep-bench").exists():
            sizes = ["-c", given.depth + given.p, "-ub", given.p, "-n", given.n]
            return last_row(sweep, *common, *sizes)
        tests = read_json(
            *(folder / "llama-bench", *common, "-p", given.p, "-n", given.n),
            *(["-d", given.depth] if given.depth else []),
            *("-r", 1, "-o", "json"),
        )
        return {PHASES[bool(test["n_gen"])]: test["avg_ts"] for test in tests}

    def row(self) -> list[str]:
        folders = [Path(folder).absolute() for _, folder in self.arguments.peer]
        rounds = []
        for _ in range(self.arguments.rounds):
            ours = self.sconce()
            # ik_llama.cpp's programs leave a log where they run.
            with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
                rounds.append([ours, *map(self.peer, folders)])
        cells = [self.file.stem]
        for phase in PHASES:
            rates = [
                median(run[phase] for run in runs) for runs in zip(*rounds, strict=True)
            ]
            cells += [f"{rate:.4g}" for rate in rates]
            cells.append(f"{rates[0] / max(rates[1:]):.2f}")
        return [*cells, f"{median(runs[0]['bandwidth'] for runs in rounds):.0%}"]


def main() -> None:
    arguments = parse_arguments()
    arguments.sconce = arguments.sconce or provision.sconce()
    files = [find_file(model, arguments) for model in arguments.models]
    peers = [name for name, _ in arguments.peer]
    columns = [name for phase in PHASES for name in (phase.title(), *peers, "Ratio")]
    print_row(["Model", *columns, "Of bandwidth"])
    print_row(["---"] * (len(columns) + 2))
    for file in files:
        print_row(Subject(arguments, file.absolute()).row())
        sys.stdout.flush()


if __name__ == "__main__":
    main()
