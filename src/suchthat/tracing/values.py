"""The stand-ins for values that depend on random or observed ones."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ..errors import UnsupportedError
from ..formula import Node
from .floats import decode
from .observations import Source
from .paths import UNKNOWN
from .run import Run
from .trees import leaves


class Symbolic:
    """A stand-in. Its operators, and PyTorch's functions of it, go to `Run.operate`."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy leaves mixed arithmetic to us
    run: Run

    def __repr__(self) -> str:
        return f"<traced {type(self).__name__}>"


class Operand(Symbolic):
    """A stand-in that PyTorch's functions accept."""

    __slots__ = ()

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        run = next(leaf.run for leaf in leaves((args, kwargs)) if isinstance(leaf, Symbolic))
        return run.operate(function, args, kwargs or {})


class Memory:
    """What the views of one traced tensor share.

    A merged tensor is a copy, where the running predicate would have one of the originals. So
    copies and originals keep one log of writes, and reading after another's write is an error.
    """

    __slots__ = ("born", "current", "inherited", "log", "write_back")

    def __init__(self, born: int) -> None:
        self.born = self.current = born
        self.inherited: list[Node] = []  # the writes that its originals had missed
        self.log = _Log()
        self.write_back: Callable[[], None] | None = None  # for a view at a random index

    def link(self, other: "Memory") -> None:
        mine, theirs = self.log.resolve(), other.log.resolve()
        mine.linked = theirs.linked = True
        if mine is not theirs:
            if mine.writes:
                theirs.writes = sorted(theirs.writes + mine.writes, key=lambda write: write[0])
            mine.moved = theirs

    def foreign_writes(self) -> Iterator[Node]:
        """The conditions under which it has missed a write."""
        yield from self.inherited
        self.log = self.log.resolve()
        for time, memory, condition in reversed(self.log.writes):
            if time < self.current:
                break
            if memory is not self:
                yield condition


class _Log:
    __slots__ = ("linked", "moved", "writes")

    def __init__(self) -> None:
        self.linked = False
        self.moved: _Log | None = None
        self.writes: list[tuple[int, Memory, Node]] = []

    def resolve(self) -> "_Log":
        log = self
        while log.moved:
            log = log.moved
        return log


class TensorLike(Operand):
    """A stand-in for a tensor, with its operators and methods."""

    __slots__ = ()
    device = torch.device("cpu")
    requires_grad = is_cuda = False
    __hash__ = object.__hash__
    # These and the other operators are made in a loop below.
    __getitem__: Callable[..., Any]
    __invert__: Callable[..., Any]
    __lt__: Callable[..., Any]
    __ge__: Callable[..., Any]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(Tensor, name):
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        if name in _PROPERTIES:
            return _PROPERTIES[name](self)
        if not callable(getattr(Tensor, name)):
            self.run.refuse(f"Tensor.{name} is not supported on random values.")
        return partial(_method(name), self)

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.run.refuse("NumPy functions are not supported on random values. Use PyTorch's.")

    def __format__(self, spec: str) -> str:
        return format(self.item() if self.ndim == 0 else repr(self), spec)

    def __iter__(self) -> Iterator[Any]:
        if self.ndim == 0:
            raise TypeError("iteration over a 0-d tensor")
        return iter(self.unbind(0))

    def __bool__(self) -> bool:
        if self.numel() != 1:
            raise RuntimeError(
                "Boolean value of Tensor with no values or more than one is ambiguous"
            )
        return bool(self.bool().item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.dtype.is_floating_point or self.numel() != 1:
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return int(self.item())

    def __reversed__(self) -> Any:
        return self.flip(0)

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())


_PROPERTIES: dict[str, Callable[[Any], Any]] = {
    "T": lambda x: x.permute(tuple(reversed(range(x.ndim)))),
    "mT": lambda x: x.transpose(-2, -1),
    "data": lambda x: x.detach(),
}


def _method(name: str) -> Callable[..., Any]:
    function = getattr(Tensor, name)
    return lambda *args, **kwargs: args[0].run.operate(function, args, kwargs)


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_UNARY_AND_COMPARISONS = "neg pos abs invert eq ne lt le gt ge".split()
for _name in [
    *(side + name for name in _BINARY for side in ("", "r", "i")),
    *_UNARY_AND_COMPARISONS,
    *("matmul", "rmatmul", "getitem", "setitem"),
]:
    setattr(TensorLike, f"__{_name}__", _method(f"__{_name}__"))


class Traced(TensorLike):
    """A tensor of formula nodes, or of observed slots if it has a `source`.

    `ids` is a real tensor of their numbers, so views and indexing are PyTorch's own.
    """

    __slots__ = ("dtype", "ids", "memory", "run", "source")

    def __init__(
        self,
        run: Run,
        ids: Tensor,
        dtype: torch.dtype,
        memory: Memory | None = None,
        source: Source | None = None,
    ) -> None:
        self.run, self.ids, self.dtype, self.source = run, ids, dtype, source
        self.memory = memory or Memory(run.now())

    @staticmethod
    def of(run: Run, nodes: Sequence[Node], shape: Sequence[int], dtype: torch.dtype) -> "Traced":
        ids = torch.tensor([node.index for node in nodes], dtype=torch.int64, device="cpu")
        return Traced(run, ids.reshape(tuple(shape)).clone(), dtype)

    @staticmethod
    def observing(run: Run, source: Source) -> "Traced":
        return Traced(run, source.slots(), source.dtype, source=source)

    def nodes(self) -> list[Node]:
        """The entries in row-major order. Observed ones become evidence."""
        formula, source = self.run.formula, self.source
        ids = self.read().flatten().tolist()
        if source is None:
            return [formula.nodes[index] for index in ids]
        if self.dtype is torch.bool:
            return [formula.observed(slot, 0, 1) for slot in ids]
        if self.run.real and self.dtype.is_floating_point:
            return [formula.parameter(slot) for slot in ids]
        shift = 0
        if self.dtype.is_floating_point:
            shift = self.run.observations.whole(source).start - source.start
        nodes = [formula.observed(slot + shift) for slot in ids]
        return (
            nodes
            if self.dtype is torch.int64 or self.run.real
            else [formula.bounded(node) for node in nodes]
        )

    def read(self) -> Tensor:
        """`ids`, once it is sure that no write has been lost."""
        if writes := list(self.memory.foreign_writes()):
            message = (
                "A tensor is read after an in-place change to another that, depending on random "
                "values, may be the same one. Write `x = x + 1` for `x += 1`, or clone() it first."
            )
            self.run.fault(self.run.formula.or_(*writes), UnsupportedError(message))
        return self.ids

    @property
    def shape(self) -> torch.Size:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    def __len__(self) -> int:
        return len(self.ids)


class Masked(TensorLike):
    """The rows of a tensor whose conditions hold, so a tensor of random length."""

    __slots__ = ("present", "rows", "run")

    def __init__(self, rows: Traced, present: Sequence[Node]) -> None:
        self.run, self.rows, self.present = rows.run, rows, tuple(present)

    @property
    def dtype(self) -> torch.dtype:
        return self.rows.dtype

    @property
    def ndim(self) -> int:
        return self.rows.ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        return (Number(self.run, self.run.formula.add(*self.present), int), *self.rows.shape[1:])

    def __len__(self) -> int:
        return int(self.shape[0])


class Number(Operand):
    """A Python `bool`, `int` or `float`. Its `content` is a node, or one observed entry."""

    __slots__ = ("content", "kind", "run")

    def __init__(self, run: Run, content: Node | Traced, kind: type) -> None:
        self.run, self.content, self.kind = run, content, kind

    @staticmethod
    def of(run: Run, node: Node, kind: type) -> Any:
        """A plain number if the node is constant."""
        return kind(decode(node.data, kind is float)) if node.constant else Number(run, node, kind)

    @property
    def node(self) -> Node:
        node = self.content if isinstance(self.content, Node) else self.content.nodes()[0]
        known = self.run.paths.known(self.run.path, node)
        return node if known is UNKNOWN else self.run.formula.constant(known)

    def plain(self) -> Any:
        return self.kind(decode(self.run.concrete(self.node), self.kind is float))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        return getattr(self.plain(), name)

    def __bool__(self) -> bool:
        return self.run.decide(self.run.formula.truth(self.node))

    def __int__(self) -> int:
        return int(self.plain())

    def __float__(self) -> float:
        return float(self.plain())

    def __index__(self) -> int:
        return self.plain().__index__()

    def __hash__(self) -> int:
        return hash(self.plain())

    def __format__(self, spec: str) -> str:
        return format(self.plain(), spec)

    def __repr__(self) -> str:
        return repr(self.plain())


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Number, *others: Any) -> Any:
        if not all(isinstance(other, Number | Real | np.bool_) for other in others):
            return NotImplemented
        return self.run.operate(function, (*others, self) if reflected else (self, *others), {})

    return method


for _name in _BINARY:
    setattr(Number, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(Number, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
for _name in _UNARY_AND_COMPARISONS:
    setattr(Number, f"__{_name}__", _operator(getattr(operator, _name)))
for _function in (round, divmod, math.floor, math.ceil, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _operator(_function))
Number.__rdivmod__ = _operator(divmod, reflected=True)  # type: ignore[attr-defined]


class Choice(Symbolic):
    """One of several values too unlike to merge. `node` is their value, if all are numbers."""

    __slots__ = ("_key", "node", "options", "run")

    def __init__(self, run: Run, options: list[tuple[Node, Any]], node: Node | None = None) -> None:
        self.run, self.options, self.node = run, options, node
        self._key = object()

    def pick(self) -> Any:
        return self.run.pick(self._key, lambda: self.options)

    def __bool__(self) -> bool:
        return bool(self.pick())

    def __eq__(self, other: object) -> Any:
        return self.pick() == other

    def __hash__(self) -> int:
        return hash(self.pick())


@dataclass(eq=False)
class Maybe:
    """An item that a list, set, dictionary or iterator has only when a condition holds."""

    condition: Node
    value: Any


class Stream(Symbolic):
    """An iterator that may yield `Maybe` items."""

    __slots__ = ("drained", "items", "run")

    def __init__(self, run: Run, items: Iterator[Any]) -> None:
        self.run, self.items = run, items
        self.drained: list[Any] | None = None
