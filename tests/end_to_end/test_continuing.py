"""A user's own data, in their own language, on top of the starter."""

import pytest

from raycap.jobs.scenes import write_scenes
from raycap.models.captioner import Captioner
from raycap.pipelines import cluster
from raycap.pipelines.catalogue import load_model
from raycap.pipelines.data.prepare import prepare
from raycap.pipelines.evaluation.evaluate import evaluate
from raycap.pipelines.recipes import load_recipe
from raycap.pipelines.training.train import train


@pytest.mark.usefixtures("home")
def test_the_starter_learns_new_words_and_tunes_its_cnn(tmp_path):
    unseen = write_scenes(tmp_path / "data", train=20, held_out=4)
    tokens = tmp_path / "data" / "scenes.token.txt"
    tokens.write_text(tokens.read_text().replace("\tA ", "\tФигура "), "utf-8")
    starter, manifest = load_model("starter"), prepare(tmp_path / "data")
    settings = ["encoder_learning_rate=1e-5", "self_critical=0", "epochs=2"]

    with cluster.connect():
        recipe = load_recipe(None, settings, starter.bundle.recipe)
        (version,) = train(manifest, [recipe], parent=starter)
        model = load_model(str(version))
        (entry,) = evaluate([model], manifest).entries

    bundle, known = model.bundle, starter.bundle.vocabulary.words
    assert bundle.vocabulary.words[: len(known)] == known
    assert bundle.basis.digest == starter.bundle.basis.digest
    before, after = (b.backbone.load().state_dict() for b in (starter.bundle, bundle))
    changed = {name[:8] for name in before if not before[name].equal(after[name])}
    assert changed == {"stages.3"}
    live = Captioner.load(bundle).caption([path.read_bytes() for path in unseen])
    assert all(text.startswith("Фигура") for text in (*entry.captions, *(c.text for c in live)))
