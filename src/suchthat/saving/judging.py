"""Whether plain values satisfy a saved formula, which stands in for running its predicate."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ..batches.modes import slack_of
from ..common.variables import Variables
from ..compiling.circuits import CircuitForm, sizes_of
from ..compiling.counts import recognise_count
from ..formula import Formula, Node, Op, flatten
from ..plan import Array
from ..sampling.evaluation import Evaluator, Table, literals_of

__all__ = ["Judge", "judge_of"]


class _ByPlan:
    def __init__(self, form: Any) -> None:
        self._form, self.slots = form, form.slots

    def __call__(self, values: Array, observed: Array, dtype: Any, region: bool) -> Array:
        return self._form.bind(observed).contains(values)


class _ByFormula:
    """A real comparison that rounding may decide goes the way that makes the formula hold."""

    def __init__(self, root: Node) -> None:
        self._root, self._evaluator = root, Evaluator([root])
        self.slots = self._evaluator.slots

    def __call__(self, values: Array, observed: Array, dtype: Any, region: bool) -> Array:
        evaluator, holds = self._evaluator, np.empty(len(values), bool)
        for start in range(0, len(values), evaluator.width):
            rows = slice(start, start + evaluator.width)
            leaves = [*values[rows].T], observed[rows].T
            table = evaluator.values(*leaves)
            if dtype:
                with np.errstate(all="ignore"):
                    table = evaluator.values(*leaves, self._lenient(table, dtype, region))
            holds[rows] = table[self._root]
        return holds

    @cached_property
    def _wanted(self) -> dict[Node, bool]:
        """The inequalities that only ever help by being true, or only by being false."""
        literals = {x for x in literals_of(self._root) if x[0].op is Op.NONPOSITIVE}
        return {atom: holds for atom, holds in literals if (atom, not holds) not in literals}

    def _lenient(self, table: Table, dtype: torch.dtype, region: bool) -> Table:
        given, equality, inequality = {}, *slack_of(torch.finfo(dtype).eps, region)
        for atom, size in self._evaluator.magnitudes(table).items():
            gap, size = abs(table[atom.args[0]]), np.where(np.isfinite(size), size, 0)
            if atom.op is Op.ZERO:
                given[atom] = gap <= equality * size
            elif atom in self._wanted and not _is_plain(atom.args[0], dtype):
                given[atom] = np.where(gap <= inequality * size, self._wanted[atom], table[atom])
        return given


def _is_plain(difference: Node, dtype: torch.dtype) -> bool:
    """Whether it compares two floats as they are, which takes no rounding."""
    terms, constant = flatten(difference)
    if len(terms) + bool(constant) > 2 or any(x.args or abs(c) != 1 for x, c in terms.items()):
        return False
    large = not -torch.finfo(dtype).max <= constant <= torch.finfo(dtype).max
    return large or torch.tensor(float(constant), dtype=dtype, device="cpu").item() == constant


Judge = _ByPlan | _ByFormula


def judge_of(formula: Formula, node: Node, random: Collection[Variables]) -> Judge:
    """It takes `[rows, variables]`, `[rows, slots]`, the coarsest type of any real values, and
    whether those lie in a region."""
    if not any(variables.real for variables in random):
        sizes = sizes_of(random)
        if (node, sizes) in formula.circuits:
            circuit, evidence = formula.circuits[node, sizes]
            return _ByPlan(CircuitForm(circuit, evidence, random))
        if {*sizes} == {2} and (count := recognise_count(node, len(sizes))):
            return _ByPlan(count)
    return _ByFormula(node)
