"""Drawn scenes with true captions: a data set that needs no download."""

import random
from itertools import product
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

_SIDE = 224
_RADII = {"small": (24, 34), "large": (62, 80)}
_COLOURS = {"red": "#dc2626", "green": "#16a34a", "blue": "#2563eb", "yellow": "#facc15"}
_SIDES = {"circle": 60, "square": 4, "triangle": 3}
_BACKGROUNDS = {"white": "#fafafa", "black": "#111111"}


class Scene(NamedTuple):
    size: str
    colour: str
    shape: str
    background: str

    @property
    def captions(self) -> list[str]:
        thing = f"{self.size} {self.colour} {self.shape}"
        return [f"A {thing} on a {self.background} background.", f"A {thing} on {self.background}."]

    def draw(self, rng: random.Random) -> Image.Image:
        image = Image.new("RGB", (_SIDE, _SIDE), _BACKGROUNDS[self.background])
        radius = rng.randint(*_RADII[self.size])
        x, y = (rng.randint(radius, _SIDE - radius) for _ in range(2))
        ImageDraw.Draw(image).regular_polygon(
            (x, y, radius), _SIDES[self.shape], rng.uniform(-12, 12), _COLOURS[self.colour]
        )
        return image


def write_scenes(folder: Path, train: int, held_out: int) -> dict[Path, Scene]:
    """Write a data set in the Flickr8k layout, and give its test images.

    Their combinations of size, colour, shape and background are in no other split.
    """
    rng = random.Random(0)
    scenes = [Scene(*parts) for parts in product(_RADII, _COLOURS, _SIDES, _BACKGROUNDS)]
    rng.shuffle(scenes)
    unseen, seen = scenes[:8], scenes[8:]
    (folder / "images").mkdir(parents=True, exist_ok=True)

    lines = []
    for split, count, pool in (
        ("train", train, seen),
        ("dev", held_out, seen),
        ("test", held_out, unseen),
    ):
        drawn = {
            folder / "images" / f"{split}-{n:04}.png": pool[n % len(pool)] for n in range(count)
        }
        for path, scene in drawn.items():
            scene.draw(rng).save(path)
            lines += [f"{path.name}#{n}\t{text}\n" for n, text in enumerate(scene.captions)]
        (folder / f"scenes.{split}Images.txt").write_text("".join(f"{p.name}\n" for p in drawn))
    (folder / "scenes.token.txt").write_text("".join(lines))
    return drawn
