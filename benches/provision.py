"""Finds or sets up, under target/bench, what compare.py runs and kit.py packs."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
HOME = TARGET / "bench"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_CPP = "llama.cpp=9222"
NATIVE_LLAMA_CPP = "llama-cpp-python==0.3.38"
CONVERTER_NEEDS = ("gguf", "huggingface_hub", "safetensors")


def run(*command: object, **variables: str) -> None:
    """Standard output is kept for the table."""
    words = list(map(str, command))
    print("+", *words, file=sys.stderr)
    if not shutil.which(words[0]):
        sys.exit(
            f"{words[0]} is missing. Install it, or see --help for a way around it"
        )
    environment = os.environ | variables
    if subprocess.run(
        words, stdout=sys.stderr, env=environment, check=False
    ).returncode:
        sys.exit(f"{words[0]} failed, for the reason above")


def sconce() -> Path:
    manifest = ["--manifest-path", ROOT / "Cargo.toml"]
    features = ["--features", "sconce-cli/cuda"]
    run("cargo", "build", "--release", *manifest, *features, "--target-dir", TARGET)
    return TARGET / "release" / "sconce"


@cache
def python(*packages: str) -> Path:
    interpreter = HOME / "python" / "bin" / "python"
    if not interpreter.exists():
        run(sys.executable, "-m", "venv", HOME / "python")
    # A cached or published wheel would not have been built for this CPU.
    from_source = ["--no-cache-dir", "--no-binary", "llama-cpp-python"]
    native = "-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF"
    install = [interpreter, "-m", "pip", "install", "--quiet", *from_source]
    run(*install, *packages, CMAKE_ARGS=native)
    return interpreter


def llama_programs() -> Path:
    """conda-forge's build: a fair peer on Vulkan, but not on the CPU, where it has only SSE3."""
    prefix = HOME / "llama.cpp"
    if not (prefix / "bin" / "llama-bench").exists():
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", LLAMA_CPP)
    return prefix / "bin"


def loaders() -> Path:
    """conda-forge builds these for old systems too."""
    prefix = HOME / "loaders"
    if not (prefix / "lib" / "libEGL.so.1").exists():
        packages = ["libvulkan-loader", "libegl"]
        run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages)
    return prefix / "lib"


def synthetic(program: Path, name: str, mix: str, layers: int | None) -> Path:
    cut = [] if layers is None else ["--layers", layers]
    out = HOME / f"{name}-{mix}{f'-{layers}-layers' if cut else ''}.gguf"
    if not out.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        run(program, "bench", "--synthetic", f"{name}:{mix}", *cut, "--save", out)
    return out


def smollm2(mix: str, interpreter: Path | None, programs: Path | None) -> Path:
    out = HOME / f"SmolLM2-135M-{mix}.gguf"
    if out.exists():
        return out
    HOME.mkdir(parents=True, exist_ok=True)
    unfinished = out.with_suffix(".part")
    if mix == "F16":
        converter = ROOT / "tests" / "oracle" / "to_gguf.py"
        run(interpreter or python(*CONVERTER_NEEDS), converter, SMOLLM2, unfinished)
    else:
        source = smollm2("F16", interpreter, programs)
        run((programs or llama_programs()) / "llama-quantize", source, unfinished, mix)
    return unfinished.replace(out)
