"""A world's columns, and the rows of numbers that stand for a user's table."""

import math
import numbers
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..common.extras import require
from ..errors import listed, name_rows
from ..plan import Array
from ..transforms import final

__all__ = ["Column", "Columns", "Rows", "Table"]

_NO_GRADIENT = "A world has no gradient for its rows. Detach them."

Name = str | int


@dataclass(frozen=True)
class Column:
    """One feature: categorical, or a mixture of Gaussians whose weights the circuit holds.

    Attributes:
        name: A DataFrame's name for it, or else its position.
        categories: In ascending order. A continuous column has none.
        labelled: Whether it came as text or with pandas' `category` type.
    """

    name: Name
    categories: tuple[Any, ...] = ()
    labelled: bool = False
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()

    @property
    def continuous(self) -> bool:
        return not self.categories

    @cached_property
    def textual(self) -> bool:
        return any(isinstance(category, str) for category in self.categories)

    @cached_property
    def numbers(self) -> Array:
        """What stands for each value in a tensor: a number for itself, and text its position."""
        values = range(len(self.categories)) if self.textual else self.categories or self.means
        return np.array(values, np.float64)

    @cached_property
    def plain(self) -> bool:
        """Whether it has categories whose numbers are the same in float32."""
        return not self.continuous and bool((single(self.numbers) == self.numbers).all())

    def codes(self, values: Array) -> Array:
        """The position of each number among the categories. One that is not there gets any."""
        return np.searchsorted(self.numbers, values).clip(max=len(self.numbers) - 1)

    def encode(self, values: Array) -> Array:
        """The numbers of a column of a `Table`."""
        if values.dtype == object:
            if self.continuous:
                row = next(i for i, value in enumerate(values) if isinstance(value, str))
                problem = f"is continuous, but has {values[row]!r} in row {row}"
                raise ValueError(f"Column {self.name!r} {problem}. Use NaN for a missing value.")
            known = dict(zip(self.categories, self.numbers.tolist(), strict=True)) | {None: np.nan}
            encoded = np.array([known.get(value, np.inf) for value in values], np.float64)
            self.refuse(values, encoded == np.inf)
            return encoded
        if not self.continuous and not self.plain:  # one side may have been through float32
            rounded = single(self.numbers)
            near = np.searchsorted(rounded, single(values)).clip(max=len(rounded) - 1)
            alike = (rounded[near] == single(values)) & ~np.isin(values, self.numbers)
            values = np.where(alike, self.numbers[near], values)
        return values

    def check(self, values: Array) -> None:
        """Raise for a number that this column cannot hold."""
        unseen = ~np.isnan(values) & ~np.isin(values, self.numbers)
        self.refuse(values, np.isinf(values) if self.continuous else unseen)

    def refuse(self, values: Array, bad: Array) -> None:
        if not len(rows := np.flatnonzero(bad).tolist()):
            return
        found = f"Column {self.name!r} has {values[rows[:1]].tolist()[0]!r} in row {rows[0]}"
        found += f" (it is at fault in {name_rows(rows)})" * (len(rows) > 1)
        if self.continuous:
            raise ValueError(f"{found}. Values must be finite, or NaN if missing.")
        shown = ", ".join(map(repr, self.categories[:12])) + ", ..." * (len(self.categories) > 12)
        remedy = "" if self.textual else f", or learn with continuous=[{self.name!r}]"
        raise ValueError(
            f"{found}, a category that the world has not seen. It knows {shown}. Make the entry "
            f"NaN to treat it as missing{remedy}."
        )


def single(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


class Table(NamedTuple):
    """A user's rows, as they came.

    Attributes:
        names: A DataFrame's names for its columns.
        values: `[columns, rows]`. A column is floats, or if it holds text, objects and `None`.
        declared: For each column of pandas' `category` type, by position, its categories.
        shape: The axes that count the rows.
    """

    names: list[Name] | None
    values: Array | list[Array]
    declared: dict[int, list[Any]]
    shape: tuple[int, ...]

    @staticmethod
    def of(x: Any) -> "Table":
        if hasattr(x, "iloc"):
            return _from_pandas(x)
        if isinstance(x, Tensor):
            x = x.detach().cpu()
            x = x.float() if x.is_floating_point() and x.itemsize < 4 else x
        array = x.numpy() if isinstance(x, Tensor) else np.asarray(x)
        if array.dtype.kind == "U":
            array = np.array(x, object)  # or numbers beside text would turn into text
        if np.ma.is_masked(x):
            array = np.where(x.mask, np.nan, array)
        if array.ndim == 0 or array.dtype.kind not in "biufO":
            raise TypeError(
                "Expected rows of numbers or text, as a dense tensor, an array or a DataFrame, but "
                f"got {type(x).__name__} with shape {array.shape} and type {array.dtype}."
            )
        shape = array.shape[:-1]
        columns = array.reshape(math.prod(shape), array.shape[-1]).T
        if array.dtype == object:
            return Table(None, [_cleaned(i, c) for i, c in enumerate(columns)], {}, shape)
        floats = columns if array.dtype == np.float32 else columns.astype(np.float64, copy=False)
        return Table(None, floats, {}, shape)


def _from_pandas(x: Any) -> Table:
    frame = x.to_frame().T if x.ndim == 1 else x
    names = [int(n) if isinstance(n, numbers.Integral) else str(n) for n in frame.columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"There are several columns named {twice!r}. Rename all but one.")
    kinds, shape = list(frame.dtypes), x.shape[:-1]
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in kinds):
        return Table(names, frame.to_numpy(np.float64).T, {}, shape)
    values, declared = [], {}
    for position, (name, (_, series)) in enumerate(zip(names, frame.items(), strict=True)):
        if series.dtype.kind in "biuf":
            values.append(series.to_numpy(np.float64, na_value=np.nan))
            continue
        values.append(_cleaned(name, series.astype(object).to_numpy(na_value=None)))
        if series.dtype.name == "category":
            declared[position] = series.cat.categories.tolist()
    return Table(names, values, declared, shape)


def _cleaned(name: Name, values: Array) -> Array:
    kinds = set(map(type, values)) - {type(None)}
    if odd := [kind for kind in kinds if not issubclass(kind, str | numbers.Real | np.bool_)]:
        raise TypeError(
            f"Column {name!r} holds {odd[0].__name__} values. Convert them to numbers or text."
        )
    if any(issubclass(kind, str) for kind in kinds):
        return np.where(values != values, np.array(None), values)
    return values.astype(np.float64)


class Rows(NamedTuple):
    """`values` is `[rows, columns]` numbers, and `like` has the type and device for results."""

    values: Array
    shape: tuple[int, ...]
    like: Tensor

    def deliver(self, result: Array, shape: Sequence[int] | None = None) -> Tensor:
        """A result with a row for each of these, in their shape."""
        shape = (*(self.shape if shape is None else shape), *result.shape[1:])
        tensor = torch.from_numpy(result).reshape(shape).to(self.like)
        return final(tensor, self.like, message=_NO_GRADIENT) if self.like.requires_grad else tensor


class Columns(tuple[Column, ...]):
    """The columns of a world. One is found by its name, or its position if no name is a number."""

    @cached_property
    def names(self) -> list[Name]:
        return [column.name for column in self]

    @cached_property
    def named(self) -> bool:
        return self.names != list(range(len(self)))

    @cached_property
    def sizes(self) -> Array:
        return np.array([len(column.numbers) for column in self], np.int64)

    @cached_property
    def starts(self) -> Array:
        """Each column's first leaf."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def owners(self) -> Array:
        """Each leaf's column."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def continuous(self) -> Array:
        return np.array([column.continuous for column in self])

    @cached_property
    def binary(self) -> bool:
        return all(not c.continuous and c.numbers.tolist() == [0, 1] for c in self)

    @cached_property
    def plain(self) -> bool:
        return all(column.plain for column in self)

    @cached_property
    def deviations(self) -> Array:
        """Of each leaf. A category's is zero."""
        return np.concatenate([c.deviations or np.zeros(len(c.categories)) for c in self])

    @cached_property
    def leaves(self) -> Array:
        """The leaves as the kernels take them."""
        return leaf_table(np.concatenate([column.numbers for column in self]), self.deviations)

    def read(self, x: Any, check: bool = True) -> Rows:
        """A user's rows. Without `check`, an unseen number is left to have probability zero."""
        narrow = getattr(x, "dtype", None) in (torch.float32, np.float32)
        device = x.device if isinstance(x, Tensor) else "cpu"
        like = torch.empty(0, dtype=torch.float32 if narrow else torch.float64, device=device)
        if isinstance(x, Tensor) and x.requires_grad:
            like = final(like, x, message=_NO_GRADIENT)
        table = Table.of(x)
        values = self.encode(table)
        if check:
            self.check(values)
        return Rows(values, table.shape, like)

    def encode(self, table: Table) -> Array:
        values = aligned(table, self.names)
        for column, own in zip(self, values, strict=True) if table.names else ():
            if column.textual and own.dtype != object:  # a DataFrame's numbers are never codes
                column.refuse(own, ~np.isnan(own))
        if isinstance(values, np.ndarray) and self.plain:
            return np.require(values.T, requirements=["C", "W"])
        values = [x if x.dtype == object else x.astype(np.float64) for x in values]
        return np.stack([c.encode(x) for c, x in zip(self, values, strict=True)], 1)

    def check(self, values: Array) -> None:
        if not (self.binary and ((values == 0) | (values == 1) | np.isnan(values)).all()):
            for column, own in zip(self, values.T, strict=True):
                column.check(own)

    def frame(self, values: Array) -> Any:
        """A DataFrame of `[rows, columns]` numbers, with categories in the place of their codes."""
        pandas, series = require("pandas", "world"), {}
        for column, own in zip(self, values.T, strict=True):
            if column.labelled:
                codes = np.where(np.isnan(own), -1, column.codes(own))
                own = pandas.Categorical.from_codes(codes, list(column.categories))
            series[column.name] = own
        return pandas.DataFrame(series)


def leaf_table(centres: Array, deviations: Array) -> Array:
    real = deviations > 0
    precisions = 1 / np.where(real, deviations, 1)
    return np.stack([centres, real * precisions, real * np.log(precisions / math.sqrt(math.tau))])


def aligned(table: Table, names: list[Name]) -> Array | list[Array]:
    """A table's columns in this order: by name where both sides have names."""
    given, positions = table.names, list(range(len(names)))
    if given is None or given == names or positions in (names, given):
        if len(table.values) != len(names):
            raise ValueError(
                f"Expected {len(names)} columns ({listed(names)}), but got {len(table.values)}. "
                "Use NaN for a missing value."
            )
        return table.values
    places = {name: place for place, name in enumerate(given)}
    if absent := [name for name in names if name not in places]:
        raise ValueError(f"The rows lack column {listed(absent)}. Add it, as NaN if it is missing.")
    if extra := sorted(places.keys() - set(names), key=str):
        raise ValueError(f"The world has no column {listed(extra)}. Drop it from the rows.")
    return [table.values[places[name]] for name in names]


def locate(wanted: Hashable | Collection[Hashable], names: list[Name]) -> list[int]:
    """The positions of some columns, each given by name, or by position if names are text."""
    places: dict[Any, int] = {name: place for place, name in enumerate(names)}
    if all(isinstance(name, str) for name in names) or names == list(range(len(names))):
        places |= {place: place % len(names) for place in range(-len(names), len(names))}
    keys: Any = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    keys = [keys] if isinstance(keys, str | int) else list(keys)
    if unknown := [key for key in keys if key not in places or isinstance(key, bool)]:
        raise ValueError(f"There is no column {listed(unknown)}. The columns are {listed(names)}.")
    return [places[key] for key in keys]
