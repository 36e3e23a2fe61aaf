#!/usr/bin/env python3
"""Compares one process with two workers on loopback, without and with a delay on each link."""

import argparse
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import Any

import provision
from compare import positive, print_row
from servers import HOST


@contextmanager
def worker(*command: object) -> Iterator[int]:
    """Gives its port."""
    words = [*map(str, command), "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline() if process.stderr else ""
            if not line.startswith("listening on "):
                sys.exit(f"{' '.join(words)} failed: {line}")
            yield int(line.split()[2].rpartition(":")[2])
        finally:
            process.terminate()


def delayed(port: int, seconds: float) -> int:
    """The port of a relay that holds up whatever passes, in either direction."""
    listener = socket.create_server((HOST, 0))

    def carry(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 24):
                time.sleep(seconds)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept() -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection((HOST, port))
            for way in ends, ends[::-1]:
                threading.Thread(target=carry, args=way, daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


def rpc(ports: list[int]) -> list[str]:
    return ["--rpc", ",".join(f"{HOST}:{port}" for port in ports), "-ts", "1,1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="default: Llama 3.2 1B's shapes in Q4_K_M")
    add("--sconce", type=Path, help="a release binary")
    add("--device", default="cpu", help="(%(default)s)")
    add("--delay", type=float, default=1, help="in ms, each way (%(default)s)")
    add("--rounds", type=positive, default=5, help="(%(default)s)")
    arguments = parser.parse_args()
    sconce = arguments.sconce or provision.sconce()
    file = arguments.file or provision.synthetic(sconce, "llama-3.2-1b", "Q4_K_M", None)
    device = ["--device", arguments.device]

    with tempfile.TemporaryDirectory() as cache, ExitStack() as workers:
        start = [sconce, "worker", "-m", file, "--cache", cache, *device]
        ports = [workers.enter_context(worker(*start)) for _ in range(2)]
        relays = [delayed(port, arguments.delay / 1000) for port in ports]
        setups = {
            "One process": device,
            "Two workers": rpc(ports),
            f"Two workers, {arguments.delay:g} ms away": rpc(relays),
        }
        bench = [
            str(sconce),
            "bench",
            "-m",
            str(file),
            "--json",
            "-p",
            "128",
            "-n",
            "64",
            "-r",
            "1",
        ]
        runs: dict[str, list[Any]] = {name: [] for name in setups}
        for _ in range(arguments.rounds):
            for name, options in setups.items():
                runs[name].append(json.loads(subprocess.check_output(bench + options)))

    print_row(["", "Prefill tok/s", "Decode tok/s", "Decode ratio", "Bytes a token"])
    print_row(["---"] * 5)
    alone = median(run["decode_tok_s"] for run in runs["One process"])
    for name, own in runs.items():
        keys = "prefill_tok_s", "decode_tok_s", "network_bytes_per_token"
        prefill, decode, size = (median(run[key] for run in own) for key in keys)
        print_row(
            [
                name,
                f"{prefill:.0f}",
                f"{decode:.1f}",
                f"{decode / alone:.2f}",
                f"{size:,.0f}",
            ]
        )


if __name__ == "__main__":
    main()
