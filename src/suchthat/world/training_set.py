"""From a user's table to what learning needs: each column's kind, and rows on a common scale."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..plan import Array
from .columns import Column, Columns, Name, Table, aligned, locate

Chosen = Collection[Hashable]

_MOST_NUMBERS, _FEW_NUMBERS = 32, 10  # that are taken for categories


@dataclass(frozen=True)
class TrainingSet:
    """Rows in float32, with a category as its position and a real value standardised.

    Attributes:
        columns: In the user's units, with a Gaussian on each quantile.
        codes: `[rows, columns]`. Each value's category or nearest Gaussian, or -1 if missing.
        shift, scale: `[columns]`. From a standardised value to the user's.
        floors: `[columns]`. The least deviation that a standardised Gaussian may have.
    """

    columns: Columns
    train: Array
    valid: Array | None
    codes: Array
    shift: Array
    scale: Array
    floors: Array

    @staticmethod
    def of(
        train: Table, valid: Table | None, categorical: Chosen, continuous: Chosen, gaussians: int
    ) -> "TrainingSet":
        """A continuous column has at most this many Gaussians."""
        tables = [train] if valid is None else [train, valid]
        for table in tables:
            if len(table.shape) != 1 or not table.shape[0] or not len(table.values):
                shape = (*table.shape, len(table.values))
                raise ValueError(f"Learning needs [rows, columns], but got shape {shape}.")
        columns = _columns(tables, categorical, continuous, gaussians)
        values = [columns.encode(table) for table in tables]
        for rows in values:
            columns.check(rows)
        shift, scale, floors = np.zeros(len(columns)), np.ones(len(columns)), np.zeros(len(columns))
        for i in np.flatnonzero(columns.continuous):
            shift[i], scale[i], floors[i] = _scaling(values[0][:, i])
        scaled = [_scaled(columns, rows, shift, scale) for rows in values]
        codes = np.where(np.isnan(scaled[0]) | columns.continuous, -1, scaled[0]).astype(np.int32)
        for i in np.flatnonzero(columns.continuous):
            own, means = values[0][:, i], columns[i].numbers
            codes[:, i] = np.where(np.isnan(own), -1, np.searchsorted(_midpoints(means), own))
        held = None if valid is None else scaled[1]
        return TrainingSet(columns, scaled[0], held, codes, shift, scale, floors)

    def leaves(self) -> tuple[Array, Array]:
        """The standardised centre and deviation of each leaf."""
        columns, owners = self.columns, self.columns.owners
        positions = np.arange(len(owners)) - columns.starts[owners]
        centres = (columns.leaves[0] - self.shift[owners]) / self.scale[owners]
        real, deviations = columns.continuous[owners], columns.deviations / self.scale[owners]
        return np.where(real, centres, positions), np.maximum(deviations, self.floors[owners])

    def columns_with(self, centres: Array, deviations: Array) -> Columns:
        """The inverse of `leaves`."""
        columns = list(self.columns)
        for i in np.flatnonzero(self.columns.continuous):
            own, scale = self.columns.owners == i, self.scale[i]
            means, spreads = centres[own] * scale + self.shift[i], deviations[own] * scale
            columns[i] = replace(
                columns[i], means=tuple(means.tolist()), deviations=tuple(spreads.tolist())
            )
        return Columns(columns)


def _columns(
    tables: list[Table], categorical: Chosen, continuous: Chosen, gaussians: int
) -> Columns:
    train = tables[0]
    names: list[Name] = train.names or list(range(len(train.values)))
    discrete, real = set(locate(categorical, names)), set(locate(continuous, names))
    if both := discrete & real:
        raise ValueError(f"Column {names[min(both)]!r} cannot be both categorical and continuous.")
    columns = []
    for i, parts in enumerate(zip(*(aligned(table, names) for table in tables), strict=True)):
        forced = False if i in real else True if i in discrete else None
        columns.append(_column(names[i], parts, train.declared.get(i), forced, gaussians))
    return Columns(columns)


def _column(
    name: Name,
    parts: tuple[Array, ...],
    declared: list[Any] | None,
    categorical: bool | None,
    gaussians: int,
) -> Column:
    """The column of the training values in `parts[0]`. The other parts may add categories."""
    text = parts[0].dtype == object
    own = parts[0][parts[0] != None] if text else parts[0][np.isfinite(parts[0])]  # noqa: E711
    if not len(own):
        raise ValueError(f"Column {name!r} has no value in any training row. Drop it.")
    if text or any(isinstance(category, str) for category in declared or ()):
        labels = {x for part in (*parts, declared or ()) for x in part if x is not None and x == x}
        if categorical is False or not all(isinstance(label, str) for label in labels):
            raise TypeError(
                f"Column {name!r} has text such as {min(x for x in labels if isinstance(x, str))!r}"
                " among numbers. Convert it to one or the other, with NaN for a missing value."
            )
        return Column(name, tuple(sorted(map(str, labels))), labelled=True)
    distinct, counts = np.unique(own, return_counts=True)
    if categorical is None:
        few = len(distinct) <= _FEW_NUMBERS and (distinct == distinct.round()).all()
        repeated = len(distinct) <= _MOST_NUMBERS and counts.min() > 1
        categorical = bool(declared is not None or few or repeated)
    if not categorical:
        return _quantiles(name, own.astype(np.float64), gaussians)
    column = Column(name, tuple(distinct.tolist()))
    others = [column.encode(part) for part in parts[1:] if part.dtype != object]
    numbers = np.unique(np.concatenate([distinct, *others, declared or []]))
    found = numbers[np.isfinite(numbers)].tolist()
    found = [0, 1] if {*found} <= {0, 1} else [int(x) if x.is_integer() else x for x in found]
    return Column(name, tuple(found), labelled=declared is not None)


def _quantiles(name: Name, values: Array, most: int) -> Column:
    count = min(math.ceil(1.3 * len(values) ** (1 / 3)), most)
    means = np.unique(np.quantile(values, (np.arange(count) + 0.5) / count, method="nearest"))
    nearest = np.searchsorted(_midpoints(means), values)
    squares = np.bincount(nearest, (values - means[nearest]) ** 2, len(means))
    deviations = 2 * np.sqrt(squares / np.bincount(nearest, minlength=len(means)).clip(1))
    return Column(name, means=tuple(means.tolist()), deviations=tuple(deviations.tolist()))


def _midpoints(values: Array) -> Array:
    return values[:-1] / 2 + values[1:] / 2


def _scaling(values: Array) -> tuple[float, float, float]:
    """A centre and a spread that outliers do not move, and the floor that rounding sets."""
    distinct = np.unique(values[~np.isnan(values)])
    low, middle, high = np.quantile(distinct, [0.16, 0.5, 0.84])
    if len(distinct) == 1:
        return middle, abs(middle) or 1.0, 1e-3
    scale = (high - low) / 2
    return middle, scale, max(np.median(np.diff(distinct)) / scale / math.sqrt(12), 1e-3)


def _scaled(columns: Columns, values: Array, shift: Array, scale: Array) -> Array:
    if columns.binary:
        return values.astype(np.float32)
    out = np.empty(values.shape, np.float32)
    for i, (column, own) in enumerate(zip(columns, values.T, strict=True)):
        if column.continuous:
            out[:, i] = ((own - shift[i]) / scale[i]).clip(-1e12, 1e12)
        else:
            out[:, i] = np.where(np.isnan(own), np.nan, column.codes(own))
    return out
