"""The default decoder: an attention LSTM that also knows what each word looks like.

CLIP puts images and text in one space, so a word's vector tells how well it suits an image before
any caption has been seen. A few thousand photos could never teach that for rare words.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raycap.models.aicrl import AttentionDecoder
from raycap.models.decoder import Context, DecoderConfig
from raycap.models.encoders import Features
from raycap.models.vocabulary import FIRST_WORD

_WEIGHT_SCALE = 0.04  # suits the output layer. As inputs, the same weights are scaled up
_INPUT_SCALE = 10


class GroundedDecoder(AttentionDecoder):
    lexicon: Tensor  # [vocabulary, vector size]: each word in the image vector's space, frozen

    def __init__(self, config: DecoderConfig, vocabulary_size: int, vector_size: int) -> None:
        super().__init__(config, vocabulary_size, vector_size)
        del self.W_s  # words are read and written with the same weights, W_d's
        nn.init.normal_(self.W_d.weight, std=_WEIGHT_SCALE)
        self.register_buffer("lexicon", torch.zeros(vocabulary_size, vector_size))
        self.visibility = nn.Parameter(torch.ones(vocabulary_size))  # "red" shows, "of" doesn't
        self.gate = nn.Linear(config.hidden, 1)  # how much the next word depends on the image
        nn.init.zeros_(self.gate.weight)
        nn.init.constant_(self.gate.bias, 0.6)

    @torch.no_grad()
    def set_lexicon(self, vectors: Tensor) -> None:
        """vectors: the text tower's, for each word. Words that mean alike then start out alike."""
        self.lexicon[FIRST_WORD:] = F.normalize(vectors - vectors.mean(0), dim=1)
        mixing = nn.init.orthogonal_(torch.empty(vectors.shape[1], self.W_d.in_features))
        meaning = F.normalize(self.lexicon @ mixing, dim=1) * self.W_d.in_features**0.5
        self.W_d.weight.mul_(0.5).add_(meaning * _WEIGHT_SCALE)

    def embed(self, tokens: Tensor) -> Tensor:
        return F.embedding(tokens, self.W_d.weight) * _INPUT_SCALE

    def summary(self, features: Features) -> Tensor:
        vector: Tensor = self.image_dropout(F.rms_norm(features.vector, features.vector.shape[1:]))
        return vector * 0.25

    def context(self, features: Features) -> Context:
        affinity = F.layer_norm(F.linear(features.vector, self.lexicon), [len(self.lexicon)])
        return *super().context(features), affinity * self.visibility.to(affinity.dtype)

    def logits(self, output: Tensor, context: Context, images: Tensor) -> Tensor:
        affinity = context[-1].index_select(0, images)
        return torch.addcmul(self.W_d(output), self.gate(output), affinity)
