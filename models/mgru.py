"""The decoder of "Multi-modal gated recurrent units for image description"."""

import torch.nn.functional as F
from torch import Tensor, nn

from raycap.models.cells import State
from raycap.models.decoder import Context, Decoder, DecoderConfig, Rows
from raycap.models.encoders import Features

_VECTOR_SCALE = 0.25


class MultimodalDecoder(Decoder):
    """The image is embedded like a word and read once, at t = -1."""

    def __init__(self, config: DecoderConfig, vocabulary_size: int, vector_size: int) -> None:
        super().__init__(config, vocabulary_size)
        self.W_I = nn.Linear(vector_size, config.embedding)
        # Gates that start half open would forget the image within a few words.
        self.stack.cells[0].retain(2.0)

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
