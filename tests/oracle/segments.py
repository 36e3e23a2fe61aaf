"""Writes tests/fixtures/models/segments.json: transformers' answers to prompts with embeddings in them."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

MODELS = Path(__file__).parent.parent / "fixtures/models"
BEFORE = [5, 9, 14, 3, 22]
AFTER = [7, 31, 12]
# As the patches of a picture: time, row and column.
GRID = [[0, row, column] for row in range(3) for column in range(4)]
# For each model: whether the embeddings have the grid's positions, and whether they see each other.
CASES = {"qwen3": (True, True), "gemma3": (False, False), "qwen3_5": (True, False)}


def answer(name: str, has_grid: bool, is_bidirectional: bool) -> dict[str, Any]:
    model = AutoModelForCausalLM.from_pretrained(
        MODELS / name / "folder", dtype=torch.float32, attn_implementation="eager"
    )
    embed = model.get_input_embeddings()
    before = embed(torch.tensor(BEFORE))
    after = embed(torch.tensor(AFTER))
    torch.manual_seed(1)
    rows = (torch.randn(len(GRID), before.shape[1]) * before.std()).round(decimals=3)
    start = len(BEFORE)
    end = len(BEFORE) + len(GRID)
    inputs = {"inputs_embeds": torch.cat([before, rows, after])[None]}
    if has_grid:
        resumed = start + max(map(max, GRID)) + 1
        positions = torch.tensor(
            [[position] * 3 for position in range(start)]
            + [[start + axis for axis in axes] for axes in GRID]
            + [[resumed + position] * 3 for position in range(len(AFTER))]
        ).T
        has_axes = "mrope_section" in model.config.rope_parameters
        inputs["position_ids"] = positions[:, None] if has_axes else positions[:1]
        # Without a mask, transformers would take uneven positions for several texts.
        inputs["attention_mask"] = torch.ones(1, end + len(AFTER))
    if is_bidirectional:
        mask = torch.full([end + len(AFTER)] * 2, -torch.inf).triu(1)
        mask[start:end, start:end] = 0
        inputs["attention_mask"] = mask[None, None]
    logprobs = model(**inputs, use_cache=False).logits[0, -1].log_softmax(-1)
    return {
        "before": BEFORE,
        "rows": [round(value, 3) for value in rows.flatten().tolist()],
        "count": len(GRID),
        "positions": GRID if has_grid else None,
        "is_bidirectional": is_bidirectional,
        "after": AFTER,
        "logprobs": [round(value, 4) for value in logprobs.tolist()],
    }


if __name__ == "__main__":
    with torch.no_grad():
        answers = {name: answer(name, *case) for name, case in CASES.items()}
    (MODELS / "segments.json").write_text(json.dumps(answers) + "\n")
