"""Has llama.cpp read the files that `sconce quantize` makes of the tiny models that see.

Usage: python tests/oracle/vision_peer.py SCONCE LLAMA_CPP_PROGRAMS
It must answer with our projector as with the one from its own converter. It resizes and approximates in
ways of its own, so its distance from transformers is only printed.
"""

import base64
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import llama_programs
import safetensors.numpy
from answers import MODELS, Case, Ranking, largest_error

TOWERS = MODELS.parent / "towers"
PICTURE = MODELS.parent / "images" / "square.png"
TOLERANCE = 0.02
BREAK = "v.token_embd.img_break"


def first_token(programs: Path, model: Path, projector: Path, text: str) -> Ranking:
    data = base64.b64encode(PICTURE.read_bytes()).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    content = [image, {"type": "text", "text": text}]
    options = ["--mmproj", str(projector), "--no-warmup", "--jinja", "-c", "1024"]
    if "gemma4" in model.name:
        options += ["--image-min-tokens", "64", "--image-max-tokens", "70"]
    with llama_programs.server(programs, model, *options) as post:
        chat = {"messages": [{"role": "user", "content": content}]}
        prompt = post("apply-template", chat)["prompt"]
        body = {
            "prompt": {"prompt_string": prompt, "multimodal_data": [data]},
            "n_predict": 1,
            "n_probs": 250,
            # It fails on a reply that is half a character.
            "logit_bias": [["a", 100]],
        }
        (position,) = post("completion", body)["completion_probabilities"]
    return {entry["id"]: entry["logprob"] for entry in position["top_logprobs"]}


def their_projector(tower: Path, scratch: Path) -> Path:
    """The converter leaves out Pixtral's row for a break, without which this llama.cpp loads none."""
    reader = gguf.GGUFReader(tower / "mmproj.gguf")
    kind = reader.get_field("clip.projector_type")
    if not kind or kind.contents() != "pixtral":
        return tower / "mmproj.gguf"
    out = scratch / "theirs.gguf"
    writer = gguf.GGUFWriter(out, "clip")
    for name, field in reader.fields.items():
        if name.startswith("clip."):
            writer.add_key_value(name, field.contents(), field.types[0])
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    added = json.loads((tower / "folder/tokenizer.json").read_bytes())["added_tokens"]
    (token,) = (entry["id"] for entry in added if entry["content"] == "[IMG_BREAK]")
    weights = safetensors.numpy.load_file(tower / "folder/model.safetensors")
    table = weights["language_model.model.embed_tokens.weight"]
    writer.add_tensor(BREAK, table[token].astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def agrees(sconce: str, programs: Path, tower: Path, scratch: Path) -> bool:
    stored = json.loads((tower / "answers.json").read_text())["cases"][0]
    model = scratch / f"{tower.name}.gguf"
    command = [sconce, "quantize", str(tower / "folder"), str(model), "F16"]
    subprocess.run(command, check=True, capture_output=True)
    ours, theirs = (
        first_token(programs, model, file, stored["messages"][0]["content"][1]["text"])
        for file in (scratch / f"mmproj-{model.name}", their_projector(tower, scratch))
    )
    error = largest_error([dict(list(theirs.items())[:5])], [ours])
    distance = largest_error(Case.from_json(stored).rankings[:1], [ours])
    print(f"{tower.name}: off by {error:.4f}, and by {distance:.2f} from transformers")
    return error <= TOLERANCE


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        verdicts = [
            agrees(sys.argv[1], Path(sys.argv[2]), tower, Path(scratch))
            for tower in sorted(TOWERS.iterdir())
        ]
    sys.exit(0 if all(verdicts) else 1)
