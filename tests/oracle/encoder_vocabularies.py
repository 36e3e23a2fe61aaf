"""Tiny tokenizers, shaped like those of the models that embed and rerank."""

import io
import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import sentencepiece
from checkpoint import Config
from encoder_samples import QUERY, TEXTS
from sentencepiece import sentencepiece_model_pb2
from text_vocabularies import isolate
from tokenizers import (
    AddedToken,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

CORPUS = [*TEXTS, QUERY, "aaaa aaa fine abc straße naïve don’t “quote” yes no"] * 4
# A few of NFKC's rules, whose whole table is 240 KB: code points, and what replaces them.
CHARSMAP = """\
9\t20
A\t20
D\t20
A0\t20
3000\t20
7\t
200B\t20
FB01\t66 69
FF21\t41
FF42\t62
65 301\tE9
BD\t31 2044 32
2581\t20
"""
BERT_TOKENS = {
    f"{name}_token": f"[{name.upper()}]"
    for name in ["pad", "unk", "cls", "sep", "mask"]
}


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    # tokenizer_config.json.
    settings: Config
    # What llama.cpp calls its pre-tokenizer.
    pre_tokenizer: str = "default"


def framed(tokenizer: Tokenizer, single: str, pair: str) -> Tokenizer:
    names = {part.split(":")[0] for part in pair.split() if not part.startswith("$")}
    special = [(name, tokenizer.token_to_id(name)) for name in sorted(names)]
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, special)
    return tokenizer


def word_piece(lowercase: bool) -> Vocabulary:
    """Every letter of the corpus, and its commonest starts and ends of words."""
    normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    texts = [*CORPUS, *(text.lower() for text in CORPUS)]
    splits = pre.BertPreTokenizer().pre_tokenize_str
    words = [w for text in texts for w, _ in splits(normalizer.normalize_str(text))]
    letters = sorted(set("".join(words)) | {"▁"})
    runs = Counter(
        piece
        for word in words
        for cut in range(2, len(word) + 1)
        for piece in (word[:cut], f"##{word[-cut:]}")
    )
    pieces = [*BERT_TOKENS.values(), *letters, *(f"##{letter}" for letter in letters)]
    pieces += [piece for piece, _ in runs.most_common(60)]
    ids = {piece: id for id, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]"))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.add_special_tokens(list(BERT_TOKENS.values()))
    tokenizer.add_tokens(["newword"])
    framed(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1")
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": lowercase}
    return Vocabulary(tokenizer, BERT_TOKENS | settings)


def unigram() -> Vocabulary:
    stored = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch:
        rules = Path(scratch) / "rules.tsv"
        rules.write_text(CHARSMAP)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=stored,
            vocab_size=120,
            hard_vocab_limit=False,
            normalization_rule_tsv=str(rules),
            minloglevel=2,
        )
    trained = sentencepiece_model_pb2.ModelProto.FromString(stored.getvalue())
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = [(name, 0.0) for name in special]
    pieces += [(piece.piece, piece.score) for piece in trained.pieces[3:]]
    tokenizer = Tokenizer(models.Unigram([*pieces, ("<mask>", 0.0)], unk_id=3))
    charsmap = trained.normalizer_spec.precompiled_charsmap
    tokenizer.normalizer = normalizers.Precompiled(charsmap)
    tokenizer.pre_tokenizer = pre.Sequence([pre.WhitespaceSplit(), pre.Metaspace()])
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([*special, "<mask>"])
    framed(tokenizer, "<s> $A </s>", "<s> $A </s> </s> $B </s>")
    # llama.cpp's converter takes the last for SentencePiece's `remove_extra_whitespaces`.
    settings = {
        "tokenizer_class": "XLMRobertaTokenizer",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "sep_token": "</s>",
        "unk_token": "<unk>",
        "pad_token": "<pad>",
        "clean_up_tokenization_spaces": True,
    }
    return Vocabulary(tokenizer, settings)


def byte_pairs(splits: pre.PreTokenizer, special: list[str]) -> Tokenizer:
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = splits
    trainer = trainers.BpeTrainer(
        vocab_size=300, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    trained.train_from_iterator([*CORPUS, *["yes", "no"] * 20], trainer)
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = splits
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    return tokenizer


def modern_bert() -> Vocabulary:
    special = [token for token in BERT_TOKENS.values() if token != "[MASK]"]
    tokenizer = byte_pairs(pre.ByteLevel(add_prefix_space=False), special)
    tokenizer.add_special_tokens([AddedToken("[MASK]", lstrip=True)])
    tokenizer.add_tokens(["  "])
    framed(tokenizer, "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast"}
    return Vocabulary(tokenizer, BERT_TOKENS | settings, "modern-bert")


def decoder(single: str | None) -> Vocabulary:
    """Qwen's kind. As in Qwen3-Embedding, a text may end in another token than `eos_token`."""
    to_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    splits = pre.Sequence([*isolate(PRETOKENIZE_REGEX), to_bytes])
    tokenizer = byte_pairs(splits, ["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(
        [AddedToken(text, normalized=False) for text in ["<think>", "</think>"]]
    )
    if single:
        framed(tokenizer, single, single.replace("$A", "$A $B"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
    }
    if single and single.startswith("<|im_start|>"):
        settings["bos_token"] = "<|im_start|>"
    return Vocabulary(tokenizer, settings, "qwen2")
