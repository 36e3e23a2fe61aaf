"""Builds the Vulkan layers of this folder."""

import json
from pathlib import Path

import provision


def build(name: str, headers: Path, folder: Path) -> dict[str, str]:
    """Builds NAME_layer.c in `folder`, and gives the variables that turn it on."""
    folder.mkdir(parents=True, exist_ok=True)
    source = Path(__file__).with_name(f"{name}_layer.c")
    library = folder / f"lib{name}.so"
    # Only Vulkan's headers may come from there: the rest must match this machine's libc.
    options = ["-O", "-shared", "-fPIC", "-idirafter", headers]
    provision.run("cc", *options, source, "-o", library)
    layer = {
        "name": f"VK_LAYER_SCONCE_{name}",
        "description": source.name,
        "library_path": str(library),
        "type": "GLOBAL",
        "api_version": "1.4.0",
        "implementation_version": "1",
    }
    manifest = {"file_format_version": "1.1.2", "layer": layer}
    (folder / f"{name}.json").write_text(json.dumps(manifest))
    return {"VK_LAYER_PATH": str(folder), "VK_INSTANCE_LAYERS": layer["name"]}
