#!/usr/bin/env python3
"""Keeps `sconce serve` busy with clients of three models, of which two fit its memory.

It fails if a request is lost or starved, if the models exceed the budget, or if a server
without a model takes memory or CPU time. It reads /proc, so it needs Linux.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import Server, running

NAMES = ["first", "second", "third"]
MIB = 1 << 20
IDLE_LIMIT = 30 * MIB
# A request that waits so many times the median is starved.
STARVED = 5


def memory(server: Server, field: str) -> int:
    lines = Path(f"/proc/{server.process.pid}/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def cpu_ticks(server: Server) -> int:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().split()
    return int(fields[13]) + int(fields[14])


def idle(server: Server, when: str) -> bool:
    time.sleep(1)
    before = cpu_ticks(server)
    time.sleep(3)
    ticks = cpu_ticks(server) - before
    resident = memory(server, "VmRSS")
    own = memory(server, "RssAnon")
    print(
        f"{when}: {resident / MIB:.1f} MiB resident, of which {own / MIB:.1f} "
        f"are not the program's file; {ticks} CPU ticks in 3 s"
    )
    return resident < IDLE_LIMIT and ticks == 0


def ask(server: Server, name: str, dice: random.Random) -> None:
    length = dice.choice([4, 16, 32])
    text = f"Tell me about lamp number {dice.randrange(1000)}."
    body = {
        "model": name,
        "messages": [{"role": "user", "content": text}],
        "max_tokens": length,
        "ignore_eos": True,
    }
    reply = json.loads(server.read("/v1/chat/completions", body))
    if (reply["model"], reply["usage"]["completion_tokens"]) != (name, length):
        raise AssertionError(reply)


def client(server: Server, seed: int, end: float) -> list[float]:
    """The seconds that each of its requests took."""
    dice = random.Random(seed)
    times = []
    while (started := time.monotonic()) < end:
        ask(server, dice.choice(NAMES), dice)
        times.append(time.monotonic() - started)
    return times


def metric(server: Server, name: str) -> int:
    return int(server.read("/metrics").split(f"\nsconce_{name} ")[1].split()[0])


def load(server: Server, args: argparse.Namespace, budget: int) -> bool:
    end = time.monotonic() + args.seconds
    held = []
    with ThreadPoolExecutor(args.clients) as pool:
        runs = [pool.submit(client, server, seed, end) for seed in range(args.clients)]
        while not all(run.done() for run in runs):
            held.append(metric(server, "model_bytes"))
            time.sleep(0.25)
        times = [seconds for run in runs for seconds in run.result()]
    median = statistics.median(times)
    peak = memory(server, "VmHWM")
    print(f"{len(times)} requests, none lost; {metric(server, 'loads_total')} loads")
    print(f"a request took {median:.1f} s in the median, and {max(times):.1f} at most")
    print(
        f"of a budget of {budget / MIB:.0f} MiB, the models held {max(held) / MIB:.0f} "
        f"at most, and the process {peak / MIB:.0f}"
    )
    return max(times) < STARVED * median and max(held) <= budget


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", type=Path, help="a GGUF file, served under three names"
    )
    parser.add_argument("--sconce", default="target/release/sconce")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=300)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in NAMES:
            os.symlink(args.model.resolve(), Path(folder) / f"{name}.gguf")
        command = [args.sconce, "serve", "--models-dir", folder, "--device", "cpu"]
        with running(*command) as server:
            passed = idle(server, "at the start")
            ask(server, NAMES[0], random.Random(0))
            budget = metric(server, "model_bytes") * 5 // 2
        with running(*command, "--max-memory", f"{budget // 1024}K") as server:
            passed &= load(server, args, budget)
            for name in NAMES:
                server.read("/api/generate", {"model": name, "keep_alive": 0})
            passed &= idle(server, "with all unloaded")
    sys.exit(0 if passed else "a limit was exceeded")


if __name__ == "__main__":
    main()
