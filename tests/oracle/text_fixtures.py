"""Writes tests/fixtures/text: tiny vocabularies, and what other tokenizers make of them.

Usage: python tests/oracle/text_fixtures.py PATH/TO/llama-tokenize
Needs transformers, sentencepiece and gguf.
"""

import itertools
import json
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

import sentencepiece
import text_samples as samples
from text_vocabularies import Vocabulary, byte_level, isolate, sentence_piece
from tokenizers import AddedToken, normalizers
from tokenizers import pre_tokenizers as pre
from transformers import PreTrainedTokenizerFast
from transformers.models.qwen2.tokenization_qwen2 import (
    PRETOKENIZE_REGEX as QWEN2_WORDS,
)

OUT = Path(__file__).parent.parent / "fixtures" / "text"
# Llama 3 differs from Qwen 2 only in taking up to three digits at once.
LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
SPECIAL_TEXTS = [
    "<|start|>a</s> b </s>\n<think> c</think></s",
    "a <L> b <R> c wall drywall LAMP",
]
PRE_TOKENIZERS = """
    llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 tekken pixtral gpt-4o llama4 glm4 qwen2
    deepseek-r1-qwen qwen35 smollm starcoder refact command-r codeshell exaone gpt-2 phi-2 mpt olmo exaone4
    dbrx smaug-bpe chatglm-bpe stablelm2 hunyuan grok-2 deepseek-v3 hunyuan-dense deepseek-coder falcon
    roberta-bpe modern-bert deepseek-llm
"""
# Some builds of llama.cpp give Pixtral the pattern of Llama 3.
ALIASES = {"pixtral": "tekken", "llama4": "gpt-4o"}


def write_json(path: Path, value: object) -> None:
    path.write_text(
        json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n",
        encoding="utf-8",
    )


def write_model(
    name: str, vocabulary: Vocabulary, template: str, as_gguf: bool = True
) -> None:
    """A folder, its GGUF twin, and the ids that transformers gives."""
    folder = OUT / name
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    write_json(folder / "tokenizer_config.json", settings)
    write_json(folder / "config.json", {"model_type": "llama"})
    if as_gguf:
        vocabulary.write_gguf(OUT / f"{name}.gguf", template)

    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    texts = samples.TEXTS + samples.UNSEEN_TEXTS + SPECIAL_TEXTS
    cases = []
    for text in texts + (samples.NEWLINE_RUNS if name == "gemma4" else []):
        bare = reference.encode(text, add_special_tokens=False)
        case = {
            "text": text,
            "ids": reference.encode(text),
            "decoded": reference.decode(bare),
        }
        if text in SPECIAL_TEXTS:
            case["unparsed"] = reference.encode(
                text, add_special_tokens=False, split_special_tokens=True
            )
        cases.append(case)
    chats = []
    for turns in samples.CONVERSATIONS:
        messages = [{"role": role, "content": content} for role, content in turns]
        ids = reference.apply_chat_template(messages, add_generation_prompt=True)[
            "input_ids"
        ]
        chats.append({"messages": turns, "ids": ids})
    write_json(OUT / f"{name}.json", {"texts": cases, "chats": chats})


def write_models() -> None:
    header = samples.HEADER_TEMPLATE
    plain = samples.PLAIN_TEMPLATE
    llama3 = byte_level("llama-bpe", isolate(LLAMA3_WORDS), whole_words=True)
    write_model("llama3", llama3.add_tokens("<|eot_id|>", "<|end|>").add_bos(), header)

    qwen2 = byte_level("qwen2", isolate(QWEN2_WORDS)).add_tokens("<|im_end|>")
    qwen2.tokenizer.normalizer = normalizers.NFC()
    write_model("qwen2", qwen2, plain)

    smollm = byte_level(
        "smollm",
        [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)],
    )
    write_model("smollm", smollm.add_tokens("<|end|>", "<|return|>", "<|call|>"), plain)

    for name, gguf_model in [
        ("llama2", "llama"),
        ("gemma3", "llama"),
        ("gemma4", "gemma4"),
    ]:
        vocabulary, _ = sentence_piece(gguf_model, space_prefix=name == "llama2")
        write_model(name, vocabulary.add_tokens().add_bos(), header)

    mistral, _ = sentence_piece("llama", space_prefix=True)
    mistral.tokenizer.normalizer = None
    mistral.tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    write_model("mistral", mistral.add_tokens().add_bos(), header, as_gguf=False)

    # Options of tokenizer.json that no family above uses.
    splits = [
        pre.Punctuation("contiguous"),
        *isolate(r"\d(?=\d{3})"),
        pre.ByteLevel(add_prefix_space=True),
    ]
    unusual = byte_level("default", splits).add_tokens()
    unusual.tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Lowercase()]
    )
    unusual.tokenizer.add_tokens(
        [
            AddedToken("<L>", lstrip=True, normalized=False),
            AddedToken("<R>", rstrip=True, normalized=False),
            AddedToken("wall", single_word=True, normalized=False),
            AddedToken("lamp", normalized=True),
        ]
    )
    write_model("unusual", unusual, plain, as_gguf=False)


def write_pre_tokenizers(llama_tokenize: str) -> None:
    """What llama.cpp makes of one text and llama3's vocabulary, under each pre-tokenizer's name."""
    whole_text = "".join(samples.TEXTS)
    # For these two, some builds of llama.cpp cut words at combining marks, which their makers do not.
    without_marks = "".join(
        c for c in whole_text if not unicodedata.category(c).startswith("M")
    )
    # llama.cpp does not see wide spaces as part of a range of characters, which this pattern has them in.
    without_wide_spaces = whole_text.replace("\u3000", "").replace("\u2028", "")
    texts = {
        "tekken": without_marks,
        "gpt-4o": without_marks,
        "deepseek-coder": without_wide_spaces,
        "deepseek-llm": without_wide_spaces,
    }
    vocabulary = byte_level("default", []).add_tokens()
    names_by_case: dict[tuple[str, bytes], list[str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "vocabulary.gguf"
        for name in PRE_TOKENIZERS.split():
            vocabulary.pre_tokenizer = ALIASES.get(name, name)
            text = texts.get(vocabulary.pre_tokenizer, whole_text)
            vocabulary.write_gguf(path, samples.PLAIN_TEMPLATE)
            command = [
                llama_tokenize,
                "-m",
                str(path),
                "--ids",
                "--no-bos",
                "--no-escape",
                "--stdin",
            ]
            printed = subprocess.run(
                command, input=text.encode(), capture_output=True, check=True
            ).stdout
            names_by_case.setdefault((text, printed), []).append(name)
    groups = [
        {"names": names, "text": text, "ids": json.loads(ids)}
        for (text, ids), names in names_by_case.items()
    ]
    write_json(OUT / "pre_tokenizers.json", groups)


def write_leading_spaces() -> None:
    """How the sentencepiece library decodes every short run of llama2's space tokens."""
    _, stored = sentence_piece("llama", space_prefix=True)
    reference = sentencepiece.SentencePieceProcessor(model_proto=stored)
    tokens = [
        reference.piece_to_id(piece) for piece in ["<s>", "▁", "▁a", "▁lamp", "b"]
    ]
    assert reference.unk_id() not in tokens
    runs = [
        list(run)
        for length in (1, 2, 3)
        for run in itertools.product(tokens, repeat=length)
    ]
    write_json(
        OUT / "leading_spaces.json",
        [{"ids": ids, "text": reference.decode(ids)} for ids in runs],
    )


def write_jinja() -> None:
    reference = PreTrainedTokenizerFast.from_pretrained(OUT / "llama3")
    messages = [{"role": "user", "content": ""}]
    cases = [
        {
            "source": source,
            "text": reference.apply_chat_template(
                messages, chat_template=source, tokenize=False
            ),
        }
        for source in samples.JINJA_SNIPPETS
    ]
    write_json(OUT / "jinja.json", cases)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_models()
    write_pre_tokenizers(sys.argv[1])
    write_leading_spaces()
    write_jinja()
