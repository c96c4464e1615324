"""The decoder of AICRL, "image captioning based on ResNet50 and LSTM with soft attention"."""

import torch.nn.functional as F
from torch import Tensor, nn

from raycap.models.basis import COMPONENTS
from raycap.models.cells import State
from raycap.models.decoder import Context, Decoder, DecoderConfig, Rows
from raycap.models.encoders import Features

_KEY_SIZE = 128


class SoftAttention(nn.Module):
    """Mixes an image's regions y by how well each one's key matches the last output h."""

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.key = nn.Sequential(nn.Linear(COMPONENTS, _KEY_SIZE), nn.Tanh())
        self.query = nn.Linear(hidden, _KEY_SIZE)
        self.alpha = nn.Softmax(-1)

    def forward(self, h: Tensor, keys: Tensor, y: Tensor, rows: Rows) -> Tensor:
        """h: [rows, hidden]; keys, y: [images, regions, ...] → [rows, COMPONENTS]."""
        query = self.query(h) * _KEY_SIZE**-0.5
        # Queries go to their image's regions: copying regions to each row would cost 49 times more.
        table = query.new_zeros(len(y) * rows.width, _KEY_SIZE).index_copy(0, rows.places, query)
        alpha = self.alpha(table.view(len(y), rows.width, -1) @ keys.mT)
        z: Tensor = (alpha @ y).flatten(0, 1).index_select(0, rows.places)
        return z


class ConditionedDecoder(Decoder):
    """Every step reads the word and a summary of the image."""

    def __init__(
        self, config: DecoderConfig, vocabulary_size: int, summary_size: int = COMPONENTS
    ) -> None:
        super().__init__(config, vocabulary_size)
        self.W_image = nn.Linear(summary_size, self.stack.gate_size, bias=False)

    def summary(self, features: Features) -> Tensor:
        mean: Tensor = self.image_dropout(F.rms_norm(features.grid.mean(1), [COMPONENTS]))
        return mean

    def context(self, features: Features) -> Context:
        return (self.W_image(self.summary(features)),)

    def start(self, features: Features) -> tuple[Context, State]:
        context = self.context(features)
        return context, self.stack.zero_state(context[0])

    def step(
        self, word: Tensor, state: State, context: Context, rows: Rows
    ) -> tuple[Tensor, State]:
        h, state = self.stack(word + context[0].index_select(0, rows.images), state)
        return h, state


class AttentionDecoder(ConditionedDecoder):
    """Every step also reads the regions that the last output attends to."""

    def __init__(
        self, config: DecoderConfig, vocabulary_size: int, summary_size: int = COMPONENTS
    ) -> None:
        super().__init__(config, vocabulary_size, summary_size)
        self.attention = SoftAttention(config.hidden)
        self.W_z = nn.Linear(COMPONENTS, self.stack.gate_size, bias=False)

    def context(self, features: Features) -> Context:
        y = self.image_dropout(features.grid)
        keys = self.attention.key(y)
        return *super().context(features), keys, y.to(keys.dtype)

    def start(self, features: Features) -> tuple[Context, State]:
        context, layers = super().start(features)
        return context, [context[0].new_zeros(len(features.grid), self.config.hidden), *layers]

    def step(
        self, word: Tensor, state: State, context: Context, rows: Rows
    ) -> tuple[Tensor, State]:
        (h, *layers), (_, keys, y, *_) = state, context
        z = self.attention(h, keys, y, rows)
        h, layers = super().step(word + self.W_z(z), layers, context, rows)
        return h, [h, *layers]
