"""Finding the equations that follow from earlier ones."""

from typing import NamedTuple

import numpy as np

__all__ = ["Dependence", "find_dependence"]

_SINGLE = float(np.finfo(np.float32).eps)
_DOUBLE = float(np.finfo(np.float64).eps)


class Dependence(NamedTuple):
    """Which of e equations are the d redundant ones.

    Attributes:
        order: `[e]`, the independent equations and then the redundant ones.
        relations: `[d, e]`, a combination whose left sides cancel for each redundant equation.
        epsilon: The relative rounding error of the coefficients.
    """

    order: np.ndarray
    relations: np.ndarray
    epsilon: float


def find_dependence(matrix: np.ndarray) -> Dependence:
    """Gram-Schmidt over the rows of an `[e, n]` matrix, in order.

    A row counts as redundant if it is so up to the rounding of its coefficients. In floats
    `a + b` is not exactly the sum of rows a and b, and keeping it would condition on noise.
    """
    rounded = (matrix != matrix.round()).any() and (np.frexp(matrix)[0] * 2**24 % 1 == 0).all()
    epsilon = _SINGLE if rounded else _DOUBLE
    tolerance = 4 * epsilon + 256 * _DOUBLE
    # The units of a coordinate and the scale of an equation must not decide the rank.
    rows = matrix / _lengths(matrix / _lengths(matrix, 1), 0)
    lengths = _lengths(rows, 1)
    rows = rows / lengths

    count, rank = len(rows), 0
    basis, recipes = np.empty_like(rows), np.empty((count, count))  # basis = recipes @ rows
    redundant, relations = np.zeros(count, bool), np.eye(count)
    for number, (row, relation) in enumerate(zip(rows, relations, strict=True)):
        for _ in range(2):  # the second pass removes the first one's rounding error
            overlap = basis[:rank] @ row
            row -= overlap @ basis[:rank]
            relation -= overlap @ recipes[:rank]
        length, noise = np.linalg.norm(row), tolerance * np.linalg.norm(relation)
        if length > noise:
            basis[rank], recipes[rank] = row / length, relation / length
            rank += 1
        else:
            redundant[number] = True
            relation[abs(relation) < 256 * _DOUBLE * abs(relation).max()] = 0
    return Dependence(redundant.argsort(kind="stable"), relations[redundant] / lengths.T, epsilon)


def _lengths(matrix: np.ndarray, axis: int) -> np.ndarray:
    lengths = np.linalg.norm(matrix, axis=axis, keepdims=True)
    return np.where(lengths > 0, lengths, 1)
