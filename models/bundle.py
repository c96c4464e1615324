"""A trained model on disk: safetensors and JSON, never pickle. See docs/formats.md."""

import json
import shutil
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from raycap.models.architectures import build_decoder
from raycap.models.basis import Basis
from raycap.models.decoder import Decoder, DecoderConfig
from raycap.models.encoders import ENCODERS, fetch_weights
from raycap.models.errors import RaycapError
from raycap.models.images import PREPROCESSING
from raycap.models.search import Decoding
from raycap.models.vocabulary import Vocabulary

FORMAT = 1
_DESCRIPTION = "bundle.json"
_ENCODER = "encoder.safetensors"


@dataclass(frozen=True)
class Bundle:
    encoder: str
    basis: Basis
    vocabulary: Vocabulary
    config: DecoderConfig
    decoder: Decoder
    decoding: Decoding
    trained_on: frozenset[str]  # the training images' digests, which no score may include
    encoder_weights: Path | None = None  # where an exported bundle keeps them

    def with_beam(self, beam: int | None) -> Self:
        return self if beam is None else replace(self, decoding=replace(self.decoding, beam=beam))

    def save(self, folder: Path, with_encoder: bool = False) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(self.decoder.state_dict(), folder / "decoder.safetensors")
        save_file(self.basis.tensors(), folder / "basis.safetensors")
        if with_encoder:
            shutil.copyfile(self.encoder_weights or fetch_weights(self.encoder), folder / _ENCODER)
        (folder / "trained_on.json").write_text(json.dumps(sorted(self.trained_on)))
        description = {
            "format": FORMAT,
            "encoder": describe_encoder(self.encoder),
            "decoder": asdict(self.config),
            "decoding": asdict(self.decoding),
            "vocabulary": asdict(self.vocabulary),
        }
        # Last, so that a folder which has it is complete.
        (folder / _DESCRIPTION).write_text(json.dumps(description, indent=1))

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
        encoder = description["encoder"]["name"]
        if encoder not in ENCODERS or description["encoder"] != describe_encoder(encoder):
            raise RaycapError(
                f"{folder} was trained with other {encoder} weights or preprocessing than this "
                "raycap has. Use the raycap that trained it."
            )
        basis = Basis(**load_file(folder / "basis.safetensors"))
        vocabulary = Vocabulary(**description["vocabulary"])
        config = DecoderConfig(**description["decoder"])
        decoder = build_decoder(config, len(vocabulary), len(basis.vector_mean))
        decoder.load_state_dict(load_file(folder / "decoder.safetensors"))
        return cls(
            encoder,
            basis,
            vocabulary,
            config,
            decoder.eval(),
            Decoding(**description["decoding"]),
            frozenset(json.loads((folder / "trained_on.json").read_bytes())),
            folder / _ENCODER if (folder / _ENCODER).exists() else None,
        )


def describe_encoder(name: str) -> dict[str, str]:
    """All that an image's features depend on, before the basis."""
    spec = ENCODERS[name]
    return {
        "name": name,
        "hub_id": spec.hub_id,
        "sha256": spec.sha256,
        "preprocessing": PREPROCESSING,
    }
