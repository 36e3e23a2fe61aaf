"""Answers from transformers, in f32 and without a KV cache."""

from pathlib import Path
from typing import Any
from unittest import mock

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


def routing_leads(model: Model, tokens: list[int]) -> list[float]:
    """At each token, the least that a chosen expert's logit is ahead of one left out."""
    with mock.patch("torch.topk", wraps=torch.topk) as choose:
        rank(model, tokens, 1, 1)
    leads = torch.full([len(tokens)], torch.inf)
    for (scores, *rest), named in choose.call_args_list:
        count = rest[0] if rest else named["k"]
        # Some routers choose among probabilities.
        logits = scores.log() if scores.min() >= 0 else scores
        ranked = logits.reshape(len(tokens), -1).sort(descending=True).values
        leads = leads.minimum(ranked[:, count - 1] - ranked[:, count])
    return list(leads.tolist())


def continue_greedily(model: Model, prompt: list[int], length: int, count: int) -> Case:
    rankings: list[Ranking] = []
    while len(rankings) < length:
        rankings += rank(model, prompt + [best(row) for row in rankings], 1, count)
    return Case(prompt, rankings)
