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


# Type checking runs without torch.
class Choices(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Records the scores and the count of each `topk`."""

    def __init__(self) -> None:
        self.made: list[tuple[torch.Tensor, int]] = []

    def __torch_function__(
        self, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        if function in (torch.topk, torch.Tensor.topk):
            self.made.append((given[0], given[1] if given[1:] else named["k"]))
        return function(*given, **(named or {}))


def routing_leads(model: Model, tokens: list[int]) -> list[float]:
    """At each token, the least that a chosen expert, group or block is ahead of one left out."""
    choices = Choices()
    with torch.no_grad(), choices:
        model(torch.tensor([tokens]), use_cache=False, logits_to_keep=1)
    leads = torch.full([len(tokens)], torch.inf)
    for scores, count in choices.made:
        # Which two experts are a group's best changes nothing at once.
        if scores.numel() > len(tokens) * scores.shape[-1] or count >= scores.shape[-1]:
            continue
        # Some routers choose among probabilities.
        logits = scores.log() if scores.min() >= 0 else scores
        ranked = logits.reshape(len(tokens), -1).sort(descending=True).values
        lead = ranked[:, count - 1] - ranked[:, count]
        leads = leads.minimum(lead.nan_to_num(torch.inf))
    return list(leads.tolist())


def continue_greedily(model: Model, prompt: list[int], length: int, count: int) -> Case:
    rankings: list[Ranking] = []
    while len(rankings) < length:
        rankings += rank(model, prompt + [best(row) for row in rankings], 1, count)
    return Case(prompt, rankings)
