"""Recipes: typed, named configurations. docs/recipes.md gives our readings of the papers."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from raycap.models.decoder import DecoderConfig
from raycap.models.encoders import ENCODERS
from raycap.models.errors import RaycapError
from raycap.models.search import Decoding


class Recipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    name: str
    encoder: str
    decoder: DecoderConfig
    decoding: Decoding = Decoding()
    min_word_count: int = Field(5, ge=1)
    alphanumeric: bool = False
    epochs: int = Field(8, ge=1)
    patience: int = Field(3, ge=1)  # epochs without a better validation CIDEr before stopping
    batch_size: int = Field(32, ge=1)  # images, each with all its captions, over all workers
    learning_rate: float = Field(2e-3, gt=0)  # Adam's, at its peak
    l2: float = Field(1e-5, ge=0)
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    seed: int = Field(0, ge=0, lt=2**31)

    def settings(self) -> dict[str, Any]:
        """Every field that a user may override, by its dotted key."""
        return dict(_flatten(self.model_dump(exclude={"name"})))

    def override(self, settings: Mapping[str, Any]) -> "Recipe":
        fields = self.model_dump()
        for key, value in settings.items():
            check_choice("setting", key, self.settings())
            group, _, field = key.rpartition(".")
            (fields[group] if group else fields)[field] = value
        try:
            recipe = Recipe.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            raise RaycapError(f"{key} can't be {fault['input']!r}: {fault['msg']}.") from None
        check_choice("encoder", recipe.encoder, ENCODERS)
        return recipe


def _flatten(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def check_choice(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"Choose from {', '.join(known)}."
        raise RaycapError(f"There is no {kind} {name!r}. {hint}")


def _variant(base: Recipe, name: str, **decoder: Any) -> Recipe:
    return base.model_copy(update={"name": name, "decoder": replace(base.decoder, **decoder)})


_MGRU = Recipe(
    name="mgru",
    encoder="vgg16",
    decoder=DecoderConfig("once", "gru", dropout=0.5, image_dropout=0.5),
    decoding=Decoding(beam=1),
    alphanumeric=True,
)
_AICRL = Recipe(
    name="aicrl",
    encoder="resnet50",
    decoder=DecoderConfig("attention", "lstm-lstm", dropout=0.3, image_dropout=0.5),
)
RECIPES = {
    recipe.name: recipe
    for recipe in (
        _MGRU,
        _variant(_MGRU, "mgru-2", layers="gru-feedback"),
        _variant(_MGRU, "mgru-stacked", layers="gru-gru"),
        _variant(_MGRU, "mlstm", layers="lstm"),
        _AICRL,
        _variant(_AICRL, "aicrl-no-attention", image="every-step"),
        _variant(_AICRL, "aicrl-vgg16").override({"encoder": "vgg16"}),
    )
}
DEFAULT_RECIPE = "aicrl"


def load_recipe(name: str, assignments: Iterable[str] = ()) -> Recipe:
    """A built-in recipe or a TOML file, then overrides in the form key=value."""
    if name.endswith(".toml"):
        recipe = _read(Path(name))
    else:
        check_choice("recipe", name, RECIPES)
        recipe = RECIPES[name]
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise RaycapError(f"--set takes key=value, such as epochs=4, not {assignment!r}.")
        settings[key.strip()] = value.strip()
    return recipe.override(settings)


def _read(path: Path) -> Recipe:
    try:
        settings = dict(_flatten(tomllib.loads(path.read_text("utf-8-sig"))))
    except (OSError, ValueError) as error:
        raise RaycapError(f"Can't read the recipe {path} as UTF-8 TOML: {error}.") from None
    base = str(settings.pop("base", DEFAULT_RECIPE))
    check_choice("recipe", base, RECIPES)
    return _variant(RECIPES[base], path.stem).override(settings)
