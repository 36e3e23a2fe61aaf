#!/usr/bin/env python3
"""Keeps `sconce serve` busy with clients that also disconnect and send nonsense.

It fails unless every request ends as it should, every KV page comes back, and resident
memory stays flat over the second half of the run. It reads /proc, so it needs Linux.
"""

import argparse
import json
import random
import socket
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import provision
from compare import positive
from servers import HOST, PATIENCE_SECONDS, Server, events, running

CHAT = "/v1/chat/completions"
WORDS = ["lamp", "wall", "light", "why", "é", "燭台", "42", "\n", "<|im_end|>", "night"]
ALLOWED_GROWTH = 1.05
# How each route's stream ends.
IS_LAST: dict[str, Callable[[Any], bool]] = {
    CHAT: lambda event: event == "[DONE]",
    "/v1/completions": lambda event: event == "[DONE]",
    "/completion": lambda event: event.get("stop"),
    "/v1/messages": lambda event: event["type"] == "message_stop",
    "/v1/responses": lambda event: "usage" in event.get("response", {}),
}
MALFORMED: list[object] = [
    b"",
    b'{"messages": [',
    b"\xff\xfe",
    b"[" * 100_000,
    b" " * (2 << 20),
    {"messages": []},
    {"messages": [{"role": "user", "content": 7}]},
    {"messages": [{"role": "user", "content": "x"}], "top_p": 9, "stream": True},
    {"messages": [{"role": "user", "content": "x"}], "regex": "(", "stream": True},
    {"messages": [{"role": "user", "content": "word " * 5000}], "stream": True},
]


def expect(condition: object, problem: object) -> None:
    if not condition:
        raise AssertionError(problem)


def some_request(dice: random.Random) -> tuple[str, dict[str, object]]:
    shared_start = f"Topic {dice.randrange(4)}. " * dice.choice([0, 10])
    text = shared_start + " ".join(dice.choices(WORDS, k=dice.randint(1, 20)))
    body: dict[str, object] = {"max_tokens": dice.choice([1, 8, 24, 96])}
    path = dice.choice(list(IS_LAST))
    if path in (CHAT, "/v1/messages"):
        body["messages"] = [{"role": "user", "content": text}]
    else:
        body["input" if path == "/v1/responses" else "prompt"] = text
    extras: list[dict[str, object]] = [{}, {"regex": "[a-z ]{1,40}"}, {"stop": ["e"]}]
    if path == CHAT:
        extras.append({"n": 2, "logprobs": True, "top_logprobs": 5})
    return path, body | dice.choice(extras)


def complete(server: Server, dice: random.Random) -> str:
    path, body = some_request(dice)
    stream = dice.random() < 0.5
    with server.send(path, body | {"stream": stream}) as connection:
        response = connection.getresponse()
        if response.status == 429:
            time.sleep(float(response.headers["retry-after"]))
            return "refused as busy"
        if response.status != 200:
            raise AssertionError(f"{path} gave {response.status}: {response.read()!r}")
        last = list(events(response))[-1] if stream else json.load(response)
    ended_well = IS_LAST[path](last) if stream else not last.get("error")
    expect(ended_well, f"{path}: {last}")
    return "completed"


def embed(server: Server, dice: random.Random) -> str:
    body = {"input": dice.choices(WORDS, k=2)}
    with server.send("/v1/embeddings", body) as connection:
        response = connection.getresponse()
        if response.status == 429:
            return "refused as busy"
        reply = json.load(response)
    expect(len(reply.get("data", [])) == 2, reply)
    return "completed"


def disconnect(server: Server, dice: random.Random) -> str:
    path, body = some_request(dice)
    stream = dice.random() < 0.5
    body |= {"stream": stream, "max_tokens": 400}
    with server.send(path, body) as connection:
        if stream:
            with connection.getresponse() as response:
                list(zip(range(dice.randint(0, 6)), events(response), strict=False))
        else:
            time.sleep(dice.random() * 3)
    return "disconnected"


def send_nonsense(server: Server, dice: random.Random) -> str:
    body = dice.choice(MALFORMED)
    with server.send(CHAT, body) as connection:
        response = connection.getresponse()
        text = response.read().decode()
    # A grammar may be refused only by the engine, after a long step has forced a 200.
    refused = response.status in (400, 413, 429) or "regex" in text
    expect(refused and '"error"' in text, f"nonsense gave {response.status}: {text}")
    return "malformed"


def break_off(server: Server, dice: random.Random) -> str:
    start = f"POST {CHAT} HTTP/1.1\r\nContent-Length: 99\r\n\r\n{{".encode()
    with socket.create_connection((HOST, server.port)) as connection:
        connection.sendall(dice.choice([start, start[:20], dice.randbytes(200)]))
    return "malformed"


def client(server: Server, seed: int, deadline: float) -> Counter[str]:
    dice = random.Random(seed)
    outcomes = Counter[str]()
    actions = [complete, embed, disconnect, send_nonsense, break_off]
    while time.monotonic() < deadline:
        (action,) = dice.choices(actions, weights=[10, 1, 4, 4, 1])
        try:
            outcomes[action(server, dice)] += 1
        except Exception as problem:  # noqa: BLE001
            print(f"{action.__name__}: {problem!r}", file=sys.stderr)
            outcomes["wrong"] += 1
            time.sleep(1)
    return outcomes


def resident_mib(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def metrics_once_idle(server: Server) -> dict[str, float]:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        time.sleep(1)
        lines = server.read("/metrics").splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        found = {name.removeprefix("sconce_"): float(value) for name, value in pairs}
        busy = found["sequences_running"] + found["sequences_waiting"]
        if not busy or time.monotonic() > deadline:
            return found


def soak(server: Server, clients: int, seconds: int) -> bool:
    deadline = time.monotonic() + seconds
    memory = []
    with ThreadPoolExecutor(clients) as pool:
        runs = [pool.submit(client, server, seed, deadline) for seed in range(clients)]
        while time.monotonic() < deadline:
            memory.append(resident_mib(server))
            time.sleep(seconds / 200)
    outcomes = sum((run.result() for run in runs), Counter[str]())
    found = metrics_once_idle(server)
    ends = ["accepted", "finished", "cancelled", "failed"]
    counts = {end: int(found[f"sequences_{end}_total"]) for end in ends}
    size = len(memory) // 4
    quarters = [statistics.median(memory[i * size :][:size]) for i in range(4)]

    print(f"{clients} clients for {seconds} s. Requests: {dict(outcomes)}")
    print(f"Sequences: {counts}, {found['preemptions_total']:.0f} pre-emptions")
    print("Resident MiB by quarter:", ", ".join(f"{mib:.0f}" for mib in quarters))
    ended = counts["finished"] + counts["cancelled"]
    checks = {
        "every request ended as it should": outcomes["completed"] > 0
        and not outcomes["wrong"],
        "every sequence finished or was cancelled": counts["accepted"] == ended,
        "every page came back": found["kv_pages_in_use"] == 0,
        "memory stayed flat": quarters[3] <= quarters[1] * ALLOWED_GROWTH,
    }
    for claim, holds in checks.items():
        print("ok:" if holds else "FAILED:", claim)
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="default: SmolLM2 at Q8_0")
    add("--sconce", type=Path, help="a release binary")
    add("--device", default="cpu", help="(%(default)s)")
    add("--clients", type=positive, default=64, help="(%(default)s)")
    add("--seconds", type=positive, default=300, help="(%(default)s)")
    arguments = parser.parse_args()
    file = arguments.file or provision.smollm2("Q8_0", None, None)
    command = [arguments.sconce or provision.sconce(), "serve", "-m", file]
    # Small enough that the pool, the prefix cache and the queue all overflow.
    limits = "-np 8 -c 768 --cache-ram 16 --max-queue 48 --max-body 1 --pooling mean"
    with running(*command, "--device", arguments.device, *limits.split()) as server:
        passed = soak(server, arguments.clients, arguments.seconds)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
