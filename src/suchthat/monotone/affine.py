"""Values that are affine in a model's inputs and in the units that it has computed so far."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

ONE = torch.ones(1, dtype=torch.float64, device="cpu")
ZERO = torch.zeros_like(ONE)


class Affine(NamedTuple):
    """`bias + sum(source @ terms[source])`, for one row. Constants are vectors that broadcast."""

    terms: dict[int, Tensor]  # a vector stands for a diagonal matrix, which a wide layer needs
    bias: Tensor
    untouched: bool = False  # it is one source as it stands

    @staticmethod
    def of(source: int, width: int) -> "Affine":
        ones, zeros = _ones_and_zeros(width)
        return Affine({source: ones}, zeros, untouched=True)

    @property
    def width(self) -> int:
        return self.bias.shape[0]

    def matrices(self) -> dict[int, Tensor]:
        return {i: term.diag() if term.ndim == 1 else term for i, term in self.terms.items()}

    def scaled(self, factor: Tensor) -> "Affine":
        return Affine({i: term * factor for i, term in self.terms.items()}, self.bias * factor)

    def shifted(self, offset: Tensor) -> "Affine":
        return Affine(self.terms, self.bias + offset)

    def plus(self, other: "Affine") -> "Affine":
        terms = self.terms | other.terms
        for i in self.terms.keys() & other.terms.keys():
            terms[i] = self.matrices()[i] + other.matrices()[i]
        return Affine(terms, self.bias + other.bias)

    def times(self, matrix: Tensor) -> "Affine":
        if self.untouched:
            return Affine(dict.fromkeys(self.terms, matrix), _ones_and_zeros(matrix.shape[1])[1])
        terms = {
            i: term[:, None] * matrix if term.ndim == 1 else term @ matrix
            for i, term in self.terms.items()
        }
        return Affine(terms, self.bias @ matrix)

    def picked(self, entries: Tensor) -> "Affine":
        return Affine({i: m[:, entries] for i, m in self.matrices().items()}, self.bias[entries])


@lru_cache
@torch.inference_mode(False)
def _ones_and_zeros(width: int) -> tuple[Tensor, Tensor]:
    return ONE.new_ones(width), ONE.new_zeros(width)


def joined(parts: Sequence[Affine]) -> Affine:
    """The parts side by side."""
    bias = torch.cat([part.bias for part in parts])
    terms: dict[int, Tensor] = {}
    start = 0
    for part in parts:
        for i, matrix in part.matrices().items():
            whole = terms.setdefault(i, matrix.new_zeros(len(matrix), len(bias)))
            whole[:, start : start + part.width] = matrix
        start += part.width
    return Affine(terms, bias)
