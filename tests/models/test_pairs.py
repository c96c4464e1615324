import random

import pytest
import torch

from raycap.models.likelihood import caption_losses
from raycap.models.pairs import log_likelihoods
from raycap.models.vocabulary import Vocabulary
from support import tiny


@pytest.mark.parametrize(("image", "layers"), tiny.ARCHITECTURES)
def test_shared_prefixes_give_each_pairs_own_likelihood(image, layers):
    draw, vocabulary = random.Random(0), Vocabulary(tiny.WORDS)
    words = ["a", "dog", "runs", "zebra"]
    texts = [" ".join(draw.choices(words, k=draw.randrange(6))) for _ in range(150)]
    decoder, features = tiny.decoder(image, layers), tiny.features(8)
    expected = -caption_losses(decoder, features, vocabulary.encode_batch([texts] * 8))
    found = log_likelihoods(decoder, features, list(map(vocabulary.encode, texts)))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
