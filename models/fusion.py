"""Rewrites a frozen CNN for inference.

PyTorch passes over a convolution's output again for the shortcut and for the ReLU, and on a CPU
it repacks the weights at every call. oneDNN and cuDNN can do all that in the convolution. These
operators are as fast as `torch.compile`'s, without the minute that it takes to pick them.
"""

import operator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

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


class FusedConv(nn.Module):
    """relu(conv(x) + shortcut), where the ReLU and the shortcut are optional."""

    def __init__(self, conv: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.geometry: Any = conv.padding, conv.stride, conv.dilation, conv.groups
        assert conv.bias is not None
        self.weight, self.bias = nn.Buffer(conv.weight.detach()), nn.Buffer(conv.bias.detach())
        self.relu = relu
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


class CudnnConv(FusedConv):
    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        padding, stride, dilation, groups = self.geometry
        options = self.bias, stride, padding, dilation, groups
        if not self.relu:
            y = torch.conv2d(x, self.weight, *options)
            return y if shortcut is None else y.add_(shortcut)
        if shortcut is None:
            return torch.cudnn_convolution_relu(x, self.weight, *options)
        return torch.cudnn_convolution_add_relu(x, self.weight, shortcut, 1, *options)


def traced(cnn: nn.Module) -> fx.GraphModule:
    """`FeatureMaps` of `cnn`, which it takes over, with the batch norms folded away."""
    _fold_batch_norms(cnn)
    maps = fx.symbolic_trace(FeatureMaps(cnn)).to(memory_format=torch.channels_last)
    for node in calls(maps, nn.Identity):
        _absorb(node.all_input_nodes[0], node)
    maps.recompile()
    return maps


def use_winograd(maps: fx.GraphModule) -> None:
    for node, conv in calls(maps, nn.Conv2d).items():
        if WinogradConv.suits(conv):
            maps.set_submodule(str(node.target), WinogradConv(conv))


def fuse(maps: fx.GraphModule, kind: type[FusedConv] = FusedConv) -> None:
    for node, conv in calls(maps, nn.Conv2d).items():
        maps.set_submodule(str(node.target), kind(conv, _take_followers(maps, node)))
    maps.recompile()


def narrow(maps: fx.GraphModule, dtype: torch.dtype, exact_layers: int) -> None:
    """Compute in `dtype`, after so many layers in fp32."""
    last = list(maps.graph.nodes)[exact_layers]
    with maps.graph.inserting_after(last):
        cast = maps.graph.call_method("to", (last, dtype))
    last.replace_all_uses_with(cast, lambda user: user is not cast)
    for layer in list(calls(maps).values())[exact_layers:]:
        layer.to(dtype)
    maps.recompile()


def calls(maps: fx.GraphModule, kind: type[nn.Module] = nn.Module) -> dict[fx.Node, Any]:
    """The nodes that call such a module, in order, each with its module."""
    nodes = maps.graph.find_nodes(op="call_module")
    modules = {node: maps.get_submodule(node.target) for node in nodes}
    return {node: module for node, module in modules.items() if isinstance(module, kind)}


def _fold_batch_norms(cnn: nn.Module) -> None:
    for parent in list(cnn.modules()):
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                # Some of timm's norms carry their activation.
                setattr(parent, second, getattr(norm, "act", nn.Identity()))


def _absorb(node: fx.Node, user: fx.Node) -> None:
    user.replace_all_uses_with(node)
    node.graph.erase_node(user)


def _take_followers(maps: fx.GraphModule, conv: fx.Node) -> bool:
    """Take the addition and the ReLU after `conv` out of the graph. True if there was a ReLU."""
    user, *others = conv.users
    if not others and user.target is operator.add and user.args[0] is conv:
        user.prepend(conv)  # the shortcut may be computed after it
        conv.args = (*conv.args, user.args[1])
        _absorb(conv, user)
        user, *others = conv.users
    if relu := not others and user in calls(maps, nn.ReLU):
        _absorb(conv, user)
    return relu
