"""Writes tests/fixtures/models/smollm2_scored.json: a text by SmolLM2, and transformers' predictions along it.

Usage: python tests/oracle/smollm2_scored.py
Needs what smollm2_fixture.py needs.
"""

import to_gguf
import torch
import transformers_answers
from answers import Case, write_json
from smollm2 import CHUNK_TOKENS, CHUNKS, HUB_NAME, SCORED_IN_A_CHUNK, SCORED_TEXT
from smollm2_fixture import OPENINGS, RANKED
from transformers import PreTrainedTokenizerFast

PASSAGE_TOKENS = 96


def write_scored_text() -> None:
    folder = to_gguf.find_folder(HUB_NAME)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    model = transformers_answers.load(folder)

    # Greedy text repeats itself, and is then too easy to predict.
    def sample(opening: str) -> str:
        (tokens,) = model.generate(
            torch.tensor([tokenizer.encode(opening)]),
            do_sample=True,
            max_length=PASSAGE_TOKENS,
            suppress_tokens=list(tokenizer.added_tokens_decoder),
        )
        return str(tokenizer.decode(tokens))

    torch.manual_seed(0)
    text = "\n\n".join(map(sample, OPENINGS))
    tokens = tokenizer.encode(text)[: CHUNKS * CHUNK_TOKENS]
    assert len(tokens) == CHUNKS * CHUNK_TOKENS, "the text is too short"
    rankings = []
    for start in range(0, len(tokens), CHUNK_TOKENS):
        seen = tokens[start : start + CHUNK_TOKENS - 1]
        rankings += transformers_answers.rank(model, seen, SCORED_IN_A_CHUNK, RANKED)
    write_json(SCORED_TEXT, Case(tokens, rankings).to_json() | {"text": text})


if __name__ == "__main__":
    write_scored_text()
