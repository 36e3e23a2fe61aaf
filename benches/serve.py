#!/usr/bin/env python3
"""Measures batching and prefix reuse over HTTP, in Sconce and llama-server alternately.

Each figure is the median of the rounds. Throughput is all generated tokens over the time
from the first request to the last reply, so it includes the short prompts.
"""

import argparse
import json
import os
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import provision
from compare import positive, print_row
from servers import Server, events, running

SHORT_PROMPT = 16


def prompt(length: int) -> list[int]:
    """New each time, so that no cache has seen it."""
    return random.choices(range(1000, 20000), k=length)


def throughput(server: Server, requests: int, tokens: int) -> float:
    def generate(ids: list[int]) -> None:
        body = {"prompt": ids, "n_predict": tokens, "ignore_eos": True}
        made = json.loads(server.read("/completion", body))["tokens_predicted"]
        if made != tokens:
            raise RuntimeError(f"a reply has {made} tokens, not {tokens}")

    prompts = [prompt(SHORT_PROMPT) for _ in range(requests)]
    started = time.perf_counter()
    with ThreadPoolExecutor(requests) as pool:
        list(pool.map(generate, prompts))
    return requests * tokens / (time.perf_counter() - started)


def first_token_ms(server: Server, ids: list[int]) -> float:
    body = {"prompt": ids, "n_predict": 1, "ignore_eos": True, "stream": True}
    started = time.perf_counter()
    with server.send("/completion", body) as connection:
        stream = events(connection.getresponse())
        first: dict[str, object] = next(stream, {})
        elapsed = time.perf_counter() - started
        if first.get("tokens_evaluated") != len(ids):
            raise RuntimeError(f"the server did not take the prompt: {first}")
        list(stream)
    return elapsed * 1000


def measure(command: list[object], arguments: argparse.Namespace) -> dict[str, float]:
    many = arguments.parallel
    tokens = arguments.n
    context = max(arguments.prefix, many * (SHORT_PROMPT + tokens)) + 1024
    options = ["-m", arguments.file, "-t", arguments.t, "-np", many, "-c", context]
    with running(*command, *options) as server:
        throughput(server, many, 4)
        alone = throughput(server, 1, tokens)
        together = throughput(server, many, tokens)
        prefix = prompt(arguments.prefix)
        cold = first_token_ms(server, prefix + prompt(SHORT_PROMPT))
        warm = first_token_ms(server, prefix + prompt(SHORT_PROMPT))
    return {
        "1 request, tok/s": alone,
        f"{many} requests, tok/s": together,
        "Gain from batching": together / alone,
        "First token of a new prefix, ms": cold,
        "Of a repeated one, ms": warm,
        "Gain from reuse": cold / warm,
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="default: SmolLM2 at Q8_0")
    add("--sconce", type=Path, help="a release binary")
    add("--llama-server", type=Path, help="the peer, built for this CPU")
    add("--parallel", type=positive, default=8, help="requests at once (%(default)s)")
    add("--prefix", type=positive, default=2000, help="its tokens (%(default)s)")
    add("-n", type=positive, default=128, help="tokens in a reply (%(default)s)")
    add("-t", type=positive, default=os.cpu_count(), help="threads (%(default)s)")
    add("--rounds", type=positive, default=5, help="(%(default)s)")
    add("--deterministic", action="store_true", help="also measure what that costs")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    arguments.file = arguments.file or provision.smollm2("Q8_0", None, None)
    ours = [arguments.sconce or provision.sconce(), "serve", "--device", "cpu"]
    commands: dict[str, list[object]] = {"Sconce": [*ours]}
    if arguments.deterministic:
        commands["--deterministic"] = [*ours, "--deterministic"]
    if arguments.llama_server:
        # Whether flash attention is faster differs by machine.
        peer = [arguments.llama_server, "--device", "none", "--kv-unified"]
        for flash in ("on", "off"):
            commands[f"llama-server -fa {flash}"] = [*peer, "-fa", flash]

    rounds: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for number in range(arguments.rounds):
        for name, command in commands.items():
            print(f"{name}: round {number + 1}", file=sys.stderr)
            rounds[name].append(measure(command, arguments))

    others = list(commands)[1:]
    columns = ["", "Sconce", *(cell for name in others for cell in (name, "Ratio"))]
    print_row(columns)
    print_row(["---"] * len(columns))
    for figure in rounds["Sconce"][0]:
        first, *rest = (
            statistics.median(run[figure] for run in runs) for runs in rounds.values()
        )
        pairs = ((f"{other:.1f}", f"{first / other:.2f}") for other in rest)
        print_row([figure, f"{first:.1f}", *(cell for pair in pairs for cell in pair)])
    sizes = f"-n {arguments.n} -t {arguments.t} --prefix {arguments.prefix}"
    print(f"\n{arguments.file.name}, `{sizes}`, median of {arguments.rounds}.")


if __name__ == "__main__":
    main()
