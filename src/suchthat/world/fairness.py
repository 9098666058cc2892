"""Learning a latent fair decision from biased labels (Choi, Dang and Van den Broeck, 2021)."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ..common.extras import require
from ..plan import Array
from . import trees
from .columns import Column, Columns, Name, Table, locate
from .em import EM
from .learning import bar, check_options
from .parity import equalise
from .training_set import Chosen, TrainingSet
from .weighted import Builder, Weighted, queries

if not TYPE_CHECKING:
    require("sklearn", "world")

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

__all__ = ["FairClassifier", "Gaps"]

_MOST_GROUPS = 32
_GAUSSIANS = 4  # more recover the fair label less well, and more slowly
_FIRST_DOUBT = 0.01  # that the label is not the fair one, without which EM could never move


class Gaps(NamedTuple):
    """Between the most and the least favoured group, in the mean of each.

    Attributes:
        probabilities: `predict_proba`.
        decisions: `predict`, in expectation over any lottery.
        thresholded: Whether the probability is above one half.
    """

    probabilities: float
    decisions: float
    thresholded: float


class FairClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the fair decision F of which a label D is a biased copy.

    The model is P(S) P(F) P(D | F, S) P(X | F, S), so F is independent of the sensitive column S.
    Each P(X | F, S) is a Chow-Liu tree. Rows are as for `learn`, and only S may not be missing.

    Args:
        sensitive: The name or position of the column S, which has a category for each group.
        parity: Whether `predict` accepts every group at one rate. Otherwise it thresholds at 0.5.
        categorical, continuous, pseudocount, progress: As for `learn`.
        max_iter, tol: EM stops after this many steps, or when one adds less to the log-likelihood.
        random_state: For the lottery among rows on a threshold, where parity needs one.

    Attributes:
        world_: The model, over the columns, then `"label"` and `"fair label"`.
        groups_: The categories of S.
        bias_: `[groups, 2]`. P(D is the second class | S, F).
        thresholds_: Each group's threshold, and the chance of a row that is exactly on it.
        gaps_: `gaps` on the training rows.
    """

    def __init__(
        self,
        sensitive: Name,
        *,
        parity: bool = True,
        categorical: Chosen = (),
        continuous: Chosen = (),
        pseudocount: float = 1.0,
        max_iter: int = 500,
        tol: float = 1e-5,
        random_state: Any = None,
        progress: bool = True,
    ) -> None:
        self.sensitive, self.parity, self.pseudocount = sensitive, parity, pseudocount
        self.categorical, self.continuous = categorical, continuous
        self.max_iter, self.tol = max_iter, tol
        self.random_state, self.progress = random_state, progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from rows and their two classes of label."""
        check_options(self.pseudocount, max_iter=self.max_iter)
        table = Table.of(X)
        names: list[Name] = table.names or list(range(len(table.values)))
        (self._place,) = locate([self.sensitive], names)
        categorical = [names[i] for i in (*locate(self.categorical, names), self._place)]
        data = TrainingSet.of(table, None, categorical, self.continuous, _GAUSSIANS)
        groups = _groups(data.columns[self._place], data.codes[:, self._place])
        self.groups_ = np.array(data.columns[self._place].categories)
        if len(sizes := np.bincount(groups, minlength=len(self.groups_))) > _MOST_GROUPS:
            raise ValueError(
                f"Column {names[self._place]!r} has {len(sizes):,} distinct values. Bin them into "
                f"at most {_MOST_GROUPS} groups."
            )
        if sizes.min() == 0 or len(sizes) < 2:
            raise ValueError(
                f"Column {names[self._place]!r} needs two or more groups, each with rows, but has "
                f"{dict(zip(self.groups_.tolist(), sizes.tolist(), strict=True))}."
            )
        labels = self._labels(y, len(groups))
        self.n_features_in_ = len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        em = self._maximise(_with_labels(data, labels), self._form(data, groups, labels), sizes)
        self.world_ = em.world()
        self._columns = Columns(self.world_.columns[:-2])
        asked = np.full((len(sizes), 2, len(names) + 2), np.nan)
        asked[..., self._place] = self._columns[self._place].numbers[:, None]
        asked[..., -1] = 0, 1
        self.bias_ = self.world_.given(asked).mean[..., -2].numpy()
        self.thresholds_ = equalise(self._scores(X)[0], groups)
        self.gaps_ = self.gaps(X)
        return self

    def _labels(self, y: Any, rows: int) -> Array:
        y = column_or_1d(y, warn=True)
        if len(y) != rows:
            raise ValueError(f"X has {rows} rows, but y has {len(y)} labels.")
        if (missing := (y != y) | (y == None)).any():  # noqa: E711
            raise ValueError(f"The label of row {missing.argmax()} is missing. Leave the row out.")
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {len(self.classes_)} class"
                f"{'es' * (len(self.classes_) > 1)}."
            )
        return labels

    def _form(self, data: TrainingSet, groups: Array, labels: Array) -> Weighted:
        """The circuit with F = D, nearly. Its last edges are P(F | S) for each S, and then P(S)."""
        count, random = len(data.columns), np.random.default_rng(0)
        others = [i for i in range(count) if i != self._place]
        if not others:
            raise ValueError("X needs a column besides the sensitive one.")
        columns, builder = (
            Columns(data.columns[i] for i in others),
            Builder([*data.columns.sizes, 2, 2]),
        )
        label, fair = builder.leaves(count), builder.leaves(count + 1)
        copies, below = np.abs(np.eye(2) - _FIRST_DOUBT), []
        for group in range(len(self.groups_)):
            roots = []
            for value in (0, 1):
                codes = data.codes[(groups == group) & (labels == value)]
                tree = trees.chow_liu(trees.Indicators.of(columns, codes[:, others], random))
                tree = tree._replace(columns=[others[i] for i in tree.columns])
                roots.append(
                    trees.observed_tree(builder, tree, data.columns, codes, self.pseudocount)
                )
            below.append(builder.products(builder.layer(copies, label), np.array(roots)))
        prior = np.bincount(labels)[None] / len(labels)
        given = np.concatenate([builder.layer(prior, fair, own) for own in below])
        builder.layer(np.bincount(groups)[None] / len(groups), builder.leaves(self._place), given)
        return builder.whole()

    def _maximise(self, data: TrainingSet, form: Weighted, sizes: Array) -> EM:
        keys = np.ascontiguousarray(data.train).view(f"V{data.train[0].nbytes}")[:, 0]
        _, first, counts = np.unique(keys, return_index=True, return_counts=True)
        rows, amounts = data.train[first], counts.astype(np.float32)
        em, before = EM(form, data, len(data.train), self.pseudocount), -np.inf
        with bar(range(1, self.max_iter + 1), "Learning the fair label", self.progress) as steps:
            for self.n_iter_ in steps:
                score = em.step(rows, amounts, 1.0)
                priors = em.weights[-3 * len(sizes) : -len(sizes)].reshape(-1, 2)
                priors[:] = sizes @ priors / sizes.sum()
                if abs(score - before) < self.tol:
                    break
                before = score
        return em

    def _scores(self, X: Any) -> tuple[Array, Array]:
        """P(F is the second class | x), and each row's group."""
        check_is_fitted(self, "world_")
        rows, columns = self._columns.read(X), self.world_.columns
        if len(rows.shape) != 1:
            raise ValueError(
                f"X must be [rows, columns], but has shape {np.shape(X)}. Reshape your data."
            )
        column, own = columns[self._place], rows.values[:, self._place]
        groups = _groups(column, np.where(np.isnan(own), -1, column.codes(own)))
        x, logs = np.hstack([rows.values, np.full((len(own), 2), np.nan)]), []
        for fair in 0, 1:
            x[:, -1] = fair
            logs.append(queries.sweep(self.world_.form, columns.leaves, x)[0])
        return np.exp(logs[1] - np.logaddexp(*logs)), groups

    def predict_proba(self, X: Any) -> Array:
        """`[rows, 2]`, the probabilities of the fair decision."""
        scores = self._scores(X)[0]
        return np.stack([1 - scores, scores], 1)

    def _acceptance(self, scores: Array, groups: Array) -> Array:
        return self.thresholds_.acceptance(scores, groups) if self.parity else scores > 0.5

    def predict(self, X: Any) -> Array:
        """The fair decisions, as the labels' classes."""
        chances = self._acceptance(*self._scores(X)).astype(np.float64)
        drawn = np.flatnonzero(chances % 1)
        chances[drawn] = check_random_state(self.random_state).random(len(drawn)) < chances[drawn]
        return self.classes_[chances.astype(np.int64)]

    def gaps(self, X: Any) -> Gaps:
        """How differently the groups among these rows fare."""
        scores, groups = self._scores(X)
        present, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if len(present) < 2:
            raise ValueError("A gap needs rows of two or more groups.")
        outcomes = scores, self._acceptance(scores, present[groups]), scores > 0.5
        return Gaps(*(float(np.ptp(np.bincount(groups, x) / sizes)) for x in outcomes))


def _groups(column: Column, codes: Array) -> Array:
    if (missing := codes < 0).any():
        raise ValueError(
            f"The sensitive column {column.name!r} is missing in row {missing.argmax()}. Leave "
            "the row out, or give such rows a group of their own."
        )
    return codes.astype(np.int64)


def _with_labels(data: TrainingSet, labels: Array) -> TrainingSet:
    """The training set with a column for the label, and an empty one for the fair label."""
    names: list[Name] = ["label", "fair label"]
    while set(names) & set(data.columns.names):
        names = [f"{name}_" for name in names]
    columns = Columns([*data.columns, *(Column(name, (0, 1)) for name in names)])
    train = np.column_stack([data.train, labels, np.full(len(labels), np.nan)]).astype(np.float32)
    shift, floors, scale = (
        np.append(data.shift, [0, 0]),
        np.append(data.floors, [0, 0]),
        np.append(data.scale, [1, 1]),
    )
    return replace(data, columns=columns, train=train, shift=shift, scale=scale, floors=floors)
