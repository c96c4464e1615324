"""The baseline for training: the same decoder in fp32, with a row for each caption.

Like a packed sequence in PyTorch's own RNNs, it leaves out the sentences that have ended.
"""

from dataclasses import replace

import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from raycap.models.decoder import Rows
from raycap.models.encoders import Features
from raycap.models.search import search
from raycap.models.vocabulary import PAD, START
from raycap.pipelines.columns import features_of
from raycap.pipelines.training.objectives import Likelihood, Objective


class PlainLearner:
    def __init__(self, objective: Objective, learning_rate: float, device: torch.device) -> None:
        self.objective, self.device = objective, device
        self.decoder = objective.bundle.decoder.to(device)
        self.optimizer = torch.optim.Adam(self.decoder.parameters(), learning_rate)

    def step(self, batch: pa.Table) -> None:
        self.optimizer.zero_grad()
        self.loss(
            features_of(batch).to(self.device, torch.float32), batch["captions"].to_pylist()
        ).backward()
        nn.utils.clip_grad_norm_(self.decoder.parameters(), 1)
        self.optimizer.step()

    def loss(self, features: Features, captions: list[list[str]]) -> Tensor:
        objective = self.objective
        self.decoder.train(isinstance(objective, Likelihood))
        if isinstance(objective, Likelihood):
            rows = features.take([n for n, own in enumerate(captions) for _ in own])
            one_each = [[caption] for own in captions for caption in own]
            tokens = objective.bundle.vocabulary.encode_batch(one_each)[:, 0].to(self.device)
            losses = self._losses(rows, tokens, objective.label_smoothing)
        else:
            samples = objective.sampling.top
            rows = features.take([n for n in range(len(captions)) for _ in range(samples)])
            tokens = search(self.decoder, rows, replace(objective.sampling, top=1)).tokens[:, 0]
            sampled = tokens.unflatten(0, (-1, samples)).tolist()
            rewards = torch.tensor(list(map(objective.rewards, sampled, captions, strict=True)))
            advantages = (rewards - rewards.mean(1, keepdim=True)).flatten().to(self.device)
            losses = advantages * self._losses(rows, tokens, 0)
        return losses.sum() / (tokens != PAD).sum()

    def _losses(self, features: Features, tokens: Tensor, label_smoothing: float) -> Tensor:
        decoder, lengths = self.decoder, (tokens != PAD).sum(1).cpu()
        places = torch.arange(len(tokens), device=self.device)
        columns = (
            F.pad(tokens[:, :-1], (1, 0), value=START),
            tokens,
            places[:, None].expand_as(tokens),
        )
        packed = pack_padded_sequence(torch.stack(columns, -1), lengths, True, enforce_sorted=False)
        (inputs, targets, owners), order = packed.data.T, packed.sorted_indices
        assert order is not None
        context, state = decoder.start(Features(*(part[order] for part in features)))
        outputs = []
        for word in decoder.stack.project(decoder.embed(inputs)).split(packed.batch_sizes.tolist()):
            going, rows = tuple(part[: len(word)] for part in context), Rows(places[: len(word)], 1)
            output, state = decoder.step(word, [part[: len(word)] for part in state], going, rows)
            outputs.append(output)
        logits = decoder.logits(torch.cat(outputs), context, order.argsort()[owners])
        losses = F.cross_entropy(logits, targets, label_smoothing=label_smoothing, reduction="none")
        return losses.new_zeros(len(tokens)).index_add(0, owners, losses)
