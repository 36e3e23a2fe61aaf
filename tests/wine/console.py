"""Chats with the Windows binary in Wine's console, and compares the reply with a piped one."""

import json
import os
import pty
import re
import select
import shutil
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"


def read_until(terminal: int, wanted: str) -> None:
    """`wanted` is a pattern. Escape sequences and white space are left out, as the console redraws freely."""
    shown = b""
    while select.select([terminal], [], [], 120)[0]:
        shown += os.read(terminal, 4096)
        text = re.sub(r"\x1b\[[?\d;]*\w|\s", "", shown.decode(errors="replace"))
        if re.search(wanted, text):
            return
    sys.exit(f"the console never showed {wanted!r}: {shown!r}")


def enter(terminal: int, line: bytes) -> None:
    """Wine takes the terminal's keys only once the program reads."""
    for _ in range(600):
        if not termios.tcgetattr(terminal)[3] & termios.ICANON:
            break
        time.sleep(0.1)
    os.write(terminal, line + b"\r")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "modèle 模型"
        for part in ("models/llama3/folder", "ascii"):
            shutil.copytree(FIXTURES / part, model, dirs_exist_ok=True)
        path = "Z:" + str(model).replace("/", "\\")
        options = ["-m", path, "--device", "cpu", "--temp", "0", "-n", "12"]
        piped = subprocess.check_output(
            ["wine", sys.argv[1], "run", "Hi", "--json", *options],
            stdin=subprocess.DEVNULL,
        )
        reply = json.loads(piped)["text"]
        if len(reply.strip()) < 6:
            sys.exit(f"{reply!r} is too short to recognize")

        child, terminal = pty.fork()
        if child == 0:
            os.execvp("wine", ["wine", sys.argv[1], "chat", *options])
        read_until(terminal, ">")
        enter(terminal, b"Hi")
        read_until(terminal, re.escape("".join(reply.split())) + ".*>")
        enter(terminal, b"/exit")
        if status := os.waitpid(child, 0)[1]:
            sys.exit(f"the chat ended with status {status}")
        print("the console shows the reply")


if __name__ == "__main__":
    main()
