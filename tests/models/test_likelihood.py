import pytest
import torch

from raycap.models.decoder import Rows
from raycap.models.dropout import Dropout
from raycap.models.gaze import gaze
from raycap.models.likelihood import caption_losses
from raycap.models.vocabulary import START, Vocabulary
from support import tiny

VOCABULARY = Vocabulary(tiny.WORDS)
CAPTIONS = [["a dog", "a dog runs on grass"], ["cat"], ["a cat sleeps", "a zebra", "grass"]]


def plain_loss(decoder, features, sentence):
    """One caption, one step at a time, with nothing packed or deferred."""
    context, state = decoder.start(features)
    rows, previous, loss = Rows(torch.tensor([0]), 1), START, 0
    for token in VOCABULARY.encode(sentence):
        output, state = decoder.step(decoder.read(torch.tensor([previous])), state, context, rows)
        loss = loss - decoder.logits(output, context, rows.images).log_softmax(1)[0, token]
        previous = token
    return loss


@pytest.mark.parametrize(("image", "layers"), tiny.ARCHITECTURES)
def test_losses_and_gradients_equal_those_of_a_plain_loop(image, layers):
    decoder = tiny.decoder(image, layers).double()
    features = tiny.features(3).to("cpu", torch.float64)
    losses = caption_losses(decoder, features, VOCABULARY.encode_batch(CAPTIONS))
    expected = torch.zeros_like(losses)
    for n, own in enumerate(CAPTIONS):
        for m, sentence in enumerate(own):
            expected[n, m] = plain_loss(decoder, features.take([n]), sentence)

    torch.testing.assert_close(losses, expected)
    weights = list(decoder.parameters())
    gradients = [torch.autograd.grad(each.sum(), weights) for each in (losses, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("p", [0.3, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(p):
    dropout, ones = Dropout(p), torch.ones(301, 333)
    assert float((dropout(ones) == 0).float().mean()) == pytest.approx(p, abs=0.01)
    assert float(dropout(ones).mean()) == pytest.approx(1, abs=0.02)
    assert dropout.eval()(ones) is ones


def test_each_word_has_its_own_attention_over_the_regions():
    tokens, features = VOCABULARY.encode_batch([["a dog runs"], ["cat"]]), tiny.features(2)
    maps = gaze(tiny.decoder(), features, tokens)
    torch.testing.assert_close(maps.sum(2), torch.ones(2, 4))
    assert not torch.allclose(maps[0, 1], maps[0, 2])
    assert gaze(tiny.decoder("once", "gru"), features, tokens) is None
