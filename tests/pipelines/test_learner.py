import math
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from raycap.models.errors import RaycapError
from raycap.models.hardware import Hardware
from raycap.models.likelihood import caption_losses
from raycap.pipelines.data.manifest import Example, sentence_key
from raycap.pipelines.recipes import load_recipe
from raycap.pipelines.training.crew import Crew, plan_crew, smaller, usual_workers
from raycap.pipelines.training.job import Epoch, kept_epoch
from raycap.pipelines.training.objectives import SelfCritical
from raycap.pipelines.training.reward import CiderReward, bleu_rewards
from raycap.pipelines.training.start import check_fits, starting_bundle
from support import tiny, training

SMALL = ["decoder.hidden=16", "decoder.embedding=16", "min_word_count=1"]


def test_three_workers_gradients_equal_one_workers(tmp_path):
    torch.multiprocessing.spawn(training.save_gradients, (3, tmp_path), nprocs=3)
    assert not dist.is_initialized()
    alone = training.gradients(slice(None))
    for rank in range(3):
        torch.testing.assert_close(torch.load(tmp_path / str(rank)), [alone] * 3)


def test_a_restored_learner_takes_the_same_steps():
    (learner, batch), (other, _) = training.learner(), training.learner()
    for _ in range(3):
        learner.step(batch)
    other.load_state_dict(deepcopy(learner.state_dict()))
    assert [other.step(batch) for _ in range(3)] == [learner.step(batch) for _ in range(3)]
    torch.testing.assert_close(other.average, learner.average)


@pytest.mark.gpu
def test_a_gpu_trains():
    learner, batch = training.learner(Hardware.detect())
    losses = [learner.step(batch) for _ in range(20)]
    learner.objective = SelfCritical(learner.network.bundle, training.CAPTIONS)
    assert losses[-1] < losses[0]
    assert learner.step(batch) >= 0


def test_self_critical_training_raises_the_reward():
    learner, batch = training.learner(steps=120)
    learner.objective = SelfCritical(learner.network.bundle, training.CAPTIONS)
    rewards = [learner.step(batch) for _ in range(120)]
    assert sum(rewards[-20:]) > 2 * sum(rewards[:20])


sentences = st.lists(st.sampled_from(tiny.WORDS), min_size=1, max_size=9)


@given(st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=3)), min_size=2))
def test_the_reward_is_cider_with_an_end_token(images):
    def ended(sentences):
        return [" ".join([*words, "end"]) for words in sentences]

    reward = CiderReward([references for _, references in images])
    _, expected = Cider().compute_score(
        {n: ended(references) for n, (_, references) in enumerate(images)},
        {n: ended([sentence]) for n, (sentence, _) in enumerate(images)},
    )
    assert [reward([s], references)[0] for s, references in images] == pytest.approx(expected)


def test_the_bleu_reward_clips_repeats_and_penalises_brevity():
    sentences = [text.split() for text in ("a dog runs", "a a a", "a dog", "")]
    whole, repeated, short, empty = bleu_rewards(sentences, [sentences[0], [*"abcdef"]])
    assert whole == pytest.approx(1)
    assert repeated == pytest.approx((2.5 / 4.5 * 0.5 / 3.5 * 0.5 / 2.5 * 0.5 / 1.5) ** 0.25)
    assert short == pytest.approx((1.5 / 2.5 * 0.5 / 1.5) ** 0.25 * math.exp(1 - 4 / 3))
    assert empty == pytest.approx(math.exp(1 - 4))


@pytest.mark.parametrize(
    ("scores", "kept"),
    [([50, 61, 59, 60], 4), ([50, 61, 59, 55], 3), ([61, 50, 50], 1), ([0, 0], 2)],
)
def test_the_kept_epoch_is_the_last_that_is_not_clearly_worse(scores, kept):
    history = [
        Epoch(n, "likelihood", {"val_cider": score, "val_cider_error": 2.5}, [])
        for n, score in enumerate(scores, 1)
    ]
    assert kept_epoch(history).number == kept


def examples(*captions):
    return [Example(text, text, 0, 0, "train", [text]) for text in captions]


@pytest.mark.parametrize("name", ["mgru", "aicrl"])
def test_continuing_grows_the_vocabulary_and_keeps_what_was_learnt(name):
    recipe, basis = load_recipe(name, SMALL), tiny.bundle().basis
    parent = starting_bundle(recipe, basis, examples("a dog", "a cat"))
    child = starting_bundle(recipe.override({"seed": 1}), basis, examples("a пёс"), parent)

    assert child.vocabulary.words == [*parent.vocabulary.words, "пёс"]
    assert all(example.is_in(child.seen) for example in examples("a dog", "a пёс"))
    assert sentence_key("A dog.") in child.seen
    child.decoder.W_d.bias.data[-1] = -100
    inputs = tiny.features(1), parent.vocabulary.encode_batch([["a dog"]])
    torch.testing.assert_close(
        *(caption_losses(b.decoder.eval(), *inputs) for b in (parent, child))
    )


def test_a_model_cannot_be_continued_as_another_architecture():
    parent = replace(tiny.bundle(), recipe=load_recipe("aicrl").model_dump())
    check_fits(load_recipe(None, ["decoder.dropout=0.1"], parent.recipe), parent)
    with pytest.raises(RaycapError, match="encoder=resnet50"):
        check_fits(load_recipe("mgru"), parent)


def test_decoding_allows_what_the_training_captions_do():
    recipe, basis = load_recipe("aicrl", [*SMALL, "decoding.no_repeat=3"]), tiny.bundle().basis
    assert starting_bundle(recipe, basis, examples("a red box")).decoding == recipe.decoding
    unusual = starting_bundle(recipe, basis, examples("a red box on " * 12)).decoding
    assert (unusual.no_repeat, unusual.max_words) == (0, 48)


@pytest.mark.parametrize(
    ("workers", "jobs", "cpus", "gpus", "plan"),
    [
        (None, 1, [2], 0, (1, 2, 1)),
        (None, 1, [3], 0, (1, 1, 3)),
        (None, 2, [16], 0, (2, 2, 4)),
        (None, 1, [2, 2], 0, (1, 1, 2)),
        (None, 7, [2], 0, (2, 1, 1)),
        (2, 7, [2], 0, (1, 2, 1)),
        (3, 1, [8, 4], 0, (1, 3, 4)),
        (None, 1, [8], 4, (1, 4, 1)),
        (None, 2, [8], 4, (2, 2, 1)),
        (None, 7, [8], 4, (4, 1, 1)),
    ],
)
def test_workers_share_the_cluster(workers, jobs, cpus, gpus, plan):
    workers = workers or usual_workers(jobs, cpus, gpus, images=32)
    assert plan_crew(workers, jobs, cpus, gpus, batch=32) == plan


def test_a_small_step_is_not_split():
    assert usual_workers(1, [8], 0, images=31) == 1


def test_a_job_without_room_asks_for_less():
    assert smaller(Crew(1, 4, 8), [8, 8, 8], 0) == (1, 4, 4)
    assert smaller(Crew(1, 2, 1), [1], 0) == (1, 1, 1)
    assert smaller(Crew(1, 4, 1), [8], 3) == (1, 3, 1)
    assert smaller(Crew(1, 2, 1), [0], 0) == (1, 1, 1)


def test_more_workers_than_the_cluster_can_hold_is_an_error():
    with pytest.raises(RaycapError, match="Ask for 1 to 2"):
        plan_crew(3, 1, [2], 0, batch=32)
