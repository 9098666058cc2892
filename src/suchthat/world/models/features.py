"""From a world's columns to a model's features, each of which depends on one column."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import UnsupportedError, listed
from ...plan import Array
from ..columns import Columns
from .form import Function

_SCALERS = {"StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler", "SimpleImputer"}
_ENCODERS = {"OneHotEncoder", "OrdinalEncoder", "TargetEncoder"}


def select(columns: Columns, names: Sequence[Any] | None, count: int | None) -> Array:
    """The column behind each of a model's inputs: by name if both sides have names."""
    if names is not None and columns.named:
        places = {str(name): place for place, name in enumerate(columns.names)}
        places = {name.replace(" ", "_"): p for name, p in places.items()} | places  # as LightGBM
        if absent := [str(name) for name in names if str(name) not in places]:
            raise ValueError(
                f"The model takes column {listed(absent)}, but the world has only "
                f"{listed(columns.names)}. Learn the world on the model's columns."
            )
        return np.array([places[str(name)] for name in names])
    if count not in (None, len(columns)):
        raise ValueError(
            f"The model takes {count} columns, but the world has {len(columns)} "
            f"({listed(columns.names)}). Learn the world on the model's columns."
        )
    return np.arange(len(columns))


class Features:
    """A continuous column's features are affine in it.

    Args:
        sources: The column of each feature.
        of: Makes the features of complete rows. By default they are the columns' own numbers.
    """

    def __init__(self, columns: Columns, sources: Array, of: Function | None = None) -> None:
        self.columns, self.sources, self._of = columns, sources, of

    def __call__(self, x: Array) -> Array:
        """`[rows, features]` in float64. That of a missing value is arbitrary."""
        filled = np.where(np.isnan(x), self.columns.leaves[0][self.columns.starts], x)
        if self._of is None or not len(x):
            return filled.take(self.sources, 1)
        return np.ascontiguousarray(self._of(filled), np.float64)

    @cached_property
    def _probed(self) -> Array:
        columns = self.columns
        places = np.minimum(np.arange(columns.sizes.max())[:, None], columns.sizes - 1)
        rows = columns.leaves[0][columns.starts + places]
        return self(np.vstack([rows, rows[0] + self._steps]))

    @cached_property
    def _steps(self) -> Array:
        columns = self.columns
        return np.maximum.reduceat(abs(columns.leaves[0]) + columns.deviations, columns.starts) * (
            columns.continuous
        )

    @property
    def table(self) -> Array:
        """`[values, features]`: at each category or Gaussian's mean. The last of them repeats."""
        return self._probed[:-1]

    @cached_property
    def slopes(self) -> Array:
        """Of each feature in its continuous column, or zero."""
        steps = self._steps[self.sources]
        return (self._probed[-1] - self._probed[0]) / np.where(steps, steps, np.inf)


def probe(columns: Columns, of: Function, numbers: Sequence[float] = ()) -> Features:
    """The features that a function makes column by column.

    Args:
        numbers: Values that an encoder knows, at which a continuous column is tried too.
    """
    leaves, base = columns.leaves[0], columns.leaves[0][columns.starts]
    real, spread = np.flatnonzero(columns.continuous), columns.deviations[columns.starts]
    tried = [np.append(base[i] + spread[i] * np.array([-1e4, 1e4]), numbers) for i in real]
    values = np.concatenate([leaves, *tried])
    owners = np.concatenate([columns.owners, np.repeat(real, 2 + len(numbers))])
    rows = np.tile(base, (len(values), 1))
    rows[np.arange(len(rows)), owners] = values
    found = np.asarray(of(rows), np.float64)
    changed = (found != found[0]) & ~(np.isnan(found) & np.isnan(found[0]))
    features = Features(columns, owners[changed.argmax(0)], of)
    for feature in np.flatnonzero(columns.continuous[features.sources]):
        source = features.sources[feature]
        line = found[0, feature] + features.slopes[feature] * (rows[:, source] - base[source])
        if not np.allclose(found[:, feature], line, 1e-5, 1e-5 * abs(line[: len(leaves)]).max()):
            raise UnsupportedError(
                f"it does more than scale the continuous column {columns[source].name!r}. If it "
                f"encodes that column, learn the world with categorical=[{columns[source].name!r}]"
            )
    return features


def encoded_numbers(transformer: Any) -> list[float]:
    """The numbers among a transformer's categories. It must treat each column on its own."""
    known = [
        x for step in _steps(transformer) for own in getattr(step, "categories_", ()) for x in own
    ]
    return sorted({float(x) for x in known if not isinstance(x, str | None) and x == x})


def _steps(transformer: Any) -> Iterator[Any]:
    name = type(transformer).__name__
    if name in ("Pipeline", "ColumnTransformer"):
        for _, step, *_ in getattr(transformer, "steps", None) or transformer.transformers_:
            yield from _steps(step)
    elif name in _SCALERS | _ENCODERS and type(transformer).__module__.startswith("sklearn."):
        yield transformer
    elif transformer not in (None, "passthrough", "drop") and getattr(transformer, "func", True):
        raise UnsupportedError(f"its {name} is neither a scaler nor an encoder of categories")


def inputs_of(columns: Columns, chosen: Array, names: Any, labels: bool) -> Callable[[Array], Any]:
    """What makes the table that an estimator takes: a DataFrame if it has names or needs labels."""
    own = Columns(columns[i] for i in chosen)
    if names is None and not (labels and any(column.labelled for column in own)):
        return lambda x: x.take(chosen, 1)
    header = list(range(len(own)) if names is None else names)
    return lambda x: own.frame(x.take(chosen, 1)).set_axis(header, axis=1)
