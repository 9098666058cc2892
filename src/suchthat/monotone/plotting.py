"""A picture of a network between its envelopes."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ..budget import Budget
from ..common.extras import require
from .envelope import Envelope
from .problem import Bounds, Directions, check_feature, refuse_unbounded, state
from .reading import read

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@torch.no_grad()
def plot(
    model: nn.Module,
    directions: Directions,
    bounds: Bounds,
    x: Tensor,
    feature: int | None = None,
    *,
    ax: "Axes | None" = None,
    steps: int = 400,
    budget: Budget | None = None,
) -> "Axes":
    """Draw the model and both envelopes as one feature crosses its bounds, and return the axes.

    Args:
        model, directions, bounds, budget: As for `Envelope`.
        x: One row, which gives the other features their values.
        feature: The index of the feature to vary. By default, the first in `directions`.
        ax: Where to draw. By default, in a new figure.
        steps: The number of points on each curve.
    """
    problem = state(model, directions, bounds, budget)
    feature = next(iter(directions)) if feature is None else feature
    check_feature(feature, problem.inputs)
    refuse_unbounded([feature], problem.low, problem.high)
    if len(row := problem.rows(x)) != 1:
        raise ValueError(f"x must be one row, such as x[0], but has shape {list(x.shape)}.")
    line = row.repeat(steps, 1)
    line[:, feature] = along = torch.linspace(
        problem.low[feature], problem.high[feature], steps, dtype=line.dtype
    )
    outputs = read(model, problem.inputs).outputs(line)
    upper = Envelope(model, directions, bounds, "upper", budget=budget)(line).flatten()
    lower = Envelope(model, directions, bounds, "lower", budget=budget)(line).flatten()

    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    t = along.numpy()
    ax.fill_between(t, lower.numpy(), upper.numpy(), color="0.92")
    ax.plot(t, upper.numpy(), color="tab:blue", linewidth=2.5, label="Upper envelope")
    ax.plot(t, lower.numpy(), color="tab:orange", linewidth=2.5, label="Lower envelope")
    ax.plot(t, outputs.numpy(), color="black", linewidth=1, label="Network")
    ax.set(xlabel=f"Feature {feature}", ylabel="Output")
    ax.legend()
    return ax
