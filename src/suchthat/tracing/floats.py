"""Floats as exact values, and what each float type can hold."""

import math
from fractions import Fraction
from functools import cache

import torch

from ..formula import Value

# Floats that are not numbers stand beyond every finite one.
INFINITY = 2**1100
NAN = 2 * INFINITY


def encode(number: float) -> Value:
    """A bool, int or float as an exact value."""
    if not isinstance(number, float):
        return int(number)
    if math.isfinite(number):
        return int(number) if number.is_integer() else Fraction(number)
    return NAN if math.isnan(number) else INFINITY if number > 0 else -INFINITY


def decode(value: Value, floating: bool) -> float:
    """The inverse of `encode`."""
    if not floating:
        return int(value)
    if -INFINITY < value < INFINITY:
        return float(value)
    return math.nan if value == NAN else math.inf if value > 0 else -math.inf


@cache
def largest_whole(dtype: torch.dtype) -> int:
    """The end of the run of integers that a float type holds exactly."""
    return round(2 / torch.finfo(dtype).eps)


def check_integer_precision(name: str, values: torch.Tensor) -> None:
    """Raise if floats that stand for integers are too large to have kept their last digits."""
    limit = largest_whole(values.dtype)
    large = values.abs().nan_to_num(posinf=0) >= limit
    if large.any():
        raise ValueError(
            f"{name} is {values.dtype} and reaches {values[large][0].item():.17g}, but that type "
            f"holds integers exactly only below {limit:,}. Create it as an int64 tensor."
        )


def holds_exactly(dtype: torch.dtype, magnitude: Value, grain: Value) -> bool:
    """Whether a float type holds every multiple of `grain` up to `magnitude`."""
    if not grain:
        return True
    if grain.denominator.bit_count() > 1:
        return False
    unit = Fraction(grain.numerator & -grain.numerator, grain.denominator)
    info = torch.finfo(dtype)
    return info.tiny <= unit and magnitude <= info.max and magnitude <= unit * largest_whole(dtype)
