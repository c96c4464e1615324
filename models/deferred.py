"""Weight gradients of a recurrence, computed once for all its steps.

Autograd makes a weight-sized gradient at every step and adds them up, which moves more memory
than the step itself. The sum of those products is one product of the steps stacked together.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function
from torch.overrides import TorchFunctionMode

_Tape = list[tuple[Tensor, Tensor]]  # each step's input, and its output's gradient


class _Weight(Function):
    """Autograd reaches this after every `_Use` of it, when the tape is full."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, dtype: torch.dtype, tape: _Tape) -> Tensor:
        ctx.tape = tape
        ctx.set_materialize_grads(False)
        return weight.detach().to(dtype)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None, None]:
        inputs, gradients = map(torch.cat, zip(*ctx.tape, strict=True))
        return gradients.T @ inputs, None, None


class _Use(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, tape: _Tape) -> Tensor:
        ctx.tape = tape
        ctx.save_for_backward(x, weight)
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        ctx.tape.append((x.detach(), gradient))
        return gradient @ weight, None, gradient.sum(0) if ctx.needs_input_grad[2] else None, None


class DeferredGradients(TorchFunctionMode):
    """Inside this block, every `nn.Linear` defers. Its input must be [rows, features]."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: dict[Tensor, tuple[Tensor, _Tape]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not F.linear:
            return func(*args, **kwargs or {})
        x, weight, bias = args
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        if weight not in self.weights:
            tape: _Tape = []
            self.weights[weight] = _Weight.apply(weight, dtype, tape), tape
        cast, tape = self.weights[weight]
        return _Use.apply(x.to(dtype), cast, bias, tape)
