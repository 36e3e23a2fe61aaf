#!/usr/bin/env python3
"""Packs an archive that tests and measures Sconce on an offline Linux machine with a GPU.

There: tar xzf sconce-kit.tar.gz && sconce-kit/run.sh
Whatever no option points at is set up under target/.
"""

import argparse
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import provision

LIMIT = 64 << 20
# NVIDIA's Vulkan driver does not start without EGL's loader.
LOADERS = ["libvulkan.so.1", "libEGL.so.1", "libGLdispatch.so.0"]

# Files by their names in the archive.
Files = dict[str, Path]


def peer_files(programs: Path) -> Files:
    """llama-bench, and the libraries that it takes from its own installation."""
    program = programs / "llama-bench"
    prefix = programs.resolve().parent
    listing = subprocess.run(
        ["ldd", program], capture_output=True, text=True, check=False
    )
    files = {"llama/bin/llama-bench": program}
    for name, path in re.findall(r"(\S+) => (/.*) \(", listing.stdout):
        if Path(path).resolve().is_relative_to(prefix):
            files[f"llama/lib/{name}"] = Path(path)
    return files


def pack(files: Files, out: Path) -> bool:
    """Whether the archive was small enough to keep."""
    for path in files.values():
        if not path.is_file():
            sys.exit(f"{path} is missing. Correct or drop the option that names it")
    unfinished = out.with_name(f"{out.name}.part")
    try:
        with tarfile.open(unfinished, "w:gz", compresslevel=6, dereference=True) as tar:
            for name, path in files.items():
                tar.add(path, f"sconce-kit/{name}")
        if unfinished.stat().st_size >= LIMIT:
            return False
        unfinished.replace(out)
        return True
    except OSError as error:
        sys.exit(f"cannot write {out}: {error.strerror}. Choose another --out")
    finally:
        unfinished.unlink(missing_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("sconce-kit.tar.gz"), help="(%(default)s)")
    add("--sconce", type=Path, help="a release binary")
    add("--loaders", type=Path, help=f"a folder with {', '.join(LOADERS)}")
    add("--llama-bin", type=Path, help="llama.cpp's programs, built with Vulkan")
    add("--no-peer", action="store_true", help="leave llama-bench out")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("the kit holds this system's programs, so pack it on Linux")

    loaders = arguments.loaders or provision.loaders()
    files = {
        "run.sh": Path(__file__).with_name("kit_run.sh"),
        "sconce": arguments.sconce or provision.sconce(),
        **{f"loaders/{name}": loaders / name for name in LOADERS},
    }
    choices = [files]
    if not arguments.no_peer:
        peer = peer_files(arguments.llama_bin or provision.llama_programs())
        choices.insert(0, files | peer)
    packed = next((choice for choice in choices if pack(choice, arguments.out)), None)
    if not packed:
        sys.exit("the kit exceeds 64 MiB. Give --sconce a release binary")
    size = arguments.out.stat().st_size / (1 << 20)
    having = "without" if packed is files else "with"
    print(f"{arguments.out}: {size:.1f} MiB, {having} llama-bench")


if __name__ == "__main__":
    main()
