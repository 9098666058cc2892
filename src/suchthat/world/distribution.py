"""A distribution over a table's rows, and its saved form."""

import os
from collections.abc import Collection, Hashable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuit import Circuit
from ..common.archives import Archive, Format
from ..transforms import eager, eager_queries
from .columns import Column, Columns, Rows, locate
from .conditional import Conditional
from .weighted import Weighted, queries

__all__ = ["World", "load"]

_FORMAT = Format("world", 1)
_INDICES = ("leaf_starts", "edge_starts", "left", "right")


@eager_queries
class World(Conditional):
    """A probabilistic circuit over features. `learn`, `load` and `read_psdd` make one.

    Rows are a tensor, an array or a DataFrame, in which NaN means missing. Results are tensors, in
    float32 for float32 rows and otherwise in float64.

    Attributes:
        columns: Each column's name and categories.

    Example:
        >>> from suchthat.world import learn
        >>> world = learn([[0, 0], [1, 1]] * 50, hidden=False)
        >>> world.given([[1, float("nan")]]).mean.round()  # [rows, columns]
        tensor([[1., 1.]], dtype=torch.float64)
    """

    def __init__(self, columns: Columns, form: Weighted) -> None:
        self.form = form
        nothing = np.full((1, len(columns)), np.nan)
        rows = Rows(nothing, (), torch.empty(0, dtype=torch.float64, device="cpu"))
        super().__init__(columns, rows, [form], np.zeros(1, np.int64), np.arange(len(columns)))

    def __repr__(self) -> str:
        return f"World({len(self.columns):,} columns, {self.form.circuit.edges:,} edges)"

    def log_prob(self, value: Any) -> Tensor:
        """log p of each row's values that are not NaN, a density in the continuous columns."""
        rows = self.columns.read(value, check=False)
        logs = queries.sweep(self.form, self.columns.leaves, rows.values)[0]
        if (logs == -np.inf).any():
            self.columns.check(rows.values)
        return rows.deliver(logs if self.columns.continuous.any() else logs.clip(max=0))

    @eager
    def given(self, x: Any = None, columns: Collection[Hashable] | None = None) -> Conditional:
        """The distribution of each row's missing values, given its others.

        Args:
            x: The rows. By default nothing is given.
            columns: The columns that the distribution is over, in this order. By default, all.
        """
        rows = self._rows if x is None else self.columns.read(x, check=False)
        kept = self._kept if columns is None else np.array(locate(columns, self.columns.names))
        if not 0 < len(kept) == len(set(kept)):
            raise ValueError(f"columns= needs one or more distinct columns, but got {columns!r}.")
        return self._given(rows._replace(values=rows.values.copy()), kept)

    def _given(self, rows: Rows, kept: Any = None) -> Conditional:
        which, kept = np.zeros(len(rows.values), np.int64), self._kept if kept is None else kept
        conditional = Conditional(self.columns, rows, [self.form], which, kept)
        conditional._refuse_impossible()
        return conditional

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the world to one file, which `load` opens in this and every later release."""
        arrays = dict(zip(_INDICES, self.form.circuit.arrays, strict=True))
        fields = {"columns": [asdict(column) for column in self.columns]}
        _FORMAT.save(path, fields, arrays | {"weights": self.form.weights})


def load(path: str | os.PathLike[str]) -> World:
    """The world that `World.save` wrote. It runs no code, and refuses a damaged or newer file."""
    with _FORMAT.load(path) as archive:
        columns = _columns(archive)
        a, b, c, d = (archive.array(name, np.uint32) for name in _INDICES)
        form = Weighted(Circuit(a, b, c, d, len(columns)), archive.array("weights", np.float64))
        if not np.array_equal(form.circuit.sizes, columns.sizes):
            raise ValueError("its circuit is not over its columns")
        form.check()
        return World(columns, form)


def _columns(archive: Archive) -> Columns:
    def frozen(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    saved = archive.fields["columns"]
    columns = Columns(Column(**{key: frozen(x) for key, x in own.items()}) for own in saved)
    for column in columns:
        numbers, deviations = column.numbers, np.array(column.deviations, np.float64)
        if column.continuous:
            valid = numbers.shape == deviations.shape and (deviations > 1e-300).all()
        else:
            distinct = len(set(column.categories)) == len(numbers)
            valid = not len(deviations) and distinct and (np.diff(numbers) > 0).all()
        finite = np.isfinite(numbers).all() and np.isfinite(deviations).all()
        if not (valid and finite and numbers.ndim == 1 and isinstance(column.name, str | int)):
            raise ValueError(f"column {column.name!r} has invalid values")
    if len(set(columns.names)) < len(columns):
        raise ValueError("two columns have one name")
    return columns
