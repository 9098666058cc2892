"""The exact number of solutions of a file's constraint."""

import math
import os
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from operator import mul
from pathlib import Path

import numpy as np

from ..budget import Budget, Meter
from ..circuit import Circuit
from ..common.progress import Progress
from ..errors import TooComplexError
from .circuits import PARSERS, circuit_of
from .dimacs import Cnf

__all__ = ["count"]


def count(
    path: str | os.PathLike[str], weighted: bool = False, budget: Budget | None = None
) -> int | Fraction:
    """How many solutions a file has, over the variables that it projects on, or else all.

    Args:
        weighted: Add up the product of each solution's weights instead.
    """
    path = Path(path)
    if path.suffix.lower() not in PARSERS:
        raise ValueError(f"Cannot count {path}: the known kinds of file are {', '.join(PARSERS)}.")
    source = PARSERS[path.suffix.lower()](path)
    if weighted and not isinstance(source, Cnf):
        raise ValueError(f"{path} has no weights, since only DIMACS files can give them.")
    with Progress(path.name):
        meter = Meter(budget or Budget())
        try:
            if isinstance(source, Cnf):
                return _count_clauses(source, weighted, meter)
            circuit = circuit_of(source, meter)
            return _total(circuit, [1] * 2 * circuit.random_variables)
        except TooComplexError as error:
            raise TooComplexError(
                f"{path} is too complex to count: {error}. A larger budget may do."
            ) from None


def _count_clauses(cnf: Cnf, weighted: bool, meter: Meter) -> int | Fraction:
    hidden = [] if cnf.shown is None else [i for i in range(cnf.variables) if i not in cnf.shown]
    given = cnf.given_weights() if weighted else {}
    circuit = cnf.compile(meter, hidden)
    weights, scale = [1] * 2 * cnf.variables, 1
    if not weighted:
        return _total(circuit, weights)
    used = {*np.union1d(circuit.left, circuit.right)[: len(weights)].tolist()}
    for variable in {literal // 2 for literal in given}.difference(hidden):
        pair = []
        for literal in (2 * variable, 2 * variable + 1):
            weight, line = given.get(literal) or given[literal ^ 1]
            if literal not in given and literal in used and not 0 <= weight <= 1:
                raise line.error("this weight is no probability, so give its opposite one too")
            pair.append(weight if literal in given else 1 - weight)
        denominator = math.lcm(*(weight.denominator for weight in pair))
        weights[2 * variable : 2 * variable + 2] = (int(weight * denominator) for weight in pair)
        scale *= denominator
    return Fraction(_total(circuit, weights), scale)


def _total(circuit: Circuit, weights: Sequence[int]) -> int:
    """A circuit's value, from a whole number for each leaf."""
    values = [*weights, 1]
    left, right = circuit.left.tolist(), circuit.right.tolist()
    value = values.__getitem__
    for start, stop in pairwise(circuit.edge_starts.tolist()):
        values.append(sum(map(mul, map(value, left[start:stop]), map(value, right[start:stop]))))
    return values[-1]
