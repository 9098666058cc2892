"""Counterexamples to monotonicity at given points, confirmed by the user's own model."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..budget import Budget
from ..plan import Array
from .extremes import extremes
from .network import Network
from .problem import Bounds, Directions, Problem, Side, sign_of, state
from .reading import read


class Counterexamples(NamedTuple):
    """For each row of x, the point that contradicts it most."""

    points: Tensor  #: Shaped like x. The row itself where it has no counterexample.
    gaps: Tensor  #: `[...]`: by how much the model's two outputs are out of order, or 0.

    @property
    def found(self) -> Tensor:
        """`[...]`: whether the row has a counterexample."""
        return self.gaps > 0


@torch.no_grad()
def counterexamples(
    model: nn.Module,
    directions: Directions,
    bounds: Bounds,
    x: Tensor,
    side: Side = "upper",
    *,
    budget: Budget | None = None,
) -> Counterexamples:
    """Each row's maximal counterexample: the point from which its `Envelope` takes its value.

    On the upper side that is a point that should score no higher than the row, but scores higher.
    On the lower side it should score no lower, but does. Arguments are those of `Envelope`, and `x`
    is `[..., features]`. A row outside the bounds widens them for itself.

    Example:
        >>> class Valley(nn.Module):
        ...     def forward(self, x):
        ...         return (x[:, 0] - 1).abs()
        >>> tuple(counterexamples(Valley(), {0: 1}, ([0], [3]), torch.tensor([[0.75]])))
        (tensor([[0.]]), tensor([0.7500]))
    """
    problem, sign = state(model, directions, bounds, budget), sign_of(side)
    network = read(model, problem.inputs)
    rows = rounded(network, problem.rows(x).numpy(force=True))
    _, points = extremes(network, problem, rows, sign)
    points = inside(network, problem, points, rows)
    gaps = confirmed_gaps(model, network, *(points, rows)[::sign])
    points = np.where(gaps.numpy()[:, None] > 0, points, rows)
    return Counterexamples(
        torch.from_numpy(points).reshape(x.shape).to(x.device, network.dtype),
        gaps.reshape(x.shape[:-1]).to(x.device, network.dtype),
    )


def rounded(network: Network, rows: Array) -> Array:
    """The nearest values that the model's type can hold."""
    return torch.from_numpy(rows).to(network.dtype).double().numpy()


def inside(network: Network, problem: Problem, points: Array, rows: Array | None = None) -> Array:
    """The points rounded to the model's type, without leaving bounds that `rows` may widen."""
    low, high = problem.low, problem.high
    if rows is not None:
        low, high = np.minimum(low, rows), np.maximum(high, rows)
    near = torch.from_numpy(points).to(network.dtype)
    exact = near.double().numpy()
    inward = np.where(exact < low, np.inf, np.where(exact > high, -np.inf, exact))
    return near.nextafter(torch.from_numpy(inward).to(near)).double().numpy()


def confirmed_gaps(model: nn.Module, network: Network, worse: Array, better: Array) -> Tensor:
    """How far the model scores each `worse` row above its `better` one, or 0 if it does not.

    A gap counts if the model and the float64 network roughly agree on it, so that neither rounding
    in the model nor a fault here can make one up.
    """
    pairs = torch.from_numpy(np.concatenate([worse, better]))
    own = model(pairs.to(network.device, network.dtype, copy=True)).reshape(2, len(worse))
    exact = network.outputs(pairs).reshape(own.shape)
    own = own.to("cpu", torch.float64)
    gaps, exact_gaps = own[0] - own[1], exact[0] - exact[1]
    agreed = (gaps - exact_gaps).abs() < exact_gaps / 2
    return torch.where(agreed & (exact_gaps > 1e-12 * exact.abs().sum(0)), gaps, 0)
