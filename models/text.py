"""CLIP's text tower: sentences as vectors in the space of `clip-resnet50`'s joint vector."""

from collections.abc import Sequence
from copy import copy
from functools import cache

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from raycap.models.hardware import Hardware
from raycap.models.hub import HubFile

ENCODER = "clip-resnet50"
WEIGHTS = HubFile(
    "timm/resnet50_clip.openai",
    "da0baa37fb2211eee5729ab69ed587eb10d48f5b7076ceeed01552fc3d4cb4ee",
    "open_clip_model.safetensors",
)
SIZE = 1024
MAX_TOKENS = 77  # with the two that mark a sentence's ends
_BATCH = 64


class TextTower:
    def __init__(self, hardware: Hardware) -> None:
        # Importing this library takes seconds, and captioning never needs it.
        from open_clip import SimpleTokenizer
        from open_clip.transformer import QuickGELU, TextTransformer

        self.hardware, self.tokenizer = hardware, SimpleTokenizer()
        with torch.random.fork_rng(devices=[]):
            self.tower = TextTransformer(output_dim=SIZE, act_layer=QuickGELU)
        with safe_open(WEIGHTS.checked(), "pt") as file:
            self.tower.load_state_dict({k: file.get_tensor(k) for k in self.tower.state_dict()})
        self.tower.to(hardware.device, hardware.dtype).eval()

    def cuts(self, sentence: str) -> bool:
        """Whether the sentence's end goes unread."""
        return len(self._tokenize([sentence])[0]) > MAX_TOKENS - 2

    @torch.no_grad()
    def __call__(self, sentences: Sequence[str]) -> Tensor:
        """[sentences, SIZE], each of length one."""
        start, end = self.tokenizer.sot_token_id, self.tokenizer.eot_token_id
        rows = [torch.tensor([start, *t[: MAX_TOKENS - 2], end]) for t in self._tokenize(sentences)]
        vectors = torch.empty(len(rows), SIZE)
        # Attention is causal, so a batch of like lengths needs next to no padding.
        for batch in torch.tensor(list(map(len, rows))).argsort(stable=True).split(_BATCH):
            tokens = torch.nn.utils.rnn.pad_sequence([rows[n] for n in batch], batch_first=True)
            vectors[batch] = self.tower(tokens.to(self.hardware.device)).float().cpu()
        return F.normalize(vectors)

    def _tokenize(self, sentences: Sequence[str]) -> list[list[int]]:
        # Its own cache of words grows for ever, and reads "<end_of_text>" as the end of the text.
        tokenizer = copy(self.tokenizer)
        tokenizer.cache = {}
        return list(map(tokenizer.encode, sentences))


@cache
def text_tower(hardware: Hardware) -> TextTower:
    return TextTower(hardware)
