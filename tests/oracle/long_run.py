"""Writes transformers' greedy continuation of the tiny gpt-oss, far past its window.

Usage: python tests/oracle/long_run.py
Needs what model_fixtures.py needs, and the model that it wrote.
"""

import model_fixtures
import torch
import transformers_answers as oracle
from answers import MODELS, write_json
from model_fixtures import SENSITIVITY, TOLERANCE
from tiny_gpt_oss import ALL_WINDOWED, GPT_OSS

LENGTH = 4096
PROMPT = [5, 17, 42]
# Without a repeat penalty on recent tokens, the text soon becomes one short loop.
PENALTY = 2.0
RECENT = 16
# Among so many tokens some choice of experts is a near-tie, which would alter all later ones.
CONFIG = GPT_OSS | {"num_experts_per_tok": GPT_OSS["num_local_experts"]}


def decode(model: oracle.Model) -> tuple[list[int], list[float]]:
    """The tokens, and how far each was ahead of the next."""
    seen = list(PROMPT)
    fresh = PROMPT
    leads = []
    cache = None
    with torch.no_grad():
        for _ in range(LENGTH):
            output = model(torch.tensor([fresh]), cache=cache, use_cache=True)
            logits = output.logits[0, -1]
            recent = seen[-RECENT:]
            logits[recent] *= torch.where(logits[recent] > 0, 1 / PENALTY, PENALTY)
            (first, second), (token, _) = logits.topk(2)
            fresh = [int(token)]
            cache = output.past_key_values
            seen += fresh
            leads.append(float(first - second))
    return seen[len(PROMPT) :], leads


def write_long_run() -> None:
    state = oracle.load(MODELS / "gpt_oss" / "folder").state_dict()
    weights = {name: values.numpy() for name, values in state.items()}
    model = model_fixtures.build(CONFIG, weights)
    tokens, leads = decode(model)
    seen = PROMPT + tokens[:-1]
    # The stored answers come from one pass without a cache.
    rankings = oracle.rank(model, seen, LENGTH, GPT_OSS["vocab_size"])
    logprobs = [ranking[token] for ranking, token in zip(rankings, tokens, strict=True)]
    close_tokens = [at for at in range(LENGTH) if leads[at] <= 2 * TOLERANCE]
    print(f"near-ties: {len(close_tokens)}")
    print(
        f"different runs of 8 tokens: {len({tuple(tokens[at : at + 8]) for at in range(LENGTH)})}"
    )

    windowed = model_fixtures.build(CONFIG | ALL_WINDOWED, weights)
    late = oracle.rank(windowed, seen, 100, GPT_OSS["vocab_size"])
    moved = max(abs(late[at][tokens[at]] - logprobs[at]) for at in range(-100, 0))
    print(f"with the window on every layer, the end is off by {moved:.2f}")
    assert moved > SENSITIVITY

    answers = {
        "config": CONFIG,
        "prompt": PROMPT,
        "repeat_penalty": PENALTY,
        "repeat_last_n": RECENT,
        "tokens": tokens,
        "logprobs": [round(logprob, 3) for logprob in logprobs],
        "close_tokens": close_tokens,
    }
    write_json(MODELS / "gpt_oss_long_run.json", answers)


if __name__ == "__main__":
    torch.set_num_threads(1)
    write_long_run()
