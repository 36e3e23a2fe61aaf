"""Tiny models that route by sigmoids: GLM-4.5, and with latent attention GLM-4.7-Flash and DeepSeek V3."""

from checkpoint import Config
from tiny_model import (
    HEAD_NORMS,
    SMALL,
    Switch,
    TinyModel,
    scaling,
    silencing,
    skipping,
)
from tiny_qwen import ROUTING

SIGMOID: Config = {
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 12,
    "n_shared_experts": 1,
    "routed_scaling_factor": 1.75,
    "norm_topk_prob": True,
    "n_group": 1,
    "topk_group": 1,
}
GROUPED: Config = {"n_routed_experts": 9, "n_group": 3, "topk_group": 1}
SIGMOID_ROUTING: dict[str, Switch] = {
    "no fewer experts": {"num_experts_per_tok": 1},
    "no more experts": {"num_experts_per_tok": 3},
    "experts' bias": scaling(("e_score_correction_bias", "expert_bias"), 0),
    "weights that sum to 1": {"norm_topk_prob": False},
}
FEATURES: dict[str, Switch] = (
    ROUTING
    | SIGMOID_ROUTING
    | {
        "experts' scale": {"routed_scaling_factor": 1.0},
        "shared expert": silencing("shared_experts"),
    }
)
SPARSE: Config = SMALL | SIGMOID | {"first_k_dense_replace": 1, "rope_theta": 100.0}
LATENT: Config = SPARSE | {
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 12,
    "kv_lora_rank": 20,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 8,
    "v_head_dim": 10,
}
LATENT_FEATURES: dict[str, Switch] = {
    "query's norm": skipping("q_a_layernorm"),
    "latent's norm": skipping("kv_a_layernorm"),
    "pairing": {"rope_interleave": False},
    "RoPE base": {"rope_theta": 10_000.0},
}
YARN: Config = {
    "type": "yarn",
    "factor": 8.0,
    "original_max_position_embeddings": 32,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}

MODELS = {
    "glm4_moe": TinyModel(
        SPARSE
        | {
            "model_type": "glm4_moe",
            "head_dim": 16,
            "partial_rotary_factor": 0.5,
            "attention_bias": True,
            "use_qk_norm": True,
            "n_shared_experts": 2,
        },
        FEATURES
        | HEAD_NORMS
        | {
            "partial RoPE": {"partial_rotary_factor": 1.0},
            "V bias": scaling("v_proj.bias", 0),
        },
        converter="theirs",
    ),
    "glm4_moe_lite": TinyModel(
        LATENT | {"model_type": "glm4_moe_lite", "scoring_func": "sigmoid"},
        FEATURES | LATENT_FEATURES,
        converter="theirs",
    ),
    "deepseek_v3": TinyModel(
        LATENT
        | GROUPED
        | {
            "model_type": "deepseek_v3",
            "scoring_func": "sigmoid",
            "rope_scaling": YARN,
        },
        FEATURES
        | LATENT_FEATURES
        | {
            "groups": {"topk_group": 3},
            "YaRN": {"rope_scaling": None},
            "YaRN's factor for scores": {
                "rope_scaling": YARN | {"mscale": 0.0, "mscale_all_dim": 0.0}
            },
        },
        converter="theirs",
    ),
}
