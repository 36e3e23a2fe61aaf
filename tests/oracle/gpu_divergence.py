"""Checks a real GPU's default kernels on SmolLM2, on whichever adapter there is.

Quantized, Sconce's mean KL divergence from transformers may be 1.1 times llama.cpp's on
the same file and at the same positions. Unquantized, the matrix kernels must give
transformers' greedy tokens.

Needs what to_gguf.py needs. Exits with 1 if a check fails.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import llama_programs
import numpy as np
import to_gguf
from answers import Case, divergence, largest_error
from quantizers import Llama
from smollm2 import ANSWERS, CHUNK_TOKENS, CHUNKS, HUB_NAME, MIXES, SCORED_TEXT
from smollm2_gguf import RANKED, TOLERANCE, print_header, print_row, verdict

LIMIT = 1.1
# For each value of SCONCE_KERNELS and each path, a kernel that the log must show.
KERNELS = {
    "matrix": {"prompt": "mat_cooperative", "decode": "mat_vec_staged"},
    "integer": {"prompt": "mat_tiled .*INTEGER", "decode": "mat_vec_staged"},
}
PATHS = ["prompt", "decode"]
# From 32 tokens on, llama.cpp hands products to BLAS in f32, and its own kernels go unused.
PEER_BATCH = 16


def run_sconce(
    arguments: argparse.Namespace, kernels: str, path: str, *command: object
) -> Any:
    """Stops if other kernels ran than those under test, as they would pass in their place."""
    words = [arguments.sconce, "-vv", *command, "--device", arguments.device, "--json"]
    done = subprocess.run(
        list(map(str, words)),
        env=os.environ | {"SCONCE_KERNELS": kernels, "NO_COLOR": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode or "failed its self-test" in done.stderr:
        sys.exit(f"sconce {command[0]} failed:\n{done.stderr[-3000:]}")
    wanted = KERNELS[kernels][path]
    if arguments.device != "cpu" and not re.search(f"compiled {wanted}", done.stderr):
        sys.exit(f"SCONCE_KERNELS={kernels} did not lead to the kernel `{wanted}`")
    return json.loads(done.stdout)


def take_divergences(record: Path, expected: Case) -> list[float]:
    """Reads and removes what either program's `perplexity` has saved."""
    length, vocabulary, chunks = map(int, np.fromfile(record, "u4", 3, offset=8))
    tokens = np.fromfile(record, "u4", length * chunks, offset=20)
    assert tokens.tolist() == expected.prompt, "the text was cut into other tokens"
    padded = vocabulary + vocabulary % 2
    row = np.dtype([("step", "f4"), ("floor", "f4"), ("steps", "u2", padded)])
    rows = np.fromfile(record, row, offset=20 + tokens.nbytes)
    record.unlink()
    return [
        divergence(ranking, {t: float(floor + step * steps[t]) for t in ranking})
        for ranking, (step, floor, steps) in zip(expected.rankings, rows, strict=True)
    ]


def paired_ratio(ours: list[float], theirs: list[float]) -> tuple[float, float]:
    """The ratio of the means, and its standard error. What both get wrong alike cancels out of that."""
    ratio = fmean(ours) / fmean(theirs)
    differences = [own - ratio * other for own, other in zip(ours, theirs, strict=True)]
    return ratio, stdev(differences) / len(ours) ** 0.5 / fmean(theirs)


def check_greedy(arguments: argparse.Namespace) -> bool:
    answers = json.loads(ANSWERS.read_bytes())
    chat = Case.from_json(answers["chat"])
    command = ["run", "-m", HUB_NAME, "-p", answers["question"], "--temp", 0]
    command += ["--ignore-eos", "-n", len(chat.tokens), "--logprobs", RANKED]
    reply = run_sconce(arguments, "matrix", "prompt", *command)
    rankings = [{it["id"]: it["logprob"] for it in row} for row in reply["logprobs"]]
    same = (reply["prompt_tokens"], reply["tokens"]) == (chat.prompt, chat.tokens)
    error = largest_error(chat.rankings, rankings)
    passed = same and error <= TOLERANCE
    print_header("Unquantized on", "Same greedy tokens", "Largest error", "")
    print_row(reply["device"], same, f"{error:.4f}", verdict(passed))
    return passed


def check_mixes(arguments: argparse.Namespace, scratch: Path) -> Iterator[bool]:
    stored = json.loads(SCORED_TEXT.read_bytes())
    expected = Case.from_json(stored)
    text = scratch / "text"
    record = scratch / "record"
    f16 = scratch / "F16.gguf"
    text.write_text(stored["text"], encoding="utf-8")
    to_gguf.convert(to_gguf.find_folder(HUB_NAME), f16)
    columns = "Positions", "Sconce's KL", "llama.cpp's KL", f"Ratio, at most {LIMIT}"
    print_header("Mix", "Kernels", "Tokens a step", *columns, "Seconds", "")
    for mix in arguments.mixes:
        file = llama_programs.quantize(arguments.llama_bin, f16, mix)
        scoring = ["-m", file, "-f", text, "-c", CHUNK_TOKENS, "--chunks", CHUNKS]
        scoring += ["--kl-divergence-base", record]
        batches = ["-b", CHUNK_TOKENS, "-ub", PEER_BATCH]
        Llama(arguments.llama_bin).run("perplexity", *scoring, *batches, "--no-escape")
        theirs = take_divergences(record, expected)
        for path in arguments.paths:
            batch = CHUNK_TOKENS if path == "prompt" else arguments.decode_batch
            command = ["perplexity", *scoring, "-ub", batch]
            for kernels in arguments.kernels:
                started = time.monotonic()
                run_sconce(arguments, kernels, path, *command)
                seconds = round(time.monotonic() - started)
                ours = take_divergences(record, expected)
                ratio, error = paired_ratio(ours, theirs)
                means = [f"{fmean(side):.5f}" for side in (ours, theirs)]
                figures = [len(ours), *means, f"{ratio:.3f} ± {error:.3f}", seconds]
                print_row(mix, kernels, batch, *figures, verdict(ratio <= LIMIT))
                yield ratio <= LIMIT


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sconce", type=Path, help="the binary")
    add("llama_bin", type=Path, help="the folder of llama.cpp's programs")
    add("--device", default="gpu", help="also gpu:N, or cpu to compare with")
    advice = "(Q8_0, whose weights hide least of the kernels' own error)"
    add("--mixes", nargs="*", choices=MIXES, default=["Q8_0"], help=advice)
    add("--kernels", nargs="+", choices=KERNELS, default=list(KERNELS))
    add("--paths", nargs="+", choices=PATHS, default=PATHS)
    advice = "tokens in a step of the decode kernels (4, which is quicker than 1)"
    add("--decode-batch", type=int, choices=range(1, 9), default=4, help=advice)
    add("--no-greedy", action="store_true", help="leave out the unquantized model")
    arguments = parser.parse_args()
    if arguments.no_greedy and not arguments.mixes:
        parser.error("nothing is left to check")
    return arguments


if __name__ == "__main__":
    chosen = parse_arguments()
    results = [] if chosen.no_greedy else [check_greedy(chosen)]
    if chosen.mixes:
        with tempfile.TemporaryDirectory() as directory:
            results += check_mixes(chosen, Path(directory))
    sys.exit(0 if all(results) else 1)
