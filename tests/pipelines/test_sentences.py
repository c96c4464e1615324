import torch

from raycap.models.hardware import Hardware
from raycap.models.text import text_tower
from raycap.pipelines import storage
from raycap.pipelines.sentences import sentence_vectors


def test_each_sentence_is_encoded_once_and_comes_back_in_its_place(home):
    sentence_vectors(["a dog", "two cats"])
    sentences = ["two cats", "a red bus", "a dog", "two cats"]
    found, expected = sentence_vectors(sentences), text_tower(Hardware.detect())(sentences)
    assert torch.cosine_similarity(found, expected).min() > 0.999
    parts = storage.list_files(str(home / "features"))
    assert sum(len(storage.read_table(part.address)) for part in parts) == 3
