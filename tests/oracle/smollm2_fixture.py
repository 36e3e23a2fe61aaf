"""Writes tests/fixtures/models/smollm2.json: what transformers makes of SmolLM2.

Usage: python tests/oracle/smollm2_fixture.py
Needs torch, transformers and what to_gguf.py needs.
"""

import to_gguf
import transformers_answers
from answers import write_json
from smollm2 import ANSWERS, HUB_NAME
from transformers import PreTrainedTokenizerFast

QUESTION = "Why is the sky blue at 12:30?"
OPENINGS = [
    "The keeper of the lighthouse",
    "def merge_sorted(left, right):",
    "To bake rye bread, first",
    "In 1871, the city of",
    "La lampe est sur la",
    "A prime number is",
    "Dear Ms. Okafor,",
    "Unlike mammals, most birds",
    "SELECT name FROM",
    "The match ended after",
    "Inflation tends to rise when",
    "She opened the door and",
]
LENGTH = 16
RANKED = 10


def write_answers() -> None:
    folder = to_gguf.find_folder(HUB_NAME)
    # AutoTokenizer would follow `tokenizer_class`, and lose the splitting of digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    model = transformers_answers.load(folder)

    def answer(prompt: list[int]) -> dict[str, object]:
        case = transformers_answers.continue_greedily(model, prompt, LENGTH, RANKED)
        return case.to_json() | {"text": tokenizer.decode(case.tokens)}

    messages = [{"role": "user", "content": QUESTION}]
    chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    answers = {
        "question": QUESTION,
        "chat": answer(chat["input_ids"]),
        "openings": [answer(tokenizer.encode(text)) for text in OPENINGS],
    }
    write_json(ANSWERS, answers)


if __name__ == "__main__":
    write_answers()
