"""Checks `sconce quantize`, `imatrix` and `perplexity` against llama.cpp's programs.

Usage: python tests/oracle/quantizing.py SCONCE LLAMA_CPP_BIN [CHECK ...]
Needs what to_gguf.py needs. Exits with 1 if a check fails.
"""

import json
import math
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import to_gguf
import weight_error
from answers import MODELS, Case
from checkpoint import read_config
from quantizers import (
    MIXES,
    NEED_IMPORTANCE,
    Llama,
    Sconce,
    run,
    write_chunk,
    write_text,
)
from random_model import Shape
from smollm2 import HUB_NAME
from widened import widen

WORST_ERROR_RATIO = 1.02
# llama.cpp lacks two windows, rounds gpt-oss's YaRN ramp, and picks LongRoPE's factors by its context. For these, the
# right answer is what it makes of the file that the gguf package wrote.
UNLIKE_TRANSFORMERS = ["mistral", "phi3", "gpt_oss", "phi4"]
# The packaged llama.cpp is older than these families.
NEWER_THAN_LLAMA_CPP = ["lfm3", "qwen4", "qwen4_exp"]

# Each check gives what it compared, and whether that was right.
Findings = Iterator[tuple[str, bool]]


@dataclass(frozen=True)
class Desk:
    sconce: Sconce
    llama: Llama
    folder: Path

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def letters(self) -> Path:
        """A text in the vocabulary of the random models."""
        codes = np.random.default_rng(0).integers(ord("a"), ord("z"), 256, np.uint8)
        codes.tofile(self / "letters.txt")
        return self / "letters.txt"


def near(what: str, found: float, expected: float, share: float) -> tuple[str, bool]:
    return f"{what}: {found:.5g}, expected {expected:.5g}", abs(
        found / expected - 1
    ) <= share


def families(desk: Desk) -> Findings:
    """llama.cpp gives transformers' answers from every folder that Sconce converts."""
    for model in sorted(path.parent for path in MODELS.glob("*/folder")):
        if model.name in NEWER_THAN_LLAMA_CPP:
            print(f"skipped: {model.name}, which this llama.cpp lacks")
            continue
        case = Case.from_json(
            json.loads((model / "answers.json").read_bytes())["cases"][1]
        )
        tokens = case.prompt + case.tokens
        out = desk / "out.gguf"
        vocabulary = read_config(model / "folder")["vocab_size"]
        chunk = write_chunk(desk / "chunk", tokens, vocabulary)
        scored = case.rankings[len(tokens) // 2 + 1 - len(case.prompt) :]
        expected = math.exp(
            -statistics.mean(max(ranking.values()) for ranking in scored)
        )
        if model.name in UNLIKE_TRANSFORMERS:
            expected = desk.llama.score(model / "model.gguf", chunk).perplexity
        # With MXFP4 experts, llama.cpp rounds their inputs to 8 bits.
        share = 0.03 if "mxfp4" in model.name else 0.005
        desk.sconce.quantize(model / "folder", out, "F32")
        yield near(model.name, desk.llama.score(out, chunk).perplexity, expected, share)
        # llama-quantize gives up on widths that are no multiple of 32.
        odd = desk.sconce.types(out, "Q8_0", "--allow-requantize").items()
        pins = [
            word
            for name, kind in odd
            if kind == "F16"
            for word in ("--tensor-type", f"^{name}=f16")
        ]
        desk.llama.quantize(
            *pins, "--allow-requantize", out, desk / "theirs.gguf", "Q8_0"
        )
        desk.sconce.quantize(model / "folder", out, "Q8_0", "--allow-requantize")
        ours, theirs = (
            desk.llama.score(file, chunk).perplexity
            for file in (out, desk / "theirs.gguf")
        )
        yield near(f"{model.name} in Q8_0", ours, theirs, 0.001)


def tokenizers(desk: Desk) -> Findings:
    """llama.cpp splits text as transformers does with every tokenizer that Sconce converts."""
    for name in ["llama2", "llama3", "qwen2", "smollm", "gemma3", "gemma4"]:
        source = MODELS.parent / "text" / name
        model = widen(
            MODELS / ("gemma4" if name == "gemma4" else "yarn") / "folder",
            desk / name,
            {61: 700},
        )
        for file in source.glob("token*.json"):
            (model / file.name).write_bytes(file.read_bytes())
        desk.sconce.quantize(model, desk / "out.gguf", "F16")
        cases = json.loads(source.with_suffix(".json").read_bytes())["texts"]
        (desk / "text").write_bytes("".join(case["text"] for case in cases).encode())
        ours, theirs = (
            run(
                desk.llama.programs / "llama-tokenize",
                "-m",
                file,
                "-f",
                desk / "text",
                "--ids",
                "--log-disable",
                "--no-escape",
            ).splitlines()[0]
            for file in (desk / "out.gguf", source.with_suffix(".gguf"))
        )
        yield f"{name}: {len(json.loads(ours))} tokens", ours == theirs


def mixes(desk: Desk) -> Findings:
    """Every name gives every tensor the type that llama-quantize gives it."""
    shapes = [
        Shape(17, 4, tied=True),
        Shape(80, 1),
        Shape(9, 1, experts=8),
        Shape(9, 2, experts=4),
    ]
    for shape in shapes:
        model = shape.write(desk / "model.gguf")
        imatrix = desk / "imatrix.gguf"
        desk.sconce.json(
            "imatrix",
            "-m",
            model,
            "-f",
            desk.letters(),
            "-o",
            imatrix,
            "-c",
            32,
            "--chunks",
            1,
        )
        wrong = []
        for mix in MIXES:
            for options in ([], ["--imatrix", str(imatrix)]):
                ours, theirs = (
                    tool.types(*options, model, mix)
                    for tool in (desk.sconce, desk.llama)
                )
                if ours != theirs or len(ours) != len(shape.tensors()):
                    wrong.append(
                        (
                            mix,
                            *options[:1],
                            min(ours.items() ^ theirs.items(), default=None),
                        )
                    )
        yield f"{shape}: wrong are {wrong}", not wrong


def importance(desk: Desk) -> Findings:
    """Both programs collect one matrix, expert by expert, and each reads the other's files."""
    model = Shape(2, 2, experts=4).write(desk / "model.gguf")
    collect = ["-m", model, "-f", desk.letters(), "-c", 64, "--process-output", "-o"]
    files = [desk / "ours.gguf", desk / "theirs.gguf", desk / "theirs.dat"]
    desk.sconce.json("imatrix", *collect, files[0])
    desk.llama.run("imatrix", *collect, files[1])
    desk.llama.run("imatrix", *collect, files[2], "--output-format", "dat")
    ours, theirs = (
        {tensor.name: tensor.data.ravel() for tensor in gguf.GGUFReader(file).tensors}
        for file in files[:2]
    )
    yield f"{len(ours)} tensors", ours.keys() == theirs.keys()
    # A near tie in a router may send a token elsewhere.
    worst = max(
        float(np.abs(ours[name] - values).sum() / values.sum())
        for name, values in theirs.items()
    )
    yield f"the worst tensor differs by {worst:.2%}", worst < 0.02

    source = weight_error.sample(model)
    costs = weight_error.importances(files[1])
    for tool in (desk.sconce, desk.llama):
        errors = []
        for options in ([], *(["--imatrix", str(file)] for file in files)):
            tool.quantize(*options, model, desk / "out.gguf", "Q4_0")
            errors.append(
                weight_error.squares_by_type(
                    source, weight_error.sample(desk / "out.gguf"), costs
                )["Q4_0"].weighted
            )
        yield f"{type(tool).__name__} gains from it", errors[1] < 0.95 * errors[0]
        yield near("with llama.cpp's file", errors[2], errors[1], 0.002)
        yield near("with its older layout", errors[3], errors[1], 0.002)


def perplexity(desk: Desk) -> Findings:
    """Both programs give SmolLM2 one perplexity, and each reads the other's predictions."""
    model = desk / "smollm2.gguf"
    coarse = desk / "coarse.gguf"
    for mix, out in (("F16", model), ("Q4_1", coarse)):
        printed = desk.sconce.quantize(to_gguf.find_folder(HUB_NAME), out, mix)
        yield (
            f"{mix}: {len(printed.splitlines())} lines",
            len(printed.splitlines()) <= 25,
        )
    # In F16 neither program rounds activations, so the two can be held to a narrow limit.
    desk.sconce.quantize(coarse, desk / "restored.gguf", "F16", "--allow-requantize")
    record = [
        "-m",
        model,
        "-f",
        write_text(desk / "text", 0, 2000),
        "-c",
        64,
        "--chunks",
        2,
        "--kl-divergence-base",
    ]
    ours = desk.sconce.json("perplexity", *record, desk / "ours")["perplexity"]
    theirs = desk.llama.read(r"PPL = (\S+) ", "perplexity", *record, desk / "theirs")
    yield near("perplexity", float(str(ours)), float(theirs), 0.002)
    by_sconce = desk.sconce.score(desk / "restored.gguf", desk / "theirs")
    by_llama = desk.llama.score(desk / "restored.gguf", desk / "ours")
    yield near("divergence", by_sconce.divergence, by_llama.divergence, 0.01)


def errors(desk: Desk) -> Findings:
    """On SmolLM2's weights, no type loses more than llama-quantize's, and llama.cpp runs each."""
    model = desk / "wide.gguf"
    imatrix = desk / "wide-imatrix.gguf"
    out = desk / "out.gguf"
    folder = widen(
        to_gguf.find_folder(HUB_NAME), desk / "wide", layers=[1, 11], tokens=2048
    )
    desk.sconce.quantize(folder, model, "F16")
    desk.sconce.json(
        "imatrix", "-m", model, "-f", write_text(desk / "text", 0, 8000), "-o", imatrix
    )
    source = weight_error.sample(model)
    costs = weight_error.importances(imatrix)
    chunk = write_chunk(desk / "chunk", list(range(300, 364)), 2048)
    for mix in MIXES:
        for options in ([], ["--imatrix", str(imatrix)]):
            if mix in NEED_IMPORTANCE and not options:
                continue
            sums = []
            for tool in (desk.llama, desk.sconce):
                tool.quantize(*options, model, out, mix)
                sums.append(
                    weight_error.squares_by_type(
                        source, weight_error.sample(out), costs
                    )
                )
            ratios = weight_error.ratios(sums[1], sums[0], weighted=bool(options))
            shown = ", ".join(f"{kind} {ratio:.3f}" for kind, ratio in ratios.items())
            yield (
                f"{' '.join([mix, *options[:1]])}: {shown}",
                max(ratios.values(), default=0) <= WORST_ERROR_RATIO,
            )
        losses = (
            math.log(tool.score(out, chunk).perplexity)
            for tool in (desk.llama, desk.sconce)
        )
        yield near(f"{mix}, llama.cpp's loss", next(losses), next(losses), 0.02)


CHECKS: list[Callable[[Desk], Findings]] = [
    families,
    tokenizers,
    mixes,
    importance,
    perplexity,
    errors,
]


def main(sconce: str, programs: str, *chosen: str) -> int:
    failed = False
    for check in CHECKS:
        if chosen and check.__name__ not in chosen:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            desk = Desk(Sconce(Path(sconce)), Llama(Path(programs)), Path(scratch))
            for what, is_right in check(desk):
                print(
                    "ok    " if is_right else "FAILED",
                    f"{check.__name__}: {what}",
                    flush=True,
                )
                failed |= not is_right
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) >= 3 else __doc__)
