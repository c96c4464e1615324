"""Rewrites a frozen CNN for inference.

On a CPU, PyTorch repacks a convolution's weights at every call, then passes over its output
again for the shortcut and for the ReLU. oneDNN can do all that in the convolution. These are the
operators that `torch.compile` would pick, without the minute that it takes to pick them.
"""

import operator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from raycap.models.hardware import Hardware
from raycap.models.winograd import WinogradConv

_ONEDNN = torch.ops.mkldnn


class FeatureMaps(nn.Module):
    """A timm network without its head."""

    def __init__(self, cnn: Any) -> None:
        super().__init__()
        self.cnn = cnn

    def forward(self, x: Tensor) -> Tensor:
        maps: Tensor = self.cnn.forward_features(x)
        return maps


class _FusedConv(nn.Module):
    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        self.weight, self.bias, self.relu = conv.weight, conv.bias, relu
        self.packed: dict[torch.Size, Tensor] = {}  # the best layout depends on the batch's size

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        if x.shape not in self.packed:
            pack = _ONEDNN._reorder_convolution_weight
            self.packed[x.shape] = pack(self.weight, *self.geometry, x.shape)
        conv = x, self.packed[x.shape], self.bias, *self.geometry
        plain, adding = _ONEDNN._convolution_pointwise, _ONEDNN._convolution_pointwise_.binary
        y: Tensor = (
            plain(*conv, "relu" if self.relu else "none", [], "")
            if shortcut is None
            # In place: a residual block has no more use for its shortcut.
            else adding(shortcut, *conv, "add", 1, "relu" if self.relu else None, [], "")
        )
        return y


def optimise(cnn: nn.Module, hardware: Hardware) -> nn.Module:
    """`FeatureMaps` of `cnn`, which it takes over."""
    _fold_batch_norms(cnn)
    maps = fx.symbolic_trace(FeatureMaps(cnn.to(hardware.device, hardware.dtype)))
    maps.to(memory_format=torch.channels_last)
    for node in _calls(maps, nn.Identity):
        _absorb(node.all_input_nodes[0], node)
    if hardware.device.type == "cpu":
        for node in _calls(maps, nn.Conv2d):
            conv: Any = maps.get_submodule(str(node.target))
            if hardware.dtype == torch.float32 and WinogradConv.suits(conv):
                maps.set_submodule(str(node.target), WinogradConv(conv))
            elif torch.backends.mkldnn.is_available():
                maps.set_submodule(str(node.target), _FusedConv(conv, _fuse(maps, node)))
    maps.recompile()
    return maps


def _fold_batch_norms(cnn: nn.Module) -> None:
    for parent in list(cnn.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                # Some of timm's norms carry their activation.
                setattr(parent, second, getattr(norm, "act", nn.Identity()))


def _calls(maps: fx.GraphModule, kind: type[nn.Module]) -> list[fx.Node]:
    calls = maps.graph.find_nodes(op="call_module")
    return [node for node in calls if isinstance(maps.get_submodule(node.target), kind)]


def _absorb(node: fx.Node, user: fx.Node) -> None:
    user.replace_all_uses_with(node)
    node.graph.erase_node(user)


def _fuse(maps: fx.GraphModule, conv: fx.Node) -> bool:
    """Take the addition and the ReLU after `conv` out of the graph. True if there was a ReLU."""
    user, *others = conv.users
    if not others and user.target is operator.add and user.args[0] is conv:
        user.prepend(conv)  # the shortcut may be computed after it
        conv.args = (*conv.args, user.args[1])
        _absorb(conv, user)
        user, *others = conv.users
    if relu := not others and user in _calls(maps, nn.ReLU):
        _absorb(conv, user)
    return relu
