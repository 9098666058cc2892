"""Deciding which points lie in a region, with an allowance for rounding."""

import numpy as np

from ..native.routines import kernel
from ..plan import Array
from .logic import All, Below, Inside, Logic, atoms, literal

FALSE, UNSURE, TRUE = 0, 1, 2
_SAFE_ULPS = 256  # from an edge inwards, past which no rounding in the predicate matters
_OWN_ROUNDING = 2.0**-49
_BLOCK = 256


class Membership:
    """A region's logic as arrays. Its atoms are numbered first, and then its conjunctions."""

    def __init__(self, logic: Logic) -> None:
        found = list(atoms(logic))
        sums = [atom for atom in found if isinstance(atom, Below)]
        self._outlines = [atom for atom in found if isinstance(atom, Inside)]
        listed: list[Logic] = [False, *sums, *self._outlines]
        numbers = {atom: i for i, atom in enumerate(listed)}
        gates: list[list[int]] = []

        def code(node: Logic) -> int:
            part, holds = (False, False) if node is True else literal(node)
            if part not in numbers:
                assert isinstance(part, All)
                gates.append([*map(code, part.parts)])
                numbers[part] = len(numbers)
            return 2 * numbers[part] + (not holds)

        self._root = code(logic)
        self._gates = _packed(gates)
        terms = [term for atom in sums for term in atom.terms]
        self._terms = np.cumsum([0, *(len(atom.terms) for atom in sums)])
        self._factors = _packed([monomial for monomial, _ in terms])
        scales = [2 ** max(abs(c) for _, c in atom.terms).bit_length() for atom in sums]
        self._coefficients = np.array(
            [c / scale for atom, scale in zip(sums, scales, strict=True) for _, c in atom.terms]
        )

    def __call__(self, values: Array, epsilon: float) -> Array:
        """TRUE, FALSE, or UNSURE where the way that the predicate rounds may decide.

        Args:
            values: `[variables, points]`, with the parameters last, as they count from the end.
            epsilon: That of the floats in which the predicate works.
        """
        given = np.full((len(self._outlines), values.shape[1]), UNSURE, np.int8)
        for row, atom in zip(given, self._outlines, strict=True):
            if all(len(t) == 1 == len(t[0][0]) and t[0][1] == atom.scale for t in (atom.x, atom.y)):
                row[:] = TRUE * atom.outline.contains(
                    *(values[t[0][0][0]] for t in (atom.x, atom.y))
                )
        sums, gates = (self._terms, self._coefficients, *self._factors), (*self._gates, self._root)
        epsilon = max(epsilon, _OWN_ROUNDING)
        states = _evaluate(np.ascontiguousarray(values), *sums, _SAFE_ULPS * epsilon, given, *gates)
        if len(near := np.flatnonzero(states == UNSURE)):  # only the points' own rounding excuses
            closer = _evaluate(values.take(near, 1), *sums, epsilon, given.take(near, 1), *gates)
            states[near] = np.minimum(closer, UNSURE)
        return states


def _packed(lists: list[list[int]] | list[tuple[int, ...]]) -> tuple[Array, Array]:
    return np.cumsum([0, *map(len, lists)]), np.array([x for xs in lists for x in xs], np.int64)


@kernel
def _evaluate(
    values: Array,
    terms: Array,
    coefficients: Array,
    factors: Array,
    variables: Array,
    epsilon: float,
    given: Array,
    gates: Array,
    parts: Array,
    root: int,
) -> Array:
    first_gate, count = len(terms) + len(given), values.shape[1]
    states = np.zeros((first_gate + len(gates) - 1, _BLOCK), np.int8)
    total, size, term = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    result = np.empty(count, np.int8)
    for start in range(0, count, _BLOCK):
        width = min(_BLOCK, count - start)
        for atom in range(len(terms) - 1):
            for i in range(width):
                total[i] = size[i] = 0.0
            for t in range(terms[atom], terms[atom + 1]):
                for i in range(width):
                    term[i] = coefficients[t]
                for f in range(factors[t], factors[t + 1]):
                    column = values[variables[f], start:]
                    for i in range(width):
                        term[i] *= column[i]
                for i in range(width):
                    total[i] += term[i]
                    size[i] += abs(term[i])
            for i in range(width):
                margin = epsilon * min(size[i], 1e300)  # a parameter may be infinite
                states[1 + atom, i] = 1 + np.int8(total[i] < -margin) - np.int8(total[i] > margin)
        for atom in range(len(given)):
            for i in range(width):
                states[len(terms) + atom, i] = given[atom, start + i]
        for gate in range(len(gates) - 1):
            out = states[first_gate + gate]
            out[:] = TRUE
            for p in range(gates[gate], gates[gate + 1]):
                row, negated = states[parts[p] // 2], parts[p] % 2
                for i in range(width):
                    out[i] = min(out[i], TRUE - row[i] if negated else row[i])
        for i in range(width):
            result[start + i] = TRUE - states[root // 2, i] if root % 2 else states[root // 2, i]
    return result
