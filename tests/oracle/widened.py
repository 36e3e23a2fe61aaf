"""Models padded with zeros. SmolLM2 then has widths that K-quants fit, and computes what it did."""

import json
import shutil
from pathlib import Path

import numpy as np
from checkpoint import read_tensors
from safetensors.numpy import save_file

# SmolLM2's residual and queries, its keys and values, and the counts of their heads.
FOR_K_QUANTS = {576: 768, 192: 256, 9: 12, 3: 4}
SIZES = ["hidden_size", "num_attention_heads", "num_key_value_heads", "vocab_size"]


def widen(
    folder: Path,
    out: Path,
    wider: dict[int, int] = FOR_K_QUANTS,
    layers: list[int] | None = None,
    tokens: int | None = None,
) -> Path:
    """Each size in `wider` grows. For a quick check, only some `layers` and the first `tokens` are kept."""
    config = json.loads((folder / "config.json").read_bytes())
    width = config["hidden_size"]
    config |= {key: wider.get(config[key], config[key]) for key in SIZES}
    # The zeros lower a mean square by this much, which the norms make up for.
    share = width / config["hidden_size"]
    config["rms_norm_eps"] *= share
    kept = layers or list(range(config["num_hidden_layers"]))
    config |= {
        "num_hidden_layers": len(kept),
        "vocab_size": tokens or config["vocab_size"],
    }

    tensors = {}
    for name, values in read_tensors(folder):
        padding = [(wider.get(size, size) - size, 0) for size in values.shape]
        wide = np.pad(values, padding)
        parts = name.split(".")
        if "proj" in name:
            # These meet only zeros. llama-quantize's IQ3_S misplaces what follows empty groups.
            added = padding[1][0]
            wide[:, :added] = wide[:, added : 2 * added]
        if parts[1] != "layers":
            wide = wide[: config["vocab_size"]] if wide.ndim == 2 else wide
        elif int(parts[2]) in kept:
            parts[2] = str(kept.index(int(parts[2])))
        else:
            continue
        tensors[".".join(parts)] = (
            wide * share**0.5 if wide.ndim == 1 else wide.astype(np.float16)
        )
    out.mkdir()
    save_file(tensors, out / "model.safetensors")
    (out / "config.json").write_text(json.dumps(config))
    for file in folder.glob("*token*.json"):
        shutil.copy(file, out)
    return out
