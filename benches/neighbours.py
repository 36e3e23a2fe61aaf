#!/usr/bin/env python3
"""Measures what one client's heavy requests do to another client's stream.

Each load gets a fresh server. A stream runs alone, and then again beside the load,
which is sent again whenever it is answered. The stream should keep half its speed, and
never pause for a second; the exit status is 1 if it does not.
"""

import argparse
import itertools
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from pathlib import Path
from threading import Event

import provision
from compare import positive, print_row
from servers import Server, events, running

CHAT = "/v1/chat/completions"
LEAST_RATIO = 0.5
LONGEST_PAUSE = 1.0
# Every stream has this length, so that attention costs the same alone and beside a load.
STREAM_TOKENS = 200
SENTENCE = "The lamp, a `sconce` (v1.2), is lit at 7:45 | see docs/a-b.md.\n"
MIB = 1 << 20


@dataclass(frozen=True)
class Load:
    path: str
    body: Callable[[], object]
    connections: int = 1


@dataclass(frozen=True)
class Result:
    alone: float
    ratio: float
    pause: float
    grown_mib: float
    reply_mib: float
    statuses: Counter[int]


def chat(text: str = "Tell a long story.", **fields: object) -> object:
    return {"messages": [{"role": "user", "content": text}], **fields}


def text(size: int) -> str:
    return SENTENCE * (size // len(SENTENCE))


def wide_schema() -> object:
    names = (f"field_{index * 7919:x}" for index in range(1000))
    return {
        "type": "object",
        "properties": {name: {"type": "string"} for name in names},
    }


def chained_schema() -> object:
    def link(index: int) -> dict[str, str]:
        return {"$ref": f"#/$defs/d{index}"}

    chain = {
        f"d{index}": {"type": "object", "properties": {"x": link(index + 1)}}
        for index in range(1000)
    }
    return {"$defs": {**chain, "d1000": {"type": "string"}}, **link(0)}


AMBIGUOUS = 'root ::= s "\\x01"\ns ::= s s | [a-z ]'
LOADS = {
    "pieces": Load(
        "/tokenize", lambda: {"content": text(15 * MIB), "with_pieces": True}
    ),
    "one-word": Load("/tokenize", lambda: {"content": "ab" * (7 * MIB)}),
    "detokenize": Load("/detokenize", lambda: {"tokens": list(range(9999)) * 250}),
    "tiny-values": Load(CHAT, lambda: chat(padding=[0] * (5 * MIB))),
    "oversize": Load(CHAT, lambda: chat(text(15 * MIB)), connections=8),
    "wide-schema": Load(
        CHAT, lambda: chat(json_schema=wide_schema(), n=32, max_tokens=1)
    ),
    "ref-chain": Load(CHAT, lambda: chat(json_schema=chained_schema(), max_tokens=4)),
    "ambiguous": Load(CHAT, lambda: chat(grammar=AMBIGUOUS, seed=1, max_tokens=200)),
    "embeddings": Load(
        "/v1/embeddings", lambda: {"input": [f"{n} {SENTENCE}" for n in range(2048)]}
    ),
    "choices": Load(CHAT, lambda: chat(n=128, max_tokens=200, ignore_eos=True)),
    "long-prompt": Load(
        CHAT, lambda: chat(text(7000), max_tokens=1, cache_prompt=False)
    ),
    "logprobs": Load(
        "/v1/completions",
        lambda: {"prompt": text(1000), "echo": True, "logprobs": 100, "max_tokens": 0},
    ),
    "sampler": Load(
        CHAT,
        lambda: chat(
            logit_bias=dict.fromkeys(range(40000), 0.1),
            top_k=0,
            typical_p=0.9,
            max_tokens=200,
            ignore_eos=True,
        ),
    ),
}


def stream(server: Server, seconds: float) -> tuple[float, float]:
    """Tokens a second, and the longest wait for one, that for the first included."""
    body = {"prompt": [1000], "n_predict": STREAM_TOKENS, "ignore_eos": True}
    # Or the cache would fill, and pass for the load's memory.
    body |= {"stream": True, "cache_prompt": False}
    times = [time.perf_counter()]
    while times[-1] - times[0] < seconds:
        with server.send("/completion", body) as connection:
            for event in events(connection.getresponse()):
                if "error" in event:
                    raise RuntimeError(f"the stream failed: {event}")
                if not event["stop"]:
                    times.append(time.perf_counter())
        if len(times) == 1:
            raise RuntimeError("the server did not take the stream")
    pause = max(later - earlier for earlier, later in itertools.pairwise(times))
    return (len(times) - 1) / (times[-1] - times[0]), pause


@contextmanager
def applied(server: Server, load: Load) -> Iterator[list[tuple[int, int]]]:
    """Gives the status and the size of each reply so far."""
    body = json.dumps(load.body()).encode()
    stopping = Event()
    replies: list[tuple[int, int]] = []

    def repeat() -> None:
        while not stopping.is_set():
            try:
                with server.send(load.path, body) as connection:
                    response = connection.getresponse()
                    size = sum(map(len, iter(partial(response.read, MIB), b"")))
            except (OSError, HTTPException):
                if stopping.is_set():
                    return
                raise
            if not stopping.is_set():
                replies.append((response.status, size))

    with ThreadPoolExecutor(load.connections) as pool:
        clients = [pool.submit(repeat) for _ in range(load.connections)]
        try:
            yield replies
        finally:
            stopping.set()
            server.process.kill()
    for client in clients:
        client.result()


def memory_mib(server: Server, name: str) -> float:
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1024


def measure(command: list[object], load: Load, seconds: float) -> Result:
    with running(*command) as server:
        stream(server, 0.1)
        alone, _ = stream(server, seconds / 2)
        # This resets the peak, which loading has set.
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        before = memory_mib(server, "VmRSS")
        with applied(server, load) as replies:
            # So that the stream is the one that arrives later.
            time.sleep(0.3)
            beside, pause = stream(server, seconds)
            grown = memory_mib(server, "VmHWM") - before
    largest = max((size for _, size in replies), default=0) / MIB
    statuses = Counter(status for status, _ in replies)
    return Result(alone, beside / alone, pause, grown, largest, statuses)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="default: SmolLM2 at Q4_0")
    add("--sconce", type=Path, help="a release binary")
    add("--loads", nargs="+", choices=LOADS, default=LOADS, help="default: all")
    add("--seconds", type=positive, default=6, help="beside a load (%(default)s)")
    add("-t", type=positive, help="threads; default: the server's")
    add("--rounds", type=positive, default=3, help="(%(default)s)")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    file = arguments.file or provision.smollm2("Q4_0", None, None)
    command: list[object] = [
        arguments.sconce or provision.sconce(),
        "serve",
        "-m",
        file,
    ]
    command += ["--device", "cpu", "--pooling", "mean"]
    command += ["-t", arguments.t] if arguments.t else []

    columns = ["Load", "Alone, tok/s", "Ratio", "Longest pause, s"]
    columns += ["Memory grew, MiB", "Largest reply, MiB", "Replies"]
    print_row(columns)
    print_row(["---"] * len(columns))
    missed = []
    for name in arguments.loads:
        rounds = range(arguments.rounds)
        runs = [measure(command, LOADS[name], arguments.seconds) for _ in rounds]
        ratio = statistics.median(run.ratio for run in runs)
        pause = max(run.pause for run in runs)
        statuses = sum((run.statuses for run in runs), Counter[int]())
        replies = (f"{count} × {status}" for status, count in sorted(statuses.items()))
        print_row(
            [
                name,
                f"{statistics.median(run.alone for run in runs):.0f}",
                f"{ratio:.2f}",
                f"{pause:.2f}",
                f"{max(run.grown_mib for run in runs):.0f}",
                f"{max(run.reply_mib for run in runs):.1f}",
                ", ".join(replies) or "still running",
            ]
        )
        if ratio < LEAST_RATIO or pause >= LONGEST_PAUSE:
            missed.append(name)
    print(
        f"\n{file.name}; the median ratio and the worst of the rest in {len(runs)} rounds."
    )
    if missed:
        sys.exit(f"the target was missed beside: {', '.join(missed)}")


if __name__ == "__main__":
    main()
