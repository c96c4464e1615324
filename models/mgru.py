"""The decoder of "Multi-modal gated recurrent units for image description"."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raycap.models.cells import State
from raycap.models.decoder import Context, Decoder, DecoderConfig, Rows
from raycap.models.encoders import Features
from raycap.models.vocabulary import FIRST_WORD, UNKNOWN

_VECTOR_SCALE = 0.25
_WORD_DROPOUT = 0.1


class MultimodalDecoder(Decoder):
    """The image is embedded like a word and read once, at t = -1."""

    def __init__(self, config: DecoderConfig, vocabulary_size: int, vector_size: int) -> None:
        super().__init__(config, vocabulary_size)
        self.W_I = nn.Linear(vector_size, config.embedding)
        # Gates that start half open forget the image within a few words, and learn otherwise too
        # slowly. So some start shut to words and open to the image, which they know by b_I.
        b_I = nn.init.normal_(self.W_I.bias, std=0.3).detach()
        self.stack.cells[0].latch(5, b_I / b_I.square().sum())
        if self.stack.feedback:  # the only state is the top layer's, which never sees b_I
            self.stack.cells[1].latch(2, torch.zeros(config.hidden))

    def read(self, tokens: Tensor) -> Tensor:
        if self.training:  # words that go missing make the image worth remembering
            lost = torch.rand_like(tokens, dtype=torch.float32) < _WORD_DROPOUT
            tokens = tokens.masked_fill(lost & (tokens >= FIRST_WORD), UNKNOWN)
        return super().read(tokens)

    def start(self, features: Features) -> tuple[Context, State]:
        # At full scale, 4,096 inputs would soon saturate the gates.
        vector = F.rms_norm(features.vector, features.vector.shape[1:]) * _VECTOR_SCALE
        v = self.W_I(self.image_dropout(vector))  # equation 5: [images, embedding]
        _, state = self.stack(self.stack.project(v), self.stack.zero_state(v))
        return (), state

    def step(
        self, word: Tensor, state: State, context: Context, rows: Rows
    ) -> tuple[Tensor, State]:
        h, state = self.stack(word, state)  # equation 9
        return h, state
