"""Writes tests/fixtures/models/granite.json: what transformers makes of a released Granite.

Usage: python tests/oracle/granite_fixture.py
Needs torch, transformers and huggingface_hub.
"""

from pathlib import Path

import huggingface_hub
import transformers_answers
from answers import MODELS, write_json
from transformers import PreTrainedTokenizerFast

HUB_NAME = "ibm-granite/granite-4.0-350m"
FILES = ["config.json", "*token*.json", "*.jinja", "*.safetensors"]
OPENING = "In 1871, the city of"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Tells the weather", "parameters": CITY}
MESSAGES = [{"role": "user", "content": "What's the weather in Oslo?"}]
TOOLS = [{"type": "function", "function": WEATHER}]
RANKED = 5


def write_answers() -> None:
    folder = Path(huggingface_hub.snapshot_download(HUB_NAME, allow_patterns=FILES))
    # AutoTokenizer would follow `tokenizer_class`, which is GPT-2's.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    model = transformers_answers.load(folder)

    def answer(prompt: list[int], length: int) -> dict[str, object]:
        case = transformers_answers.continue_greedily(model, prompt, length, RANKED)
        return case.to_json() | {"text": tokenizer.decode(case.tokens)}

    chat = tokenizer.apply_chat_template(MESSAGES, TOOLS, add_generation_prompt=True)
    answers = {
        "opening": OPENING,
        "continuation": answer(tokenizer.encode(OPENING), 4),
        "request": {"messages": MESSAGES, "tools": TOOLS},
        "call": answer(chat["input_ids"], 6),
    }
    write_json(MODELS / "granite.json", answers)


if __name__ == "__main__":
    write_answers()
