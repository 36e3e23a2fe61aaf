"""Writes tests/fixtures/encoders/real.json: what transformers, in f32, makes of released encoders.

Needs torch and transformers.
"""

import torch
from answers import MODELS, write_json
from checkpoint import Config
from encoder_samples import AWKWARD, REAL_MODELS, REAL_QUERY, REAL_RERANKER, REAL_TEXTS
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer


def answers(name: str) -> Config:
    """A score for each text, or the mean of each one's last states, the query's first."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    if name == REAL_RERANKER:
        model = AutoModelForSequenceClassification.from_pretrained(name)
        pairs = (tokenizer(REAL_QUERY, t, return_tensors="pt") for t in REAL_TEXTS)
        rows = [model(**pair).logits[0] for pair in pairs]
    else:
        model = AutoModel.from_pretrained(name)
        texts = (tokenizer(t, return_tensors="pt") for t in [REAL_QUERY, *REAL_TEXTS])
        means = (model(**text).last_hidden_state[0].mean(0) for text in texts)
        rows = [mean / mean.norm() for mean in means]
    return {
        "rows": [[round(value, 6) for value in row.tolist()] for row in rows],
        "awkward_ids": tokenizer.encode("\n".join(AWKWARD), add_special_tokens=False),
    }


if __name__ == "__main__":
    with torch.no_grad():
        everything = {short: answers(name) for short, name in REAL_MODELS.items()}
    write_json(MODELS.parent / "encoders/real.json", everything)
