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

    def forward(self, h: Tensor, keys: Tensor, y: Tensor, rows: Rows) -> Tensor:
        """h: [rows, hidden]; keys, y: [images, regions, ...] → [rows, COMPONENTS]."""
        query = self.query(h) * _KEY_SIZE**-0.5
        # Queries go to their image's regions: copying regions to each row would cost 49 times more.
        table = query.new_zeros(len(y) * rows.width, _KEY_SIZE).index_copy(0, rows.places, query)
        alpha = (table.view(len(y), rows.width, -1) @ keys.mT).softmax(-1)
        z: Tensor = (alpha @ y).flatten(0, 1).index_select(0, rows.places)
        return z


class ConditionedDecoder(Decoder):
    """Every step reads the word and the image's mean region."""

    def __init__(self, config: DecoderConfig, vocabulary_size: int) -> None:
        super().__init__(config, vocabulary_size)
        self.W_image = nn.Linear(COMPONENTS, self.stack.gate_size, bias=False)

    def start(self, features: Features) -> tuple[Context, State]:
        mean = F.rms_norm(self.image_dropout(features.grid).mean(1), [COMPONENTS])
        return (self.W_image(mean),), self.stack.zero_state(mean)

    def step(
        self, word: Tensor, state: State, context: Context, rows: Rows
    ) -> tuple[Tensor, State]:
        h, state = self.stack(word + context[0].index_select(0, rows.images), state)
        return h, state


class AttentionDecoder(ConditionedDecoder):
    """Every step also reads the regions that the last output attends to."""

    def __init__(self, config: DecoderConfig, vocabulary_size: int) -> None:
        super().__init__(config, vocabulary_size)
        self.attention = SoftAttention(config.hidden)
        self.W_z = nn.Linear(COMPONENTS, self.stack.gate_size, bias=False)

    def start(self, features: Features) -> tuple[Context, State]:
        context, state = super().start(features)
        y = self.image_dropout(features.grid)
        h = y.new_zeros(len(y), self.W_d.in_features)
        return (*context, self.attention.key(y), y), [h, *state]

    def step(
        self, word: Tensor, state: State, context: Context, rows: Rows
    ) -> tuple[Tensor, State]:
        (h, *layers), (_, keys, y) = state, context
        z = self.attention(h, keys, y, rows)
        h, layers = super().step(word + self.W_z(z), layers, context, rows)
        return h, [h, *layers]
