"""Tiny models that see: their settings, their processors, and the features that answers must depend on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import transformers
from checkpoint import Config
from tiny_model import (
    AGAINST_ECHOES,
    SMALL,
    Change,
    Hook,
    Switch,
    changing,
    scaling,
    skipping,
)


@dataclass(frozen=True)
class TinyTower:
    config: Config
    # What its template writes for an image.
    marker: str
    # Control tokens, by the name that the processor or config.json has for them.
    tokens: Mapping[str, str]
    # Gives its processor, from a tokenizer.
    processor: Callable[[Any], Any]
    features: Mapping[str, Switch]
    tuning: tuple[Change, ...] = ()
    # The keys of config.json that hold the id of one of `tokens`.
    ids: Mapping[str, str] = field(default_factory=dict)


COLOURS = {"image_mean": [0.48, 0.46, 0.41], "image_std": [0.27, 0.26, 0.28]}
TEXT: Config = SMALL | {"max_position_embeddings": 1024, "head_dim": 16}
VIT: Config = {
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_attention_heads": 2,
    "num_hidden_layers": 3,
    "patch_size": 4,
}
SIGLIP: Config = VIT | {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
SIGLIP_FEATURES: dict[str, Switch] = {
    "positions": scaling("position_embedding.weight", 0),
    "the patches' bias": scaling("patch_embedding.bias", 0),
    "the last norm": Hook("post_layernorm", lambda given, _: given.contiguous()),
    "the values' bias": scaling("v_proj.bias", 0),
}
LOUD_POSITIONS = scaling(
    ("position_embedding.weight", "pos_embed.weight", "position_embedding_table"), 4
)


def rope(theta: float, kind: str = "default") -> Config:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta}}


IDEFICS3 = TinyTower(
    {
        "model_type": "idefics3",
        "scale_factor": 2,
        "text_config": TEXT | {"model_type": "llama"},
        "vision_config": SIGLIP | {"image_size": 16},
    },
    "<image>",
    {
        "image": "<image>",
        "border": "<fake_token_around_image>",
        "end": "<end_of_utterance>",
        "whole": "<global-img>",
    }
    | {f"{r}{c}": f"<row_{r}_col_{c}>" for r in (1, 2, 3) for c in (1, 2, 3)},
    lambda tokenizer: transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessor(
            size={"longest_edge": 48}, max_image_size={"longest_edge": 16}, **COLOURS
        ),
        tokenizer,
        image_seq_len=4,
    ),
    SIGLIP_FEATURES,
    (LOUD_POSITIONS,),
    {"image_token_id": "image"},
)

GEMMA3 = TinyTower(
    {
        "model_type": "gemma3",
        "mm_tokens_per_image": 9,
        "tie_word_embeddings": True,
        "text_config": TEXT
        | {
            "tie_word_embeddings": True,
            "num_hidden_layers": 6,
            "sliding_window": 12,
            "query_pre_attn_scalar": 16,
        },
        "vision_config": SIGLIP | {"image_size": 48, "vision_use_head": False},
    },
    "<start_of_image>",
    {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    },
    lambda tokenizer: transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessor(size={"height": 48, "width": 48}),
        tokenizer,
        image_seq_length=9,
    ),
    SIGLIP_FEATURES
    | {
        "the projector's norm": skipping("mm_soft_emb_norm"),
        "attention both ways": {"inputs": {"token_type_ids": 0}},
    },
    (LOUD_POSITIONS, AGAINST_ECHOES),
    {
        "boi_token_index": "boi_token",
        "eoi_token_index": "eoi_token",
        "image_token_index": "image_token",
    },
)

LIMITS = ("input_min", "input_max", "output_min", "output_max")
UNCLAMPED: dict[str, Switch] = {f"{it} limits": scaling(it, 100) for it in LIMITS}


def gemma4(text: Config, tower: Config, features: dict[str, Switch]) -> TinyTower:
    layers = {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 72,
        "global_head_dim": 32,
        "hidden_size_per_layer_input": 0,
        "tie_word_embeddings": True,
    }
    own = {"head_dim": 16, "num_key_value_heads": 2, "position_embedding_size": 200}
    return TinyTower(
        {
            "model_type": "gemma4",
            "text_config": TEXT | layers | text,
            "vision_config": VIT | own | tower,
        },
        "<|image|>",
        {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
        | {
            "boa_token": "<|audio>",
            "eoa_token": "<audio|>",
            "audio_token": "<|audio|>",
        },
        lambda tokenizer: transformers.Gemma4Processor(
            transformers.Gemma4AudioFeatureExtractor(),
            transformers.Gemma4ImageProcessor(patch_size=4, max_soft_tokens=70),
            tokenizer,
            transformers.Gemma4VideoProcessor(),
        ),
        features
        | {
            "positions": scaling("position_embedding_table", 0),
            "RoPE's base": {"vision_config": {"rope_parameters": {"rope_theta": 1e4}}},
        },
        (
            LOUD_POSITIONS,
            AGAINST_ECHOES,
            scaling(("q_norm.weight", "k_norm.weight"), 0.625),
            changing(LIMITS[::2], lambda values: np.full_like(values, -1.25)),
            changing(LIMITS[1::2], lambda values: np.full_like(values, 1.5)),
        ),
        {
            "boi_token_id": "boi_token",
            "eoi_token_id": "eoi_token",
            "image_token_id": "image_token",
        },
    )


MISTRAL3 = TinyTower(
    {
        "model_type": "mistral3",
        "spatial_merge_size": 2,
        "tie_word_embeddings": False,
        "text_config": TEXT | {"model_type": "mistral", "sliding_window": None},
        "vision_config": VIT
        | {"model_type": "pixtral", "image_size": 48, "hidden_act": "silu"}
        | {"rope_theta": 10000.0},
    },
    "[IMG]",
    {"image": "[IMG]", "break": "[IMG_BREAK]", "end": "[IMG_END]"},
    lambda tokenizer: transformers.PixtralProcessor(
        transformers.PixtralImageProcessor(size={"longest_edge": 48}, patch_size=4),
        tokenizer,
        patch_size=4,
        spatial_merge_size=2,
    ),
    {
        "the first norm": skipping("ln_pre"),
        "the projector's norm": skipping("multi_modal_projector.norm"),
        "RoPE's base": {"vision_config": {"rope_theta": 10.0}},
    },
    (scaling("linear_2.weight", 2),),
    {"image_token_index": "image"},
)


def qwen(kind: str, text: Config, deepstack: list[int], turned: list[int]) -> TinyTower:
    def sections(counts: list[int]) -> Config:
        own = {"mrope_section": counts, "mrope_interleaved": True}
        part = {"partial_rotary_factor": sum(counts) / 8} if sum(counts) < 8 else {}
        return {"rope_parameters": rope(100.0)["rope_parameters"] | own | part}

    tower = {
        "depth": 3,
        "hidden_size": 32,
        "intermediate_size": 40,
        "num_heads": 2,
        "patch_size": 4,
        "out_hidden_size": 32,
        "num_position_embeddings": 49,
        "deepstack_visual_indexes": deepstack,
    }
    size = {"shortest_edge": 8 * 64, "longest_edge": 40 * 64}
    stacked: dict[str, Switch] = {
        f"DeepStack {index}": scaling(f"list.{index}.linear_fc2.weight", 0)
        for index in range(len(deepstack))
    }
    return TinyTower(
        {
            "model_type": kind,
            "text_config": TEXT | text | sections(turned),
            "vision_config": tower,
        },
        "<|vision_start|><|image_pad|><|vision_end|>",
        {
            "image": "<|image_pad|>",
            "video": "<|video_pad|>",
            "start": "<|vision_start|>",
            "end": "<|vision_end|>",
        },
        lambda tokenizer: transformers.Qwen3VLProcessor(
            transformers.Qwen2VLImageProcessor(patch_size=4, size=size, **COLOURS),
            tokenizer,
            transformers.Qwen3VLVideoProcessor(),
        ),
        stacked
        | {
            "positions": scaling("pos_embed.weight", 0),
            "M-RoPE": {"text_config": sections([sum(turned), 0, 0])},
        },
        (LOUD_POSITIONS, scaling("merger.linear_fc2.weight", 2)),
        {
            "image_token_id": "image",
            "video_token_id": "video",
            "vision_start_token_id": "start",
            "vision_end_token_id": "end",
        },
    )


EXPERTS: Config = {
    "num_experts": 4,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 16,
}
RECURRENT: Config = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
TINY_TOWERS = {
    "idefics3": IDEFICS3,
    "gemma3": GEMMA3,
    "gemma4": gemma4(
        {"use_bidirectional_attention": "vision"},
        {"standardize": True, "use_clipped_linears": True},
        UNCLAMPED
        | {
            "standardizing": scaling("std_bias", -20),
            "attention both ways": {
                "text_config": {"use_bidirectional_attention": None}
            },
        },
    ),
    "gemma4_small": gemma4(
        {"hidden_size_per_layer_input": 8},
        {},
        {
            "causal attention": {
                "text_config": {"use_bidirectional_attention": "vision"}
            }
        },
    ),
    "mistral3": MISTRAL3,
    "qwen3_vl": qwen("qwen3_vl", {"num_hidden_layers": 3}, [0, 1], [4, 2, 2]),
    "qwen3_vl_moe": qwen("qwen3_vl_moe", EXPERTS, [1], [4, 2, 2]),
    "qwen3_5": qwen("qwen3_5", RECURRENT, [], [2, 1, 1]),
}
