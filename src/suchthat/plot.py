"""Pictures of densities. They need the `plot` extra."""

from typing import Any

import numpy as np
import torch
from torch.distributions import Distribution

from .common.extras import require
from .polytope.conditioned import ConditionedRegion
from .polytope.spline import Spline, read_bounds

__all__ = ["density"]


@torch.no_grad()
def density(
    distribution: Distribution,
    row: int = 0,
    samples: int = 200,
    *,
    bounds: Any = None,
    resolution: int = 300,
    ax: Any = None,
) -> Any:
    """Draw one row's density in the plane with some samples. Where it is zero is grey.

    Args:
        distribution: Over two coordinates, with at most one batch axis. All of its rows are
            evaluated, so a small batch is quicker.
        bounds: `(low, high)` of the picture. By default, the distribution's own box.
        resolution: The number of pixels along each side.
        ax: Matplotlib's axes. By default, new ones.

    Returns:
        The axes.
    """
    pyplot, batch = require("matplotlib.pyplot", "plot"), distribution.batch_shape
    if distribution.event_shape != (2,) or len(batch) > 1:
        raise ValueError(
            "density() draws a distribution with event shape (2,) and at most one batch axis, but "
            f"this has {tuple(distribution.event_shape)} and {tuple(batch)}."
        )
    if not -batch.numel() <= row < batch.numel():
        raise IndexError(f"There is no row {row} in a batch of {batch.numel()}.")
    if bounds is None and isinstance(distribution, Spline | ConditionedRegion):
        box = distribution.boxed(len(batch))
        bounds = box.low[row], box.high[row]
    if bounds is None:
        raise TypeError(
            f"A {type(distribution).__name__} has no box to draw. Give bounds=(low, high)."
        )
    low, high = (end.expand(2).numpy() for end in read_bounds(bounds))
    points = distribution.sample(torch.Size([max(samples, 1)])).reshape(-1, batch.numel(), 2)[
        :samples, row
    ]
    xs, ys = (low + (high - low) * (np.arange(resolution)[:, None] + 0.5) / resolution).T
    grid = (
        torch.from_numpy(np.stack(np.meshgrid(xs, ys), -1))
        .to(points)
        .view(-1, *[1] * len(batch), 2)
    )
    chunks = grid.split(max(2**16 // batch.numel(), 1))
    logs = torch.cat([distribution.log_prob(x).reshape(len(x), -1)[:, row] for x in chunks]).cpu()
    heights = logs.double().exp().masked_fill(logs.isinf(), np.nan).view(resolution, resolution)
    ax = ax or pyplot.subplots()[1]
    colours = pyplot.get_cmap("YlOrRd").with_extremes(bad="0.55")
    scale = require("matplotlib.colors", "plot").PowerNorm(0.5, vmin=0)
    ax.imshow(
        heights.numpy(), colours, scale, origin="lower", extent=(low[0], high[0], low[1], high[1])
    )
    ax.scatter(*points.double().cpu().numpy().T, s=3, color="black", linewidths=0)
    return ax
