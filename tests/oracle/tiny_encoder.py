"""The description of a tiny model that embeds or reranks, and sentence-transformers' files for it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from checkpoint import Config
from encoder_vocabularies import Vocabulary
from tiny_model import Change

# By path: JSON, or else text.
Files = dict[str, Any]


@dataclass(frozen=True)
class Edit:
    """Replaces settings in a file other than config.json."""

    path: str
    settings: Config


# Switches a feature off. Plain settings replace those of config.json.
Switch = Config | Change | Edit


@dataclass(frozen=True)
class TinyEncoder:
    # Its `architectures` names transformers' class. The vocabulary's size is added.
    config: Config
    vocabulary: Callable[[], Vocabulary]
    features: Mapping[str, Switch]
    files: Files = field(default_factory=dict)
    # Features that only the exact tolerance shows.
    subtle: Mapping[str, Switch] = field(default_factory=dict)
    # Replacements in the tensors' names, for a released checkpoint's spelling.
    renames: Mapping[str, str] = field(default_factory=dict)
    # Written in place of these keys of `config`, as a released checkpoint has them.
    older_keys: Mapping[str, str] = field(default_factory=dict)
    # Whether llama.cpp's converter keeps all that the plain answers depend on.
    converts: bool = True
    # Whether llama.cpp computes it, perhaps with one feature off.
    in_llama_cpp: bool = True
    not_in_llama_cpp: str | None = None
    tuning: tuple[Change, ...] = ()

    @property
    def reranks(self) -> bool:
        is_classifier = self.config["architectures"][0].endswith("Classification")
        return is_classifier or "1_LogitScore/config.json" in self.files


def modules(*after: tuple[str, Config | None]) -> Files:
    """The modules after the transformer, each with its settings."""
    files: Files = {}
    listed = [("", "Transformer")]
    for index, (kind, settings) in enumerate(after, 1):
        listed.append((f"{index}_{kind}", kind))
        if settings is not None:
            files[f"{index}_{kind}/config.json"] = settings
    packages = {"LogitScore": "cross_encoder.modules.logit_score"}
    files["modules.json"] = [
        {
            "idx": index,
            "name": str(index),
            "path": path,
            "type": f"sentence_transformers.{packages.get(kind, 'models')}.{kind}",
        }
        for index, (path, kind) in enumerate(listed)
    ]
    return files


def pooling(mode: str, **more: bool) -> tuple[str, Config]:
    return "Pooling", {"embedding_dimension": 32, "pooling_mode": mode, **more}


def flagged_pooling(flag: str) -> tuple[str, Config]:
    """As older versions wrote it."""
    flags = ["cls_token", "mean_tokens", "max_tokens", "lasttoken"]
    settings: Config = {f"pooling_mode_{name}": name == flag for name in flags}
    return "Pooling", settings | {"word_embedding_dimension": 32}


def dense(inputs: int, outputs: int, plain: bool) -> tuple[str, Config]:
    activation = "linear.Identity" if plain else "activation.Tanh"
    return "Dense", {
        "in_features": inputs,
        "out_features": outputs,
        "bias": not plain,
        "activation_function": f"torch.nn.modules.{activation}",
    }


def prompts(default: str | None = None, **texts: str) -> Files:
    settings = {"prompts": texts, "default_prompt_name": default}
    return {"config_sentence_transformers.json": settings}


def other_pooling(mode: str) -> dict[str, Switch]:
    return {"pooling": Edit("1_Pooling/config.json", {"pooling_mode": mode})}


NORMALIZE = ("Normalize", None)
