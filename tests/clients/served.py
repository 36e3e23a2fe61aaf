"""The servers that the tests share. $SCONCE is the binary."""

import atexit
import json
import os
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
KEY = "test-key"
MODEL = "smollm2"
QUESTION = "What is the capital of France?"
WEATHER_QUESTION = "What is the weather in Paris?"
WEATHER = "It is 23 degrees and foggy."
CITY_SCHEMA: dict[str, object] = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Tokyo"]}},
    "required": ["city"],
    "additionalProperties": False,
}

os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"


@cache
def transformers_answers(name: str = "smollm2") -> Any:
    return json.loads((HERE / f"../fixtures/models/{name}.json").read_text())


def serve(until: str, *arguments: str) -> str:
    """Gives the address, once the log has the words `until`."""
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    log = Path(folder.name) / "log"
    options = f"--port 0 --device cpu --temp 0 --api-key {KEY}".split()
    with log.open("w") as file:
        command = [os.environ["SCONCE"], "serve", *options, *arguments]
        server = subprocess.Popen(command, stderr=file)
    atexit.register(server.wait)
    atexit.register(server.terminate)
    while server.poll() is None:
        text = log.read_text()
        if until in text and "listening on " in text:
            return text.split("listening on ")[1].split()[0]
        time.sleep(0.05)
    raise RuntimeError(f"the server did not start:\n{log.read_text()}")


@cache
def address() -> str:
    """Of a server with SmolLM2 alone."""
    options = f"-m HuggingFaceTB/SmolLM2-135M-Instruct --pooling mean -a {MODEL}"
    template = ["--chat-template-file", str(HERE / "tools.jinja")]
    return serve("is ready", *options.split(), *template)


@cache
def address_of_all() -> str:
    """Of a server with every model on this machine."""
    return serve("listening on")
