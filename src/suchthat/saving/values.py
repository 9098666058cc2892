"""Plain values as JSON. What JSON lacks is an object with one key, which names its type."""

import json
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..compiling.records import Forgotten
from ..errors import UnsupportedError
from ..formula import Value
from ..regions.outlines import Outline, Polygons
from ..rules.rule import Rule
from .rules import decode_rule, encode_rule

__all__ = ["DTYPES", "decode", "encode", "key_of", "number", "rational", "shape_of", "whole"]

DTYPES = {
    name: getattr(torch, name)
    for name in "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_MOST_ENTRIES = 2**31


def _refuse(value: Any) -> Any:
    kind = value.kind if isinstance(value, Forgotten) else type(value).__name__
    raise UnsupportedError(f"a file cannot hold a {value if kind == 'dtype' else kind}")


def encode(value: Any, other: Callable[[Any], Any] = _refuse) -> Any:
    """A value as JSON. `other` encodes what is not a plain value."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if kind is list:
        return [encode(item, other) for item in value]
    if kind in (tuple, torch.Size):
        return {"tuple": encode([*value], other)}
    if kind in (set, frozenset):
        return {"set": sorted(encode([*value], other), key=json.dumps)}
    if kind is dict:
        return {"dict": encode([[*pair] for pair in value.items()], other)}
    if kind in (slice, range):
        return {kind.__name__: encode([value.start, value.stop, value.step], other)}
    if value is ...:
        return {"ellipsis": None}
    if kind is Fraction:
        return {"fraction": number(value)}
    if kind is torch.device:
        return {"device": None}
    if kind is torch.dtype and value in _NAMES:
        return {"dtype": _NAMES[value]}
    if kind is np.ndarray and value.dtype.name in DTYPES:
        return {"tensor": [value.dtype.name, [*value.shape], encode(value.ravel().tolist())]}
    if isinstance(value, Tensor):
        entries = encode(value.detach().to_dense().flatten().tolist())
        return {"tensor": [encode(value.dtype)["dtype"], [*value.shape], entries]}
    if isinstance(value, Rule | Outline) or hasattr(kind, "geom_type"):
        return {"rule": encode_rule(Polygons(value) if hasattr(kind, "geom_type") else value)}
    return other(value)


def key_of(value: Any) -> str:
    """Equal for equal values of one type, in any process."""
    return json.dumps(encode(value, lambda x: {"unknown": type(x).__name__}))


def decode(data: Any, entries: Callable[..., Any] | None = None) -> Any:
    """The inverse of `encode`. `entries` decodes a part of an observed tensor."""
    if type(data) is list:
        return [decode(item, entries) for item in data]
    if type(data) is not dict:
        return data
    ((kind, content),) = data.items()
    if kind == "entries" and entries:
        return entries(*content)
    return decode_rule(content) if kind == "rule" else _MAKERS[kind](decode(content, entries))


def _tensor(content: Any) -> Tensor:
    dtype, shape, entries = content
    return torch.tensor(entries, dtype=DTYPES[dtype], device="cpu").reshape(shape_of(shape))


def number(value: Value) -> int | str:
    """An exact number: an integer, or a string such as `"1/3"`."""
    return int(value) if value.denominator == 1 else f"{value.numerator}/{value.denominator}"


def rational(data: Any) -> Value:
    """The inverse of `number`."""
    if type(data) is int:
        return data
    numerator, denominator = map(int, data.split("/"))
    value = Fraction(numerator, whole(denominator, math.inf, least=1))
    return value.numerator if value.denominator == 1 else value


def whole(data: Any, stop: float, least: float = 0) -> int:
    """An integer that must be in a range."""
    if type(data) is not int or not least <= data < stop:
        raise ValueError(f"{data!r:.40} is not an integer from {least} and below {stop}")
    return data


def shape_of(data: Any) -> torch.Size:
    sizes = [whole(size, _MOST_ENTRIES) for size in data]
    whole(math.prod(sizes), _MOST_ENTRIES)
    return torch.Size(sizes)


_MAKERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "slice": lambda ends: slice(*ends),
    "range": lambda ends: range(*ends),
    "ellipsis": lambda _: ...,
    "fraction": rational,
    "device": lambda _: torch.device("cpu"),
    "dtype": DTYPES.__getitem__,
    "tensor": _tensor,
}
