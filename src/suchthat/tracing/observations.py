"""Observed tensors, and the PyTorch operations on them alone that are replayed for each batch."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..formula import Node, Op, descendants
from .floats import check_integer_precision
from .trees import leaves, map_leaves

_WIDEST_RANGE = 256


class NeedsValue(BaseException):
    """These arguments cannot enter as evidence, so the predicate must be traced for each value.

    `row` is the one to start with, if the predicate is known to raise there.
    """

    def __init__(self, arguments: Iterable[str], row: int | None = None) -> None:
        self.arguments, self.row = frozenset(arguments), row


@dataclass(eq=False)
class Source:
    """One tensor that each row brings. Its entries are the slots from `start` on."""

    start: int
    shape: torch.Size
    dtype: torch.dtype
    arguments: frozenset[str]
    function: Callable[..., Any] | None = None  # none for an argument itself
    inputs: Any = ()

    def slots(self) -> Tensor:
        slots = torch.arange(self.start, self.start + self.shape.numel(), device="cpu")
        return slots.reshape(self.shape)

    def parents(self) -> list["Source"]:
        return [leaf.source for leaf in leaves(self.inputs) if isinstance(leaf, Entries)]

    def compute(self, values: Mapping["Source", Tensor]) -> Tensor:
        """Its value in one row, from those of earlier sources."""
        assert self.function is not None
        args, kwargs = map_leaves(
            lambda x: x.take(values) if isinstance(x, Entries) else x, self.inputs
        )
        return self.function(*args, **kwargs)


class Entries:
    """Some of a source's entries, in any arrangement."""

    def __init__(self, source: Source, slots: Tensor) -> None:
        self.source, self.shape = source, slots.shape
        whole = torch.equal(slots.flatten(), source.slots().flatten())
        self.offsets = None if whole else slots.flatten() - source.start

    def take(self, values: Mapping[Source, Tensor]) -> Tensor:
        value = values[self.source]
        if self.offsets is not None:
            value = value.flatten()[self.offsets]
        return value if value.shape == self.shape else value.reshape(self.shape)


Requirement = Callable[[Tensor], bool]


@dataclass
class Replay:
    """Computes some slots for any batch: as an int64 array, or if `real` as a float64 tensor."""

    given: dict[str, Source]
    derived: list[Source]
    requirements: list[tuple[Source, Requirement]]
    wanted: list[Source]
    columns: NDArray[np.int64]
    real: bool

    def __call__(self, batch: Mapping[str, Tensor], rows: int) -> Any:
        """`[rows, slots]`, or `None` if the batch breaks an assumption that tracing made."""
        values = {source: batch[name] for name, source in self.given.items()}
        if self.derived:
            values.update(compute(self.derived, values))
        for source, holds in self.requirements:
            if not holds(values[source].detach()):
                return None
        return self.select(values, rows)

    def select(self, values: Mapping[Source, Tensor], rows: int) -> Any:
        """`[rows, slots]`, from the sources' values."""
        if self.real:
            tensors = [values[s].reshape(rows, s.shape.numel()).double() for s in self.wanted]
            if not tensors:
                return torch.empty(rows, 0, dtype=torch.float64, device="cpu")
            return torch.cat(tensors, 1)[:, self.columns]
        if not self.wanted:
            return np.empty((rows, 0), np.int64)
        blocks = [values[s].numpy().reshape(rows, s.shape.numel()) for s in self.wanted]
        return np.concatenate(blocks, 1, dtype=np.int64)[:, self.columns]


def compute(derived: Sequence[Source], known: Mapping[Source, Tensor]) -> dict[Source, Tensor]:
    def one_row(*tensors: Tensor) -> list[Tensor]:
        values = dict(zip(known, tensors, strict=True))
        for source in derived:
            values[source] = source.compute(values)
        return [values[source] for source in derived]

    try:
        with torch.autocast("cpu", enabled=False):
            return dict(zip(derived, torch.vmap(one_row)(*known.values()), strict=True))
    except (RuntimeError, IndexError, ValueError) as error:
        # The operation cannot be batched, or fails in rows that may never reach it.
        raise NeedsValue(name for source in derived for name in source.arguments) from error


@dataclass
class Observations:
    """The sources of one trace, with their values in the batch that it was started for."""

    sources: list[Source] = field(default_factory=list)
    values: dict[Source, Tensor] = field(default_factory=dict)
    requirements: dict[tuple[Source, str], Requirement] = field(default_factory=dict)
    ranges: dict[Source, tuple[int, int]] = field(default_factory=dict)
    _whole: dict[Source, Source] = field(default_factory=dict)

    def argument(self, name: str, batch: Tensor) -> Source:
        return self._add(Source(0, batch.shape[1:], batch.dtype, frozenset([name])), batch)

    def derive(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The source, or tuple of sources, that a function of `Entries` and constants gives."""
        draft = Source(0, torch.Size(), torch.bool, frozenset(), function, (args, kwargs))
        parents = draft.parents()
        draft.arguments = frozenset().union(*(parent.arguments for parent in parents))
        batch: Any = compute([draft], {parent: self.values[parent] for parent in parents})[draft]
        if isinstance(batch, Tensor):
            draft.shape, draft.dtype = batch.shape[1:], batch.dtype
            return self._add(draft, batch)
        parts = [self.derive(partial(part, function, i), args, kwargs) for i in range(len(batch))]
        return type(batch)(parts)

    def _add(self, source: Source, batch: Tensor) -> Source:
        if self.sources:
            source.start = self.sources[-1].start + self.sources[-1].shape.numel()
        self.sources.append(source)
        self.values[source] = batch
        return source

    def source_of(self, slot: int) -> Source:
        return self.sources[bisect_right(self.sources, slot, key=lambda source: source.start) - 1]

    def arguments_in(self, node: Node, switches: bool = False) -> set[str]:
        """The observed arguments that a node depends on, or with `switches` as whole numbers."""
        kinds = (Op.OBSERVED,) if switches else (Op.OBSERVED, Op.PARAMETER)
        slots = (below.data for below in descendants([node]) if below.op in kinds)
        return {name for slot in slots for name in self.source_of(slot).arguments}

    def requirement(self, source: Source, name: str) -> Requirement:
        """The test of an assumption: precise, whole, number or range."""
        if name == "range":
            low, high = self.ranges[source]
            return lambda x: low <= int(x.min()) and int(x.max()) <= high
        tests: dict[str, Requirement] = {
            "precise": partial(_precise, " and ".join(sorted(source.arguments))),
            "whole": lambda x: bool((x.frac() == 0).all()),
            "number": lambda x: not x.isnan().any(),
        }
        return tests[name]

    def require(self, source: Source, name: str) -> None:
        """Assume something of a source. A batch that differs is traced anew."""
        if (source, name) not in self.requirements:
            if not (holds := self.requirement(source, name))(self.values[source]):
                raise NeedsValue(source.arguments)
            self.requirements[source, name] = holds

    def require_integer_precision(self, source: Source) -> None:
        """Refuse floats that stand for integers but are too large to hold them."""
        self.require(source, "precise")

    def whole(self, source: Source) -> Source:
        """A float source as int64, assuming that its values are whole."""
        if source not in self._whole:
            self.require_integer_precision(source)
            self.require(source, "whole")
            self._whole[source] = self.derive(Tensor.long, [Entries(source, source.slots())], {})
        return self._whole[source]

    def range_of(self, slot: int) -> tuple[int, int]:
        """A range around a source's values, widened to powers of two so that it seldom changes."""
        source = self.source_of(slot)
        if source not in self.ranges:
            least, most = map(int, self.values[source].aminmax())
            low = -(1 << (-least - 1).bit_length()) if least < 0 else 0
            high = (1 << max(most, 1).bit_length()) - 1
            if high - low > _WIDEST_RANGE:
                raise NeedsValue(source.arguments)
            self.ranges[source] = low, high
            self.require(source, "range")
        return self.ranges[source]

    def witnesses(self) -> list[int]:
        """A few rows of the batch that lead to the same ranges as all of it."""
        rows = {0}
        for source in self.ranges:
            entries = self.values[source].flatten()
            rows |= {int(x) // source.shape.numel() for x in (entries.argmin(), entries.argmax())}
        return sorted(rows)

    def replay(self, slots: Sequence[int], real: bool) -> Replay:
        """What computes these slots, and checks the assumptions, without the rest."""
        owners = [self.source_of(slot) for slot in slots]
        requirements = [(source, holds) for (source, _), holds in self.requirements.items()]
        needed = {*owners, *(source for source, _ in requirements)}
        for source in reversed(self.sources):
            if source in needed:
                needed.update(source.parents())
        starts, width = {}, 0
        for source in dict.fromkeys(owners):
            starts[source], width = width, width + source.shape.numel()
        columns = [starts[s] + slot - s.start for s, slot in zip(owners, slots, strict=True)]
        return Replay(
            given={min(s.arguments): s for s in self.sources if s in needed and not s.function},
            derived=[source for source in self.sources if source in needed and source.function],
            requirements=requirements,
            wanted=list(starts),
            columns=np.array(columns, np.int64),
            real=real,
        )


def part(function: Callable[..., Any], index: int, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)[index]


def _precise(name: str, values: Tensor) -> bool:
    check_integer_precision(name, values)
    return not values.isnan().any()
