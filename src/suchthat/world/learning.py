"""Learning a world from rows."""

import copy
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.progress import QUIET_SECONDS
from ..plan import Array
from . import trees
from .columns import Table
from .conditional import generator
from .distribution import World
from .em import EM
from .training_set import Chosen, TrainingSet
from .weighted import Builder

if TYPE_CHECKING:
    from .models.regression import RegressionCircuit

__all__ = ["learn"]

_BATCH = 1024
_MOST_STATES, _GAUSSIANS = 512, 32
_FIRST_STEP, _LAST_STEP = 0.5, 0.02
_PATIENCE = 2
_GAIN = 1e-4  # in nats for each column, below which an epoch has not helped


def learn(
    train: Any,
    valid: Any = None,
    *,
    hidden: bool = True,
    states: int | None = None,
    categorical: Chosen = (),
    continuous: Chosen = (),
    epochs: int = 200,
    pseudocount: float = 0.01,
    like: "RegressionCircuit | None" = None,
    seed: int | None = None,
    progress: bool = True,
) -> World:
    """Fit a hidden Chow-Liu tree by EM: a tree of hidden states, each of which emits one column.

    Args:
        train: `[rows, columns]`, as a tensor, an array or a DataFrame. NaN means missing.
        valid: Rows that say when to stop. By default a tenth of `train` does, and then rejoins it.
        hidden: Whether there are hidden states. Without them it is a plain Chow-Liu tree.
        states: How many there are for each column. By default 32, or fewer for under 256 rows.
        categorical, continuous: Columns, by name or position, whose kind is not to be inferred.
        epochs: The most passes over the rows.
        pseudocount: What is added to every count, so that no row has probability zero.
        like: A regression circuit whose vtree to follow, so that its expectations are exact.
        seed: By default, learning follows `torch.manual_seed`.
        progress: Whether to show a bar on standard error, from the third second on.

    Example:
        >>> rows = [[0, 0]] * 3 + [[1, 0], [1, 1]]
        >>> world = learn(rows, hidden=False, pseudocount=1e-9)
        >>> world.log_prob([[1, 1], [1, float("nan")]]).exp().float()
        tensor([0.2000, 0.4000])
    """
    check_options(pseudocount, epochs=epochs, states=1 if states is None else states)
    if (states or 0) > _MOST_STATES:
        raise ValueError(f"states must be at most {_MOST_STATES}, but got {states}.")
    if not hidden and (states is not None or like is not None):
        raise ValueError("states= and like= are for hidden states, so they need hidden=True.")
    held = None if valid is None else Table.of(valid)
    data = TrainingSet.of(Table.of(train), held, categorical, continuous, _GAUSSIANS)
    columns, rows, random = data.columns, np.arange(len(data.train)), generator(seed)
    # Counting is all that a plain tree over complete categories needs.
    counted = not hidden and not columns.continuous.any() and (data.codes >= 0).all()
    check = data.train if data.valid is None else data.valid
    if rejoins := data.valid is None and not counted and len(rows) >= 20:
        spare, rows = np.split(random.permutation(rows), [min(len(rows) // 10, 10_000)])
        check = data.train[spare]
    builder, codes = Builder(columns.sizes), data.codes[rows]
    indicators = trees.Indicators.of(columns, codes, random)
    tree = trees.chow_liu(indicators) if like is None else trees.vtree(like.over(columns))
    if hidden:
        states = states or min(max(len(rows) // 32 * 4, 4), 32)
        cluster = trees.clusters(indicators, states, random)
        trees.hidden_tree(builder, tree, codes[indicators.rows], cluster, states, random)
    else:
        trees.observed_tree(builder, tree, columns, codes, pseudocount)
    if counted:
        return World(columns, builder.whole())
    em = EM(builder.whole(), data, len(rows), pseudocount)
    em = _fit(em, data.train[rows], check, bar(range(epochs), "Learning a world", progress), random)
    if rejoins:
        em.rows = len(data.train)
        em.step(data.train, np.ones(len(data.train), np.float32), 1.0)
    return em.world()


def check_options(pseudocount: float, **counts: int) -> None:
    if not 1e-12 <= pseudocount < math.inf:
        raise ValueError(f"pseudocount must be at least 1e-12, but got {pseudocount!r}.")
    check_counts(**counts)


def check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, but got {count!r}.")


def bar(steps: Iterable[int], name: str, shown: bool) -> Any:
    from tqdm import tqdm

    return tqdm(steps, name, leave=False, delay=QUIET_SECONDS, disable=not shown)


def _fit(em: EM, x: Array, check: Array, epochs: Any, random: np.random.Generator) -> EM:
    """The best state on `check`. The step halves whenever that stops improving."""
    batches = math.ceil(len(x) / _BATCH)
    size = _FIRST_STEP if batches > 1 else 1.0
    best, record, stalled = em, -math.inf, 0
    ones = np.ones(_BATCH, np.float32)
    with epochs:
        for _ in epochs:
            for batch in np.array_split(x[random.permutation(len(x))], batches):
                em.step(batch, ones[: len(batch)], size)
            score = em.score(check).mean()
            epochs.set_postfix_str(f"held-out log-likelihood {score:.3f}", refresh=False)
            stalled = 0 if score > record + _GAIN * x.shape[1] else stalled + 1
            if score > record:
                best, record = copy.copy(em), score
            if stalled >= _PATIENCE:
                size, stalled = size / 2, 0
                if size < _LAST_STEP:
                    break
    return best
