"""A trained model on disk: safetensors and JSON, never pickle. See docs/formats.md."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from raycap.models.architectures import build_decoder
from raycap.models.backbone import Backbone
from raycap.models.basis import Basis
from raycap.models.decoder import Decoder, DecoderConfig
from raycap.models.decoding import Decoding
from raycap.models.encoders import ENCODERS
from raycap.models.errors import RaycapError
from raycap.models.head import RetrievalHead
from raycap.models.seen import Seen
from raycap.models.vocabulary import Vocabulary

FORMAT = 1
STARTER = Path(__file__).parent / "starter"
_DESCRIPTION = "bundle.json"
_ENCODER = "encoder.safetensors"


@dataclass(frozen=True)
class Bundle:
    backbone: Backbone
    basis: Basis
    vocabulary: Vocabulary
    decoder: Decoder
    head: RetrievalHead
    decoding: Decoding
    seen: Seen = field(default_factory=Seen)
    recipe: Mapping[str, Any] = field(default_factory=dict)  # the settings that trained it
    curves: Sequence[Mapping[str, float]] = ()  # each epoch's metrics

    @property
    def parameters(self) -> int:
        return sum(tensor.numel() for tensor in self.decoder.parameters())

    def decoded_with(self, **options: Any) -> Self:
        """The same model with other `Decoding` options. One that is None stays the model's own."""
        given = {name: value for name, value in options.items() if value is not None}
        return replace(self, decoding=replace(self.decoding, **given))

    def save(self, folder: Path, with_encoder: bool = False) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        parts = {
            "decoder": _halved(self.decoder),
            "head": _halved(self.head),
            "basis": self.basis.tensors(),
            "seen": {"hashes": torch.from_numpy(self.seen.hashes)},
        }
        for name, tensors in parts.items():  # `save_file` would let only the owner read them
            (folder / f"{name}.safetensors").write_bytes(save(tensors))
        if with_encoder or self.backbone.trained:
            self.backbone.save(folder / _ENCODER)
        description = {
            "format": FORMAT,
            "encoder": self.backbone.identity,
            "encoder_trained": bool(self.backbone.trained),
            "decoder": asdict(self.decoder.config),
            "decoding": asdict(self.decoding),
            "recipe": self.recipe,
            "curves": self.curves,
            "vocabulary": asdict(self.vocabulary),
        }
        # Last, so that a folder which has it is complete.
        (folder / _DESCRIPTION).write_text(json.dumps(description))

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / _DESCRIPTION).is_file():
            raise RaycapError(f"{folder} has no {_DESCRIPTION}. `raycap export` writes a bundle.")
        try:
            return cls._read(folder)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            cause = str(error).partition("\n")[0]
            raise RaycapError(
                f"The bundle in {folder} is damaged ({cause}). Copy or export it again."
            ) from error

    @classmethod
    def _read(cls, folder: Path) -> Self:
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        if description["format"] != FORMAT:
            raise RaycapError(
                f"{folder} is a bundle of format {description['format']}, and this raycap reads "
                f"format {FORMAT}. Upgrade raycap."
            )
        basis = Basis(**load_file(folder / "basis.safetensors"))
        vocabulary = Vocabulary(**description["vocabulary"])
        config = DecoderConfig(**description["decoder"])
        decoder = build_decoder(config, len(vocabulary), len(basis.vector_mean))
        decoder.load_state_dict(load_file(folder / "decoder.safetensors"))
        backbone = _read_backbone(folder, description["encoder"], description["encoder_trained"])
        head = RetrievalHead(backbone.name, len(basis.vector_mean))
        head.load_state_dict(load_file(folder / "head.safetensors"))
        return cls(
            backbone,
            basis,
            vocabulary,
            decoder.eval(),
            head,
            Decoding(**description["decoding"]),
            Seen(load_file(folder / "seen.safetensors")["hashes"].numpy().copy()),
            description["recipe"],
            description["curves"],
        )


def _halved(module: nn.Module) -> dict[str, Tensor]:
    """Half the size, and still finer than the bf16 that it was trained in."""
    weights = module.state_dict().items()
    return {name: w.half() if w.is_floating_point() else w for name, w in weights}


def _read_backbone(folder: Path, identity: Mapping[str, str], trained: bool) -> Backbone:
    name, weights = identity["name"], folder / _ENCODER
    if trained:
        backbone = Backbone(name, trained=weights.read_bytes())
    else:
        backbone = Backbone(name, copy=weights if weights.exists() else None)
    if name not in ENCODERS or backbone.identity != identity:
        raise RaycapError(
            f"{folder} was trained with other {name} weights or preprocessing than are at hand. "
            "Copy it again, or use the raycap that trained it."
        )
    return backbone
