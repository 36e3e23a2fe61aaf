"""Writes tests/fixtures/models/embeddings.json: transformers' pooled hidden states."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

MODELS = Path(__file__).parent.parent / "fixtures/models"


def embed(name: str) -> dict[str, list[float]]:
    answers = json.loads((MODELS / name / "answers.json").read_text())
    folder = MODELS / name / "folder"
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = torch.tensor([answers["cases"][3]["prompt"]])
    with torch.no_grad():
        hidden = model.base_model(prompt).last_hidden_state[0]
    pooled = {"mean": hidden.mean(0), "cls": hidden[0], "last": hidden[-1]}
    return {
        pooling: [round(value, 5) for value in (vector / vector.norm()).tolist()]
        for pooling, vector in pooled.items()
    }


if __name__ == "__main__":
    embeddings = {name: embed(name) for name in ["qwen3", "gemma4"]}
    (MODELS / "embeddings.json").write_text(json.dumps(embeddings) + "\n")
