"""llama.cpp on the CPU and on Vulkan, behind one interface."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Protocol

Report = dict[str, Any]
# The prompt and the context with which a start is timed.
FIRST_PROMPT = 8
FIRST_CONTEXT = 256


def capture(*command: object, **variables: str) -> subprocess.CompletedProcess[bytes]:
    words = list(map(str, command))
    environment = variables | dict(os.environ)
    try:
        return subprocess.run(words, capture_output=True, env=environment, check=False)
    except OSError as error:
        sys.exit(f"cannot run {words[0]}: {error.strerror}. Check its path")


def read_json(*command: object, **variables: str) -> Any:
    done = capture(*command, **variables)
    if done.returncode:
        sys.exit(
            f"{' '.join(done.args)} failed:\n{done.stderr.decode(errors='replace')}"
        )
    return json.loads(done.stdout)


class Peer(Protocol):
    def rates(self, *options: object) -> Report:
        """`build`, and `prefill` and `decode` where llama-bench's options ask for them."""

    def first_token_seconds(self, file: Path, threads: int) -> float: ...


class Native:
    def __init__(self, python: Path) -> None:
        self.command = [python, Path(__file__).with_name("native_peer.py")]

    def rates(self, *options: object) -> Report:
        # The bindings import numpy, whose idle threads would take time from llama.cpp's.
        return dict(read_json(*self.command, *options, OPENBLAS_NUM_THREADS="1"))

    def first_token_seconds(self, file: Path, threads: int) -> float:
        """Timed inside the process, so that Python's own start does not count."""
        options = ["-p", FIRST_PROMPT, "-n", 0, "-t", threads, "-fa", 1]
        return float(self.rates("-m", file, *options, "--first-token")["seconds"])


class Vulkan:
    def __init__(self, programs: Path, adapter: str) -> None:
        """`adapter` is Sconce's name for the one to use."""
        self.program = programs / "llama-bench"
        self.adapter = adapter
        self.variables = {}
        if "llvmpipe" in adapter:
            # llama.cpp takes a software adapter only when told to, and it would use
            # lavapipe's emulation of cooperative matrices and f16, which is slower.
            self.variables = {
                "GGML_VK_VISIBLE_DEVICES": "0",
                "GGML_VK_DISABLE_COOPMAT": "1",
                "GGML_VK_DISABLE_COOPMAT2": "1",
                "GGML_VK_DISABLE_F16": "1",
            }

    def rates(self, *options: object) -> Report:
        command = [self.program, *options, "-ngl", 999, "-r", 1, "-o", "json"]
        tests = read_json(*command, **self.variables)
        theirs = tests[0]["gpu_info"]
        if not theirs or theirs not in self.adapter:
            sys.exit(
                f"Sconce ran on {self.adapter}, but llama.cpp on {theirs or 'the CPU'}. "
                "Choose its adapter with GGML_VK_VISIBLE_DEVICES"
            )
        report = {"build": f"llama.cpp {tests[0]['build_commit']} with Vulkan"}
        for test in tests:
            report["decode" if test["n_gen"] else "prefill"] = test["avg_ts"]
        return report

    def first_token_seconds(self, file: Path, threads: int) -> float:
        started = time.perf_counter()
        options = ["-p", FIRST_PROMPT, "-n", 0, "-t", threads, "--no-warmup"]
        self.rates("-m", file, *options)
        return time.perf_counter() - started
