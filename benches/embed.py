"""Embeds texts of mixed length on the CPU with Sconce, llama.cpp and ONNX Runtime, by turns.

Each peer tries its settings once, and runs the rounds with its best. Times cover
tokenizing and computing, and not loading. Needs Linux or macOS.
"""

import argparse
import math
import os
import random
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

from peers import Report, read_json
from provision import ROOT, run

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
# The longest stays within the model's 256 tokens.
FEWEST_WORDS = 4
MOST_WORDS = 170
LEAST_COSINE = 0.9999

Command = list[object]


def write_texts(path: Path, count: int) -> Path:
    """Runs of English words, with lengths that are uniform in their logarithm."""
    words = (ROOT / "LICENSE-APACHE").read_text(encoding="utf-8").split()
    chance = random.Random(0)
    lines = []
    for _ in range(count):
        length = round(FEWEST_WORDS * (MOST_WORDS / FEWEST_WORDS) ** chance.random())
        start = chance.randrange(len(words) - length)
        lines.append(" ".join(words[start : start + length]) + "\n")
    path.write_text("".join(lines), encoding="utf-8")
    return path


def peak_mib(command: Command) -> float:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed, for the reason above")
    return usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def measure(command: Command) -> Report:
    # The peers import numpy, whose idle threads would take time from theirs.
    return dict(read_json(*command, OPENBLAS_NUM_THREADS="1"))


def fastest(name: str, common: Command, settings: list[Command]) -> Command:
    seconds = []
    for setting in settings:
        seconds.append(measure(common + setting)["seconds"])
        print(name, *setting, f"{seconds[-1]:.2f} s", file=sys.stderr)
    return common + settings[seconds.index(min(seconds))]


def least_cosine(ours: Report, theirs: Report) -> float:
    def cosine(first: list[float], second: list[float]) -> float:
        dot = sum(a * b for a, b in zip(first, second, strict=True))
        return dot / math.hypot(*first) / math.hypot(*second)

    pairs = zip(ours["data"], theirs["embeddings"], strict=True)
    return min(cosine(entry["embedding"], other) for entry, other in pairs)


def peer_commands(arguments: argparse.Namespace, texts: Path) -> dict[str, Command]:
    script = Path(__file__).with_name("embed_peer.py")
    common: Command = [arguments.python, script, "-f", texts, "-t", arguments.t]
    files = [texts.with_name(f"{kind}.gguf") for kind in ("F32", "F16")]
    for file in files:
        run(arguments.sconce, "quantize", MODEL, file, file.stem)
    llama: list[Command] = [
        ["--gguf", file, "--batch", batch, "--flash", flash]
        for file, batch, flash in product(files, (256, 512), (0, 1))
    ]
    onnx: list[Command] = [
        ["--onnx", ONNX_MODEL, "--batch", batch] for batch in (1, 4, 8, 16, 32)
    ]
    return {
        "llama.cpp": fastest("llama.cpp", common, llama),
        "ONNX Runtime": fastest("ONNX Runtime", common, onnx),
    }


def compare(arguments: argparse.Namespace, folder: Path) -> None:
    sconce: Command = [arguments.sconce, "embed", "-m", MODEL, "--json"]
    sconce += ["--device", "cpu", "-t", arguments.t]
    # First, as a child's peak starts from this process's own.
    for count in (arguments.texts, 10 * arguments.texts):
        file = write_texts(folder / f"{count}.txt", count)
        print(
            f"Sconce's peak for {count} texts: {peak_mib([*sconce, '-f', file]):.0f} MiB"
        )

    texts = folder / f"{arguments.texts}.txt"
    commands = {"Sconce": [*sconce, "-f", texts]} | peer_commands(arguments, texts)
    runs: dict[str, list[Report]] = {name: [] for name in commands}
    for _ in range(arguments.rounds):
        for name, command in commands.items():
            runs[name].append(measure(command))

    ours = runs["Sconce"]
    print(
        "\n| Program | Texts a second | Range | Sconce's ratio | Least cosine | Settings |"
    )
    print("| --- | --- | --- | --- | --- | --- |")
    for name, reports in runs.items():
        rates = [arguments.texts / report["seconds"] for report in reports]
        ratio = median(arguments.texts / it["seconds"] for it in ours) / median(rates)
        cosine = 1 if reports is ours else least_cosine(ours[0], reports[0])
        settings = reports[0].get("settings") or reports[0]["device"]
        spread = f"{min(rates):.0f} to {max(rates):.0f}"
        print(
            f"| {name} | {median(rates):.0f} | {spread} | {ratio:.2f} | {cosine:.6f} | {settings} |"
        )
        if cosine < LEAST_COSINE:
            sys.exit(f"{name} gives other embeddings, so its speed says nothing")
    print(f"\n{runs['llama.cpp'][0]['tokens']} tokens; median of {arguments.rounds}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sconce", type=Path, default=ROOT / "target/release/sconce")
    parser.add_argument(
        "--python",
        type=Path,
        required=True,
        help="with a native llama-cpp-python, onnxruntime, tokenizers<1 and huggingface_hub",
    )
    parser.add_argument("-t", type=int, default=2, help="threads")
    parser.add_argument("--texts", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(arguments, Path(folder))


if __name__ == "__main__":
    main()
