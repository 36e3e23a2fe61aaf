"""Embeds a file's lines with llama.cpp's library or ONNX Runtime, for embed.py.

It prints the embeddings and the time as JSON. Only the time inside the peer's own calls
counts, so that Python costs it nothing.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import llama_cpp as llama
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from native_peer import require_native_build
from peers import Report
from tokenizers import Tokenizer

MOST_SEQUENCES = 64
T = TypeVar("T")


class Clock:
    def __init__(self) -> None:
        self.seconds = 0.0

    def time(self, call: Callable[..., T], *arguments: object) -> T:
        started = time.perf_counter()
        result = call(*arguments)
        self.seconds += time.perf_counter() - started
        return result


def packed(texts: list[list[int]], room: int) -> Iterator[list[list[int]]]:
    batch: list[list[int]] = []
    for ids in texts:
        if len(batch) == MOST_SEQUENCES or sum(map(len, batch)) + len(ids) > room:
            yield batch
            batch = []
        batch.append(ids)
    yield batch


def open_llama(arguments: argparse.Namespace) -> tuple[Any, Any]:
    llama.llama_backend_init()
    require_native_build()
    path = str(arguments.gguf).encode()
    model = llama.llama_model_load_from_file(path, llama.llama_model_default_params())
    if not model:
        sys.exit(f"llama.cpp cannot load {arguments.gguf}")
    options = llama.llama_context_default_params()
    options.n_ctx = options.n_batch = options.n_ubatch = arguments.batch
    options.n_seq_max = MOST_SEQUENCES
    options.embeddings = options.kv_unified = True
    options.n_threads = options.n_threads_batch = arguments.t
    options.flash_attn_type = arguments.flash
    return model, llama.llama_init_from_model(model, options)


def with_llama(arguments: argparse.Namespace, texts: list[str]) -> Report:
    model, context = open_llama(arguments)
    clock = Clock()
    room = arguments.batch
    vocabulary = llama.llama_model_get_vocab(model)

    def tokenize(text: bytes) -> list[int]:
        ids = (llama.llama_token * room)()
        call = (vocabulary, text, len(text), ids, room, True, True)
        return list(ids[: clock.time(llama.llama_tokenize, *call)])

    tokens = [tokenize(text.encode()) for text in texts]
    batch = llama.llama_batch_init(room, 0, 1)
    embeddings = []
    for group in packed(tokens, room):
        batch.n_tokens = 0
        for sequence, ids in enumerate(group):
            for position, token in enumerate(ids):
                row = batch.n_tokens
                batch.token[row] = token
                batch.pos[row] = position
                batch.seq_id[row][0] = sequence
                batch.n_seq_id[row] = batch.logits[row] = 1
                batch.n_tokens += 1
        if clock.time(llama.llama_encode, context, batch):
            sys.exit("llama_encode failed")
        for sequence in range(len(group)):
            values = clock.time(llama.llama_get_embeddings_seq, context, sequence)
            embeddings.append(values[: llama.llama_model_n_embd(model)])
    return {
        "embeddings": embeddings,
        "seconds": clock.seconds,
        "tokens": sum(map(len, tokens)),
        "settings": f"llama-cpp-python {llama.__version__}, {arguments.gguf.stem}, "
        f"-ub {room} -fa {arguments.flash}",
    }


def with_onnx(arguments: argparse.Namespace, texts: list[str]) -> Report:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.t
    path = hf_hub_download(arguments.onnx, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    file = Path(hf_hub_download(arguments.onnx, "tokenizer.json"))
    # The file would pad and cut every text to 128 tokens.
    settings = json.loads(file.read_bytes()) | {"padding": None, "truncation": None}
    tokenizer = Tokenizer.from_str(json.dumps(settings))

    clock = Clock()
    tokens = [encoding.ids for encoding in clock.time(tokenizer.encode_batch, texts)]
    # Texts of like length share a batch, so that little of it is padding.
    order = sorted(range(len(texts)), key=lambda index: len(tokens[index]))
    embeddings = {}
    for start in range(0, len(order), arguments.batch):
        group = order[start : start + arguments.batch]
        ids, mask, types = np.zeros((3, len(group), len(tokens[group[-1]])), np.int64)
        for row, index in enumerate(group):
            ids[row, : len(tokens[index])] = tokens[index]
            mask[row, : len(tokens[index])] = 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        hidden = clock.time(session.run, None, inputs)[0]
        for row, index in enumerate(group):
            embeddings[index] = hidden[row, : len(tokens[index])].mean(axis=0).tolist()
    return {
        "embeddings": [embeddings[index] for index in range(len(texts))],
        "seconds": clock.seconds,
        "settings": f"{onnxruntime.__version__}, F32, sorted batches of {arguments.batch}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-f", type=Path, required=True, help="a text on each line")
    parser.add_argument("-t", type=int, required=True, help="threads")
    peer = parser.add_mutually_exclusive_group(required=True)
    peer.add_argument("--gguf", type=Path, help="llama.cpp's model")
    peer.add_argument("--onnx", help="ONNX Runtime's model, by its hub name")
    parser.add_argument(
        "--batch", type=int, required=True, help="llama.cpp's tokens, or ONNX's texts"
    )
    parser.add_argument("--flash", type=int, choices=(0, 1), default=0)
    arguments = parser.parse_args()
    texts = arguments.f.read_text(encoding="utf-8").splitlines()
    print(json.dumps((with_llama if arguments.gguf else with_onnx)(arguments, texts)))


if __name__ == "__main__":
    main()
