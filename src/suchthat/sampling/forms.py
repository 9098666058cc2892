"""Tracing a predicate so that draws can be tested without running it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..budget import Meter
from ..common.variables import Variables
from ..compiling.compiled import Compiled, compiler, trace_problem
from ..compiling.problem import Problem
from ..formula import Op, conjuncts
from ..formula.connectives import tidied
from ..plan import Array
from ..tracing import Trace
from ..tracing.observations import Observations
from .evaluation import Evaluator

__all__ = ["BlackBox", "DrawsForm", "compile_for_draws"]

_SHARE_OF_BUDGET = 0.1  # for discrete values, where code that is opaque splits into many cases
_CLOSE_ULPS = 64


class BlackBox:
    """The form of a predicate that can only be run."""

    slots: list[int] = []  # noqa: RUF012
    size = 0

    def describe(self) -> list[str]:
        return ["engine: sample, running the predicate on each draw"]

    def bind(self, observed: Any) -> Any:
        return observed


class DrawsForm:
    """A formula. Its methods take `[draws, rows, ...]` values, and `[rows, slots]` observed.

    Attributes:
        trusted: Whether it has agreed with the predicate on some draws, once that is known.
    """

    def __init__(self, traced: Trace, random: Mapping[str, Variables]) -> None:
        formula, self.random = traced.formula, dict(random)
        self.root = tidied(formula, traced.root)[traced.root]
        self.fault = formula.or_(*(condition for condition, _ in traced.faults))
        self.evaluator = Evaluator([self.root, self.fault])
        self.slots, self.size = self.evaluator.slots, len(self.evaluator.nodes)
        self.has_equality = any(node.op is Op.ZERO for node in conjuncts(self.root))
        epsilons = [torch.finfo(v.real).eps for v in random.values() if v.real]
        self._tolerance = _CLOSE_ULPS * max(epsilons, default=0.0)
        self.trusted: bool | None = None

    def describe(self) -> list[str]:
        return ["engine: sample", f"size: {self.size:,} nodes"]

    def bind(self, observed: Any) -> Array:
        return observed.detach().numpy() if isinstance(observed, Tensor) else observed

    def holds(self, values: Mapping[str, Tensor], observed: Array) -> tuple[Tensor, Tensor]:
        """Whether each draw holds, and whether only the predicate itself can say."""

        def answers(table: Any) -> list[Any]:
            close = self._tolerance and self.evaluator.close_calls(table, self._tolerance)
            return [table[self.root], np.logical_or(table[self.fault], close)]

        holds, doubtful = self._each(answers, np.empty((2, 0), bool), values, observed)
        return holds, doubtful

    def violation(self, values: Mapping[str, Tensor], observed: Array) -> Tensor:
        def answers(table: Any) -> list[Any]:
            return [self.evaluator.violation(self.root, table)]

        return self._each(answers, np.empty((1, 0)), values, observed)[0]

    def _each(
        self, answers: Any, like: Array, values: Mapping[str, Tensor], observed: Array
    ) -> Tensor:
        draws, rows = next(iter(values.values())).shape[:2]
        blocks = []
        for name, variables in self.random.items():
            x = values[name].argmax(-1) if variables.one_hot else values[name]
            x = x.to("cpu", torch.float64 if variables.real else x.dtype)
            blocks.append(x.reshape(draws * rows, variables.count).numpy())
        out = np.empty((len(like), draws * rows), like.dtype)
        for start in range(0, draws * rows, self.evaluator.width):
            stop = min(start + self.evaluator.width, draws * rows)
            columns = [x for block in blocks for x in np.ascontiguousarray(block[start:stop].T)]
            slots = observed.T[:, np.arange(start, stop) % rows] if self.slots else observed
            for row, answer in zip(
                out, answers(self.evaluator.values(columns, slots)), strict=True
            ):
                row[start:stop] = answer
        return torch.from_numpy(out).view(len(like), draws, rows)


@compiler
def compile_for_draws(problem: Problem, meter: Meter, thorough: bool) -> Compiled:
    real = any(variables.real for variables in problem.random.values())
    try:
        traced = trace_problem(problem, meter if real else meter.portion(_SHARE_OF_BUDGET))
        form = DrawsForm(traced, problem.random)
    except Exception:  # an error of the predicate's own comes again when it runs
        return Compiled(BlackBox(), Observations().replay([], False))
    return Compiled(form, traced.observations.replay(form.slots, real))
