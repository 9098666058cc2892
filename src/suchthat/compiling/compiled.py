"""Compiling a predicate for one set of shapes, with the engine that suits its formula."""

import gc
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..budget import Meter
from ..common.variables import Variables
from ..errors import TooComplexError
from ..formula import Formula, Node, Op
from ..tracing import NeedsValue, Replay, Trace, trace
from .circuits import circuit_form, has_solution
from .counts import recognise_count
from .problem import Form, Problem, Recorded
from .reals import real_form
from .verify import verify

__all__ = [
    "Compiled",
    "Compiler",
    "compile_fault",
    "compile_problem",
    "compiler",
    "discrete_form",
    "trace_problem",
]

# Takes a problem, its budget, and whether to check the result thoroughly.
Compiler = Callable[[Problem, Meter, bool], "Compiled"]


@dataclass(frozen=True)
class Compiled:
    """A form, with the way from observed arguments to its slots.

    Attributes:
        fault: The same for the condition under which the predicate raises, if that can happen for
            some observed values.
        trace: What the form was made of, if that can be saved. The cache does not keep it.
    """

    form: Form
    replay: Replay
    fault: "Compiled | None" = None
    trace: Trace | None = None

    def bind(self, observed: Mapping[str, Tensor], rows: int) -> Any:
        """The form bound to a batch, or `None` if this compilation does not cover the batch."""
        slots = self.replay(observed, rows)
        if slots is None:
            return None
        if self.fault and len(
            failing := np.flatnonzero(self.fault.bind(observed, rows).possible())
        ):
            raise NeedsValue(observed, int(failing[0]))  # that row's own trace has the error
        return self.form.bind(slots)


@contextmanager
def _plain_torch() -> Iterator[None]:
    """What is compiled must not depend on the modes of the call that happened to need it first."""
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        yield


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of lasting objects, which the collector would scan over and over."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def compiler(function: Compiler) -> Compiler:
    """Give a compiler the setting that it needs."""

    @_collector_paused()
    @_plain_torch()
    def run(problem: Problem, meter: Meter, thorough: bool) -> Compiled:
        observed = {name: x.detach() for name, x in problem.observed.items()}
        return function(replace(problem, observed=observed), meter, thorough)

    return run


def trace_problem(problem: Problem, meter: Meter) -> Trace:
    if isinstance(problem.predicate, Recorded):
        return problem.predicate.trace(problem, meter)
    return trace(
        problem.predicate,
        problem.arguments.arrange,
        problem.random,
        problem.observed,
        meter,
        partial(_satisfiable, problem),
    )


@compiler
def compile_problem(problem: Problem, meter: Meter, thorough: bool) -> Compiled:
    """Trace a predicate, compile its formula, and check the result against the predicate."""
    has_logic = False
    try:
        traced = trace_problem(problem, meter)
        fault = compile_fault(problem, traced)
        has_logic = traced.root.op in (Op.AND, Op.NOT, Op.IF, Op.RULE)
        form = _choose_form(problem, traced)
    except TooComplexError as error:
        error.has_logic = has_logic
        raise
    compiled = Compiled(form, traced.observations.replay(form.slots, problem.real), fault, traced)
    verify(problem, compiled.bind(problem.observed, problem.rows), thorough)
    return compiled


def _choose_form(problem: Problem, traced: Trace) -> Form:
    if problem.real:
        return real_form(problem, traced)
    return discrete_form(problem.random.values(), traced.formula, traced.root)


def discrete_form(random: Collection[Variables], formula: Formula, root: Node) -> Form:
    if all(variables.binary for variables in random):
        count = recognise_count(root, sum(variables.count for variables in random))
        if count:
            return count
    return circuit_form(random, formula, root)


def _satisfiable(problem: Problem, formula: Formula, node: Node) -> bool:
    """Whether a condition can hold. One on real values counts as possible."""
    return problem.real or has_solution(problem.random.values(), formula, node)


def compile_fault(problem: Problem, traced: Trace) -> Compiled | None:
    """Raise an error that the predicate can raise, unless observed values decide whether it can."""
    if not traced.faults:
        return None
    formula = traced.formula
    anywhere = formula.or_(*(condition for condition, _ in traced.faults))
    if problem.real:
        if arguments := traced.observations.arguments_in(anywhere, switches=True):
            raise NeedsValue(arguments)
    else:
        form = circuit_form(problem.random.values(), formula, anywhere)
        if not form.size:
            return None
        if form.slots:
            return Compiled(form, traced.observations.replay(form.slots, real=False))
    error = next(error for when, error in traced.faults if _satisfiable(problem, formula, when))
    raise error.with_traceback(None)
