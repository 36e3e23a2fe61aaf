"""Trains tiny vocabularies, shaped like those of each model family, and writes them as GGUF."""

import io
import json
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import sentencepiece
from text_samples import NEWLINE_RUNS, TEXTS
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    processors,
    trainers,
)
from tokenizers import pre_tokenizers as pre
from transformers.tokenization_utils_base import generate_merges

CORPUS = [*TEXTS * 4, *NEWLINE_RUNS[:12], "AAAAAAAA ^^^^^^^^"]
CONTROL = ["<s>", "</s>", "<|start|>"]
USER_DEFINED = ["<think>", "</think>"]


@dataclass
class Vocabulary:
    """One tokenizer, with what GGUF needs beyond tokenizer.json."""

    tokenizer: Tokenizer
    gguf_model: str
    pre_tokenizer: str = "default"
    scores: list[float] = field(default_factory=list)
    space_prefix: bool = False

    def add_tokens(self, *control: str) -> "Vocabulary":
        self.tokenizer.add_special_tokens([*CONTROL, *control])
        self.tokenizer.add_tokens(
            [AddedToken(text, normalized=False) for text in USER_DEFINED]
        )
        return self

    def add_bos(self) -> "Vocabulary":
        bos = ("<s>", self.tokenizer.token_to_id("<s>"))
        self.tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[bos]
        )
        return self

    def write_gguf(self, path: Path, template: str) -> None:
        ids: dict[str, int] = self.tokenizer.get_vocab()
        tokens = sorted(ids, key=lambda text: ids[text])
        types = [
            gguf.TokenType.BYTE if t.startswith("<0x") else gguf.TokenType.NORMAL
            for t in tokens
        ]
        for id, added in self.tokenizer.get_added_tokens_decoder().items():
            types[id] = (
                gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED
            )
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_tokenizer_model(self.gguf_model)
        writer.add_tokenizer_pre(self.pre_tokenizer)
        writer.add_token_list(tokens)
        writer.add_token_types(types)
        if self.gguf_model == "llama":
            writer.add_token_scores(
                self.scores + [0.0] * (len(tokens) - len(self.scores))
            )
            writer.add_add_space_prefix(self.space_prefix)
        else:
            merges = json.loads(self.tokenizer.to_str())["model"]["merges"]
            writer.add_token_merges([" ".join(pair) for pair in merges])
        writer.add_bos_token_id(tokens.index("<s>"))
        writer.add_eos_token_id(tokens.index("</s>"))
        writer.add_add_bos_token(self.tokenizer.post_processor is not None)
        writer.add_chat_template(template)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()


def byte_level(
    name: str, splits: list[pre.PreTokenizer], whole_words: bool = False
) -> Vocabulary:
    """Trained without splitting, so that its merges cross every boundary a pre-tokenizer draws."""
    to_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = to_bytes
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=760,
        initial_alphabet=alphabet,
        max_token_length=6,
        show_progress=False,
    )
    trained.train_from_iterator(CORPUS, trainer)
    model = json.loads(trained.to_str())["model"]
    tokens = model["vocab"] | {"zqxj": len(model["vocab"])}
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(tokens, merges, ignore_merges=whole_words))
    has_byte_level = any(isinstance(split, pre.ByteLevel) for split in splits)
    tokenizer.pre_tokenizer = pre.Sequence(
        splits if has_byte_level else [*splits, to_bytes]
    )
    tokenizer.decoder = decoders.ByteLevel()
    return Vocabulary(tokenizer, "gpt2", name)


def isolate(pattern: str) -> list[pre.PreTokenizer]:
    return [pre.Split(Regex(pattern), "isolated")]


def sentence_piece(gguf_model: str, space_prefix: bool) -> tuple[Vocabulary, bytes]:
    """Also returns the model as the sentencepiece library stores it."""
    stored = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=stored,
        model_type="bpe",
        vocab_size=560,
        byte_fallback=True,
        normalization_rule_name="identity",
        add_dummy_prefix=space_prefix,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    trained = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue())
    scores = {
        trained.id_to_piece(id): trained.get_score(id) for id in range(len(trained))
    }
    if not space_prefix:
        # Gemma has a token for each run of newlines up to 31.
        scores |= {
            "\n" * count: -1000.0 - count
            for count in range(1, 32)
            if "\n" * count not in scores
        }
    tokens = {text: id for id, text in enumerate(scores)}
    merges = generate_merges(tokens, scores)
    tokenizer = Tokenizer(
        models.BPE(tokens, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.add_special_tokens(["<unk>"])
    prefix, strip = (
        ([normalizers.Prepend("▁")], [decoders.Strip(" ", 1)])
        if space_prefix
        else ([], [])
    )
    tokenizer.normalizer = normalizers.Sequence(
        [*prefix, normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    vocabulary = Vocabulary(
        tokenizer, gguf_model, scores=list(scores.values()), space_prefix=space_prefix
    )
    return vocabulary, stored.getvalue()
