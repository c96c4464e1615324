"""Recurrent cells, under the papers' names.

A cell takes x·W + b rather than x. Callers can then compute each part of that sum as rarely as
it changes: a word's once per batch, an image's once for all its captions.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from raycap.models.dropout import Dropout

State = list[Tensor]  # each [rows, ...]


def _recurrent(hidden: int, gates: int) -> nn.Linear:
    return nn.Linear(hidden, gates * hidden, bias=False)


def _shut(W: nn.Linear, gate: int, hidden: int, strength: float, key: Tensor) -> None:
    units = slice(gate * hidden, gate * hidden + hidden // 2)
    W.bias.data[units] = -strength
    W.weight.data[units] += strength * key


class GRU(nn.Module):
    """The m-GRU paper's equations 1 to 4.

    `torch.nn.GRU` differs: it resets the state after U_h, and has two biases per gate.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.state_size = hidden
        self.W = nn.Linear(inputs, 3 * hidden)
        self.U_rz, self.U_h = _recurrent(hidden, 2), _recurrent(hidden, 1)

    def latch(self, strength: float, key: Tensor) -> None:
        """Start half the units keeping their state, except at an input x with x·key = 1."""
        _shut(self.W, 1, self.state_size, strength, key)  # z

    def forward(self, xW: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        xW_rz, xW_h = xW.split(2 * self.state_size, -1)
        r, z = torch.sigmoid(xW_rz + self.U_rz(h)).chunk(2, -1)
        candidate = torch.tanh(xW_h + self.U_h(r * h))
        h = h + z * (candidate - h)
        return h, h


class InputOnlyGRU(nn.Module):
    """The top of the feedback stack: a GRU with no U, and so with nothing to reset."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.state_size = hidden
        self.W = nn.Linear(inputs, 2 * hidden)

    def latch(self, strength: float, key: Tensor) -> None:
        _shut(self.W, 0, self.state_size, strength, key)  # z

    def forward(self, xW: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        z, candidate = xW.chunk(2, -1)
        h = h + z.sigmoid() * (candidate.tanh() - h)
        return h, h


class LSTM(nn.Module):
    """With one bias per gate. Its state is h and c, side by side."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.state_size = 2 * hidden
        self.W, self.U = nn.Linear(inputs, 4 * hidden), _recurrent(hidden, 4)

    def latch(self, strength: float, key: Tensor) -> None:
        _shut(self.W, 0, self.U.in_features, strength, key)  # i
        _shut(self.W, 1, self.U.in_features, -strength, key)  # f, which is held open

    def forward(self, xW: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        h, c = state.chunk(2, -1)
        i, f, candidate, o = (xW + self.U(h)).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * candidate.tanh()
        h = o.sigmoid() * c.tanh()
        return h, torch.cat([h, c], -1)


Layers = Literal["gru", "gru-gru", "gru-feedback", "lstm", "lstm-lstm"]
_CELLS: dict[Layers, list[type[GRU | InputOnlyGRU | LSTM]]] = {
    "gru": [GRU],
    "gru-gru": [GRU, GRU],
    "gru-feedback": [GRU, InputOnlyGRU],
    "lstm": [LSTM],
    "lstm-lstm": [LSTM, LSTM],
}


class Stack(nn.Module):
    """Layers of cells, with dropout on each one's output."""

    def __init__(self, layers: Layers, inputs: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.cells = [
            cell(hidden if n else inputs, hidden) for n, cell in enumerate(_CELLS[layers])
        ]
        for n, cell in enumerate(self.cells, 1):
            self.add_module(f"layer{n}", cell)
        for cell in self.cells[1:]:
            cell.W.weight.data *= 3  # its input is a cell's output, which starts out faint
        self.feedback = layers == "gru-feedback"
        self.dropout = Dropout(dropout)
        self.gate_size = self.cells[0].W.out_features

    def project(self, x: Tensor) -> Tensor:
        """x·W + b of the first layer."""
        xW: Tensor = self.cells[0].W(x)
        return xW

    def zero_state(self, like: Tensor) -> State:
        return [like.new_zeros(len(like), cell.state_size) for cell in self.cells]

    def forward(self, xW: Tensor, state: State) -> tuple[Tensor, State]:
        first, *upper = self.cells
        h, own = first(xW, state[-1] if self.feedback else state[0])
        new_state = [own]
        for cell, previous in zip(upper, state[1:], strict=True):
            h, own = cell(cell.W(self.dropout(h)), previous)
            new_state.append(own)
        return self.dropout(h), new_state
