"""Networks for the tests of monotonicity, and an oracle that shares no code with the library."""

import itertools
import json

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn


def mlp(*widths, leak=0.0):
    """In float64, with weights large enough that the output has many turns."""
    layers = []
    for a, b in itertools.pairwise(widths):
        layers += [nn.Linear(a, b), nn.LeakyReLU(leak) if leak else nn.ReLU()]
        nn.init.normal_(layers[-2].weight, std=(2 / a) ** 0.5)
    return nn.Sequential(*layers[:-1]).double()


def with_weights(weights, biases):
    """A ReLU network from matrices of shape `[in, out]`."""
    model = mlp(len(weights[0]), *map(len, biases))
    for layer, weight, bias in zip(model[::2], weights, biases, strict=True):
        layer.weight.data = torch.tensor(weight, dtype=torch.float64).T.contiguous()
        layer.bias.data = torch.tensor(bias, dtype=torch.float64)
    return model


def released(path):
    """One of COMET's trained networks, its bounds, and the rest of its file."""
    record = json.loads(path.read_text())
    bounds = record["lower_bounds"], record["upper_bounds"]
    return with_weights(record["weights"], record["biases"]), bounds, record


class Custom(nn.Module):
    """`function(x, *layers)` as a module."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def search_box(x, directions, bounds, side):
    """The corners of the box over which a row's envelope is an extreme."""
    low, high = np.array(x, float), np.array(x, float)
    for i, direction in directions.items():
        least, most = (np.broadcast_to(end, len(x))[i] for end in bounds)
        low[i] = high[i] = np.clip(low[i], least, most)
        if (direction > 0) == (side == "upper"):
            low[i] = least
        else:
            high[i] = most
    return low, high


def big_m_program(model, low, high, side):
    """The arguments of `milp` for a sequential network's extreme in a box, and its offset.

    Interval bounds give each M, and only units that can take both signs get a binary.
    """
    size = len(low) + 2 * sum(layer.out_features for layer in model[:-1:2])
    unit, used = np.eye(size), len(low)
    limits, binary, constraints = np.zeros((2, size)), np.zeros(size), []
    limits[:, :used], value, offset = (low, high), unit[:used], np.zeros(used)
    for layer, activation in itertools.zip_longest(model[::2], model[1::2]):
        weight, bias = layer.weight.double().numpy(force=True), layer.bias.numpy(force=True)
        value, offset = weight @ value, weight @ offset + bias
        if activation is None:
            break
        middle, half = weight @ (high + low) / 2 + bias, abs(weight) @ (high - low) / 2
        low, high, leak = middle - half, middle + half, getattr(activation, "negative_slope", 0)
        for j in range(len(bias)):
            if low[j] < 0 < high[j]:
                z, relu, on = value[j], unit[used], unit[used + 1]
                rows = [relu - z, z - relu + low[j] * on, high[j] * on - relu]
                constraints += zip(rows, [offset[j], low[j] - offset[j], 0], strict=True)
                limits[1, used : used + 2], binary[used + 1], used = (high[j], 1), 1, used + 2
                value[j] = leak * z + (1 - leak) * relu
            elif low[j] < 0:
                value[j] *= leak
            offset[j] *= leak if low[j] < 0 else 1
        low, high = (np.maximum(end, leak * end) for end in (low, high))
    rows, least = zip(*constraints or [(np.zeros(size), 0)], strict=True)
    program = {
        "c": value[0, :used] * (-1 if side == "upper" else 1),
        "integrality": binary[:used],
        "bounds": Bounds(*limits[:, :used]),
        "constraints": LinearConstraint(np.array(rows)[:, :used], least),
    }
    return program, offset[0]


def highs_extreme(program, offset, side, **options):
    """The optimum, or NaN if HiGHS stops short of it."""
    result = milp(**program, options={"mip_rel_gap": 0, **options})
    return offset + result.fun * (-1 if side == "upper" else 1) if result.success else np.nan


def highs_envelope(model, directions, bounds, x, side):
    boxes = (search_box(row, directions, bounds, side) for row in x.numpy())
    return torch.tensor([highs_extreme(*big_m_program(model, *box, side), side) for box in boxes])
