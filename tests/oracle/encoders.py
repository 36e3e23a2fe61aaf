"""Checks released encoders against transformers, and has llama.cpp run what `sconce quantize` writes.

Usage: python tests/oracle/encoders.py SCONCE LLAMA_CPP_BIN [CHECK ...]
A check is `tiny`, `minilm`, `e5`, `ms_marco` or `xlm_roberta`; without any, all run. Exits with 1 if one fails.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import llama_programs
import numpy as np
from answers import MODELS
from encoder_samples import (
    AWKWARD,
    REAL_MODELS,
    REAL_QUERY,
    REAL_RERANKER,
    REAL_TEXTS,
    TEXTS,
)
from huggingface_hub.errors import HfHubHTTPError
from numpy.typing import NDArray
from quantizers import Sconce

FIXTURES = MODELS.parent / "encoders"
LEAST_COSINE = 0.9999
# Of scores between -12 and 12.
SCORE_TOLERANCE = 0.02
# On the tiny models. llama.cpp takes GELU from a table of f16, in its tanh form.
LLAMA_CPP_TOLERANCE = 0.01

# A score is a row of one value.
Rows = NDArray[np.float64]
# What was compared, and whether that was right.
Findings = Iterator[tuple[str, bool]]


def rows_of(reply: Any) -> Rows:
    """From an answer of /v1/embeddings or /rerank."""
    if "data" in reply:
        return np.array([entry["embedding"] for entry in reply["data"]])
    results = sorted(reply["results"], key=lambda entry: entry["index"])
    return np.array([[entry["relevance_score"]] for entry in results])


def ask_llama_cpp(
    programs: Path, model: Path, query: str | None, texts: list[str]
) -> Rows:
    options = ["--reranking" if query else "--embeddings", "-fa", "off", "--no-warmup"]
    with llama_programs.server(programs, model, *options) as post:
        if query:
            return rows_of(post("rerank", {"query": query, "documents": texts}))
        return rows_of(post("v1/embeddings", {"input": texts}))


def tiny(sconce: Sconce, programs: Path, scratch: Path) -> Findings:
    for path in sorted(FIXTURES.glob("*/answers.json")):
        fixture = json.loads(path.read_text())
        if fixture["in_llama_cpp"]:
            file = scratch / f"{path.parent.name}.gguf"
            sconce.quantize(path.with_name("folder"), file, "F32")
            found = ask_llama_cpp(programs, file, fixture["query"], TEXTS)
            error = np.abs(found - fixture["in_llama_cpp"]).max()
            what = f"{path.parent.name} in llama.cpp is off by {error:.5f}"
            yield what, error <= LLAMA_CPP_TOLERANCE


def download(sconce: Sconce, name: str) -> Path | None:
    """`None` if the hub does not have it. A mirror may serve a model's files, and not their listing."""
    command = [str(sconce.binary), "pull", name, "--json"]
    pulled = subprocess.run(command, capture_output=True, text=True, check=False)
    if pulled.returncode == 0:
        return Path(json.loads(pulled.stdout)["path"])
    if "HTTP 404" not in pulled.stderr and "HTTP 403" not in pulled.stderr:
        raise RuntimeError(pulled.stderr)
    try:
        files = huggingface_hub.list_repo_files(name)
        for file in files:
            if file.endswith((".json", "model.safetensors")):
                huggingface_hub.hf_hub_download(name, file)
        return Path(huggingface_hub.hf_hub_download(name, "config.json")).parent
    except HfHubHTTPError as error:
        if error.response.status_code not in (403, 404):
            raise
        return None


def compare(what: str, found: Rows, expected: Rows) -> tuple[str, bool]:
    """Scores, or embeddings of which the first is the query's."""
    if expected.shape[1] == 1:
        error = np.abs(found - expected).max()
        closeness = f"scores off by {error:.5f}"
        is_close = error <= SCORE_TOLERANCE
        scores = [found[:, 0], expected[:, 0]]
    else:
        lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
        cosine = ((found * expected).sum(1) / lengths).min()
        closeness = f"least cosine {cosine:.7f}"
        is_close = cosine >= LEAST_COSINE
        scores = [rows[1:] @ rows[0] for rows in (found, expected)]
    ranks_alike = np.array_equal(np.argsort(scores[0]), np.argsort(scores[1]))
    ranking = "the same ranking" if ranks_alike else "another ranking"
    return f"{what}: {closeness}, {ranking}", bool(is_close and ranks_alike)


def real(short: str, sconce: Sconce, programs: Path, scratch: Path) -> Findings:
    name = REAL_MODELS[short]
    folder = download(sconce, name)
    if not folder:
        print(f"skipped: {short}: the hub refuses {name}")
        return
    fixture = json.loads((FIXTURES / "real.json").read_text())[short]
    expected = np.array(fixture["rows"])
    file = scratch / "model.gguf"
    sconce.quantize(folder, file, "F16")
    awkward = scratch / "awkward.txt"
    awkward.write_bytes("\n".join(AWKWARD).encode())
    reranks = name == REAL_RERANKER
    words = ["--query" if reranks else "-p", REAL_QUERY]
    words += [word for text in REAL_TEXTS for word in ("-p", text)]

    for kind, model in [("folder", folder), ("GGUF", file)]:
        command = [sconce.binary, "tokenize", "-m", model, "-f", awkward, "--no-bos"]
        printed = subprocess.check_output(list(map(str, command)))
        yield f"{kind}: tokens", json.loads(printed) == fixture["awkward_ids"]
        for device in ["cpu", "gpu"]:
            reply = sconce.json("embed", "-m", model, "--device", device, *words)
            yield compare(f"{kind} on {device}", rows_of(reply), expected)
    # It gives both texts of a pair the first token type, so it scores differently.
    if not reranks:
        found = ask_llama_cpp(programs, file, None, [REAL_QUERY, *REAL_TEXTS])
        yield compare("GGUF in llama.cpp", found, expected)


def main(binary: str, programs: str, *chosen: str) -> int:
    failed = False
    for check in chosen or ["tiny", *REAL_MODELS]:
        with tempfile.TemporaryDirectory() as scratch:
            tools = (Sconce(Path(binary)), Path(programs), Path(scratch))
            for what, is_right in (
                tiny(*tools) if check == "tiny" else real(check, *tools)
            ):
                print(
                    "ok    " if is_right else "FAILED", f"{check}: {what}", flush=True
                )
                failed |= not is_right
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) >= 3 else __doc__)
