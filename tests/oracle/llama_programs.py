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
def predictor(
    programs: Path, model: Path, count: int
) -> Iterator[Callable[[list[int]], Ranking]]:
    """Gives a function from a prompt to the `count` likeliest next tokens, on the CPU."""
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    command = [str(programs / "llama-server"), "-m", str(model), "--port", str(port)]
    command += ["--host", "127.0.0.1", "--device", "none", "-c", "512", "-np", "1"]
    command += ["-t", str(min(4, os.cpu_count() or 1))]

    def predict(prompt: list[int]) -> Ranking:
        body = {"prompt": prompt, "n_predict": 1, "n_probs": count, "temperature": 0}
        with LOCAL.open(f"{address}/completion", json.dumps(body).encode()) as reply:
            (position,) = json.load(reply)["completion_probabilities"]
        return {entry["id"]: entry["logprob"] for entry in position["top_logprobs"]}

    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            if not becomes_ready(server, address):
                log.seek(0)
                raise RuntimeError(log.read().decode(errors="replace"))
            yield predict
        finally:
            server.kill()
