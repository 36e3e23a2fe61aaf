"""What a model answers to a prompt, as fixtures hold it, and how far two answers are apart."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODELS = Path(__file__).parent.parent / "fixtures" / "models"

# The likeliest tokens at one position and their log-probabilities, best first.
Ranking = dict[int, float]


@dataclass(frozen=True)
class Case:
    """A prompt, and a ranking for each token of its greedy continuation."""

    prompt: list[int]
    rankings: list[Ranking]

    @property
    def tokens(self) -> list[int]:
        return [best(ranking) for ranking in self.rankings]

    def prefix(self, position: int) -> list[int]:
        """What the model had seen when it gave the ranking at `position`."""
        return self.prompt + self.tokens[:position]

    def to_json(self) -> dict[str, Any]:
        logprobs = [
            [[token, round(logprob, 4)] for token, logprob in ranking.items()]
            for ranking in self.rankings
        ]
        return {"prompt": self.prompt, "tokens": self.tokens, "logprobs": logprobs}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Case":
        return Case(stored["prompt"], [dict(pairs) for pairs in stored["logprobs"]])


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, separators=(",", ":")) + "\n", encoding="utf-8")


def best(ranking: Ranking) -> int:
    return next(iter(ranking))


def lead(ranking: Ranking) -> float:
    """How far the best token is ahead of the next."""
    first, second, *_ = ranking.values()
    return first - second


def largest_error(expected: list[Ranking], actual: list[Ranking]) -> float:
    return max(
        abs(logprob - found.get(token, -math.inf))
        for wanted, found in zip(expected, actual, strict=True)
        for token, logprob in wanted.items()
    )


def divergence(expected: Ranking, actual: Ranking) -> float:
    """Kullback-Leibler, in nats, over the expected tokens and all others as one."""
    # A token that `actual` does not list is at most as likely as its last.
    last = min(actual.values())
    ours = [math.exp(logprob) for logprob in expected.values()]
    theirs = [math.exp(actual.get(token, last)) for token in expected]
    for probabilities in (ours, theirs):
        # Rounding can leave nothing for the others.
        probabilities.append(max(1 - sum(probabilities), 1e-4))
    ours_total = sum(ours)
    theirs_total = sum(theirs)
    return sum(
        p / ours_total * math.log(p / ours_total * theirs_total / q)
        for p, q in zip(ours, theirs, strict=True)
    )
