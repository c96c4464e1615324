"""The decoder of "Multi-modal gated recurrent units for image description"."""

from torch import Tensor, nn

from raycap.models.cells import State
from raycap.models.decoder import Context, Decoder, DecoderConfig, Rows
from raycap.models.encoders import Features


class MultimodalDecoder(Decoder):
    """The image is embedded like a word and read once, at t = -1."""

    def __init__(self, config: DecoderConfig, vocabulary_size: int, vector_size: int) -> None:
        super().__init__(config, vocabulary_size)
        self.W_I = nn.Linear(vector_size, config.embedding)

    def start(self, features: Features) -> tuple[Context, State]:
        v = self.W_I(self.image_dropout(features.vector))  # equation 5: [images, embedding]
        _, state = self.stack(self.stack.project(v), self.stack.zero_state(v))
        return (), state

    def step(
        self, word: Tensor, state: State, context: Context, rows: Rows
    ) -> tuple[Tensor, State]:
        h, state = self.stack(word, state)  # equation 9
        return h, state
