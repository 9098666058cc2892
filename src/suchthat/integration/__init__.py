"""Weighted model integration."""

import math
import os
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..budget import Budget, Meter
from ..common.variables import Variables
from ..errors import TooComplexError
from ..formula import Formula, Node
from ..formula.smtlib import Script, read_text
from ..tracing.functions import trace_values
from .totals import Integral

__all__ = ["integrate"]

MAX_DEGREE = 1000
_BUDGET = Budget(seconds=300)


def integrate(
    weight: Callable[..., Any] | float | Fraction | str | os.PathLike[str],
    where: Callable[..., Any] | None = None,
    bounds: tuple[Any, Any] | None = None,
    exact: bool = False,
    *,
    booleans: int = 0,
    device: torch.device | str = "cpu",
    budget: Budget = _BUDGET,
) -> Any:
    """The integral of a piecewise polynomial over a region, summed over any Boolean variables.

    Args:
        weight: A number, or a function of a float64 vector that returns a number or a tensor of
            them. Or the path of an SMT-LIB file, which has the region too.
        where: A predicate over that vector. By default, the whole box.
        bounds: `(low, high)`, with an entry for each coordinate. They may be infinite where
            straight edges bound the region.
        exact: Whether to return rationals, for which each float stands for its exact binary value.
            Floats are right to nine digits or more.
        booleans: If not zero, both functions take a second vector, of this many bits.
        device: Where the floats are computed.

    Returns:
        A float or a `Fraction`. For a tensor of weights, a float64 tensor or nested lists.

    Example:
        >>> triangle, square = lambda x: x.sum() <= 1, ([0, 0], [1, 1])
        >>> integrate(lambda x: x[0] * x[1], triangle, square, exact=True)
        Fraction(1, 24)
        >>> integrate(lambda x: x[0] ** torch.arange(3), triangle, square)
        tensor([0.5000, 0.1667, 0.0833], dtype=torch.float64)
    """
    meter = Meter(budget)
    try:
        if isinstance(weight, str | os.PathLike):
            if where is not None or bounds is not None:
                raise TypeError("A file has its own region, so give no where= or bounds= with it.")
            shape, integral = torch.Size(), _of_file(Path(weight), meter)
        else:
            shape, integral = _of_functions(weight, where, bounds, booleans, meter)
        values = integral.exact() if exact else integral.rounded(torch.device(device))
    except (TooComplexError, RecursionError) as error:
        cause = error if isinstance(error, TooComplexError) else "it nests too deeply"
        raise TooComplexError(
            f"The integral is too complex: {cause}. Give it more room with "
            "budget=Budget(seconds=..., nodes=...), or estimate it from random points."
        ) from None
    except OverflowError:
        raise OverflowError(
            "The integral, or a number in it, is too large for a float. Ask for the exact result."
        ) from None
    if exact or not shape:
        return np.array(values, object).reshape(shape).tolist()
    return torch.tensor(values, dtype=torch.float64, device=device).reshape(shape)


def _of_file(path: Path, meter: Meter) -> Integral:
    script = Script(path, read_text(path))
    formula, root, weight = script.alone(meter)
    return Integral(formula, root, [weight], script.reals, len(script.booleans))


def _of_functions(
    weight: Any, where: Any, bounds: Any, booleans: int, meter: Meter
) -> tuple[torch.Size, Integral]:
    low, high = _box(bounds)
    arguments = [Variables((len(low),), real=torch.float64, degree=MAX_DEGREE)]
    arguments += [Variables((booleans,), 2, binary=True)] * (booleans > 0)
    functions = [where or (lambda *_: True), weight if callable(weight) else lambda *_: weight]
    formula, ((_, tests), (shape, weights)) = trace_values(functions, arguments, meter)
    root = formula.and_(*_within(formula, low, high), *map(formula.truth, tests))
    return shape, Integral(formula, root, weights, [f"x[{i}]" for i in range(len(low))], booleans)


def _box(bounds: Any) -> list[list[Any]]:
    try:
        low, high = (np.array(getattr(x, "tolist", lambda x=x: x)(), object) for x in bounds)
        low, high = np.broadcast_arrays(np.atleast_1d(low), high)
        valid = low.ndim == 1 and all(a <= b and a < math.inf > -b for a, b in zip(low, high))  # noqa: B905
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise ValueError(
            f"bounds must be (low, high): two vectors of one length, with low <= high. "
            f"Got {bounds!r}."
        )
    return [low.tolist(), high.tolist()]


def _within(formula: Formula, low: list[Any], high: list[Any]) -> list[Node]:
    tests = []
    for coordinate, (least, most) in enumerate(zip(low, high, strict=True)):
        x = formula.real(coordinate)
        if least > -math.inf:
            tests.append(formula.at_most(formula.constant(Fraction(least)), x))
        if most < math.inf:
            tests.append(formula.at_most(x, formula.constant(Fraction(most))))
    return tests
