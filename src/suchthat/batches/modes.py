"""How PyTorch's operations differ inside a predicate that runs on plain values."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..tracing import check_integer_precision, check_inversion
from ..tracing.trees import leaves, map_leaves

__all__ = ["Batchable", "OnHost", "Strict", "Tolerant"]

_ON_INTEGERS = frozenset("eq ne lt le gt ge equal sub rsub".split())
_SUMS = frozenset("add radd iadd sub rsub isub subtract".split())
_ULPS = 16  # of the terms' total size, by which the two sides of a real equality may differ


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
            floats = [x for x in args if isinstance(x, Tensor) and x.is_floating_point()]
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
        rounds = isinstance(result, Tensor) and result.is_floating_point()
        if self.exact and rounds and _name(function) != "getitem":
            raise NotImplementedError
        return result


class Tolerant(TorchFunctionMode):
    """Lets `==` on real random values allow for rounding.

    Beside each result it keeps the total size of the terms that went into it, since a sum that
    should be zero is off by a fraction of that.
    """

    def __init__(self, real: Iterable[Tensor]) -> None:
        super().__init__()
        self._sizes = {id(x): (x, x.abs()) for x in real}
        self._epsilon = max(torch.finfo(x.dtype).eps for x, _ in self._sizes.values())

    def _size(self, value: Any) -> Any:
        if id(value) in self._sizes:
            return self._sizes[id(value)][1]
        is_float = isinstance(value, float) or (
            isinstance(value, Tensor) and value.is_floating_point()
        )
        return abs(value) if is_float else value

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = _name(function), kwargs or {}
        operands = leaves((args, kwargs))
        if not any(id(x) in self._sizes for x in operands):
            return function(*args, **kwargs)
        if name in ("eq", "ne", "equal"):
            a, b = operands
            types = [x.dtype for x in operands if id(x) in self._sizes]
            epsilon = max(self._epsilon, *(torch.finfo(dtype).eps for dtype in types))
            slack = _ULPS * epsilon * (self._size(a) + abs(self._size(b)))
            close = (a == b) | (((a - b).abs() <= slack) & slack.isfinite())
            return (
                bool(a.shape == b.shape and close.all())
                if name == "equal"
                else close ^ (name == "ne")
            )
        if name in _SUMS and len(operands) == 2:
            sizes = abs(self._size(operands[0])) + abs(self._size(operands[1]))
            result = function(*args, **kwargs)
        elif _in_place(function):
            result = function(*args, **kwargs)
            self._sizes[id(args[0])] = args[0], args[0].abs()
            return result
        else:
            result = function(*args, **kwargs)
            if not any(isinstance(x, Tensor) and x.is_floating_point() for x in leaves(result)):
                return result
            sized_args, sized_kwargs = map_leaves(self._size, (args, kwargs))
            sizes = function(*sized_args, **sized_kwargs)
        for value, size in zip(leaves(result), leaves(sizes), strict=True):
            self._sizes[id(value)] = value, torch.maximum(value.abs(), size.abs())
        return result
