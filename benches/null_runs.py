"""Takes Sconce and llama.cpp through the same steps on a null driver."""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import blank_weights
import recording
from kernel_counts import ATTENTION, DECODE_PRODUCT, PROMPT_PRODUCT
from null_gpu import NullGpus
from recording import Dispatch

SIDES = ["Sconce", "llama.cpp"]
TIMED_STEPS = 128
TIMED_ROUNDS = 5


@dataclass(frozen=True)
class Steps:
    """A prompt of 512 tokens, and one token after it."""

    prompt: list[Dispatch]
    decode: list[Dispatch]


def named(pattern: str, dispatches: list[Dispatch]) -> list[Dispatch]:
    return [it for it in dispatches if re.match(pattern, it.kernel.name)]


@dataclass(frozen=True)
class NullRuns:
    gpus: NullGpus
    sconce: Path
    # Only the runs of llama.cpp need it.
    llama_bench: Path | None
    # Each run leaves a folder here.
    home: Path

    def bench(
        self, side: str, target: str, model: Path, *sizes: object, record: bool
    ) -> Path:
        print(f"{side} on {target}: {model.stem}", *sizes, file=sys.stderr)
        command: list[object]
        if side == "Sconce":
            command = [self.sconce, "bench", "--unchecked", "--device", "gpu", "--json"]
            command += ["-vv"] if record else []
        else:
            command = [self.llama_bench, "-fa", 1, "-o", "json"]
            command += ["--no-warmup"] if record else []
        command += ["-m", model, "-ngl", 999, "-t", 1, *sizes]
        folder = self.home / target / model.stem / f"{side}{''.join(map(str, sizes))}"
        if self.gpus.run(target, folder, command, record):
            sys.exit(f"{side} failed:\n{(folder / 'stderr').read_text()[-2000:]}")
        return folder

    def steps(self, side: str, target: str, model: Path, layers: int) -> Steps:
        def last_step(*sizes: object) -> list[Dispatch]:
            folder = self.bench(side, target, model, *sizes, "-r", 1, record=True)
            dispatches = recording.read(folder)
            # Earlier steps warm up or fill the context. Attention marks where the last one is.
            places = [at for at, it in enumerate(dispatches) if named(ATTENTION, [it])]
            if len(places) < layers:
                sys.exit(f"{side} did not run on the null driver. See {folder}")
            return dispatches[places[-layers] :]

        return Steps(
            last_step("-p", 512, "-n", 0), last_step("-p", 0, "-n", 1, "-d", 512)
        )

    def tower(self, target: str, name: str) -> list[Dispatch]:
        """Sconce's dispatches for an image, with those of the tiny model that it goes to."""
        print(f"Sconce on {target}: the tower {name}", file=sys.stderr)
        command: list[object] = [self.sconce, "-vv", "bench", "--unchecked"]
        command += ["--device", "gpu", "-m", blank_weights.tower(name), "-ngl", 999]
        command += ["--image", blank_weights.FIXTURES / "images" / "square.png"]
        folder = self.home / target / f"tower-{name}"
        failed = self.gpus.run(
            target, folder, [*command, "-p", 0, "-n", 1, "-r", 1], True
        )
        if failed or "encoded on the CPU" in (folder / "stderr").read_text():
            sys.exit(f"the tower did not run on the null driver. See {folder}")
        return recording.read(folder)

    def host_microseconds(self, side: str, target: str, model: Path) -> float:
        """A decode step takes no time on this GPU, so all of its time is the host's."""
        sizes = ["-p", 0, "-n", TIMED_STEPS, "-r", TIMED_ROUNDS]
        folder = self.bench(side, target, model, *sizes, record=False)
        report = json.loads((folder / "stdout").read_bytes())
        if side == "Sconce":
            return float(1e6 / report["decode_tok_s"])
        if not report[0]["gpu_info"]:
            sys.exit(f"{side} did not run on the null driver. See {folder}")
        return float(1e6 / median(report[0]["samples_ts"]))

    def verified(self, target: str, model: str, step: int, rest: int) -> list[Dispatch]:
        """Sconce's dispatches for steps of `step` and of `rest` tokens on NAME:QUANT:LAYERS.

        `verify` runs those unchecked to fill its context, and then fails, as nothing was computed.
        """
        print(f"Sconce on {target}: {model}, {step} and {rest} tokens", file=sys.stderr)
        name, _, layers = model.rpartition(":")
        command: list[object] = [self.sconce, "-vv", "verify", "--device", "gpu"]
        command += ["--synthetic", name, "--layers", layers, "-ngl", 999, "-c", 1024]
        command += ["-ub", step, "--depth", step + rest]
        folder = self.home / target / model / f"verify-{step}-{rest}"
        self.gpus.run(target, folder, command, record=True)
        dispatches = recording.read(folder)
        filled = f"at positions {step + rest} to" in (folder / "stdout").read_text()
        kinds = [ATTENTION, f"{DECODE_PRODUCT}|{PROMPT_PRODUCT}"]
        if not filled or not all(named(kind, dispatches) for kind in kinds):
            sys.exit(f"Sconce stopped before it had run every kernel. See {folder}")
        return dispatches
