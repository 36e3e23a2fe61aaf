"""Measures how much of the host's time a step is hidden behind a GPU with a fixed delay.

The GPU is delay_layer.c, over any Vulkan driver. overlap.js does the same in a browser.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import layers


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sconce", default="target/release/sconce")
    parser.add_argument("--headers", type=Path, default=Path("/usr/include"))
    parser.add_argument("--synthetic", default="llama-3.2-1b:Q4_0")
    parser.add_argument("-m", "--model", help="a file in place of that")
    parser.add_argument("--dispatch-us", type=int, default=60)
    parser.add_argument("--parallel", type=int, default=1)
    parser.add_argument("-n", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=5)
    return parser.parse_args()


def measure(
    args: argparse.Namespace, layer: dict[str, str], *flags: str
) -> list[float]:
    """Microseconds a step: in all, of the host's own work, and with the GPU idle."""
    command = [args.sconce, "bench", "--unchecked", "--device", "gpu", "--json"]
    command += ["-m", args.model] if args.model else ["--synthetic", args.synthetic]
    command += ["--parallel", str(args.parallel)]
    command += ["-p", "0", "-n", str(args.n), "-r", str(args.rounds), *flags]
    delay = {"SCONCE_DISPATCH_NS": str(1000 * args.dispatch_us)}
    report = json.loads(
        subprocess.check_output(command, env=os.environ | layer | delay)
    )
    step = 1e6 * args.parallel / report["decode_tok_s"]
    busy = report["dispatches_per_token"] * args.dispatch_us
    return [step, report["host_us_per_token"], step - busy]


def main() -> None:
    args = parse()
    with tempfile.TemporaryDirectory() as folder:
        layer = layers.build("delay", args.headers, Path(folder))
        layer["XDG_CACHE_HOME"] = folder
        plain = measure(args, layer, "--no-overlap")
        ahead = measure(args, layer)
    print("| Overlap | Step, us | Host's work, us | GPU idle, us | Hidden |")
    print("| --- | --- | --- | --- | --- |")
    for name, (step, host, idle) in [("off", plain), ("on", ahead)]:
        hidden = max(0, 1 - idle / host)
        print(f"| {name} | {step:.0f} | {host:.0f} | {idle:.0f} | {hidden:.1%} |")


if __name__ == "__main__":
    main()
