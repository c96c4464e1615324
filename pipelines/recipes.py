"""Recipes: typed, named configurations. docs/recipes.md gives our readings of the papers."""

import difflib
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from raycap.models import text
from raycap.models.decoder import DecoderConfig
from raycap.models.decoding import Decoding
from raycap.models.encoders import ENCODERS
from raycap.models.errors import RaycapError


class Stage(NamedTuple):
    name: Literal["likelihood", "self-critical"]
    epochs: int
    learning_rate: float
    encoder_learning_rate: float
    l2: float


class Recipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    name: str
    encoder: str
    decoder: DecoderConfig
    decoding: Decoding = Decoding()
    min_word_count: int = Field(default=5, ge=1)
    alphanumeric: bool = False
    epochs: int = Field(default=8, ge=1)
    patience: int = Field(default=4, ge=1)  # epochs without a better validation CIDEr
    batch_size: int = Field(default=32, ge=1)  # images, over all workers
    learning_rate: float = Field(default=4e-3, gt=0)  # Adam's, at its peak
    encoder_learning_rate: float = Field(default=0.0, ge=0)  # above 0, the CNN learns too
    l2: float = Field(default=1e-6, ge=0)
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    self_critical: float = Field(default=0.0, ge=0, le=1)  # the share of the epochs, at the end
    self_critical_learning_rate: float = Field(default=1.5e-4, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**31)

    @property
    def trains_encoder(self) -> bool:
        return self.encoder_learning_rate > 0

    def stages(self) -> list[Stage]:
        last, encoder = int(self.epochs * self.self_critical), self.encoder_learning_rate
        return [
            Stage("likelihood", self.epochs - last, self.learning_rate, encoder, self.l2),
            # The reward's gradients are small, and the penalty's would drown them.
            Stage("self-critical", last, self.self_critical_learning_rate, encoder, l2=0),
        ]

    def settings(self) -> dict[str, Any]:
        """Every field that a user may override, by its dotted key."""
        return dict(_flatten(self.model_dump(exclude={"name"})))

    def override(self, settings: Mapping[str, Any]) -> Recipe:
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
        if recipe.decoder.image == "grounded" and recipe.encoder != text.ENCODER:
            raise RaycapError(
                f"This decoder needs the {text.ENCODER} encoder. For {recipe.encoder}, also set "
                "decoder.image=attention."
            )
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
    decoder=DecoderConfig("once", "gru", dropout=0.4, image_dropout=0.5),
    decoding=Decoding(beam=1),
    alphanumeric=True,
    learning_rate=3e-3,
)
_AICRL = Recipe(
    name="aicrl",
    encoder="resnet50",
    decoder=DecoderConfig("attention", "lstm-lstm", embedding=256, dropout=0.3, image_dropout=0.5),
    epochs=9,
)
_DEFAULT = Recipe(
    name="default",
    encoder="clip-resnet50",
    decoder=DecoderConfig("grounded", "lstm", dropout=0.5, image_dropout=0.3),
    decoding=Decoding(length_penalty=1.0, no_repeat=3),
    epochs=14,
    learning_rate=3e-3,
    l2=0,
    self_critical=0.5,
)
PAPERS = {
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
RECIPES = {_DEFAULT.name: _DEFAULT, **PAPERS}
DEFAULT_RECIPE = _DEFAULT.name


def load_recipe(
    name: str | None = None,
    assignments: Iterable[str] = (),
    parent: Mapping[str, Any] | None = None,
) -> Recipe:
    """A built-in recipe or a TOML file, then overrides in the form key=value. Without a name, it
    is the recipe of `parent`, the model being continued, or else the default."""
    if name is None:
        recipe = _DEFAULT if parent is None else Recipe.model_validate(parent)
    elif name.endswith(".toml"):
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
