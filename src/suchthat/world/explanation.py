"""Probabilistic sufficient explanations (Wang, Khosravi and Van den Broeck, 2021)."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..errors import TooComplexError
from ..plan import Array
from . import plotting
from .columns import Name, Rows
from .conditional import Conditional
from .distribution import World
from .expectation import Method, Output, read_model, sampled_moments
from .learning import bar, check_counts
from .models.forest import Forest
from .models.form import Exact, Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["Explanation", "sufficient_explanation"]

_SEARCH_DRAWS, _STOP_DRAWS = 64, 1000
_TIE = 1e-9  # of the instance's own margin


@dataclass(frozen=True)
class Explanation:
    """Some of an instance's features, and how often they alone keep the model's decision.

    Attributes:
        features: Their positions, in the order in which the search took them.
        values: Their values, by column name.
        decision: The model's class for the instance, or for a threshold whether it is above.
        probability: Of the same decision when the world draws the other features: an estimate.
        standard_error: That of the estimate.
        bound: A proved lower bound on the probability. It is zero for a sampled model.
        expected_margin: By how much the decision is expected to lead its nearest rival.
        instance: The row, as numbers.
    """

    features: list[int]
    values: dict[Name, Any]
    decision: Any
    probability: float
    standard_error: float
    bound: float
    expected_margin: float
    instance: Tensor = field(repr=False, compare=False)

    def __str__(self) -> str:
        values = ", ".join(f"{name} = {value!r}" for name, value in self.values.items())
        return (
            f"Given {values or 'nothing'}, the decision is {self.decision!r} with probability "
            f"{self.probability:.3f} ± {self.standard_error:.3f}, and at least "
            f"{math.floor(self.bound * 1000) / 1000:.3f}."
        )

    def plot(self, shape: tuple[int, int] | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the instance as an image, by default square, and mark the features on it."""
        title = f"{self.decision}: {len(self.features)} pixels, {self.probability:.1%}"
        return plotting.draw(self.instance.numpy(), self.features, title, shape, ax)


def sufficient_explanation(
    model: Any,
    world: World,
    x: Any,
    *,
    size: int = 30,
    probability: float | None = 0.95,
    threshold: float | None = None,
    output: Output = "margin",
    method: Method = "exact",
    beam: int = 5,
    draws: int = 10_000,
    progress: bool = True,
) -> Explanation:
    """A few of an instance's features that keep the model's decision with high probability.

    A beam search adds one feature at a time for the largest expected margin, and among equals for
    the likeliest values. It may miss a smaller set.

    Args:
        model, output, method: As for `expected_prediction`, which scores the candidates.
        x: One complete row.
        size: The most features to take.
        probability: Stop at the first set that reaches this. If none does, or for `None`, the
            result is the set with the best expected margin.
        threshold: Above which a lone output decides for the second class. A regressor needs one.
        beam: How many sets of each size to extend.
        draws: The samples behind the reported probability, which the search does not see.
        progress: Whether to show a bar on standard error, from the third second on.
    """
    check_counts(size=size, beam=beam, draws=draws)
    if probability is not None and not 0 < probability <= 1:
        raise ValueError(f"probability must be in (0, 1], or None, but got {probability!r}.")
    read = read_model(model, world, output, method)
    search = _Search(read, world, _instance(world, x), threshold, method == "exact")
    sets: list[tuple[int, ...]] = [()]
    best, record = sets[0], search.margins(sets)[0]
    with bar(range(size + 1), "Explaining", progress) as steps:
        for step in steps:
            if probability is not None and search.suffices(sets[0], probability):
                best = sets[0]
                break
            if step == min(size, len(search.x)):
                break
            sets, margin = search.extend(sets, beam)
            if margin > record + search.tie:
                best, record = sets[0], margin
    kept = search.kept(best, draws)
    columns = [world.columns[i] for i in best]
    values = {
        c.name: value.item() if c.continuous else c.categories[c.codes(value)]
        for c, value in zip(columns, search.x[[*best]], strict=True)
    }
    error, margin = math.sqrt(kept * (1 - kept) / draws), float(search.margins([best])[0])
    instance = torch.from_numpy(search.x)
    return Explanation(
        [*best], values, search.decision, kept, error, search.bound(best), margin, instance
    )


def _instance(world: World, x: Any) -> Array:
    rows = world.columns.read(x)
    if len(rows.values) != 1:
        raise ValueError(f"An explanation is of one row, but x has {len(rows.values)}.")
    if (missing := np.isnan(rows.values[0])).any():
        name = world.columns[missing.argmax()].name
        raise ValueError(f"Column {name!r} is missing, so the model has no decision to explain.")
    world._given(rows)
    return rows.values[0].astype(np.float64)


class _Search:
    """Scores sets of an instance's features. A lead is the decision's output less a rival's."""

    def __init__(
        self, model: Model, world: World, x: Array, threshold: float | None, exact: bool
    ) -> None:
        self.world, self.x, self.function = world, x, model.function
        outputs = model.function(x[None])[0]
        if len(outputs) > 1 and threshold is not None:
            raise ValueError(
                f"threshold= is for a lone output, but the model has {len(outputs)}, of which the "
                "largest decides."
            )
        self.threshold = model.threshold if threshold is None else threshold
        if len(outputs) == 1 and self.threshold is None:
            raise ValueError(
                "Give threshold=, the output above which this model's decision changes."
            )
        self.choice = choice = int(self._choose(outputs[None])[0])
        names = model.classes if model.classes is not None else range(max(len(outputs), 2))
        self.decision = np.asarray(names).tolist()[choice]
        if len(outputs) == 1:
            self.matrix = np.array([[2.0 * choice - 1]])
            self.offset = -self.matrix[0] * self.threshold
        else:
            units = np.eye(len(outputs))
            self.matrix = np.delete(units[:, [choice]] - units, choice, 1)
            self.offset = np.zeros(len(outputs) - 1)
        self.form: Exact | None = model.exact().mapped(self.matrix, self.offset) if exact else None
        self.tie = _TIE * (abs(outputs @ self.matrix + self.offset).max() or 1)
        codes = [column.codes(value) for column, value in zip(world.columns, x, strict=True)]
        self.leaves = world.columns.starts + codes

    def _choose(self, outputs: Array) -> Array:
        return outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > self.threshold

    def _masks(self, sets: list[tuple[int, ...]]) -> Array:
        masks = np.zeros((len(sets), len(self.x)), bool)
        for mask, features in zip(masks, sets, strict=True):
            mask[[*features]] = True
        return masks

    def _given(self, masks: Array) -> Conditional:
        rows = Rows(np.where(masks, self.x, np.nan), (len(masks),), self.world._rows.like)
        return self.world._given(rows)

    def _leads(self, given: Conditional) -> Array:
        if self.form:
            return self.form.mean(given)
        mean = sampled_moments(self.function, self.world, given, _SEARCH_DRAWS)[0]
        return mean @ self.matrix + self.offset

    def margins(self, sets: list[tuple[int, ...]]) -> Array:
        return self._leads(self._given(self._masks(sets))).min(1)

    def extend(self, sets: list[tuple[int, ...]], beam: int) -> tuple[list[tuple[int, ...]], float]:
        """The best sets with one more feature, and the margin of the first."""
        masks = self._masks(sets)
        margins, logs = np.full((2, *masks.shape), -np.inf)
        waiting = ~masks
        if isinstance(self.form, Forest):  # one pass back scores every category at once
            given, waiting = self._given(masks), waiting & self.world.columns.continuous
            margins = self.form.means_by_leaf(given)[:, self.leaves].min(2)
            logs = given._log_evidence[:, None] + np.log(given._flows[:, self.leaves].clip(1e-300))
        if waiting.any():
            parents, added = waiting.nonzero()
            given = self._given(masks[parents] | (added[:, None] == np.arange(len(self.x))))
            margins[waiting], logs[waiting] = self._leads(given).min(1), given._log_evidence
        parents, added = (~masks).nonzero()
        margins = margins[~masks]
        order = np.lexsort((-logs[~masks], np.round((margins.max() - margins) / self.tie)))
        best: dict[frozenset[int], tuple[int, ...]] = {}
        for i in order:
            features = (*sets[parents[i]], int(added[i]))
            best.setdefault(frozenset(features), features)
            if len(best) == beam:
                break
        return [*best.values()], float(margins[order[0]])

    def kept(self, features: tuple[int, ...], draws: int) -> float:
        """The share of samples that get the instance's decision."""
        same: Callable[[Array], Array] = lambda x: (  # noqa: E731
            self._choose(self.function(x))[:, None] == self.choice
        )
        given = self._given(self._masks([features]))
        return float(sampled_moments(same, self.world, given, draws)[0][0, 0])

    def suffices(self, features: tuple[int, ...], probability: float) -> bool:
        """Whether samples put the probability there with two standard errors to spare."""
        spare = 2 * math.sqrt(probability * (1 - probability) / _STOP_DRAWS)
        if self.kept(features, _STOP_DRAWS // 10) < probability - 3 * spare - 0.02:
            return False
        return self.kept(features, _STOP_DRAWS) >= min(probability + spare, 1)

    def bound(self, features: tuple[int, ...]) -> float:
        """By Markov's and Cantelli's inequalities for each lead, and a union over the rivals."""
        if not self.form:
            return 0.0
        given = self._given(self._masks([features]))
        mean, (low, high) = self.form.mean(given)[0].clip(0), self.form.extremes(given)
        chances = np.where(low[0] > 0, 1, mean / high[0].clip(1e-300))
        with suppress(TooComplexError):
            variance = self.form.variance(given)[0] if chances.min() < 1 else 1
            chances = np.maximum(chances, mean**2 / (mean**2 + variance).clip(1e-300))
        return float(np.clip(1 - (1 - chances.clip(max=1)).sum(), 0, 1))
