from collections import Counter
from itertools import product
from math import inf

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raycap.models.captioner import FeatureCaptioner
from raycap.models.decoding import Decoding
from raycap.models.errors import RaycapError
from raycap.models.hardware import CPU_FP32
from raycap.models.likelihood import caption_losses
from raycap.models.search import finish, search, steps
from raycap.models.vocabulary import END, FIRST_WORD, PAD, START, UNKNOWN
from support import tiny

every_architecture = pytest.mark.parametrize(("image", "layers"), tiny.ARCHITECTURES)


def words(tokens):
    tokens = tokens.tolist()
    return tuple(tokens[: tokens.index(END)])


@torch.no_grad()
def log_p(decoder, features, sentences):
    """[images, sentences], by teacher forcing."""
    length = max(map(len, sentences))
    tokens = torch.tensor([[*s, END, *[PAD] * (length - len(s))] for s in sentences])
    return -caption_losses(decoder, features, tokens.expand(len(features.grid), -1, -1))


@every_architecture
@pytest.mark.parametrize("penalty", [0, 1.5])
def test_a_wide_beam_equals_exhaustive_search(image, layers, penalty):
    decoder, features = tiny.decoder(image, layers, FIRST_WORD + 2), tiny.features(6)
    every = [s for n in (1, 2, 3, 4) for s in product((FIRST_WORD, FIRST_WORD + 1), repeat=n)]
    scores = log_p(decoder, features, every) / torch.tensor([len(s) + 1 for s in every]) ** penalty

    found = search(decoder, features, Decoding(beam=32, length_penalty=penalty, max_words=4))

    assert [words(own[0]) for own in found.tokens] == [every[n] for n in scores.argmax(1)]
    torch.testing.assert_close(found.scores[:, 0], scores.amax(1))


@every_architecture
def test_a_caption_does_not_depend_on_its_batch(image, layers):
    captioner, features = FeatureCaptioner(tiny.bundle(image, layers), CPU_FP32), tiny.features(9)
    alone = [captioner(features.take([n]))[0] for n in range(9)]
    together = captioner(features)
    assert [caption.text for caption in together] == [caption.text for caption in alone]
    assert [c.score for c in together] == pytest.approx([c.score for c in alone], abs=1e-4)


@given(
    seed=st.integers(0, 10**6),
    beam=st.integers(1, 12),
    top=st.integers(1, 6),
    limits=st.tuples(st.integers(1, 9), st.integers(1, 9)).map(sorted),
    temperature=st.sampled_from([0, 0, 1e-9, 1, 10]),
    favourite=st.sampled_from([PAD, START, END, UNKNOWN, FIRST_WORD]),
)
def test_captions_are_real_words_within_the_limits(seed, beam, top, limits, temperature, favourite):
    torch.manual_seed(seed)
    decoder, features, (fewest, most) = tiny.decoder(), tiny.features(3), limits
    decoder.W_d.bias.data[favourite] += 8
    decoding = Decoding(beam, 0.7, fewest, most, top=top, temperature=temperature)

    found = search(decoder, features, decoding)

    assert found.scores[:, 0].isfinite().all()
    for n, (sentences, scores) in enumerate(zip(*found, strict=True)):
        sentences, scores = list(map(words, sentences[scores > -inf])), scores[scores > -inf]
        assert all(fewest <= len(s) <= most and min(s) >= FIRST_WORD for s in sentences)
        assert scores.tolist() == sorted(scores.tolist(), reverse=True)
        lengths = torch.tensor([len(s) + 1 for s in sentences])
        expected = log_p(decoder, features.take([n]), sentences)[0] / lengths**0.7
        torch.testing.assert_close(scores, expected, atol=1e-3, rtol=1e-4)


@given(
    seed=st.integers(0, 10**6),
    architecture=st.sampled_from(tiny.ARCHITECTURES),
    beam=st.integers(1, 9),
    no_repeat=st.integers(0, 2),
)
@torch.no_grad()
def test_steps_of_fixed_shape_find_the_same(seed, architecture, beam, no_repeat):
    torch.manual_seed(seed)
    decoder, features = tiny.decoder(*architecture), tiny.features(3)
    decoding = Decoding(beam, max_words=7, no_repeat=no_repeat)
    expected = search(decoder, features, decoding)
    found = finish(list(steps(decoder, features, decoding, fixed=True))[-1], decoding)
    torch.testing.assert_close(found.scores, expected.scores)
    real = expected.scores.isfinite()
    assert list(map(words, found.tokens[real])) == list(map(words, expected.tokens[real]))


@every_architecture
@torch.no_grad()
def test_steps_of_fixed_shape_never_read_a_value(image, layers):
    """On the meta device there are none, so whatever would make a GPU's host wait fails."""
    decoder, features = tiny.decoder(image, layers).to("meta"), tiny.features(2).to("meta", None)
    *_, beams = steps(decoder, features, Decoding(max_words=4, no_repeat=2), fixed=True)
    assert beams.tokens.shape == (6, 6)


def test_the_best_beam_is_given_when_none_ends():
    decoder = tiny.decoder()
    decoder.W_d.bias.data[END], decoder.W_d.bias.data[FIRST_WORD] = -inf, 20
    found = search(decoder, tiny.features(1), Decoding(max_words=5))
    assert words(found.tokens[0, 0]) == (FIRST_WORD,) * 5


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_run_of_words_comes_twice(size):
    decoder = tiny.decoder()
    decoder.W_d.bias.data[END], decoder.W_d.bias.data[FIRST_WORD] = -20, 5
    found = search(decoder, tiny.features(4), Decoding(min_words=7, max_words=7, no_repeat=size))
    for sentence in map(words, found.tokens[:, 0]):
        runs = [sentence[n : n + size] for n in range(8 - size)]
        assert len(set(runs)) == len(runs)


def test_samples_follow_the_model():
    decoder, features = tiny.decoder(tokens=FIRST_WORD + 3), tiny.features(1)
    decoder.W_d.bias.data[END] += 30  # so that a caption's likelihood is its one word's
    copies = features.take([0] * 100)
    found = search(decoder, copies, Decoding(max_words=1, top=32, temperature=1))
    counts = Counter(map(words, found.tokens.flatten(0, 1)))
    expected = log_p(decoder, features, list(counts))[0].softmax(0)
    assert [n / 3200 for n in counts.values()] == pytest.approx(expected.tolist(), abs=0.03)


def test_the_n_best_are_distinct_sentences_in_order():
    bundle = tiny.bundle().decoded_with(top=5)
    bundle.decoder.W_d.bias.data[END] += 2
    for best in FeatureCaptioner(bundle, CPU_FP32)(tiny.features(4)):
        texts, scores = zip(*((c.text, c.score) for c in (best, *best.alternatives)), strict=True)
        assert 1 < len(set(texts)) == len(texts) <= 5
        assert list(scores) == sorted(scores, reverse=True)
        assert all(text == text.capitalize() for text in texts)


@pytest.mark.parametrize(
    "options",
    [{"beam": 33}, {"beam": 0}, {"top": 33}, {"min_words": 41}, {"temperature": float("nan")}],
)
def test_an_option_past_its_limit_is_named(options):
    with pytest.raises(RaycapError, match=next(iter(options))):
        Decoding(**options)
