"""llama.cpp's programs, which need no Python bindings."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from answers import Ranking

# A proxy in the environment must not get requests for this machine.
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))
START_SECONDS = 120


def quantize(programs: Path, source: Path, mix: str) -> Path:
    """Writes the quantized file beside its source."""
    out = source.with_name(f"{mix}.gguf")
    command = [str(programs / "llama-quantize"), str(source), str(out), mix]
    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.decode(errors="replace"))
    return out


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def becomes_ready(server: subprocess.Popen[bytes], address: str) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(urllib.error.URLError):
            LOCAL.open(f"{address}/health").close()
            return True
        time.sleep(0.1)
    return False


@contextlib.contextmanager
def server(
    programs: Path, model: Path, *options: str
) -> Iterator[Callable[[str, object], Any]]:
    """Gives a function that posts JSON to a route of llama-server, on the CPU."""
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    command = [str(programs / "llama-server"), "-m", str(model), "--port", str(port)]
    command += ["--host", "127.0.0.1", "--device", "none", "-c", "512", "-np", "1"]
    command += ["-t", str(min(4, os.cpu_count() or 1)), *options]

    def post(route: str, body: object) -> Any:
        with LOCAL.open(f"{address}/{route}", json.dumps(body).encode()) as reply:
            return json.load(reply)

    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            if not becomes_ready(process, address):
                log.seek(0)
                raise RuntimeError(log.read().decode(errors="replace"))
            yield post
        finally:
            process.kill()


@contextlib.contextmanager
def predictor(
    programs: Path, model: Path, count: int
) -> Iterator[Callable[[list[int]], Ranking]]:
    """Gives a function from a prompt to the `count` likeliest next tokens."""
    with server(programs, model) as post:

        def predict(prompt: list[int]) -> Ranking:
            body = {
                "prompt": prompt,
                "n_predict": 1,
                "n_probs": count,
                "temperature": 0,
            }
            (position,) = post("completion", body)["completion_probabilities"]
            return {entry["id"]: entry["logprob"] for entry in position["top_logprobs"]}

        yield predict
