"""The cells against the papers' equations, written out in NumPy in float64."""

import numpy as np
import pytest
import torch

from raycap.models.cells import GRU, LSTM, Stack

SIZE = 5


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gates(tensor):
    return [part.detach().numpy().T for part in tensor.split(SIZE)]


def gru(cell, x, h):
    (W_r, W_z, W_h), (b_r, b_z, b_h) = gates(cell.W.weight), gates(cell.W.bias)
    (U_r, U_z), (U_h,) = gates(cell.U_rz.weight), gates(cell.U_h.weight)
    r = sigmoid(x @ W_r + h @ U_r + b_r)
    z = sigmoid(x @ W_z + h @ U_z + b_z)
    return (1 - z) * h + z * np.tanh(x @ W_h + (r * h) @ U_h + b_h)


def lstm(cell, x, h, c):
    weights = zip(gates(cell.W.weight), gates(cell.U.weight), gates(cell.W.bias), strict=True)
    i, f, g, o = (x @ W + h @ U + b for W, U, b in weights)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def one_layer(stack, x, s):
    s["h1"] = gru(stack.layer1, x, s["h1"])
    return s["h1"]


def conventional(stack, x, s):
    s["h2"] = gru(stack.layer2, one_layer(stack, x, s), s["h2"])
    return s["h2"]


def feedback(stack, x, s):
    h1 = gru(stack.layer1, x, s["h2"])
    (W_z, W_h), (b_z, b_h) = gates(stack.layer2.W.weight), gates(stack.layer2.W.bias)
    z = sigmoid(h1 @ W_z + b_z)
    s["h2"] = (1 - z) * s["h2"] + z * np.tanh(h1 @ W_h + b_h)
    return s["h2"]


def one_lstm(stack, x, s):
    s["h1"], s["c1"] = lstm(stack.layer1, x, s["h1"], s["c1"])
    return s["h1"]


def two_lstms(stack, x, s):
    s["h2"], s["c2"] = lstm(stack.layer2, one_lstm(stack, x, s), s["h2"], s["c2"])
    return s["h2"]


@pytest.mark.parametrize(
    ("layers", "equations"),
    [
        ("gru", one_layer),
        ("gru-gru", conventional),
        ("gru-feedback", feedback),
        ("lstm", one_lstm),
        ("lstm-lstm", two_lstms),
    ],
)
@torch.no_grad()
def test_a_stack_follows_its_equations(layers, equations):
    stack, inputs = Stack(layers, 3, SIZE, 0.0).double(), torch.randn(6, 2, 3).double()
    state = stack.zero_state(inputs[0])
    expected = dict.fromkeys(("h1", "h2", "c1", "c2"), np.zeros((2, SIZE)))
    for x in inputs:
        h, state = stack(stack.project(x), state)
        np.testing.assert_allclose(h, equations(stack, x.numpy(), expected), rtol=0, atol=1e-14)


def parameters(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize(
    ("size", "in_gru", "in_lstm"),
    [(256, 393_984, 525_312), (512, 1_574_400, 2_099_200), (1024, 6_294_528, 8_392_704)],
)
def test_parameter_counts_are_those_of_table_4(size, in_gru, in_lstm):
    assert (parameters(GRU(size, size)), parameters(LSTM(size, size))) == (in_gru, in_lstm)


def test_the_top_of_the_feedback_stack_has_no_recurrent_matrix():
    top = Stack("gru-feedback", 8, 8, 0.0).layer2
    assert [name for name, _ in top.named_parameters()] == ["W.weight", "W.bias"]
