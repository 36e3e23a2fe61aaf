"""What transformers answers about pictures. Run by itself, it writes SmolVLM's answers.

Usage: python tests/oracle/vision_answers.py
"""

from pathlib import Path
from typing import Any

import torch
import transformers
from answers import MODELS, Case, Ranking, write_json
from PIL import Image

IMAGES = Path(__file__).parent.parent / "fixtures" / "images"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
RANKED = 5

Chat = list[dict[str, Any]]


def says(role: str, *parts: str) -> dict[str, Any]:
    """A part is a text, or the name of a picture."""
    content = [
        {"type": "image", "name": part}
        if part.endswith(".png")
        else {"type": "text", "text": part}
        for part in parts
    ]
    return {"role": role, "content": content}


def inputs_of(processor: Any, chat: Chat, **options: Any) -> Any:
    parts = [part for message in chat for part in message["content"]]
    images = [Image.open(IMAGES / part["name"]) for part in parts if "name" in part]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    return processor(
        text=[text],
        images=[images],
        add_special_tokens=False,
        return_tensors="pt",
        **options,
    )


def ranked(logits: torch.Tensor, count: int) -> Ranking:
    best = logits.float().log_softmax(-1).topk(count)
    return dict(zip(best.indices.tolist(), best.values.tolist(), strict=True))


def generate(model: Any, inputs: Any, length: int, **options: Any) -> Any:
    """The logits of each new token."""
    model.generation_config.eos_token_id = None
    return model.generate(
        **inputs,
        **options,
        max_new_tokens=length,
        do_sample=False,
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    ).logits


def continue_greedily(model: Any, inputs: Any, length: int) -> Case:
    rankings = [ranked(row[0], RANKED) for row in generate(model, inputs, length)]
    return Case(inputs["input_ids"][0].tolist(), rankings)


def follow(model: Any, inputs: Any, case: Case) -> list[Ranking]:
    """Every token's rank along another model's answer."""
    rows = generate(
        model,
        inputs,
        len(case.tokens),
        prefix_allowed_tokens_fn=lambda _, ids: [
            case.tokens[len(ids) - len(case.prompt)]
        ],
    )
    return [ranked(row[0], row.shape[-1]) for row in rows]


def write_smolvlm() -> None:
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        SMOLVLM, dtype=torch.float32
    )
    cases = []
    # The first is one tile, which a software adapter can encode in a test's time.
    for picture, question, tokens in (
        ("shapes_wide.png", "What shapes do you see, and in which colours?", 64),
        ("shapes_tall.png", "What colour is the circle?", None),
        ("shapes_wide.png", "Describe the picture.", None),
    ):
        chat = [says("user", picture, question)]
        size = {"size": {"longest_edge": 512}} if tokens else {}
        case = continue_greedily(model, inputs_of(processor, chat, **size), 12)
        print(processor.decode(case.tokens))
        cases.append({"messages": chat, "image_tokens": tokens} | case.to_json())
    write_json(MODELS / "smolvlm.json", {"tolerance": 0.05, "cases": cases})


if __name__ == "__main__":
    write_smolvlm()
