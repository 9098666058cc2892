"""Checking what the user states: a model, its monotone features, their bounds, and inputs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ..budget import Budget
from ..errors import flagged, name_rows
from ..plan import Array
from .reading import check_reading, count_inputs

Directions = Mapping[int, int]
Bounds = tuple[Any, Any]
Side = Literal["upper", "lower"]


@dataclass(frozen=True)
class Problem:
    """Monotone features in a box. Arrays have an entry for every input."""

    features: Array  # in increasing order
    directions: Array  # 1 for the other inputs
    low: Array
    high: Array
    budget: Budget

    @property
    def inputs(self) -> int:
        return len(self.low)

    def rows(self, x: Any) -> Tensor:
        """`x` as `[rows, inputs]`, in float64 on the CPU."""
        check_tensor("x", x)
        if x.shape[-1:] != (self.inputs,):
            raise ValueError(
                f"x must have shape [..., {self.inputs}], as the model and the bounds have "
                f"{self.inputs} features, but got {list(x.shape)}."
            )
        rows = x.reshape(-1, self.inputs).to("cpu", torch.float64)
        refuse_non_finite("x", rows.numpy(force=True), x.shape[:-1])
        return rows

    def clamp(self, rows: Array) -> Array:
        """A copy with the monotone features inside their bounds."""
        clamped, s = rows.copy(), self.features
        clamped[:, s] = np.minimum(np.maximum(rows[:, s], self.low[s]), self.high[s])
        return clamped

    def oriented(self, sign: int) -> tuple[Array, Array, Array]:
        """Flips that give every monotone feature the direction `sign`, and the bounds after."""
        flips = self.directions * sign
        ends = flips * self.low, flips * self.high
        return flips, np.minimum(*ends), np.maximum(*ends)


def state(
    model: nn.Module,
    directions: Directions,
    bounds: Bounds,
    budget: Budget | None,
    inputs: int | None = None,
) -> Problem:
    """Check the arguments that every function here takes."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"The model must be a torch.nn.Module, but got {type(model).__name__}.")
    if not isinstance(budget, Budget | None):
        raise TypeError(f"budget must be like suchthat.Budget(seconds=60), but got {budget!r}.")
    low, high = _bounds(model, bounds, inputs)
    if not isinstance(directions, Mapping) or not directions:
        raise (ValueError if isinstance(directions, Mapping) else TypeError)(
            "directions must map at least one feature's index to 1 (the output rises with it) or "
            f"-1 (it falls), such as {{0: 1, 3: -1}}, but got {directions!r}."
        )
    signs = np.ones(len(low))
    for feature, direction in directions.items():
        check_feature(feature, len(low))
        if direction not in (1, -1):
            raise ValueError(
                f"Feature {feature} has the direction {direction!r}. Use 1 if the output rises "
                "with it and -1 if it falls, or leave it out."
            )
        signs[feature] = direction
    features = np.array(sorted(directions), np.int64)
    refuse_unbounded(features, low, high)
    check_reading(model, _some_rows(low, high))
    return Problem(features, signs, low, high, budget or Budget())


def sign_of(side: Side) -> int:
    if side not in ("upper", "lower"):
        raise ValueError(f"side must be 'upper' or 'lower', but got {side!r}.")
    return 1 if side == "upper" else -1


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor) or value.is_complex():
        raise TypeError(
            f"{name} must be a real tensor, but got {type(value).__name__}. Use torch.as_tensor."
        )


def check_feature(feature: Any, inputs: int) -> None:
    if (
        not isinstance(feature, int | np.integer)
        or type(feature) is bool
        or not 0 <= feature < inputs
    ):
        raise ValueError(
            f"Unknown feature {feature!r}: a feature is a column's index, from 0 to {inputs - 1}."
        )


def refuse_non_finite(name: str, rows: Array, batch_shape: Any) -> None:
    if not (finite := np.isfinite(rows)).all():
        wrong = flagged(~finite, batch_shape)
        kind = "NaN" if np.isnan(rows).any() else "an infinite value"
        raise ValueError(f"{name} has {kind} in {name_rows(wrong)}. Fill in or drop such rows.")


def refuse_unbounded(features: Iterable[int], low: Array, high: Array) -> None:
    for i in features:
        if math.isinf(low[i]) or math.isinf(high[i]):
            raise ValueError(
                f"Feature {i} needs finite bounds, but has {low[i]:g} and {high[i]:g}. The least "
                "and the greatest value in the training data are usual."
            )


def _some_rows(low: Array, high: Array) -> Tensor:
    low = np.where(np.isfinite(low), low, np.minimum(high, 1) - 2)
    high = np.where(np.isfinite(high), high, low + 2)
    shares = np.random.default_rng(0).random((32, len(low)))
    return torch.from_numpy((1 - shares) * low + shares * high)


def _bounds(model: nn.Module, bounds: Bounds, inputs: int | None) -> tuple[Array, Array]:
    form = "bounds must be (low, high), each a number or a vector with an entry for every input"
    try:
        ends = (end.tolist() if isinstance(end, Tensor) else end for end in bounds)
        low, high = np.broadcast_arrays(*(np.array(end, float) for end in ends))
    except (TypeError, ValueError):
        raise ValueError(f"{form}, but got {bounds!r}.") from None
    if low.ndim == 0:
        if not (inputs := inputs or count_inputs(model)):
            raise ValueError("The model's number of inputs is unclear. Give the bounds as vectors.")
        low, high = np.full(inputs, low), np.full(inputs, high)
    if low.ndim != 1 or not len(low):
        raise ValueError(f"{form}, but they have shape {list(low.shape)}.")
    for i in np.flatnonzero(~(low <= high)):
        fault = "reversed" if low[i] > high[i] else "NaN"
        raise ValueError(
            f"The bounds of feature {i} are {fault}: low is {low[i]:g} and high is {high[i]:g}. "
            "Give (low, high) with low <= high, whatever the feature's direction."
        )
    return low.copy(), high.copy()
