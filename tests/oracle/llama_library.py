"""Answers from llama.cpp's library, which unlike its programs runs a model with no vocabulary."""

from pathlib import Path

import ggml_encoder
import llama_cpp as llama
import numpy as np
from answers import Case, Ranking
from checkpoint import Bytes, Floats
from gguf import GGMLQuantizationType as Format


def encode(rows: Floats, kind: Format) -> Bytes:
    # The lookup also reaches the libraries that this one needs.
    ggml = llama.llama_cpp._lib
    return ggml_encoder.encode(ggml, rows, kind, np.ones(rows.shape[1], np.float32))


def follow(path: Path, case: Case) -> list[Ranking]:
    """Ranks every token at each position of the case's continuation."""
    llama.llama_backend_init()
    model_options = llama.llama_model_default_params()
    model = llama.llama_model_load_from_file(bytes(path), model_options)
    assert model, f"llama.cpp refuses {path}"
    options = llama.llama_context_default_params()
    # Its flash attention sums in f16.
    options.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    options.n_threads = options.n_threads_batch = 1
    context = llama.llama_init_from_model(model, options)
    vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    rankings = []
    for tokens in [case.prompt, *([token] for token in case.tokens[:-1])]:
        array = (llama.llama_token * len(tokens))(*tokens)
        batch = llama.llama_batch_get_one(array, len(tokens))
        assert llama.llama_decode(context, batch) == 0
        logits = np.array(llama.llama_get_logits_ith(context, -1)[:vocabulary])
        logprobs = logits - np.logaddexp.reduce(logits)
        rankings.append({int(t): float(logprobs[t]) for t in np.argsort(-logprobs)})
    llama.llama_free(context)
    llama.llama_model_free(model)
    return rankings
