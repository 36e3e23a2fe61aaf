"""Checks Sconce on SmolLM2 as GGUF against transformers, and quantized against llama.cpp.

At F16, Sconce must give transformers' greedy tokens and log-probabilities. Quantized, its
mean divergence from transformers may exceed llama.cpp's on the same file by three standard
errors of llama.cpp's mean. Sconce's own scatter has no say in that limit.

Needs what to_gguf.py needs. Exits with 1 if a check fails.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import llama_programs
import to_gguf
from answers import Case, Ranking, best, divergence, largest_error
from smollm2 import ANSWERS, HUB_NAME, MIXES

TOLERANCE = 0.05
STANDARD_ERRORS = 3
RANKED = 100
# Tokens decoded after a run has left transformers' continuation are wasted.
LONGEST_RUN = 8
RUNS = {"cpu": "on the CPU", "gpu": "on the GPU", "quant": "with --quant"}


@dataclass(frozen=True)
class Sconce:
    binary: Path
    model: Path
    device: str
    options: tuple[str, ...] = ()

    def greedy(self, prompt: list[str], length: int) -> Case:
        command = [str(self.binary), "run", "-m", str(self.model), *self.options]
        command += ["--device", self.device, "--temp", "0", "--ignore-eos", "--json"]
        command += ["-n", str(length), "--logprobs", str(RANKED), *prompt]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
        printed = json.loads(done.stdout)
        rankings = [
            {entry["id"]: entry["logprob"] for entry in entries}
            for entries in printed["logprobs"]
        ]
        case = Case(printed["prompt_tokens"], rankings)
        assert case.tokens == printed["tokens"] and len(rankings) == length, printed
        return case

    def follow(self, case: Case, longest_run: int = LONGEST_RUN) -> list[Ranking]:
        """Ranks each position of the case, starting again wherever Sconce leaves it."""
        rankings: list[Ranking] = []
        while wanted := case.tokens[len(rankings) :][:longest_run]:
            prompt = ["--tokens", ",".join(map(str, case.prefix(len(rankings))))]
            run = self.greedy(prompt, len(wanted))
            for ranking, token in zip(run.rankings, wanted, strict=True):
                rankings.append(ranking)
                if best(ranking) != token:
                    break
        return rankings


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def verdict(passed: bool) -> str:
    return "ok" if passed else "FAILED"


def check_f16(sconce: Sconce, question: str, chat: Case, openings: list[Case]) -> bool:
    reply = sconce.greedy(["-p", question], len(chat.tokens))
    expected = list(chat.rankings)
    actual = list(reply.rankings)
    for case in openings:
        expected += case.rankings
        actual += sconce.follow(case, len(case.tokens))
    same = sum(best(a) == best(b) for a, b in zip(expected, actual, strict=True))
    error = largest_error(expected, actual)
    same_prompt = reply.prompt == chat.prompt
    passed = same_prompt and same == len(expected) and error <= TOLERANCE
    agreement = f"{same} of {len(expected)}"
    print_row(sconce.device, same_prompt, agreement, f"{error:.4f}", verdict(passed))
    return passed


def llama_cpp_divergences(
    programs: Path, model: Path, cases: list[Case]
) -> list[float]:
    with llama_programs.predictor(programs, model, RANKED) as predict:
        return [
            divergence(expected, predict(case.prefix(position)))
            for case in cases
            for position, expected in enumerate(case.rankings)
        ]


def check_quantized(
    mix: str, sconce: Sconce, cases: list[Case], peer: list[float]
) -> bool:
    """`cases` are the first of those that `peer` was measured on."""
    divergences = [
        divergence(*pair)
        for case in cases
        for pair in zip(case.rankings, sconce.follow(case), strict=True)
    ]
    count = len(divergences)
    ours = statistics.fmean(divergences)
    theirs = statistics.fmean(peer[:count])
    limit = theirs + STANDARD_ERRORS * statistics.stdev(peer[:count]) / count**0.5
    run = " ".join([sconce.device, *sconce.options[:1]])
    means = (f"{mean:.5f}" for mean in (ours, theirs))
    ratios = (f"{mean / theirs:.2f}" for mean in (ours, limit))
    print_row(mix, run, count, *means, *ratios, verdict(ours <= limit))
    return bool(ours <= limit)


def run_checks(arguments: argparse.Namespace, scratch: Path) -> Iterator[bool]:
    answers = json.loads(ANSWERS.read_bytes())
    chat = Case.from_json(answers["chat"])
    openings = [Case.from_json(case) for case in answers["openings"]]
    cases = {run: openings[: getattr(arguments, f"{run}_prompts")] for run in RUNS}
    measured = max(cases.values(), key=len)
    folder = to_gguf.find_folder(HUB_NAME)
    f16 = scratch / "F16.gguf"
    to_gguf.convert(folder, f16)

    if "F16" in arguments.mixes:
        print_header("F16 on", "Same prompt", "Same greedy tokens", "Largest error", "")
        for device in arguments.devices:
            sconce = Sconce(arguments.sconce, f16, device)
            yield check_f16(sconce, answers["question"], chat, cases[device])

    columns = "Positions", "Sconce's KL", "llama.cpp's KL", "Ratio", "Limit"
    print_header("Mix", "Run", *columns, "")
    for mix in (mix for mix in arguments.mixes if mix != "F16"):
        file = llama_programs.quantize(arguments.llama_bin, f16, mix)
        peer = llama_cpp_divergences(arguments.llama_bin, file, measured)
        for device in arguments.devices:
            sconce = Sconce(arguments.sconce, file, device)
            yield check_quantized(mix, sconce, cases[device], peer)
        if "cpu" in arguments.devices:
            sconce = Sconce(arguments.sconce, folder, "cpu", ("--quant", mix))
            yield check_quantized(mix, sconce, cases["quant"], peer)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    devices = ["cpu", "gpu"]
    mixes = ["F16", *MIXES]
    parser.add_argument("sconce", type=Path, help="the binary")
    parser.add_argument(
        "llama_bin", type=Path, help="the folder of llama.cpp's programs"
    )
    parser.add_argument("--devices", nargs="+", choices=devices, default=devices)
    parser.add_argument("--mixes", nargs="+", choices=mixes, default=mixes)
    for run, manner in RUNS.items():
        advice = f"to save time, run only the first N prompts {manner}"
        parser.add_argument(f"--{run}-prompts", type=int, metavar="N", help=advice)
    return parser.parse_args()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        results = list(run_checks(parse_arguments(), Path(directory)))
    sys.exit(0 if all(results) else 1)
