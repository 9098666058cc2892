"""What the cache keeps beside a form, so that it can be saved."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..batches.arguments import Arguments
from ..budget import Budget, Meter
from ..formula import Node
from ..tracing import Trace
from ..tracing.observations import Observations
from ..tracing.trees import map_leaves
from .compiled import Compiled, Compiler
from .fingerprint import fingerprint
from .problem import Form, Problem

__all__ = ["Forgotten", "Origin", "Record", "kept"]

_EDGES_A_NODE = 25  # that take as much memory
_UNCHANGING = (type(None), Number, str, range, np.generic, torch.dtype, torch.Size)
_PATIENCE = 4  # times the budget, for a compilation that has succeeded before


@dataclass(frozen=True)
class Record:
    """A trace without what led up to it.

    Attributes:
        fault: The condition under which the predicate raises, and its errors.
        circuits: As in a `Formula`.
    """

    root: Node
    fault: tuple[Node, str] | None
    observations: Observations
    circuits: dict[tuple[Node, tuple[int, ...]], Any]

    @staticmethod
    def of(traced: Trace, raises: bool) -> "Record":
        anywhere = traced.formula.or_(*(condition for condition, _ in traced.faults))
        errors = {f"{type(e).__name__}: {e}".splitlines()[0]: None for _, e in traced.faults}
        circuits = traced.formula.circuits.items()
        return Record(
            traced.root,
            (anywhere, ", or ".join([*errors][:3])) if raises else None,
            replace(traced.observations, values={}),
            {key: circuit for key, circuit in circuits if raises or key[0] is not anywhere},
        )


@dataclass(frozen=True)
class Origin:
    """A form, and the smallest problem that leads to it.

    Attributes:
        predicate: The digest of its fingerprint.
        record: Unless that would take more memory than the form.
    """

    form: Form
    predicate: bytes
    problem: Problem
    compiler: Compiler
    record: Record | None

    @staticmethod
    def of(
        problem: Problem, constants: Mapping[str, Any], compiler: Compiler, compiled: Compiled
    ) -> "Origin":
        traced = compiled.trace
        assert traced
        rows, batched = traced.observations.witnesses(), {*problem.random, *problem.observed}
        values = {
            name: None if name in batched else constants[name] if name in constants else kept(x)
            for name, x in problem.arguments.values.items()
        }
        observed = {name: x.detach()[rows] for name, x in problem.observed.items()}
        arguments = Arguments(values, problem.arguments.positional)
        small = _EDGES_A_NODE * len(traced.formula.nodes) <= compiled.form.size
        return Origin(
            compiled.form,
            fingerprint(problem.predicate).digest,
            Problem(bool, arguments, problem.random, observed, len(rows)),
            compiler,
            Record.of(traced, bool(compiled.fault)) if small else None,
        )

    def recorded(self, predicate: Callable[..., Any], budget: Budget) -> Record:
        """Its record, made again if need be."""
        if self.record:
            return self.record
        meter = Meter(replace(budget, seconds=_PATIENCE * budget.seconds))
        compiled = self.compiler(replace(self.problem, predicate=predicate), meter, False)
        assert compiled.trace
        return Record.of(compiled.trace, bool(compiled.fault))


@dataclass(frozen=True)
class Forgotten:
    """Stands for a constant that no file can hold, which the cache must not keep alive."""

    kind: str


def kept(constants: Any) -> Any:
    """Constants as they are now."""

    def keep(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.detach().to("cpu", copy=True)
        if isinstance(value, np.ndarray | set | frozenset):
            return value.copy()
        geometry_or_rule = hasattr(type(value), "geom_type") or hasattr(type(value), "holds")
        if isinstance(value, _UNCHANGING) or geometry_or_rule:
            return value
        return Forgotten(type(value).__name__)

    return map_leaves(keep, constants)
