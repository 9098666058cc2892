"""Compiling a predicate for the t-norms."""

from dataclasses import replace

import numpy as np

from ..budget import Meter
from ..formula import Op, descendants
from ..fuzzy import FuzzyForm, FuzzyPlan, TNorm, make_program
from ..plan import Array
from .cache import Found
from .compiled import Compiled, compile_fault, compiler, discrete_form, trace_problem
from .problem import Problem
from .verify import verify

__all__ = ["compile_fuzzy", "under"]


@compiler
def compile_fuzzy(problem: Problem, meter: Meter, thorough: bool) -> Compiled:
    if any(variables.real for variables in problem.random.values()):
        raise TypeError(
            "A t-norm needs discrete random arguments, but this call has real ones. "
            "Use solver='exact' or solver='sample'."
        )
    traced = trace_problem(problem, meter)
    fault = compile_fault(problem, traced)
    random = list(problem.random.values())
    form = FuzzyForm(make_program(traced.formula, traced.root, random, discrete_form))
    compiled = Compiled(form, traced.observations.replay(form.slots, False), fault, traced)
    if all(node.data.exact for node in descendants([traced.root]) if node.op is Op.RULE):
        plan = compiled.bind(problem.observed, problem.rows)
        verify(problem, _Guessing(**vars(plan)), thorough)
    return compiled


class _Guessing(FuzzyPlan):
    """Fuzzy logic finds no solutions to try. Values that are all zero often make one."""

    def sample(self, logits: Array, seeds: Array, draws: int) -> Array:
        count = sum(variables.count for variables in self.program.random)
        return np.zeros((self.rows, draws, count), np.int64)


def under(norm: TNorm, found: list[Found]) -> list[Found]:
    """The same, with plans that use a t-norm."""
    norm.refuse_parameters()
    return [one._replace(bound=replace(one.bound, norm=norm)) for one in found]
