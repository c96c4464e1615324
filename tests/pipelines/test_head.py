import torch
import torch.nn.functional as F

from raycap.models import text
from raycap.models.head import RetrievalHead
from raycap.pipelines.training.head import Pairs, fit


def test_a_head_learns_to_find_unseen_images_from_any_cnn():
    to_image, to_text = torch.randn(8, 24), torch.randn(8, text.SIZE)

    def pairs(count):
        scenes = torch.randn(count, 8)
        owners = torch.arange(count).repeat_interleave(torch.randint(1, 4, [count]))
        sentences = (scenes[owners] + 0.1 * torch.randn(len(owners), 8)) @ to_text
        return Pairs(scenes @ to_image, F.normalize(sentences + 3), owners)

    head, train = RetrievalHead("resnet50", 24), pairs(100)
    head.begin(train.images, train.sentences, torch.zeros(24))
    scores = fit(head, train, pairs(50))
    assert min(scores["i2t_r1"], scores["t2i_r1"]) > 80  # chance is 2
