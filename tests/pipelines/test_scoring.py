import json
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from raycap.models.errors import RaycapError
from raycap.pipelines.data.layout import read_annotations
from raycap.pipelines.evaluation import meteor
from raycap.pipelines.evaluation.metrics import METRICS, Statistics
from raycap.pipelines.evaluation.scoring import score_results
from raycap.pipelines.evaluation.style import style
from raycap.pipelines.evaluation.treebank import treebank
from raycap.pipelines.evaluation.uncertainty import intervals, over_groups
from support.datasets import coco_document

REFERENCES = [[f"a {a} is on the {b}", f"the {a} sits"] for a in "cdefgh" for b in "uvwxyz"]
CAPTIONS = [own[0] if n % 3 else "a thing is here" for n, own in enumerate(REFERENCES)]


@pytest.fixture
def without_meteor(monkeypatch):
    monkeypatch.setenv("PATH", "")


def write(folder, captions, references):
    results = [{"image_id": n, "caption": text} for n, text in enumerate(captions)]
    (folder / "results.json").write_text(json.dumps(results))
    (folder / "references.json").write_text(json.dumps(coco_document(references)))
    return folder / "results.json", folder / "references.json"


def real_captions(source):
    by_image = defaultdict(list)
    for annotation in read_annotations(str(source)):
        by_image[annotation.id].append(annotation.caption)
    return list(by_image.values())


def stanford(groups):
    as_coco = {n: [{"caption": text} for text in own] for n, own in enumerate(groups)}
    return PTBTokenizer().tokenize(as_coco)


@pytest.mark.usefixtures("java")
def test_scores_are_pycocoevalcaps(real_data, tmp_path):
    images = real_captions(real_data / "coco")[:300] + real_captions(real_data / "flickr")[:300]
    captions = [own[n % 20 == 0] for n, own in enumerate(images)]  # some match a reference whole
    captions[7], references = "", [own[1:] for own in images]
    pair = stanford(references), stanford([[caption] for caption in captions])
    others = (scorer().compute_score(*pair)[0] for scorer in (Meteor, Rouge, Cider))
    expected = 100 * np.array([*Bleu(4).compute_score(*pair, verbose=0)[0], *others])

    scores = score_results(*write(tmp_path, captions, references))

    assert [scores[name] for name in METRICS] == pytest.approx(expected, abs=0.02)


@pytest.mark.usefixtures("java")
@pytest.mark.parametrize("name", ["coco", "flickr"])
def test_tokens_are_stanfords_on_real_captions(real_data, name):
    captions = [text for own in real_captions(real_data / name) for text in own]
    pairs = zip(captions, stanford([captions])[0], strict=True)
    different = [caption for caption, theirs in pairs if treebank(caption) != theirs]
    assert len(different) < len(captions) / 1000, different


@given(st.text())
def test_no_token_can_break_a_line_or_a_field(caption):
    tokens = treebank(caption)
    assert tokens == " ".join(tokens.split())
    assert "|" not in tokens


@pytest.mark.usefixtures("java")
def test_no_caption_shifts_hangs_or_splits_the_scoring():
    gaps = ["\n", "\r", "\v", "\f", "\u2028", "\x85", " ||| ", "\r\n", "\x00"]
    odd = [text.replace(" ", gaps[n % len(gaps)]) for n, text in enumerate(CAPTIONS)]
    references = [[text.replace(" ", " |||\n") for text in own] for own in REFERENCES]
    both = Statistics.of([*CAPTIONS, *odd], [*REFERENCES, *references])
    for rows in vars(both).values():
        np.testing.assert_allclose(rows[: len(odd)], rows[len(odd) :])
    assert meteor.score(both.meteor[1:2]) == pytest.approx(100)


def test_only_meteor_needs_java(without_meteor, caplog):
    scores = Statistics.of(CAPTIONS, REFERENCES).overall()
    assert [name for name, score in scores.items() if score is None] == ["meteor"]
    assert "Install" in caplog.text


def test_an_interval_is_as_wide_as_theory_says(without_meteor):
    statistics = Statistics.of(CAPTIONS * 10, REFERENCES * 10)
    mean, margin = statistics.cider.mean(), 1.96 * statistics.cider.std() / len(statistics) ** 0.5
    expected = pytest.approx([mean - margin, mean + margin], abs=margin / 8)
    assert intervals(statistics)["cider"] == expected


def test_a_lead_is_judged_on_the_same_resamples(without_meteor):
    ours = Statistics.of(CAPTIONS, REFERENCES)
    worse = Statistics.of([text.rpartition(" ")[0] for text in CAPTIONS], REFERENCES)
    assert intervals(ours, minus=ours)["bleu_4"] == [0, 0]
    assert intervals(ours, minus=worse)["cider"][0] > 0


def test_groups_are_disjoint_and_cover_the_images(without_meteor):
    statistics = Statistics.of(CAPTIONS, REFERENCES)
    assert over_groups(statistics, 6)["cider"]["mean"] == pytest.approx(statistics.cider.mean())
    singly = over_groups(statistics, len(CAPTIONS))["cider"]["std"]
    assert singly == pytest.approx(statistics.cider.std(ddof=1))


def test_style_counts_dangling_and_repeating_captions():
    captions = ["A dog with a", "A brown dog and a brown dog", "A cat", "a cat."]
    expected = {
        "distinct": 75,
        "words_used": 6,
        "mean_words": 3.75,
        "dangling": 25,
        "repeating": 25,
    }
    assert style(captions) == expected


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([{"image_id": 0, "caption": "a"}] * 2, "result 2: image 0 has a caption already"),
        ([{"image_id": 99, "caption": "a"}], "image 99, which has no caption"),
        ([{"image_id": 0, "caption": "a " * 1001}], "over 2,000 characters"),
        ([{"image_id": 0}], r"\[0\]\['caption'\] is not in COCO's results format"),
        ([], "needs 2 images"),
    ],
)
def test_a_bad_results_file_is_refused_with_the_place(results, message, tmp_path):
    paths = write(tmp_path, CAPTIONS, REFERENCES)
    paths[0].write_text(json.dumps(results))
    with pytest.raises(RaycapError, match=message):
        score_results(*paths)
