"""Tiny models of Qwen 4 and Qwen3.8-Flash-Next."""

from checkpoint import Config
from tiny_model import (
    Hook,
    Switch,
    TinyModel,
    changing,
    scaling,
    silencing,
    skipping,
    without_oldest_tap,
)
from tiny_qwen import EXPERTS, QWEN35, ROUTING

QWEN4: Config = QWEN35 | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_value_heads": 4,
    "hc_count": 3,
    "hc_lowrank": 10,
    "indexer_n_heads": 12,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 8,
    "indexer_budget": 12,
    "indexer_compress_ratio": 4,
    "output_gate_type": "sigmoid",
}
FEATURES: dict[str, Switch] = {
    "no fewer blocks": {"indexer_budget": 8},
    "no more blocks": {"indexer_budget": 16},
    "blocks' size": {"indexer_compress_ratio": 3},
    "indexer's query norm": skipping("indexer.q_layernorm"),
    "indexer's key norm": skipping("indexer.k_layernorm"),
    "gates for reading": silencing("input_mix_weight_up"),
    "gates for writing": silencing("block_inject_weight"),
    "streams' norms": scaling("hc_norm.weight", 0),
    "sigmoid after DeltaNet": {"output_gate_type": "silu"},
}
TUNING = (
    changing(
        (
            "layernorm.weight",
            "_norm.weight",
            "key.weight",
            "query.weight",
            "conv.weight",
        ),
        lambda values: values - 1,
    ),
    changing("A_log", lambda values: values * 4 - 3),
    scaling(("o_proj.weight", "lm_head.weight"), 2),
    scaling(("input_mix_weight_down.weight", "block_inject_weight.weight"), 3),
)

MODELS = {
    "qwen4": TinyModel(
        QWEN4 | {"model_type": "qwen4_text"},
        FEATURES,
        tuning=TUNING,
        converter="sconce",
    ),
    "qwen4_exp": TinyModel(
        QWEN4
        | EXPERTS
        | {
            "model_type": "qwen4_exp_text",
            "moe_intermediate_size": 12,
            "shared_expert_intermediate_size": 16,
            "eos_token_id": 7,
            "ple_layer_ids": [1],
            "ple_conv_kernel_size": 3,
            "ngram_size": 3,
            "heads_per_ngram": 2,
            "ngram_vocab_size_base": 20,
            "make_ngram_vocab_size_divisible_by": 4,
            "split_ngram_parts": 3,
        },
        FEATURES
        | ROUTING
        | {
            "n-grams": silencing("ple"),
            "n-grams' hashes": {"seed": 1},
            "n-grams' separator": {"eos_token_id": 8},
            "n-grams' gates": Hook("ple.norm_key", lambda _, key: -key),
            "n-grams' oldest tap": without_oldest_tap("ple.conv1d.weight"),
        },
        tuning=(*TUNING, scaling("mlp.gate.weight", 4)),
        converter="theirs",
    ),
}
