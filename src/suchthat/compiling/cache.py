"""Finding or making the compiled forms that a batch needs."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..batches.arguments import Arguments
from ..budget import Budget, Meter
from ..common.ragged import equal_rows, raw_rows
from ..common.variables import Variables
from ..errors import TooComplexError
from ..plan import Array
from ..tracing import NeedsValue
from .compiled import Compiled, Compiler, compile_problem
from .fingerprint import fingerprint
from .problem import Form, Problem
from .records import Origin, kept

__all__ = ["Resolver", "origins_of"]

MAX_ENTRIES = 4096
MAX_EDGES = 20_000_000
_THOROUGH = 8  # compilations in one call, after which each further length or value is spot-checked


class Found(NamedTuple):
    """Some of a problem's rows, or `None` for all, with their form, and it bound to them."""

    rows: Array | None
    form: Form
    bound: Any


@dataclass
class _Entry:
    forms: list[Compiled] = field(default_factory=list)  # each covers some observed values
    by_value: frozenset[str] = frozenset()  # arguments that other batches are compiled for
    origins: list[Origin] = field(default_factory=list)  # of the forms that can be saved


class _Cache:
    """The most recently used entries. One serves the process, so remade constraints find theirs."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._sizes: dict[Hashable, int] = {}
        self._dropped: dict[int, bytes] = {}  # the predicate of each key's hash
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Entry:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return _Entry()
            self._entries.move_to_end(key)
            return entry

    def put(self, key: Hashable, entry: _Entry) -> None:
        with self._lock:
            entries, sizes = self._entries, self._sizes
            entries[key], sizes[key] = entry, sum(one.form.size for one in entry.forms)
            self._dropped.pop(hash(key), None)
            while len(entries) > 1 and (
                len(entries) > MAX_ENTRIES or sum(sizes.values()) > MAX_EDGES
            ):
                key, entry = entries.popitem(last=False)
                del sizes[key]
                self._dropped |= {hash(key): origin.predicate for origin in entry.origins}

    def origins(self, predicate: bytes) -> tuple[list[Origin], int]:
        with self._lock:
            every = (origin for entry in self._entries.values() for origin in entry.origins)
            own = [origin for origin in every if origin.predicate == predicate]
            return own, [*self._dropped.values()].count(predicate)


_CACHE = _Cache()


def origins_of(predicate: Callable[..., Any]) -> tuple[list[Origin], int]:
    """What a predicate as it is now has been compiled for, and how many more have been dropped."""
    return _CACHE.origins(fingerprint(predicate).digest)


class Resolver:
    """Resolves the problems of one call, which share a predicate and constants.

    Attributes:
        forms: The forms that it has found.
        compilations: How many of them it has had to make.
        by_value: The observed arguments that did not enter as evidence.
    """

    def __init__(
        self,
        predicate: Callable[..., Any],
        arguments: Arguments,
        constants: dict[str, Any],
        specialize: frozenset[str],
        budget: Budget,
        compiler: Compiler = compile_problem,
    ) -> None:
        self._compiler = compiler
        self._predicate, self._arguments = predicate, arguments
        self._specialize, self._budget = specialize, budget
        self._outside = predicate, constants, [*arguments.values]
        self._fingerprint = fingerprint(self._outside)
        self._meter: Meter | None = None
        self.forms: list[Form] = []
        self.compilations = 0
        self.by_value: set[str] = set()

    def find(
        self, random: Mapping[str, Variables], observed: Mapping[str, Tensor], rows: int
    ) -> list[Found]:
        """The forms for some rows that have one shape."""
        problem = Problem(self._predicate, self._arguments, random, observed, rows)
        found = self._resolve(problem, self._specialize.intersection(observed))
        self.forms += [one.form for one in found]
        return found

    def _resolve(
        self, problem: Problem, by_value: frozenset[str], fixed: Hashable = ()
    ) -> list[Found]:
        """The forms for a problem's rows, with some observed arguments taken by value."""
        if not by_value:
            try:
                return [self._general(problem, fixed)]
            except NeedsValue as need:
                by_value, first = need.arguments, need.row
            if first is not None:
                self._resolve(_select(problem, np.array([first]), frozenset()), by_value, fixed)
        self.by_value |= by_value
        return list(self._specialised(problem, by_value, fixed))

    def _general(self, problem: Problem, fixed: Hashable) -> Found:
        shapes = [(name, x.shape[1:], x.dtype) for name, x in problem.observed.items()]
        key = (*problem.random.items(), *shapes, fixed, self._budget, self._compiler)
        entry = _CACHE.get((self._fingerprint, key))
        for compiled in entry.forms:
            if (bound := compiled.bind(problem.observed, problem.rows)) is not None:
                return Found(None, compiled.form, bound)
        if entry.by_value:
            raise NeedsValue(entry.by_value)
        # A failed attempt at evidence and the first by value share a budget.
        meter = self._meter = self._meter or Meter(self._budget)
        try:
            share = meter.portion(0.5) if problem.observed else meter
            compiled = self._compiler(problem, share, self.compilations < _THOROUGH)
        except (NeedsValue, TooComplexError) as error:
            if not problem.observed:
                raise
            need = error if isinstance(error, NeedsValue) else NeedsValue(problem.observed)
            if need.row is None:
                entry.by_value = need.arguments
                self._store(key, entry)
            raise need from None
        if compiled.trace:
            origin = Origin.of(problem, self._constants, self._compiler, compiled)
            entry.origins.append(origin)
        entry.forms.append(replace(compiled, trace=None))
        self._store(key, entry)
        self._meter = None
        self.compilations += 1
        return Found(None, compiled.form, compiled.bind(problem.observed, problem.rows))

    @cached_property
    def _constants(self) -> dict[str, Any]:
        return kept(self._outside[1])

    def _store(self, key: Hashable, entry: _Entry) -> None:
        self._fingerprint = fingerprint(
            self._outside
        )  # running the predicate may have logged a call
        _CACHE.put((self._fingerprint, key), entry)

    def _specialised(
        self, problem: Problem, names: frozenset[str], fixed: Hashable
    ) -> Iterator[Found]:
        tensors = [(name, x) for name, x in problem.observed.items() if name in names]
        table = raw_rows([x for _, x in tensors])
        kinds = tuple((name, x.shape[1:], x.dtype, x.requires_grad) for name, x in tensors)
        for rows in equal_rows(table):
            value = (fixed, kinds, table[rows[0]].tobytes())
            try:
                found = self._resolve(_select(problem, rows, names), frozenset(), value)
            except Exception as error:
                shown = (f"{name}={x[rows[0]].tolist()!s:.200}" for name, x in tensors)
                error.add_note(f"This is for the rows where {' and '.join(shown)}.")
                raise
            for inner, form, bound in found:
                yield Found(rows if inner is None else rows[inner], form, bound)


def _select(problem: Problem, rows: Array, constant: frozenset[str]) -> Problem:
    """The problem of some rows, in which the named observed arguments have one value."""
    index = torch.from_numpy(rows)
    values = {name: problem.observed[name][rows[0]].clone() for name in constant}
    return replace(
        problem,
        arguments=Arguments(problem.arguments.values | values, problem.arguments.positional),
        observed={name: x[index] for name, x in problem.observed.items() if name not in constant},
        rows=len(rows),
    )
