"""What sentence-transformers, on transformers in f32, makes of a folder."""

from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

# A score is a row of one value.
Rows = list[list[float]]


def load(folder: Path | str, reranks: bool) -> Any:
    kind = CrossEncoder if reranks else SentenceTransformer
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    return kind(str(folder), device="cpu", model_kwargs=options)


def rounded(rows: Any, digits: int) -> Rows:
    return [[round(value, digits) for value in row] for row in rows.tolist()]


def embed(
    model: Any, texts: list[str], prompt_name: str | None = None, digits: int = 7
) -> Rows:
    rows = model.encode(
        texts, prompt_name=prompt_name, batch_size=1, normalize_embeddings=True
    )
    return rounded(rows, digits)


def score(model: Any, query: str, documents: list[str]) -> Rows:
    """As llama-server gives it: a classifier's logit, or the probability of yes against no."""
    answers_yes_or_no = type(model[-1]).__name__ == "LogitScore"
    activation = torch.nn.Sigmoid() if answers_yes_or_no else torch.nn.Identity()
    pairs = [(query, document) for document in documents]
    return rounded(
        model.predict(pairs, batch_size=1, activation_fn=activation)[:, None], 7
    )
