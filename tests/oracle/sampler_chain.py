"""Writes tests/fixtures/sampler.jsonl: what llama.cpp's sampler chain leaves of logits.

Needs llama-cpp-python.
"""

import ctypes
import json
import math
import random
from pathlib import Path
from typing import Any

import llama_cpp as llama

FIXTURES = Path(__file__).parent.parent / "fixtures"
BREAKERS = [b"\n", b":", b'"', b"*"]
# Each option's value when it is off, then values that turn it on.
OPTIONS: dict[str, list[float]] = {
    "repeat": [1, 1.3, 0.7],
    "presence": [0, 0.6, -0.4],
    "frequency": [0, 0.2, -0.1],
    "last_n": [64, 5],
    "dry": [0, 0.8, 0.1],
    "dry_allowed": [2, 1, 3],
    "dry_last_n": [64, 9],
    "sigma": [-1, 1, 2.5],
    "top_k": [0, 5, 12],
    "typical": [1, 0.5, 0.9],
    "top_p": [1, 0.6, 0.95],
    "min_p": [0, 0.05, 0.3],
    "xtc": [0, 1],
    "min_keep": [0, 3],
}


def tokenize(vocabulary: Any, text: bytes) -> list[int]:
    ids = (llama.llama_token * 64)()
    count = llama.llama_tokenize(vocabulary, text, len(text), ids, 64, False, False)
    return list(ids[:count])


def make_case(draw: random.Random, words: list[int], breaks: list[int]) -> Any:
    case: Any = {
        name: draw.choice(values[1:]) if draw.random() < 0.4 else values[0]
        for name, values in OPTIONS.items()
    }
    phrase = draw.choices(words[:5] * 2 + breaks, k=draw.randint(2, 7))
    case["history"] = (phrase + draw.choices(words, k=draw.randint(0, 2))) * 2
    case["history"] += phrase[: draw.randint(1, len(phrase))]
    case["logits"] = [[token, round(draw.gauss(0, 2), 4)] for token in words + breaks]
    case["bias"] = [[token, draw.choice([-2, 3])] for token in draw.sample(words, 2)]
    return case


def samplers(vocabulary: Any, case: Any) -> list[Any]:
    size = llama.llama_vocab_n_tokens(vocabulary)
    least = case["min_keep"]
    biases = (llama.llama_logit_bias * 2)(*map(tuple, case["bias"]))
    breakers = (ctypes.c_char_p * len(BREAKERS))(*BREAKERS)
    dry = case["dry"], 1.75, case["dry_allowed"], case["dry_last_n"]
    penalties = case["last_n"], case["repeat"], case["frequency"], case["presence"]
    return [
        llama.llama_sampler_init_logit_bias(size, 2, biases),
        llama.llama_sampler_init_penalties(size, *penalties),
        llama.llama_sampler_init_dry(vocabulary, *dry, breakers, len(BREAKERS)),
        llama.llama_sampler_init_top_n_sigma(case["sigma"]),
        llama.llama_sampler_init_top_k(case["top_k"]),
        llama.llama_sampler_init_typical(case["typical"], least),
        llama.llama_sampler_init_top_p(case["top_p"], least),
        llama.llama_sampler_init_min_p(case["min_p"], least),
        llama.llama_sampler_init_xtc(case["xtc"], 0.1, least, 0),
    ]


def survivors(vocabulary: Any, case: Any) -> list[tuple[int, float]]:
    left = [(token, logit) for token, logit in case["logits"]]
    for sampler in samplers(vocabulary, case):
        for token in case["history"]:
            llama.llama_sampler_accept(sampler, token)
        data = (llama.llama_token_data * len(left))(*left)
        array = llama.llama_token_data_array(data, len(left), -1, False)
        llama.llama_sampler_apply(sampler, ctypes.byref(array))
        # Top-n-sigma drops a token by setting its logit to minus infinity.
        entries = array.data[: array.size]
        left = [(it.id, it.logit) for it in entries if math.isfinite(it.logit)]
        llama.llama_sampler_free(sampler)
    left.sort(key=lambda pair: -pair[1])
    return [(token, round(logit, 5)) for token, logit in left]


def main() -> None:
    options = llama.llama_model_default_params()
    options.vocab_only = True
    path = bytes(FIXTURES / "text/smollm.gguf")
    model = llama.llama_model_load_from_file(path, options)
    vocabulary = llama.llama_model_get_vocab(model)
    words = [tokenize(vocabulary, bytes([letter]))[0] for letter in b"abcdefghijklmn"]
    breaks = [tokenize(vocabulary, text)[0] for text in BREAKERS[:2]]
    draw = random.Random(0)
    with (FIXTURES / "sampler.jsonl").open("w") as file:
        for _ in range(150):
            case = make_case(draw, words, breaks)
            case["left"] = survivors(vocabulary, case)
            print(json.dumps(case, separators=(",", ":")), file=file)


if __name__ == "__main__":
    main()
