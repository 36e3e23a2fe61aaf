"""Compares `sconce quantize` with llama-quantize: speed, weight error and KL divergence.

Prints a Markdown table for each model. Needs what tests/oracle/to_gguf.py needs.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import provision

sys.path.append(str(provision.ROOT / "tests" / "oracle"))
import to_gguf
import weight_error
from quantizers import MIXES, NEED_IMPORTANCE, Llama, Sconce, write_text
from widened import widen


@dataclass(frozen=True)
class Subject:
    arguments: argparse.Namespace
    scratch: Path

    def __truediv__(self, name: str) -> Path:
        return self.scratch / name

    @property
    def sconce(self) -> Sconce:
        return Sconce(self.arguments.sconce)

    def prepare(self, name: str) -> None:
        folder = to_gguf.find_folder(
            provision.SMOLLM2 if name in ("smollm2", "wide") else name
        )
        self.sconce.quantize(
            widen(folder, self / "wide") if name == "wide" else folder,
            self / "model.gguf",
            "F16",
        )
        for part, command in enumerate(
            [["imatrix", "-o"], ["perplexity", "--kl-divergence-base"]]
        ):
            text = write_text(self / "text", part, 4000 * self.arguments.chunks)
            options = [
                "-m",
                self / "model.gguf",
                "-f",
                text,
                "--chunks",
                self.arguments.chunks,
            ]
            self.sconce.json(*command, self / command[0], *options)

    def divergence(self) -> float:
        """Sconce runs both programs' files, so only the weights differ."""
        return self.sconce.score(self / "out.gguf", self / "perplexity").divergence

    def seconds(self, tool: Sconce | Llama, *arguments: object) -> float:
        (self / "out.gguf").unlink(missing_ok=True)
        started = time.perf_counter()
        tool.quantize(*arguments, self.arguments.t)
        return time.perf_counter() - started

    def row(
        self, mix: str, options: list[str], source: weight_error.Samples
    ) -> list[str]:
        files = [*options, self / "model.gguf", self / "out.gguf"]
        costs = weight_error.importances(self / "imatrix")
        times = []
        sums = []
        divergences = []
        tools: list[Sconce | Llama] = [Llama(self.arguments.llama_bin), self.sconce]
        for tool in tools:
            times.append(
                median(self.seconds(tool, *files, mix) for _ in range(self.arguments.r))
            )
            sums.append(
                weight_error.squares_by_type(
                    source, weight_error.sample(self / "out.gguf"), costs
                )
            )
            divergences.append(self.divergence())
        worst = max(
            weight_error.ratios(sums[1], sums[0], bool(options)).values(), default=1
        )
        sized = ""
        if mix in self.arguments.sizes:
            self.sconce.quantize(*files, "--size", (self / "out.gguf").stat().st_size)
            sized = f"{self.divergence() / divergences[1]:.2f}"
        speed = times[0] / times[1]
        ratio = divergences[1] / divergences[0]
        return [
            mix,
            "yes" if options else "no",
            f"{speed:.1f}",
            f"{worst:.3f}",
            f"{divergences[1]:.4f}",
            f"{ratio:.3f}",
            sized,
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        default=["smollm2", "wide"],
        help="smollm2; wide, which is it padded for K-quants; a folder; or a hub name",
    )
    add(
        "--llama-bin",
        type=Path,
        required=True,
        help="a folder with llama-quantize, built for this processor",
    )
    add("--sconce", type=Path, help="default: build it")
    add("--mixes", nargs="+", default=MIXES[3:])
    add(
        "--sizes",
        nargs="*",
        default=["Q3_K_M", "Q4_K_M", "Q5_K_M"],
        help="mixes to compare --size with",
    )
    add(
        "--chunks",
        type=int,
        default=8,
        help="of 512 tokens, to calibrate on and to score",
    )
    add("-t", type=int, default=2, help="threads")
    add("-r", type=int, default=3, help="timings, of which the median counts")
    arguments = parser.parse_args()
    arguments.sconce = arguments.sconce or provision.sconce()

    for name in arguments.models:
        with tempfile.TemporaryDirectory() as scratch:
            subject = Subject(arguments, Path(scratch))
            subject.prepare(name)
            source = weight_error.sample(subject / "model.gguf")
            print(
                f"\n{name}. Speed, error and KL ratio are to llama-quantize's; --size is its KL to the mix's.\n"
            )
            print(
                "| Mix | Imatrix | Speed | Worst type's error | KL | KL ratio | --size |\n"
                + "| --- " * 7
                + "|"
            )
            for mix in arguments.mixes:
                for options in ([], ["--imatrix", str(subject / "imatrix")]):
                    if options or mix not in NEED_IMPORTANCE:
                        print(
                            "|",
                            " | ".join(subject.row(mix, options, source)),
                            "|",
                            flush=True,
                        )


if __name__ == "__main__":
    main()
