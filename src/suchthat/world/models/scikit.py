"""Reading scikit-learn's estimators. Each is right up to a constant, which the caller adds."""

from typing import Any

import numpy as np

from ...errors import UnsupportedError
from .features import Features
from .forest import Forest
from .form import Exact
from .linear import Linear
from .nodes import Nodes, as_output, at_most_in_float32


def read(model: Any, features: Features) -> Exact:
    from sklearn import ensemble, tree

    forests = (
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
    )
    if isinstance(model, (tree.BaseDecisionTree, *forests)):
        members = [member.tree_ for member in getattr(model, "estimators_", [model])]
        if model.n_outputs_ > 1 and hasattr(model, "classes_"):
            raise UnsupportedError("it has several labels")
        values = (member.value.reshape(member.node_count, -1) / len(members) for member in members)
        return Forest([*map(_nodes, members, values)], features)
    if isinstance(model, ensemble.GradientBoostingClassifier | ensemble.GradientBoostingRegressor):
        if model.init not in (None, "zero"):
            raise UnsupportedError("it starts from another estimator")
        trees = [
            _nodes(m.tree_, as_output(m.tree_.value.ravel() * model.learning_rate, k, len(stage)))
            for stage in model.estimators_
            for k, m in enumerate(stage)
        ]
        return Forest(trees, features)
    if hasattr(model, "_predictors"):
        return _histogram(model, features)
    if hasattr(model, "coef_") and not has_link(model):
        weights = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
        if len(getattr(model, "classes_", ())) > 2 and hasattr(model, "support_vectors_"):
            raise UnsupportedError("its classes vote in pairs")
        weights = np.atleast_2d(weights).T.astype(np.float64)
        return Linear(features, weights, np.zeros(weights.shape[1]))
    raise UnsupportedError("it is neither linear nor a sum of trees")


def has_link(model: Any) -> bool:
    """Whether a regressor predicts a function, such as the exponential, of its sum."""
    loss = getattr(model, "_base_loss", None) or getattr(model, "_loss", None)
    link = type(getattr(loss, "link", None)).__name__
    return not hasattr(model, "classes_") and link not in ("IdentityLink", "NoneType")


def _nodes(tree: Any, values: Any) -> Nodes:
    thresholds = at_most_in_float32(tree.threshold)
    children = tree.children_left, tree.children_right
    return Nodes(*children, tree.feature, thresholds, values, tree.missing_go_to_left)


def _histogram(model: Any, features: Features) -> Forest:
    if has_link(model):
        raise UnsupportedError("it predicts a curved function of its trees' sum")
    trees = []
    for stage in model._predictors:
        for k, predictor in enumerate(stage):
            nodes = predictor.nodes
            left, right = (
                np.where(nodes["is_leaf"], -1, nodes[side].astype(np.int64))
                for side in ("left", "right")
            )
            sets = predictor.raw_left_cat_bitsets.astype("<u4").view(np.uint8)
            members = np.unpackbits(sets, axis=1, bitorder="little")
            categories: Any = {
                int(node): {*np.flatnonzero(members[nodes["bitset_idx"][node]]).tolist()}
                for node in np.flatnonzero(nodes["is_categorical"] & (left >= 0))
            }
            splits = nodes["feature_idx"], nodes["num_threshold"]
            values, otherwise = (
                as_output(nodes["value"], k, len(stage)),
                nodes["missing_go_to_left"],
            )
            trees.append(Nodes(left, right, *splits, values, otherwise, categories=categories))
    return Forest(trees, features)
