"""Runs a fused ResNet in 8-bit integers, which an x86 CPU multiplies twice as fast as floats.

Done plainly, that damages the features. Three things keep them:

- The stem stays in floating point. Its rounding would cost more than all the other layers'.
- Each channel has a step of its own, which the next layer's weights take in.
- Each bias makes up for what rounding its weights does to an average input.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, fx, nn

from raycap.models.fusion import FusedConv, calls

Statistics = Mapping[str, Tensor]  # by layer: [2, channels], its output's peak and its mean

_ONEDNN = torch.ops.onednn
_HEADROOM = 1.1  # over the peaks that were measured. Drawings and text go beyond photos'
# Steps in proportion to the channels' peaks would suit the activations best, and equal steps the
# weights. This power of the peaks is between the two.
_BALANCE = 0.75


class _Coding(NamedTuple):
    """A layer's output is (byte - zero) × step × gain."""

    step: Tensor  # [channels]
    gain: float = 1.0
    zero: int = 0


@torch.no_grad()
def measure(maps: fx.GraphModule, batches: Iterable[Tensor]) -> Statistics:
    """Of fused `maps` in fp32."""
    seen: dict[nn.Module, list[Tensor]] = {module: [] for module in calls(maps).values()}

    def note(module: nn.Module, _: object, y: Tensor) -> None:
        seen[module].append(torch.stack([y.abs().amax((2, 3)), y.mean((2, 3))]))

    for module in seen:
        module.register_forward_hook(note)
    for batch in batches:
        maps(batch)
    each = {str(node.target): torch.cat(seen[module], 1) for node, module in calls(maps).items()}
    return {name: torch.stack([peak.amax(0), mean.mean(0)]) for name, (peak, mean) in each.items()}


def quantise(maps: fx.GraphModule, statistics: Statistics) -> None:
    """All of fused `maps` after the first pooling. It still takes and gives floating point."""
    layers = calls(maps)
    entry = next(iter(calls(maps, nn.AvgPool2d)))
    body = [node for node in layers if node > entry]
    peaks, means = ({n: statistics[str(n.target)][k].float() for n in layers} for k in (0, 1))
    codings = _codings([entry, *body], layers, peaks)

    maps.set_submodule(str(entry.target), nn.Sequential(layers[entry], _Encode(codings[entry])))
    for node in body:
        source, *shortcut = node.all_input_nodes
        fused = layers[node]
        if isinstance(fused, nn.AvgPool2d):  # which has no kernel for bytes
            fused = FusedConv(_averaging(len(means[source])), relu=False)
        added = codings[shortcut[0]] if shortcut else None
        layer: nn.Module = _Conv(fused, means[source], codings[source], codings[node], added)
        if node is body[-1]:
            layer = _Decoded(layer, codings[node])
        maps.set_submodule(str(node.target), layer)


def product(matrix: Tensor) -> Callable[[], object]:
    """Multiplies a matrix of small numbers by itself, as fast as this CPU can."""
    x, weight = matrix.byte(), _ONEDNN.qlinear_prepack(matrix.char(), matrix.shape)
    scales, zeros = torch.ones(len(x)), torch.zeros(len(x), dtype=torch.int64)
    output: tuple[object, ...] = None, 1.0, 0, None, "none", [], ""
    return lambda: _ONEDNN.qlinear_pointwise(x, 1.0, 0, weight, scales, zeros, *output)


def _codings(
    nodes: list[fx.Node], layers: Mapping[fx.Node, nn.Module], peaks: Mapping[fx.Node, Tensor]
) -> dict[fx.Node, _Coding]:
    """A sum is made in place, so a stage's shortcuts share their steps and differ only in gain."""
    stages: dict[fx.Node, list[fx.Node]] = {}
    for node in nodes:
        _, *shortcut = node.all_input_nodes
        stages[node] = stages[shortcut[0]] if shortcut else []
        stages[node].append(node)
    codings = {}
    for node, stage in stages.items():
        peak = torch.stack([peaks[member] for member in stage]).amax(0)
        shape = peak.clamp(min=peak.median() / 8) ** _BALANCE
        signed = isinstance(layers[node], FusedConv) and not layers[node].relu
        gain = _HEADROOM * float((peaks[node] / shape).max()) / (127 if signed else 255)
        codings[node] = _Coding(shape, gain, 128 if signed else 0)
    return codings


def _averaging(channels: int) -> nn.Conv2d:
    conv = nn.Conv2d(channels, channels, 2, 2, groups=channels, device="meta")
    conv.weight = nn.Parameter(torch.full(conv.weight.shape, 1 / 4))
    conv.bias = nn.Parameter(torch.zeros(channels))
    return conv


class _Encode(nn.Module):
    def __init__(self, coding: _Coding) -> None:
        super().__init__()
        self.factor = (1 / (coding.step * coding.gain))[:, None, None]

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.factor).round_().clamp_(max=255).to(torch.uint8)


class _Decoded(nn.Module):
    def __init__(self, layer: nn.Module, coding: _Coding) -> None:
        super().__init__()
        self.layer, self.factor = layer, (coding.step * coding.gain)[:, None, None]

    def forward(self, *inputs: Tensor) -> Tensor:
        y: Tensor = self.layer(*inputs) * self.factor
        return y


class _Conv(nn.Module):
    def __init__(
        self, fused: FusedConv, mean: Tensor, x: _Coding, y: _Coding, shortcut: _Coding | None
    ) -> None:
        super().__init__()
        padding, stride, dilation, groups = fused.geometry
        step, mean = (t.view(groups, -1, 1, 1) for t in (x.step, mean / x.step))
        weight = fused.weight * step
        scale = weight.abs().amax((1, 2, 3), True).clamp(min=1e-12) / 127
        levels = (weight / scale).round()
        bias = fused.bias + ((weight - levels * scale) * mean).sum((1, 2, 3))

        self.levels, self.bias = levels.to(torch.int8), bias / y.step
        self.scale = scale.flatten() / y.step
        self.zeros = torch.zeros(len(scale), dtype=torch.int64)
        self.geometry = stride, padding, dilation, groups
        self.x, self.y, self.shortcut = x, y, shortcut
        self.activation = "relu" if fused.relu else "none"
        self.packed: dict[torch.Size, Tensor] = {}

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if x.shape not in self.packed:
            weight = self.levels, self.scale, self.x.gain, 0
            self.packed[x.shape] = _ONEDNN.qconv_prepack(*weight, *self.geometry, x.shape)
        operands = x, self.x.gain, 0, self.packed[x.shape], self.scale, self.zeros
        output = self.bias, *self.geometry, self.y.gain, self.y.zero, None
        then: tuple[object, ...] = self.activation, [], ""
        if self.shortcut is None:
            y: Tensor = _ONEDNN.qconv2d_pointwise(*operands, *output, *then)
        else:
            addition = self.shortcut.gain, self.shortcut.zero, "sum", 1.0
            y = _ONEDNN.qconv2d_pointwise.binary(*operands, shortcut, *output, *addition, *then)
        return y
