"""Choosing the engine for a formula over real variables."""

from ..errors import UnsupportedError
from ..tracing import NeedsValue, Trace
from .gaussians import GaussianForm, UnfitConjunct
from .polytopes import RegionForm
from .problem import Form, Problem

__all__ = ["real_form"]


def real_form(problem: Problem, traced: Trace) -> Form:
    if traced.formula.degree > 1:
        return RegionForm(traced.formula, traced.root, problem.random.values())
    dtypes = [v.real for v in problem.random.values() if v.real for _ in range(v.count)]
    try:
        return GaussianForm(traced.root, dtypes)
    except UnfitConjunct as error:
        if error.node and (names := traced.observations.arguments_in(error.node, switches=True)):
            raise NeedsValue(names) from None
        raise UnsupportedError(*error.args) from None
