"""Sconce's and llama.cpp's commands for quantizing, behind one interface."""

import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

MIXES = ["F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q5_K_S", "Q5_1", "Q5_0"]
MIXES += ["Q4_K_M", "Q4_K_S", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS", "MXFP4_MOE"]
MIXES += ["Q3_K_L", "Q3_K_M", "Q3_K_S", "IQ3_M", "IQ3_S", "IQ3_XS", "IQ3_XXS", "Q2_K"]
# llama-quantize refuses these without an importance matrix.
NEED_IMPORTANCE = ["IQ3_XS", "IQ3_XXS"]


def run(*command: object) -> str:
    """Gives all that it printed, results first."""
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, errors="replace", check=False)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)}:\n{done.stderr[-3000:]}")
    return done.stdout + done.stderr


def write_text(path: Path, part: int, letters: int) -> Path:
    """From Python's manual, which comes with it. Parts do not overlap."""
    manual = re.sub(r"([ \n=*-])\1+", r"\1", "\n".join(topics.values()))
    pieces = [manual[at : at + 2000] for at in range(2000 * part, len(manual), 16_000)]
    path.write_text("\n".join(pieces)[:letters], encoding="utf-8")
    return path


def write_chunk(path: Path, tokens: list[int], vocabulary: int) -> Path:
    """A file of predictions that are all zeros. It is how both programs take token ids."""
    head = np.array([len(tokens), vocabulary, 1, *tokens], np.uint32)
    rows = len(tokens) - 1 - len(tokens) // 2
    row_bytes = 8 + 2 * (vocabulary + vocabulary % 2)
    path.write_bytes(b"_logits_" + head.tobytes() + bytes(rows * row_bytes))
    return path


@dataclass(frozen=True)
class Score:
    perplexity: float
    divergence: float


@dataclass(frozen=True)
class Sconce:
    binary: Path

    def json(self, *command: object) -> dict[str, object]:
        return dict(json.loads(run(self.binary, *command, "--json").splitlines()[0]))

    def quantize(self, *arguments: object) -> str:
        return run(self.binary, "quantize", *arguments)

    def score(self, model: Path, base: Path) -> Score:
        against = ["--kl-divergence", "--kl-divergence-base", base]
        found = self.json("perplexity", "-m", model, "--device", "cpu", *against)
        return Score(
            *(float(str(found[key])) for key in ("perplexity", "kl_divergence"))
        )

    def types(self, *arguments: object) -> dict[str, str]:
        printed = self.quantize("--dry-run", "-v", *arguments)
        return dict(re.findall(r"^(\S+) +\[.*-> (\S+)", printed, re.MULTILINE))


@dataclass(frozen=True)
class Llama:
    programs: Path

    def run(self, program: str, *arguments: object) -> str:
        return run(self.programs / f"llama-{program}", "--device", "none", *arguments)

    def read(self, pattern: str, program: object, *arguments: object) -> Any:
        """The last match in a program's log. It often exits before the end of that is written."""
        for _ in range(20):
            printed = self.run(str(program), *arguments)
            if found := re.findall(pattern, printed):
                return found[-1]
        raise RuntimeError(printed[-3000:])

    def quantize(self, *arguments: object) -> str:
        return run(self.programs / "llama-quantize", *arguments)

    def score(self, model: Path, base: Path) -> Score:
        length = int(np.fromfile(base, np.uint32, 1, offset=8)[0])
        options = ["-c", length, "-b", length, "--no-warmup", "-fit", "off"]
        against = ["--kl-divergence", "--kl-divergence-base", base]
        # The last chunk's line: its number, then the perplexity, its log ratio and the divergence.
        command = ["perplexity", "-m", model, *options, *against]
        figures = self.read(r"(\S+) +±.*±.*? (\S+) +±.*±.*±.*\n", *command)
        return Score(float(figures[0]), float(figures[1]))

    def types(self, *arguments: object) -> dict[str, str]:
        lines = re.findall(
            r"\d\] +(\S+) +- \[.*type = +(\w+),(.*)",
            self.quantize("--dry-run", *arguments),
        )
        return {
            name: (re.findall(r"\((\w+)\)", rest) or [kept])[0].upper()
            for name, kept, rest in lines
        }
