"""A tiny model whose GGUF file mixes K and IQ formats."""

import numpy as np
from checkpoint import Floats
from tiny_model import SMALL, TinyModel, changing, scaling

# By layer. The last two matrices are only 32 wide.
LAYERS = {
    "self_attn.q_proj": ["Q4_K", "Q3_K"],
    "self_attn.k_proj": ["Q4_K", "IQ2_S"],
    "self_attn.v_proj": ["Q6_K", "Q5_K"],
    "mlp.gate_proj": ["IQ3_S", "IQ4_XS"],
    "mlp.up_proj": ["IQ3_S", "IQ4_XS"],
    "self_attn.o_proj": ["IQ4_NL", "IQ4_NL"],
    "mlp.down_proj": ["IQ4_NL", "IQ4_NL"],
}
FORMATS = {"model.embed_tokens.weight": "Q2_K"} | {
    f"model.layers.{layer}.{matrix}.weight": kind
    for matrix, kinds in LAYERS.items()
    for layer, kind in enumerate(kinds)
}


def swap_halves(rows: Floats) -> Floats:
    return np.roll(rows, rows.shape[1] // 2, 1)


MODELS = {
    "k_and_iq": TinyModel(
        SMALL
        | {
            "model_type": "qwen3",
            "hidden_size": 256,
            "intermediate_size": 32,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 16,
        },
        {f"order in {name}": changing(name, swap_halves) for name in FORMATS},
        # Only that holds the decoded weights exactly.
        format="F32",
        # Devices round the inputs of quantized matrices to 8 bits. The layers add little to the
        # embeddings, and the head is not quantized, so that stays within the tolerance.
        tuning=(scaling("o_proj.weight", 1 / 64), scaling("down_proj.weight", 1 / 200)),
        quantized=FORMATS,
    ),
}
