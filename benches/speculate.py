#!/usr/bin/env python3
"""Measures speculative decoding on a task that rewrites its input, with and without.

It fails if the replies differ.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import provision
from compare import positive, print_row
from servers import running

TASK = '''Rename the variable `total` to `amount` in this code, and repeat all of it.

```python
def summarize(orders, tax_rate):
    """Return the number of orders and their price with tax."""
    total = 0
    count = 0
    for order in orders:
        if order.cancelled or order.quantity <= 0:
            continue
        total += order.quantity * order.unit_price
        count += 1
    if count == 0:
        raise ValueError("there are no open orders to summarize")
    total = round(total * (1 + tax_rate), 2)
    print(f"{count} orders cost {total} with tax")
    return count, total
```'''


def rewrite(command: list[object]) -> tuple[str, float]:
    """The reply, and the tokens a second after its first."""
    messages = [{"role": "user", "content": TASK}]
    body = {"messages": messages, "temperature": 0, "max_tokens": 160}
    with running(*command) as server:
        reply = json.loads(server.read("/v1/chat/completions", body))
    text = reply["choices"][0]["message"]["content"]
    return text, reply["timings"]["predicted_per_second"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("file", nargs="?", type=Path, help="default: SmolLM2 at Q8_0")
    add("--sconce", type=Path, help="a release binary")
    add("--draft", type=Path, help="also measure this draft model")
    add("--device", default="cpu", help="(%(default)s)")
    add("--rounds", type=positive, default=5, help="(%(default)s)")
    arguments = parser.parse_args()

    file = arguments.file or provision.smollm2("Q8_0", None, None)
    serve = [arguments.sconce or provision.sconce(), "serve", "-m", file]
    flags: dict[str, list[object]] = {"None": [], "Lookup": ["--lookup"]}
    if arguments.draft:
        flags["Draft model"] = ["-md", arguments.draft]
    rates: dict[str, list[float]] = {name: [] for name in flags}
    replies = set()
    for _ in range(arguments.rounds):
        for name, own in flags.items():
            text, rate = rewrite([*serve, "--device", arguments.device, *own])
            replies.add(text)
            rates[name].append(rate)

    print_row(["Guesses", "tok/s", "Gain"])
    print_row(["---"] * 3)
    for name, measured in rates.items():
        rate, plain = map(statistics.median, (measured, rates["None"]))
        print_row([name, f"{rate:.1f}", f"{rate / plain:.2f}"])
    if len(replies) > 1:
        sys.exit("the replies differ:\n" + "\n---\n".join(replies))


if __name__ == "__main__":
    main()
