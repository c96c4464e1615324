"""Beam search as CUDA graphs. Launching a step's kernels takes longer than running them."""

import threading
from itertools import islice

import torch
from torch import Tensor

from raycap.models.decoder import Decoder
from raycap.models.decoding import Decoding
from raycap.models.encoders import Features
from raycap.models.search import Beams, Found, finish, steps

_STEPS = 8  # in a graph. Between graphs, the host asks whether any sentence is still going
_recording = threading.Lock()  # a process can record only one graph at a time


class ReplayedSearch:
    """`search`, recorded once for each power of two images."""

    def __init__(self, decoder: Decoder, decoding: Decoding) -> None:
        self.decoder, self.decoding = decoder, decoding
        self._recordings: dict[int, _Recording] = {}

    @torch.inference_mode()
    def __call__(self, features: Features) -> Found:
        images = len(features.grid)
        size = 1 << (images - 1).bit_length()
        # Filled out with the last image, whose sentences end no later than they would anyway.
        filled = torch.arange(size, device=features.grid.device).clamp(max=images - 1)
        features = Features(*(part[filled] for part in features))
        with _recording:
            if size not in self._recordings:
                self._recordings[size] = _Recording(self.decoder, features, self.decoding)
        return Found(*(part[:images] for part in self._recordings[size].play(features)))


class _Recording:
    def __init__(self, decoder: Decoder, inputs: Features, decoding: Decoding) -> None:
        self.inputs, self.decoding, self.playing = inputs, decoding, threading.Lock()
        # Streams are dealt out in turn from a few of each priority, and all others' are of the
        # usual one. Were this one theirs too, their work would be recorded.
        stream, memory = torch.cuda.Stream(priority=-1), torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream())
        # Libraries set themselves up at their first call, which can't be recorded.
        with torch.cuda.stream(stream):
            list(steps(decoder, inputs, decoding, fixed=True))

        stepping = steps(decoder, inputs, decoding, fixed=True)
        self.graphs: list[tuple[torch.cuda.CUDAGraph, Beams, Tensor]] = []
        for _ in range(0, decoding.max_words + 1, _STEPS):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, memory, stream, capture_error_mode="thread_local"):
                *_, beams = islice(stepping, _STEPS)
                self.graphs.append((graph, beams, beams.going.any()))

    def play(self, features: Features) -> Found:
        with self.playing:
            for ours, part in zip(self.inputs, features, strict=True):
                ours.copy_(part)
            for graph, beams, going in self.graphs:  # noqa: B007 - the last beams are the result
                graph.replay()
                if not going:
                    break
            return finish(beams, self.decoding)
