"""Draws the pictures of tests/fixtures/images, and what Pillow and torchvision make of them.

Usage: python tests/oracle/image_fixtures.py
Needs pillow and torchvision.
"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageOps
from torchvision.transforms.v2 import functional

IMAGES = Path(__file__).parent.parent / "fixtures" / "images"
SIZES = {"wide": (97, 41), "tall": (23, 58), "speck": (5, 3), "square": (48, 48)}


def blotches(size: tuple[int, int], seed: int, grain: int) -> Image.Image:
    coarse = [max(2, length // grain) for length in size]
    values = np.random.default_rng(seed).integers(0, 256, (*coarse[::-1], 3), np.uint8)
    return Image.fromarray(values).resize(size, Image.Resampling.BILINEAR)


def shapes(size: tuple[int, int]) -> Image.Image:
    """What a released model can describe."""
    picture = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(picture)
    x, y = size[0] // 10, size[1] // 10
    side = 3 * min(x, y)
    draw.ellipse((x, y, x + side, y + side), "red")
    draw.rectangle((9 * x - side, 9 * y - side, 9 * x, 9 * y), "blue")
    return picture


def seen(path: Path) -> Image.Image:
    """Upright, in 8 bits, and on white."""
    picture = ImageOps.exif_transpose(Image.open(path))
    if picture.mode == "I;16":
        # Pillow's own conversion would clip.
        picture = Image.fromarray(np.round(np.array(picture) / 257).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")


def write_saved() -> None:
    plain = blotches((26, 19), 7, 12)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    clear = plain.copy()
    clear.putalpha(blotches(plain.size, 8, 4).convert("L"))
    deep = Image.fromarray(np.array(plain.convert("L")).astype(np.uint16) * 256 + 99)
    ways: dict[str, tuple[Image.Image, dict[str, Any]]] = {
        "jpg": (plain, {}),
        "turned.jpg": (plain, {"exif": turned}),
        "progressive.jpg": (plain, {"progressive": True}),
        "grey.jpg": (plain.convert("L"), {}),
        "cmyk.jpg": (plain.convert("CMYK"), {}),
        "lossy.webp": (plain, {}),
        "webp": (clear, {"lossless": True}),
        "alpha.png": (clear, {}),
        "palette.png": (plain.quantize(16), {"transparency": 3}),
        "grey.png": (plain.convert("L"), {}),
        "deep.png": (deep, {}),
        "turned.png": (plain, {"exif": turned}),
        "gif": (plain, {}),
        "bmp": (plain, {}),
    }
    for ending, (picture, options) in ways.items():
        path = IMAGES / "saved" / f"picture.{ending}"
        picture.save(path, **options)
        seen(path).save(f"{path}.seen.png")


def write_resized() -> None:
    wide = functional.pil_to_tensor(Image.open(IMAGES / "wide.png"))
    for name in ("bilinear", "bicubic", "lanczos"):
        mode = functional.InterpolationMode(name)
        for change, size in {"smaller": [13, 30], "mixed": [50, 21]}.items():
            resized = functional.to_pil_image(functional.resize(wide, size, mode))
            resized.save(IMAGES / "resized" / f"{name}_{change}.png")


if __name__ == "__main__":
    for folder in ("saved", "resized"):
        (IMAGES / folder).mkdir(parents=True, exist_ok=True)
    for seed, (name, size) in enumerate(SIZES.items()):
        blotches(size, seed, 3).save(IMAGES / f"{name}.png")
    shapes((701, 263)).save(IMAGES / "shapes_wide.png")
    shapes((173, 811)).save(IMAGES / "shapes_tall.png")
    write_saved()
    write_resized()
