"""CLIP's text tower: sentences as vectors in the space of `clip-resnet50`'s joint vector."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from raycap.models.hardware import Hardware
from raycap.models.hub import HubFile

ENCODER = "clip-resnet50"
_WEIGHTS = HubFile(
    "timm/resnet50_clip.openai",
    "da0baa37fb2211eee5729ab69ed587eb10d48f5b7076ceeed01552fc3d4cb4ee",
    "open_clip_model.safetensors",
)
_BATCH = 256


class TextTower:
    def __init__(self, hardware: Hardware) -> None:
        # Only training the default recipe needs this library, so captioning never imports it.
        from open_clip import SimpleTokenizer
        from open_clip.transformer import QuickGELU, TextTransformer

        self.hardware, self.tokenize = hardware, SimpleTokenizer()
        self.tower = TextTransformer(output_dim=1024, act_layer=QuickGELU)
        with safe_open(_WEIGHTS.checked(), "pt") as file:
            self.tower.load_state_dict({k: file.get_tensor(k) for k in self.tower.state_dict()})
        self.tower.to(hardware.device).eval()

    @torch.no_grad()
    def __call__(self, sentences: Sequence[str]) -> Tensor:
        """[sentences, 1024], each of length one."""
        with self.hardware.autocast():
            vectors = [self._encode(batch) for batch in self.tokenize(sentences).split(_BATCH)]
        return F.normalize(torch.cat(vectors).float().cpu(), dim=1)

    def _encode(self, tokens: Tensor) -> Tensor:
        # The end token has the highest id. Attention is causal, so what follows it can be cut.
        longest = int(tokens.argmax(1).max()) + 1
        vectors: Tensor = self.tower(tokens[:, :longest].to(self.hardware.device))
        return vectors
