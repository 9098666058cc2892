"""What the engine asks of a region of the unit box, and of a batch whose rows differ in theirs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..budget import Budget, Meter
from ..common.values import divided
from ..plan import Array
from ..regions.logic import Logic
from ..regions.polynomials import Monomial
from .contraction import Form
from .factors import Factors, weighted
from .pieces import Pieces


class Shape:
    """A region, ready for products of factors that have these numbers of cells."""

    def __init__(self, logic: Logic, cells: Sequence[int], budget: Budget) -> None:
        self.logic, self.cells, self.budget = logic, tuple(cells), budget

    def log_mass(self, factors: Factors) -> Tensor:
        """The logarithm of the product's integral, `[rows, components]`."""
        raise NotImplementedError

    def form(self, degrees: tuple[int, ...]) -> Form | None:
        """The integral as a form in each factor's coefficients, cell by cell, if it has one."""
        return None

    def expectations(self, factors: Factors, monomials: Sequence[Monomial]) -> Tensor:
        """Means under the normalised product, `[monomials, rows, components]`."""
        masses = torch.stack([self.log_mass(weighted(factors, m)) for m in monomials])
        return divided(masses, self.log_mass(factors))

    @cached_property
    def pieces(self) -> Pieces:
        return Pieces.of_logic(self.logic, len(self.cells), Meter(self.budget))

    def sample(self, factors: Factors, counts: Array, generator: np.random.Generator) -> Array:
        """Some points for each row in turn, `[points, dims]`. There is one component."""
        return self.pieces.sample(factors, counts, generator)


class Shapes:
    """The distinct shapes of a batch.

    Args:
        owners: Each row's shape.
        together: A shape that integrates for all rows at once, if there is one.
    """

    def __init__(self, shapes: Sequence[Shape], owners: Array, together: Shape | None) -> None:
        self.shapes, self.owners = shapes, owners
        self._together = shapes[0] if len(shapes) == 1 else together

    def apply(self, function: Callable[..., Tensor], tensors: Sequence[Tensor]) -> Tensor:
        """`function(shape, tensors)` for each shape's rows, which are second to last throughout."""
        if self._together is not None:
            return function(self._together, tensors)
        order = torch.from_numpy(self.owners.argsort(kind="stable")).to(tensors[0].device)
        counts = np.bincount(self.owners).tolist()
        blocks = zip(*(x.index_select(-2, order).split(counts, -2) for x in tensors), strict=True)
        results = [function(*pair) for pair in zip(self.shapes, blocks, strict=True)]
        return torch.cat(results, -2).index_select(-2, order.argsort())


def members(labels: Array) -> Iterator[tuple[int, Array]]:
    """Each label that occurs, with its positions."""
    order = labels.argsort(kind="stable")
    found, starts = np.unique(labels[order], return_index=True)
    return zip(found.tolist(), np.split(order, starts[1:]), strict=False)
