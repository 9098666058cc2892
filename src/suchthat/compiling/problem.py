"""Compiling a predicate for one set of shapes, and checking the result against the predicate."""

import gc
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..batches.arguments import Arguments
from ..batches.running import run_each
from ..budget import Meter
from ..circuit import Circuit
from ..circuit.plan import CircuitPlan
from ..diagrams import Evidence, compile_formula
from ..errors import UnsupportedError
from ..formula import Formula, Node
from ..plan import Array
from ..tracing import NeedsValue, Replay, Trace, trace
from ..variables import Variables

__all__ = ["Compiled", "Problem", "compile_problem"]

_TRIALS = 16  # of each kind: solutions, near misses and random values
_TRIAL_SECONDS = 0.2  # after which a slow predicate has had enough


@dataclass(frozen=True)
class Problem:
    """A predicate and its arguments. Those that are neither random nor observed are constants."""

    predicate: Callable[..., Any]
    arguments: Arguments
    random: Mapping[str, Variables]
    observed: Mapping[str, Tensor]
    rows: int

    @property
    def sizes(self) -> list[int]:
        return [
            variables.size for variables in self.random.values() for _ in range(variables.count)
        ]


@dataclass(frozen=True)
class Compiled:
    """A circuit, with the way from observed arguments to its evidence.

    Attributes:
        fault: The same for the condition under which the predicate raises, if that can happen for
            some observed values.
    """

    circuit: Circuit
    evidence: Evidence
    replay: Replay
    fault: "Compiled | None" = None

    def observe(self, observed: Mapping[str, Tensor], rows: int) -> Array | None:
        """A batch's evidence, or `None` if this compilation does not cover the batch."""
        if not observed:
            return np.empty((rows, 0), np.int64)
        slots = self.replay(observed)
        if slots is None:
            return None
        if self.fault and (evidence := self.fault.observe(observed, rows)) is not None:
            if len(failing := np.flatnonzero(CircuitPlan(self.fault.circuit, evidence).possible())):
                raise NeedsValue(observed, int(failing[0]))  # its own trace has the error
        return self.evidence.digits(slots)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects that live on, which the collector would scan again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def compile_problem(problem: Problem, meter: Meter) -> tuple[Compiled, Array]:
    """The compiled form, and the evidence of the problem's own batch."""
    sizes = problem.sizes

    def satisfiable(formula: Formula, node: Node) -> bool:
        return compile_formula(formula, node, sizes)[0].edges > 0

    def compiled(traced: Trace, root: Node, fault: Compiled | None = None) -> Compiled:
        circuit, evidence = compile_formula(traced.formula, root, sizes)
        return Compiled(
            circuit, evidence, traced.observations.replay(evidence.slots.tolist()), fault
        )

    arrange = problem.arguments.arrange
    traced = trace(problem.predicate, arrange, problem.random, problem.observed, meter, satisfiable)
    formula, fault = traced.formula, None
    if traced.faults:
        fault = compiled(traced, formula.or_(*(condition for condition, _ in traced.faults)))
        if not fault.circuit.edges:
            fault = None
        elif not len(fault.evidence.slots):
            raise next(
                error for condition, error in traced.faults if satisfiable(formula, condition)
            )
    result = compiled(traced, traced.root, fault)
    evidence = result.observe(problem.observed, problem.rows)
    assert evidence is not None
    _verify(problem, result.circuit, evidence)
    return result, evidence


def _verify(problem: Problem, circuit: Circuit, evidence: Array) -> None:
    """Run the predicate itself on solutions, near misses and random values, and compare."""
    generator = np.random.default_rng(0)
    sizes = circuit.sizes[: circuit.random_variables]
    rows = generator.integers(problem.rows, size=_TRIALS).repeat(3)
    values = generator.integers(sizes, size=(len(rows), len(sizes)))
    if len(solvable := 3 * np.flatnonzero(CircuitPlan(circuit, evidence[rows[::3]]).possible())):
        plan, logits = (
            CircuitPlan(circuit, evidence[rows[solvable]]),
            np.empty((len(solvable), 0), np.float32),
        )
        solutions = plan.sample(logits, solvable, 1)[:, 0]
        changed = np.arange(len(sizes)) == generator.integers(
            max(len(sizes), 1), size=(len(solvable), 1)
        )
        values[solvable] = solutions
        values[solvable + 1] = np.where(
            changed,
            (solutions + 1 + values[solvable + 1] % np.maximum(sizes - 1, 1)) % sizes,
            solutions,
        )
    claims = CircuitPlan(circuit, evidence[rows]).contains(values)

    tensors = {name: batch[torch.from_numpy(rows)] for name, batch in problem.observed.items()}
    counts = [variables.count for variables in problem.random.values()]
    for (name, variables), indices in zip(
        problem.random.items(), torch.from_numpy(values).split(counts, 1), strict=True
    ):
        tensors[name] = variables.values(indices)
    answers, started = (
        run_each(problem.predicate, problem.arguments, tensors, on_host=True),
        time.monotonic(),
    )
    for trial, (claim, answer) in enumerate(zip(claims, answers, strict=True)):
        if claim != answer:
            shown = ", ".join(
                f"{name}={tensor[trial].tolist()!s:.200}" for name, tensor in tensors.items()
            )
            raise UnsupportedError(
                f"The predicate gives {answer} for {shown}, but its compiled form gives {claim}. "
                "A predicate must not draw random numbers or keep state between calls. If this one "
                "does neither, the fault is suchthat's: please report it."
            )
        if trial >= 5 and time.monotonic() > started + _TRIAL_SECONDS:
            break
