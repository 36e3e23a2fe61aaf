"""Answers from transformers, in f32 and without a KV cache."""

from pathlib import Path
from typing import Any

import torch
from answers import Case, Ranking, best
from transformers import AutoModelForCausalLM

Model = Any


def load(folder: Path) -> Model:
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model


def rank(model: Model, tokens: list[int], positions: int, count: int) -> list[Ranking]:
    """The `count` likeliest tokens after each of the last `positions` tokens."""
    with torch.no_grad():
        output = model(
            torch.tensor([tokens]), use_cache=False, logits_to_keep=positions
        )
    logprobs, ids = output.logits[0].log_softmax(-1).topk(count)
    rows = zip(ids.tolist(), logprobs.tolist(), strict=True)
    return [dict(zip(*row, strict=True)) for row in rows]


def continue_greedily(model: Model, prompt: list[int], length: int, count: int) -> Case:
    rankings: list[Ranking] = []
    while len(rankings) < length:
        rankings += rank(model, prompt + [best(row) for row in rankings], 1, count)
    return Case(prompt, rankings)
