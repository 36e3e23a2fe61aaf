"""Starts a server on a loopback port and talks to it, for the benchmarks of `serve`."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from typing import Any

HOST = "127.0.0.1"
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]

    @contextmanager
    def send(self, path: str, body: object = None) -> Iterator[HTTPConnection]:
        """A GET without a body. Bytes go as they are, and anything else as JSON."""
        connection = HTTPConnection(HOST, self.port, timeout=PATIENCE_SECONDS)
        with closing(connection):
            if body is None:
                connection.request("GET", path)
            else:
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                connection.request("POST", path, data)
            yield connection

    def read(self, path: str, body: object = None) -> str:
        with self.send(path, body) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise ConnectionError(f"{path} gave {response.status}: {text}")
        return text


def events(response: HTTPResponse) -> Iterator[Any]:
    """The data of server-sent events. [DONE] stays a string."""
    for line in response:
        if line.startswith(b"data: "):
            data = line[6:].decode().strip()
            yield data if data == "[DONE]" else json.loads(data)


@contextmanager
def running(*command: object) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    words = [*map(str, command), "--host", HOST, "--port", str(port)]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(words, stdout=log, stderr=log) as process,
    ):
        try:
            server = Server(port, process)
            while process.poll() is None:
                with suppress(ConnectionError):
                    server.read("/health")
                    break
                time.sleep(0.1)
            else:
                log.seek(0)
                sys.exit(f"{' '.join(words)} failed:\n{log.read().decode()}")
            yield server
        finally:
            process.terminate()
