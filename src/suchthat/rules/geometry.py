"""Points inside polygons and curved outlines."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from ..regions.outlines import Curved, Outline, Polygons
from ..tracing.direct import direct
from ..tracing.tensors import derive
from ..tracing.values import Traced
from .inputs import as_tensor
from .rule import Holds

__all__ = ["bezier", "inside", "nurbs"]


def inside(y: Any, geometry: Any) -> Any:
    """Whether points `[..., 2]` lie in a region of the plane, or on its edge: `[...]` bools.

    Args:
        geometry: A shapely Polygon or MultiPolygon, which may have holes, or a closed curve from
            `bezier` or `nurbs`.

    Example:
        >>> from shapely import box
        >>> yard = box(0, 0, 4, 4) - box(1, 1, 2, 2)
        >>> inside(torch.tensor([[3.0, 3.0], [1.5, 1.5]]), yard)
        tensor([ True, False])
    """
    y = as_tensor(y)
    if y.shape[-1:] != (2,):
        raise ValueError(
            f"inside() takes points of two coordinates, but got shape {tuple(y.shape)}. Choose "
            "two, as in inside(y[:2], geometry)."
        )
    outline = geometry if isinstance(geometry, Outline) else _polygons(geometry)
    if not isinstance(y, Traced):
        return Holds.apply(y.detach(), outline)
    if y.source:
        return derive(y.run, inside, y, outline)
    if not y.run.real:
        y.run.refuse("inside() is about real values. Make its argument a Uniform or a Spline.")
    return as_tensor([direct(outline, [x]) for x in y.reshape(-1, 2)]).reshape(y.shape[:-1])


def _polygons(geometry: Any) -> Polygons:
    return _remembered(geometry) if hasattr(geometry, "geom_type") else Polygons(geometry)


_remembered = lru_cache(maxsize=1024)(Polygons)


def bezier(segments: Any) -> Outline:
    """A closed outline of Bézier curves, for `inside`.

    Args:
        segments: Each curve's control points, `[curves, degree + 1, 2]`. Each starts where the one
            before it ends, and the last ends where the first starts.

    Example:
        >>> leaf = bezier([[(0, 0), (1, 1), (2, 0)], [(2, 0), (1, -1), (0, 0)]])
        >>> inside(torch.tensor([[1.0, 0.4], [1.0, 0.6]]), leaf)
        tensor([ True, False])
    """
    curves = [_floats(segment) for segment in segments]
    if not curves or any(curve.ndim != 2 or len(curve) < 2 for curve in curves):
        raise ValueError("bezier() takes a list of curves, each with two or more control points.")
    size = max(map(len, curves))
    points = np.concatenate([_raised(curve, size) for curve in curves])
    return Curved(points, np.arange(len(curves) + 1.0).repeat(size), np.ones(len(points)))


def nurbs(points: Any, knots: Any, weights: Any = None) -> Outline:
    """A closed NURBS outline, for `inside`.

    Args:
        points: The control points, `[n, 2]`.
        knots: `n + degree + 1` numbers that never fall.
        weights: `n` positive numbers. By default, ones.
    """
    points = _floats(points)
    return Curved(
        points, _floats(knots), np.ones(len(points)) if weights is None else _floats(weights)
    )


def _floats(values: Any) -> np.ndarray:
    return np.array(values.tolist() if isinstance(values, torch.Tensor) else values, float)


def _raised(points: np.ndarray, size: int) -> np.ndarray:
    """The same curve with more control points."""
    while len(points) < size:
        shares = np.arange(1, len(points))[:, None] / len(points)
        points = np.r_[points[:1], shares * points[:-1] + (1 - shares) * points[1:], points[-1:]]
    return points
