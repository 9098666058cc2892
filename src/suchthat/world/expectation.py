"""What a model predicts on average over the values that are missing."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from ..plan import Array
from ..transforms import Lifting, eager_with
from .columns import Rows
from .conditional import Conditional, generator
from .distribution import World
from .learning import check_counts
from .models import reading
from .models.form import Function, Model

__all__ = ["Prediction", "expected_prediction"]

Method = Literal["exact", "sample"]
Output = Literal["margin", "probability"]

_AT_ONCE = 2**21  # entries of sampled rows


class Prediction(NamedTuple):
    """A model's output over the missing values.

    Attributes:
        variance: How much the output itself varies with them.
        standard_error: How far `mean` may be from the expectation. It is zero if that is exact.
    """

    mean: Tensor
    variance: Tensor
    standard_error: Tensor


def _sampled_if_asked(call: Lifting) -> Any:
    return replace(call, random=call.kwargs.get("method") == "sample").lift()


@eager_with(_sampled_if_asked)
def expected_prediction(
    model: Any,
    world: World,
    x: Any,
    *,
    output: Output = "margin",
    variance: bool = False,
    method: Method = "exact",
    draws: int = 1000,
) -> Any:
    """E[model(X) | the values of x that are not NaN], where X follows the world.

    Args:
        model: Exact for a linear model, trees or a regression circuit. Any model can be sampled.
        x: The rows, as a tensor, an array or a DataFrame.
        output: `"margin"` is what the model has before any sigmoid, softmax or link. For
            scikit-learn's forests and trees that is already `predict_proba`.
        variance: Whether to return a `Prediction`, with the exact variance.
        method: `"sample"` returns a `Prediction`, from `draws` conditional samples for each row.

    Returns:
        `[rows, outputs]`, or a `Prediction` of those. An estimator's lone output is `[rows]`.

    Example:
        >>> from sklearn.linear_model import LinearRegression
        >>> from suchthat.world import learn
        >>> rows = [[0, 0], [0, 0], [1, 0], [1, 1]]
        >>> model = LinearRegression().fit(rows, [0, 0, 1, 11])
        >>> world = learn(rows, hidden=False)
        >>> expected_prediction(model, world, [[1, float("nan")]]).float()  # 1 + 10 * 0.5
        tensor([6.])
    """
    check_counts(draws=draws)
    read = read_model(model, world, output, method)
    rows = world.columns.read(x, check=False)
    given = world._given(rows._replace(values=rows.values.astype(np.float64)))
    if method == "sample":
        if draws < 2:
            raise ValueError("A standard error needs draws of 2 or more.")
        mean, spread = sampled_moments(read.function, world, given, draws)
        parts = [mean, spread, np.sqrt(spread / draws)]
    else:
        form = read.exact()
        parts = [mean := form.mean(given)]
        if variance:
            parts += form.variance(given), np.zeros_like(mean)
    tensors = [rows.deliver(p[:, 0] if read.flat and p.shape[1] == 1 else p) for p in parts]
    return tensors[0] if len(tensors) == 1 else Prediction(*tensors)


def read_model(model: Any, world: World, output: str, method: str) -> Model:
    if not isinstance(world, World):
        raise TypeError(f"The second argument must be a world, not a {type(world).__name__}.")
    if method not in ("exact", "sample"):
        raise ValueError(f"method must be 'exact' or 'sample', but got {method!r}.")
    if output not in ("margin", "probability"):
        raise ValueError(f"output must be 'margin' or 'probability', but got {output!r}.")
    return reading.read(model, world, output == "probability")


def sampled_moments(
    function: Function, world: World, given: Conditional, draws: int
) -> tuple[Array, Array]:
    """The mean and the unbiased variance of a function's outputs, `[rows, outputs]` each."""
    x, random = given._rows.values, generator()
    gaps = np.isnan(x).any(1)
    whole = function(np.vstack([x[~gaps], world._draw(1, np.random.default_rng(0))[0]]))[:-1]
    mean, squares = np.zeros((2, len(x), whole.shape[1]))
    mean[~gaps] = whole
    room, open_ = max(_AT_ONCE // x.shape[1], 1), np.flatnonzero(gaps)
    for start in range(0, len(open_), step := max(room // draws, 1)):
        own = open_[start : start + step]
        some = world._given(Rows(x[own], own.shape, given._rows.like))
        for done in range(0, draws, room):
            count = min(room, draws - done)
            outputs = function(some._draw(count, random).reshape(-1, x.shape[1]))
            outputs = outputs.reshape(len(own), count, -1)
            shift, share = outputs.mean(1) - mean[own], count / (done + count)
            squares[own] += outputs.var(1) * count + shift**2 * done * share
            mean[own] += shift * share
    return mean, squares / max(draws - 1, 1)
