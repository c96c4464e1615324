"""Small models and inputs. Like `models/`, this needs only torch."""

import io

import torch
from PIL import Image

from raycap.models.architectures import build_decoder
from raycap.models.backbone import Backbone
from raycap.models.basis import COMPONENTS, Basis
from raycap.models.bundle import Bundle
from raycap.models.decoder import DecoderConfig
from raycap.models.decoding import Decoding
from raycap.models.encoders import REGIONS, Features
from raycap.models.head import RetrievalHead
from raycap.models.vocabulary import Vocabulary

VECTOR = 12
ARCHITECTURES = [
    ("once", "gru"),
    ("once", "gru-feedback"),
    ("once", "gru-gru"),
    ("once", "lstm"),
    ("every-step", "lstm-lstm"),
    ("attention", "lstm-lstm"),
    ("grounded", "lstm"),
]
WORDS = ["a", "dog", "cat", "runs", "sleeps", "on", "grass"]


def decoder(image="attention", layers="lstm", tokens=11, vector=VECTOR):
    """With weights large enough for the image and the words to matter."""
    network = build_decoder(DecoderConfig(image, layers, 16, 16), tokens, vector)
    for tensor in network.state_dict().values():
        tensor.normal_(std=0.3)
    return network.eval()


def features(images):
    return Features(torch.randn(images, REGIONS, COMPONENTS), torch.randn(images, VECTOR))


def bundle(image="attention", layers="lstm", channels=VECTOR):
    """With `channels=2048` it can caption real images, badly."""
    components = torch.randn(channels, COMPONENTS)
    basis = Basis(torch.zeros(channels), components, torch.zeros(channels), torch.tensor(1.0))
    vocabulary = Vocabulary(WORDS)
    network = decoder(image, layers, len(vocabulary), channels)
    head = RetrievalHead("resnet50", channels)
    return Bundle(Backbone("resnet50"), basis, vocabulary, network, head, Decoding(max_words=8))


def encoded(image, kind="PNG", **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def picture(colour="red", size=(40, 30)):
    return encoded(Image.new("RGB", size, colour))
