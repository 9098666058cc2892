"""How PyTorch's operations differ inside a predicate that runs on plain values."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..gaussian.linear import allowance
from ..tracing import check_integer_precision, check_inversion
from ..tracing.indexing import REARRANGEMENTS
from ..tracing.trees import leaves, map_leaves

__all__ = ["Batchable", "OnHost", "Strict", "Tolerant", "slack_of"]

_ON_INTEGERS = frozenset("eq ne lt le gt ge equal sub rsub".split())
_SUMS = frozenset("add radd iadd sub rsub isub subtract".split())
_EXACT = frozenset("abs neg max min amax amin".split())
_PRODUCTS = frozenset("mul rmul multiply matmul rmatmul dot vdot inner outer einsum".split())
_POWERS = frozenset("pow square sqrt hypot norm linalg_norm linalg_vector_norm".split())
_ONE_SIDED = 1 / 8  # of an equality's allowance, for an inequality at the edge of a region
_DOUBLE_ULPS = 1024  # that solving a redundant system in float64 may lose


def slack_of(epsilon: float, region: bool) -> tuple[float, float]:
    """How far rounding may move an equality, and an inequality, as a share of its terms' size."""
    equality = float(allowance(epsilon, _DOUBLE_ULPS))
    return equality, _ONE_SIDED * equality if region else equality


def _name(function: Any) -> str:
    return getattr(function, "__name__", "").strip("_")


def _in_place(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    if name.startswith("__"):
        return name.startswith(("__i", "__set")) and name not in (
            "__invert__",
            "__int__",
            "__index__",
        )
    return name.endswith("_")


class Strict(TorchFunctionMode):
    """Raises for the two mistakes that compilation refuses.

    Args:
        large: The names of float arguments that may be too large to hold integers.
    """

    def __init__(self, large: list[str]) -> None:
        super().__init__()
        self.large = large

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = _name(function)
        if name == "invert":
            check_inversion(args[0].dtype)
        if self.large and (name == "long" or name in _ON_INTEGERS):
            floats = [x for x in args if _is_float(x)]
            if len(floats) == 1 and all(isinstance(x, Tensor) for x in args):
                check_integer_precision(" or ".join(self.large), floats[0])
        return function(*args, **kwargs or {})


class OnHost(TorchFunctionMode):
    """Brings captured tensors to the CPU, where the arguments are."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(isinstance(x, Tensor) and not x.is_cpu for x in leaves(args)):
            args = map_leaves(lambda x: x.cpu() if isinstance(x, Tensor) else x, args)
        return function(*args, **kwargs or {})


class Batchable(TorchFunctionMode):
    """Gives up where running all rows at once might alias differently, or round so if `exact`."""

    def __init__(self, exact: bool) -> None:
        super().__init__()
        self.exact = exact

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if _in_place(function):
            raise NotImplementedError
        result = function(*args, **kwargs or {})
        if self.exact and _is_float(result) and _name(function) != "getitem":
            raise NotImplementedError
        return result


class Tolerant(TorchFunctionMode):
    """Lets comparisons of real random values allow for rounding.

    Beside each result it keeps the total size of the terms that went into it, since a sum that
    should be zero is off by a fraction of that. A bound on a plain coordinate stays exact.

    Args:
        dtypes: The float types of all arguments. The coarsest sets the tolerance.
        region: Whether the values lie in a region, which draws again whatever fails. Inequalities
            are then tighter, and strict ones fail on a tie: `relu(y) > 0` can tie on half of a box.
    """

    def __init__(self, real: Iterable[Tensor], dtypes: Iterable[torch.dtype], region: bool) -> None:
        super().__init__()
        self._region = region
        self._sizes = {id(x): (x, x.abs()) for x in real}
        self._rounded: set[int] = set()
        self._dtypes = set(dtypes)

    def _size(self, value: Any) -> Any:
        if id(value) in self._sizes:
            return self._sizes[id(value)][1]
        return abs(value) if isinstance(value, float) or _is_float(value) else value

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = _name(function), kwargs or {}
        operands = leaves((args, kwargs))
        if not any(id(x) in self._sizes for x in operands):
            return function(*args, **kwargs)
        rounded = any(id(x) in self._rounded for x in operands)
        if name in ("eq", "ne", "equal"):
            close = self._close(*operands)
            if name == "equal":
                return args[0].shape == args[1].shape and bool(close.all())
            return close ^ (name == "ne")
        if name in ("lt", "le", "gt", "ge"):
            close = rounded and self._close(args[0], operands[1], one_sided=True)
            if rounded and name in ("lt", "gt") and self._region:
                close = close & (args[0] != operands[1])
            return function(*args, **kwargs) | close
        sizes = None
        if name in _SUMS and len(operands) == 2:
            sizes = abs(self._size(operands[0])) + abs(self._size(operands[1]))
        result = function(*args, **kwargs)
        changed = args[0] if _in_place(function) else result
        if not any(map(_is_float, leaves(changed))):
            return result
        tracked = sum(id(x) in self._sizes for x in operands)
        if not _in_place(function) and (name in _POWERS or (name in _PRODUCTS and tracked > 1)):
            sizes = self._to_first_order(
                function, (args, kwargs), 4 * torch.finfo(result.dtype).eps
            )
        elif sizes is None and not _in_place(function):
            sized_args, sized_kwargs = map_leaves(self._size, (args, kwargs))
            sizes = function(*sized_args, **sized_kwargs)
        for value, size in zip(
            leaves(changed), leaves(changed if sizes is None else sizes), strict=True
        ):
            self._sizes[id(value)] = value, torch.maximum(value.abs(), size.abs())
            if rounded or not (name in REARRANGEMENTS or name in _EXACT):
                self._rounded.add(id(value))
        return result

    def _to_first_order(self, function: Any, operands: Any, step: float) -> Tensor:
        """The size of a product. That of its factors' sizes would be far too large."""

        def moved(share: float) -> Tensor:
            args, kwargs = map_leaves(
                lambda x: x.abs() + share * self._size(x) if id(x) in self._sizes else x, operands
            )
            return function(*args, **kwargs)

        return (moved(step) - moved(0)).abs() / step

    def _close(self, a: Any, b: Any, one_sided: bool = False) -> Any:
        dtypes = self._dtypes | {x.dtype for x in (a, b) if id(x) in self._sizes}
        epsilon = max(torch.finfo(dtype).eps for dtype in dtypes)
        slack = slack_of(epsilon, self._region)[one_sided] * (
            abs(self._size(a)) + abs(self._size(b))
        )
        return (a == b) | (((a - b).abs() <= slack) & slack.isfinite())


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
