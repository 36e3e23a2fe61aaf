"""Small models of random weights, wide enough for K-quants, in the shapes that mixes tell apart."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

WIDTH = 256
HEADS = 4
VOCABULARY = 64


@dataclass(frozen=True)
class Shape:
    layers: int
    key_heads: int
    tied: bool = False
    experts: int = 0

    def tensors(self) -> dict[str, tuple[int, ...]]:
        keys = WIDTH // HEADS * self.key_heads
        square = (WIDTH, WIDTH)
        layer: dict[str, tuple[int, ...]] = {
            "attn_norm": (WIDTH,),
            "attn_q": square,
            "attn_k": (keys, WIDTH),
            "attn_v": (keys, WIDTH),
            "attn_output": square,
            "ffn_norm": (WIDTH,),
        }
        for kind in ("gate", "up", "down"):
            stack = {f"ffn_{kind}_exps": (self.experts, *square)}
            layer |= stack if self.experts else {f"ffn_{kind}": square}
        if self.experts:
            layer |= {f"attn_{kind}_norm": (WIDTH // HEADS,) for kind in "qk"}
            layer["ffn_gate_inp"] = (self.experts, WIDTH)
        tables = ["token_embd"] if self.tied else ["token_embd", "output"]
        own: dict[str, tuple[int, ...]] = dict.fromkeys(tables, (VOCABULARY, WIDTH))
        own["output_norm"] = (WIDTH,)
        return own | {
            f"blk.{index}.{name}": shape
            for index in range(self.layers)
            for name, shape in layer.items()
        }

    def write(self, path: Path) -> Path:
        """With a vocabulary of 64 ASCII letters."""
        writer = gguf.GGUFWriter(path, "qwen3moe" if self.experts else "llama")
        writer.add_block_count(self.layers)
        writer.add_context_length(512)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(WIDTH)
        writer.add_head_count(HEADS)
        writer.add_head_count_kv(self.key_heads)
        writer.add_layer_norm_rms_eps(1e-6)
        if self.experts:
            writer.add_expert_count(self.experts)
            writer.add_expert_used_count(2)
            writer.add_expert_feed_forward_length(WIDTH)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        letters = [chr(ord("?") + index) for index in range(VOCABULARY - 1)]
        writer.add_token_list([*letters, "??"])
        writer.add_token_merges(["? ?"])
        random = np.random.default_rng(0)
        for name, shape in self.tensors().items():
            values = random.standard_normal(shape, np.float32) / WIDTH**0.5
            exact = len(shape) == 1 or name.endswith("ffn_gate_inp")
            values += len(shape) == 1
            writer.add_tensor(
                f"{name}.weight", values if exact else values.astype(np.float16)
            )
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path
