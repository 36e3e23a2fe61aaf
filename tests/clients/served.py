"""One `sconce serve` with SmolLM2 for all the tests. $SCONCE is the binary."""

import atexit
import json
import os
import subprocess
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
def transformers_answers() -> Any:
    return json.loads((HERE / "../fixtures/models/smollm2.json").read_text())


@cache
def address() -> str:
    options = (
        f"--port 0 --device cpu --temp 0 --pooling mean -a {MODEL} --api-key {KEY}"
    )
    template = ["--chat-template-file", str(HERE / "tools.jinja")]
    command = [os.environ["SCONCE"], "serve", *options.split(), *template]
    server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    atexit.register(server.terminate)
    assert server.stderr
    log = ""
    for line in server.stderr:
        log += line
        if "is ready" in line:
            return log.split("listening on ")[1].split()[0]
    raise RuntimeError(f"the server did not start:\n{log}")
