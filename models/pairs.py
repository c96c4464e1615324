"""How likely a decoder finds each of some sentences for each of some images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raycap.models.decoder import Decoder, Rows
from raycap.models.encoders import Features
from raycap.models.vocabulary import END, PAD, START

_SENTENCES = 128  # in a block
_ROWS = 768  # pairs in a block, whose logits should stay in the cache


@torch.inference_mode()
def log_likelihoods(
    decoder: Decoder, features: Features, sentences: Sequence[Sequence[int]]
) -> Tensor:
    """log p(sentence | image) as [images, sentences]. Each sentence's tokens close with END."""
    table = features.grid.new_empty(len(features.grid), len(sentences), dtype=torch.float32)
    alphabetical = sorted(range(len(sentences)), key=lambda n: list(sentences[n]))
    for columns in torch.tensor(alphabetical).split(_SENTENCES):
        own = [torch.tensor(sentences[n], device=table.device) for n in columns]
        tokens = torch.nn.utils.rnn.pad_sequence(own, batch_first=True, padding_value=PAD)
        blocks = zip(*(part.split(_ROWS // len(own)) for part in features), strict=True)
        table[:, columns] = torch.cat([_block(decoder, Features(*b), tokens) for b in blocks])
    return table


def _block(decoder: Decoder, features: Features, tokens: Tensor) -> Tensor:
    """Walks the tree of the sentences' prefixes, so that "a man in a" is stepped once for each
    image. A word is read once for all images, and an image once for all sentences."""
    images, device = len(features.grid), tokens.device
    context, state = decoder.start(features)
    totals = torch.zeros(images, len(tokens), device=device)
    going = torch.arange(len(tokens), device=device)
    prefix = torch.zeros_like(going)  # of each sentence that is still going
    last_words = tokens.new_full([1], START)  # of each prefix

    while len(going):
        width = len(last_words)
        rows = Rows(torch.arange(images * width, device=device), width)
        word = decoder.read(last_words).repeat(images, 1)
        output, state = decoder.step(word, state, context, rows)
        log_p = decoder.logits(output, context, rows.images).float().log_softmax(-1)
        token, tokens = tokens[going, 0], tokens[:, 1:]
        totals[:, going] += log_p.view(images, width, -1)[:, prefix, token]

        more, size = token != END, log_p.shape[1]
        branches, prefix = (prefix * size + token)[more].unique(return_inverse=True)
        going, last_words = going[more], branches % size
        state = [s.view(images, width, -1)[:, branches // size].flatten(0, 1) for s in state]
    return totals
