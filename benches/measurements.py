"""What compare.py measures for one file on one device. Each part gives a row of its table."""

import argparse
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import provision
from peers import FIRST_CONTEXT, FIRST_PROMPT, Native, Peer, Report, Vulkan, read_json

MIB = 1 << 20
PHASES = ["prefill", "decode"]
SCRATCH_CONTEXTS = [4096, 40_960]

# Cells by column, and a `note` that goes below the table.
Row = dict[str, str]


@dataclass
class Subject:
    arguments: argparse.Namespace
    file: Path
    device: str
    # Sconce's name for the device, known once it has run.
    device_name: str = ""

    def sconce(self, command: str, *options: object) -> Report:
        common = ["-m", self.file, "--device", self.device, "-t", self.arguments.t]
        report = read_json(self.arguments.sconce, command, *common, *options, "--json")
        self.device_name = report.get("device", self.device_name)
        return dict(report)

    @cached_property
    def peer(self) -> Peer:
        python = self.arguments.python
        programs = self.arguments.llama_bin
        if self.device == "cpu":
            return Native(python or provision.python(provision.NATIVE_LLAMA_CPP))
        return Vulkan(programs or provision.llama_programs(), self.device_name)

    def say(self, progress: str) -> None:
        print(f"{self.file.stem} on {self.device}: {progress}", file=sys.stderr)


def speed(subject: Subject) -> Row:
    arguments = subject.arguments
    ours: list[Report] = []
    # Rates by phase, then by the setting of flash attention.
    theirs: dict[str, dict[int, list[float]]] = {
        phase: {flash: [] for flash in arguments.flash_attention} for phase in PHASES
    }

    def best(phase: str) -> int:
        return max(theirs[phase], key=lambda flash: median(theirs[phase][flash]))

    for number in range(arguments.rounds):
        subject.say(f"round {number + 1}")
        sizes = ["-p", arguments.p, "-n", arguments.n]
        ours.append(subject.sconce("bench", *sizes, "-r", 1))
        for flash in arguments.flash_attention:
            if not (phases := [phase for phase in PHASES if flash in theirs[phase]]):
                continue
            report = subject.peer.rates(
                *("-m", subject.file, "-t", arguments.t, "-fa", flash),
                *("-p", arguments.p if "prefill" in phases else 0),
                *("-n", arguments.n if "decode" in phases else 0),
            )
            for phase in phases:
                theirs[phase][flash].append(report[phase])
        if arguments.try_once:
            theirs = {p: {best(p): theirs[p][best(p)]} for p in PHASES}

    row = {}
    for phase in PHASES:
        rate = median(run[f"{phase}_tok_s"] for run in ours)
        peer_rate = median(theirs[phase][best(phase)])
        row[f"{phase.title()} tok/s"] = f"{rate:.4g}"
        row[f"llama.cpp {phase}"] = f"{peer_rate:.4g}"
        row[f"{phase.title()} ratio"] = f"{rate / peer_rate:.2f}"
    settings = ", ".join(f"-fa {best(phase)} for {phase}" for phase in PHASES)
    note = (
        f"`-p {arguments.p} -n {arguments.n} -t {arguments.t}`, median of "
        f"{arguments.rounds}, on {subject.device_name}; {report['build']}, {settings}"
    )
    return row | costs(subject, ours) | {"note": note}


def costs(subject: Subject, runs: list[Report]) -> Row:
    context = max(subject.arguments.p, subject.arguments.n)
    facts = subject.sconce("inspect", "-c", context)
    weights = sum(tensor["bytes"] for tensor in facts["tensors"])
    allowed = 1.15 * (weights + facts["memory"]["kv_bytes"]) + 150 * MIB
    peak = max(run["peak_host_bytes"] or 0 for run in runs)
    host = median(
        run["host_us_per_token"] / run["dispatches_per_token"] for run in runs
    )
    return {
        "Dispatches a token": f"{runs[0]['dispatches_per_token']:.0f}",
        "Host µs a dispatch": f"{host:.1f}",
        "Peak MiB": f"{peak / MIB:.0f}" if peak else "unknown",
        "Allowed MiB": f"{allowed / MIB:.0f}",
    }


def start(subject: Subject) -> Row:
    """From the start of the process to the first token, after a round that warms the caches."""
    prompt = ",".join(str(token + 1) for token in range(FIRST_PROMPT))
    ours = []
    theirs = []
    for number in range(subject.arguments.rounds + 1):
        subject.say(f"start {number + 1}")
        started = time.perf_counter()
        subject.sconce("run", "--tokens", prompt, "-n", 1, "-c", FIRST_CONTEXT)
        ours.append(time.perf_counter() - started)
        theirs.append(
            subject.peer.first_token_seconds(subject.file, subject.arguments.t)
        )
    return {
        "First token, s": f"{median(ours[1:]):.2f}",
        "llama.cpp, s": f"{median(theirs[1:]):.2f}",
        "note": f"{FIRST_PROMPT} tokens of prompt, median of {len(ours) - 1}",
    }


def context(subject: Subject) -> Row:
    """Sconce's cost for a token, and its scratch memory, at a context and at ten times it."""
    arguments = subject.arguments
    depths = [arguments.depth, 10 * arguments.depth]
    sizes = ["-p", arguments.p, "-n", arguments.n, "-r", arguments.rounds]
    runs = []
    for depth in depths:
        subject.say(f"depth {depth}")
        runs.append(subject.sconce("bench", *sizes, "-d", depth))
    row = {"Depth": " → ".join(map(str, depths))}
    for phase in PHASES:
        times = (f"{1000 / run[f'{phase}_tok_s']:.3g}" for run in runs)
        row[f"{phase.title()} ms a token"] = " → ".join(times)
    needs = [subject.sconce("inspect", "-c", size) for size in SCRATCH_CONTEXTS]
    scratch = (f"{need['memory']['scratch_bytes'] / MIB:.1f}" for need in needs)
    contexts = " → ".join(map(str, SCRATCH_CONTEXTS))
    row[f"Scratch MiB at -c {contexts}"] = " → ".join(scratch)
    return row | {"note": f"`{' '.join(map(str, sizes))} -t {arguments.t}`"}


PARTS = {"speed": speed, "start": start, "context": context}
