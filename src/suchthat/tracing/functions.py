"""Tracing functions for their values, where a predicate is traced for its truth."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..budget import Meter
from ..common.variables import Variables
from ..formula import Formula, Node
from .calls import call
from .containers import settle
from .indexing import stacked
from .merging import attempt
from .operations import operate
from .run import Dead, Run
from .tensors import lift
from .trace import random_tensor
from .values import Traced


def trace_values(
    functions: Sequence[Callable[..., Any]], arguments: Sequence[Variables], meter: Meter
) -> tuple[Formula, list[tuple[torch.Size, list[Node]]]]:
    """The shape and the entries of what each function returns for the same random arguments."""
    run = Run(meter, lambda formula, node: True, operate)
    run.real, run.formula.degree = True, arguments[0].degree

    def value(function: Callable[..., Any]) -> Traced:
        stand_ins = [random_tensor(run, variables, 0) for variables in arguments]
        result = attempt(run, lambda: call(run, function, stand_ins, {}))
        return attempt(run, lambda: _as_tensor(run, settle(run, result)))

    try:
        results = [value(function) for function in functions]
    except Dead:
        results = []
    if run.faults:
        raise run.faults[0][1].with_traceback(None)
    return run.formula, [(result.shape, result.nodes()) for result in results]


def _as_tensor(run: Run, value: Any) -> Traced:
    if value is None:
        raise TypeError("A function to integrate returned None. Does every branch end in a return?")
    if isinstance(value, list | tuple):
        return stacked(run, [_as_tensor(run, item) for item in value])
    tensor = lift(run, value)
    return Traced.of(run, tensor.nodes(), tensor.shape, torch.float64)
