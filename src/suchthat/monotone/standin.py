"""What a model receives in place of its input, so that running it spells out what it computes.

A stand-in is no tensor, so nothing can happen to it unseen. Every function, method and operator
arrives at `_apply`, and is either in `OPERATIONS` or refused.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .affine import Affine
from .network import Layer

ROWS = 7  # the batch size that the model sees
OPERATIONS: dict[str, Callable[..., Any]] = {}  # by name; operations.py fills it
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}


class Refusal(BaseException):
    """The model does something that no ReLU network does. The message says what.

    It is no `Exception`, so that a model cannot catch it and take another path.
    """


@dataclass
class Tape:
    """The nonlinear steps so far. Step i is source i + 1, and the curves follow the layers."""

    dtype: torch.dtype
    device: torch.device
    layers: list[Layer] = field(default_factory=list)
    curves: list[tuple[Affine, Callable[[Tensor], Tensor], str]] = field(default_factory=list)


class StandIn:
    """A tensor of shape `[ROWS, *event]`."""

    __array_ufunc__ = None  # NumPy's numbers then leave their operators to ours

    def __init__(self, tape: Tape, value: Affine, event: Sequence[int]) -> None:
        self.tape, self._value, self.event = tape, value, tuple(event)
        self.writes, self.seen = [0], 0  # to the memory that its views share, and through itself

    @property
    def value(self) -> Affine:
        if self.seen != self.writes[0]:
            raise Refusal("changes a tensor in place, and then uses another view of it")
        return self._value

    def like(self, value: Affine) -> "StandIn":
        return StandIn(self.tape, value, self.event)

    def aliasing(self, other: "StandIn") -> "StandIn":
        """Note that it may share memory with `other`."""
        self.writes, self.seen = other.writes, other.seen
        return self

    shape = property(lambda self: torch.Size((ROWS, *self.event)))
    ndim = property(lambda self: 1 + len(self.event))
    dtype = property(lambda self: self.tape.dtype)
    device = property(lambda self: self.tape.device)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return ROWS

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        if not callable(getattr(Tensor, name)):
            raise Refusal(f"reads .{name} of a value that depends on the input")
        return partial(_apply, name, self)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _apply(function.__name__, *args, **kwargs or {})


def _apply(name: str, /, *args: Any, inplace: bool = False, **kwargs: Any) -> Any:
    first = [kwargs.pop(key) for key in ("input", "tensors") if key in kwargs]
    args = (*first, *args, *([kwargs.pop("other")] if "other" in kwargs else []))
    kwargs = {_NUMPY_NAMES.get(key, key): value for key, value in kwargs.items()}
    plain = name.strip("_")
    if plain not in OPERATIONS or "out" in kwargs:
        raise Refusal(f"applies {plain} to a value that depends on the input")
    result = OPERATIONS[plain](*args, **kwargs)
    if (inplace or name == plain + "_") and result is not args[0]:
        if not isinstance(target := args[0], StandIn):
            raise Refusal("writes into a constant tensor (write `a = a + b` for `a += b`)")
        target._value = result.value
        target.seen = target.writes[0] = target.writes[0] + 1
        return target
    return result


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    return lambda *args: _apply(name, *(args[::-1] if reflected else args))


for _name in "add sub mul truediv matmul pow floordiv mod".split():
    _plain = _name.removeprefix("true")
    setattr(StandIn, f"__{_name}__", _operator(_plain))
    setattr(StandIn, f"__r{_name}__", _operator(_plain, reflected=True))
    setattr(StandIn, f"__i{_name}__", _operator(_plain + "_"))
for _name in "neg abs getitem setitem iter bool lt le gt ge eq ne".split():
    setattr(StandIn, f"__{_name}__", _operator(_name))
