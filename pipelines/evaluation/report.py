"""One self-contained HTML page for an evaluation. It is logged to MLflow too."""

import base64
import io
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from raycap.models.gaze import gaze
from raycap.models.images import thumbnail
from raycap.models.words import join_words
from raycap.pipelines import containers, registry, settings, storage
from raycap.pipelines.columns import features_of
from raycap.pipelines.data.manifest import Example, data_fingerprint
from raycap.pipelines.evaluation.evaluate import Entry, Evaluation
from raycap.pipelines.evaluation.metrics import METRICS
from raycap.pipelines.features import ensure_features
from raycap.pipelines.fingerprint import fingerprint
from raycap.pipelines.tracking import Run

_EXTREMES = 6  # best photos, and as many worst
_GAZES = 4
_QUESTIONS = 20
_PERSON = "a reference caption"
_EXPERIMENT = "raycap-evaluations"  # for models that have no run of their own


class _Shown(NamedTuple):
    example: Example
    caption: str
    cider: float


def publish(evaluation: Evaluation, path: Path | None = None) -> Path:
    """Write the report, and log it to each model's run."""
    captions = [(entry.model.name, entry.captions) for entry in evaluation.entries]
    key = fingerprint(data_fingerprint(evaluation.examples), captions)
    name, page = f"reports/{evaluation.split}-{key}.html", render(evaluation)
    path = (path or settings.home() / name).absolute()
    storage.write(str(path), page.encode())
    for entry in evaluation.entries:
        if entry.model.name.startswith("models:"):
            run = registry.resolve(entry.model.name).run
            run.log_text(page, name)
        else:
            run = Run.find_or_create(
                _EXPERIMENT, entry.model.name, fingerprint(entry.model.name, key)
            )
            with run.in_progress():
                run.log_text(page, name)
    return path


def render(evaluation: Evaluation) -> str:
    examples = evaluation.examples
    sections = [_section(entry, examples) for entry in evaluation.entries]
    shown = {s.example.digest for section in sections for s in section["best"] + section["worst"]}
    # Photos whose captions the page gives away come last, and so only in a small data set.
    asked = sorted(range(len(examples)), key=lambda n: examples[n].digest in shown)[:_QUESTIONS]
    questions = [(examples[n], _choices(evaluation, n)) for n in asked]
    shown.update(example.digest for example, _ in questions)
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html").render(
        evaluation=evaluation,
        metrics=METRICS,
        sections=sections,
        questions=questions,
        authors=[*(entry.model.name for entry in evaluation.entries), _PERSON],
        photos={e.digest: _photo(e) for e in examples if e.digest in shown},
    )


def _section(entry: Entry, examples: Sequence[Example]) -> dict[str, Any]:
    ciders = entry.statistics.cider
    ranked = [_Shown(examples[n], entry.captions[n], ciders[n]) for n in np.argsort(-ciders)]
    count = min(_EXTREMES, len(ranked) // 2)
    best, worst = ranked[:count], ranked[::-1][:count]
    return {
        "entry": entry,
        "curves": _curves(entry),
        "best": best,
        "worst": worst,
        "gazes": [(shown, _gaze(entry, shown)) for shown in best[: _GAZES - 1] + worst[:1]],
    }


def _curves(entry: Entry) -> dict[str, list[tuple[int, float]]]:
    epochs = list(enumerate(entry.model.bundle.curves, 1))
    labels = {"val_cider": "Validation CIDEr", "train_loss": "Loss", "train_reward": "Reward"}
    curves = {label: [(n, m[key]) for n, m in epochs if key in m] for key, label in labels.items()}
    return {label: points for label, points in curves.items() if points}


def _gaze(entry: Entry, shown: _Shown) -> list[tuple[str, str]]:
    """Each word, with a veil for the photo that is thinnest where the model looked."""
    bundle, examples = entry.model.bundle, [shown.example]
    (piece,) = ensure_features(examples, bundle.backbone, bundle.basis).pieces(examples)
    features = features_of(piece.read()).to(torch.device("cpu"), torch.float32)
    maps = gaze(bundle.decoder, features, bundle.vocabulary.encode_batch([[shown.caption]]))
    if maps is None:
        return []
    opacity = (190 * (1 - maps[0] / maps[0].amax(1, True))).byte().view(-1, 7, 7).numpy()
    veils = (Image.fromarray(np.stack([np.zeros_like(one), one], -1)) for one in opacity)
    words = bundle.vocabulary.split(shown.caption)
    return [(word, _inline(veil, "png")) for word, veil in zip(words, veils, strict=False)]


def _choices(evaluation: Evaluation, n: int) -> list[tuple[int, str]]:
    """Each author's number and caption, shuffled, and styled alike so that none stands out."""
    example = evaluation.examples[n]
    texts = [*(entry.captions[n] for entry in evaluation.entries), example.captions[0]]
    vocabulary = evaluation.entries[0].model.bundle.vocabulary
    choices = list(enumerate(join_words(vocabulary.split(text)) for text in texts))
    random.Random(example.digest).shuffle(choices)
    return choices


def _photo(example: Example) -> tuple[str, tuple[int, int]]:
    image = thumbnail(containers.read(example.image))
    return _inline(image, "jpeg"), image.size


def _inline(image: Image.Image, kind: str) -> str:
    data = io.BytesIO()
    image.info.clear()  # a photo's comments and other metadata stay out of a page that is shared
    image.save(data, kind)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"
