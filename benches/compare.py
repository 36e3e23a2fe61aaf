#!/usr/bin/env python3
"""Runs Sconce and llama.cpp alternately on the same files, and prints tables.

Whatever no option points at is set up under target/. Each figure is the median of the
rounds. llama.cpp runs with and without flash attention, and the better median counts.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import chart
import provision
from measurements import PARTS, Row, Subject

DEVICES = ["cpu", "gpu"]
MODELS = [
    "llama-3.2-1b:Q4_K_M",
    "llama-3.2-1b:Q4_0",
    "llama-3.2-1b:Q8_0",
    "gpt-oss-20b:MXFP4:2",
]

# Rows by part, then by file and device.
Tables = dict[str, dict[str, Row]]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        default=MODELS,
        help=f"GGUF files, NAME:QUANT[:LAYERS] or smollm2:QUANT ({' '.join(MODELS)})",
    )
    add("--parts", nargs="*", choices=PARTS, default=list(PARTS), help="(all)")
    add("--devices", nargs="+", choices=DEVICES, default=DEVICES, help="(both)")
    add("--layers", type=positive, help="cut synthetic models that give no LAYERS")
    add("-p", type=positive, default=512, help="prompt tokens (%(default)s)")
    add("-n", type=positive, default=128, help="decoded tokens (%(default)s)")
    add("-t", type=positive, default=os.cpu_count(), help="threads (%(default)s)")
    add("--depth", type=positive, default=400, help="of `context` (%(default)s)")
    add("--rounds", type=positive, default=5, help="(%(default)s)")
    add(
        "--flash-attention",
        nargs="+",
        type=int,
        choices=[0, 1],
        default=[0, 1],
        help="the settings to try llama.cpp with (both)",
    )
    add("--try-once", action="store_true", help="keep the first round's best setting")
    add("--record", type=Path, help="a JSON file that gathers the rows of several runs")
    add("--chart", type=Path, help="an SVG file for the speed table's ratios")
    add("--sconce", type=Path, help="a release binary")
    add("--python", type=Path, help="one with a native llama-cpp-python, and gguf")
    add("--llama-bin", type=Path, help="llama.cpp's programs, built with Vulkan")
    return parser.parse_args()


def find_file(model: str, arguments: argparse.Namespace) -> Path:
    if Path(model).is_file():
        return Path(model)
    match model.split(":"):
        case ["smollm2", mix]:
            return provision.smollm2(mix, arguments.python, arguments.llama_bin)
        case [name, mix]:
            return provision.synthetic(arguments.sconce, name, mix, arguments.layers)
        case [name, mix, layers] if layers.isdecimal():
            return provision.synthetic(arguments.sconce, name, mix, int(layers))
    sys.exit(f"{model} is no file. Name one, or a model such as {MODELS[0]}")


def read_record(path: Path | None) -> Tables:
    if not path or not path.exists():
        return {}
    try:
        return {part: dict(rows) for part, rows in json.loads(path.read_text()).items()}
    except (ValueError, TypeError, AttributeError):
        sys.exit(f"{path} is no record of this script. Give --record another name")


def print_row(cells: list[str]) -> None:
    print("|", " | ".join(cells), "|")


def print_table(rows: list[Row]) -> None:
    columns = [column for column in rows[0] if column != "note"]
    cells = [[row[column] for column in columns] for row in rows]
    for line in (columns, ["---"] * len(columns), *cells):
        print_row(line)
    print()
    for row in rows:
        print(f"- {row['File']}, {row['Device']}: {row['note']}")
    print()


def measure(arguments: argparse.Namespace, tables: Tables) -> None:
    arguments.sconce = arguments.sconce or provision.sconce()
    files = [find_file(model, arguments) for model in arguments.models]
    for device in arguments.devices:
        for file in files:
            subject = Subject(arguments, file, device)
            for part in arguments.parts:
                row = {"File": file.stem, "Device": device} | PARTS[part](subject)
                tables.setdefault(part, {})[f"{file.stem} on {device}"] = row
                if arguments.record:
                    arguments.record.write_text(json.dumps(tables, indent=1))


def main() -> None:
    arguments = parse_arguments()
    tables = read_record(arguments.record)
    try:
        if arguments.parts:
            measure(arguments, tables)
    finally:
        # What was measured before a failure is still worth having.
        for rows in tables.values():
            print_table(list(rows.values()))
    if arguments.chart:
        if "speed" not in tables:
            sys.exit("there is no speed to chart. Add `speed` to --parts")
        drawing = chart.draw(list(tables["speed"].values()))
        arguments.chart.write_text(drawing, encoding="utf-8")


if __name__ == "__main__":
    main()
