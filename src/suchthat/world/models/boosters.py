"""Reading XGBoost and LightGBM. Each is right up to a constant, which the caller adds."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UnsupportedError
from ...files.lines import open_text
from ...plan import Array
from ..columns import Columns
from .features import Features, select
from .forest import Forest
from .nodes import Nodes, as_output, at_most_in_float32, below_in_float32

__all__ = ["TreeDump", "read_xgboost_dump"]

_LIGHTGBM_ZERO = float(np.float32(1e-35))


def coded(features: Features, categories: dict[int, Sequence[Any]]) -> Features:
    """The features with the booster's own code for each category, and NaN for one that it lacks."""
    tables = {}
    for feature, known in categories.items():
        column = features.columns[features.sources[feature]]
        if column.continuous:
            raise UnsupportedError(f"it takes the continuous column {column.name!r} for categories")
        codes = {category: code for code, category in enumerate(known)}
        tables[feature] = column, np.array([codes.get(c, np.nan) for c in column.categories])

    def of(x: Array) -> Array:
        values = features(x)
        for feature, (column, table) in tables.items():
            values[:, feature] = table[column.codes(x[:, features.sources[feature]])]
        return values

    return Features(features.columns, features.sources, of) if tables else features


def objective(booster: Any) -> str:
    """The name of a native booster's objective, in either library."""
    if hasattr(booster, "save_config"):
        return str(json.loads(booster.save_config())["learner"]["objective"]["name"])
    return str(booster.dump_model(num_iteration=1).get("objective", "custom")).split()[0]


def read_xgboost(model: Any, features: Features) -> Forest:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    learner = json.loads(booster.save_raw("json"))["learner"]
    ensemble, sizes = learner["gradient_booster"], learner["learner_model_param"]
    if ensemble["name"] == "gblinear":
        raise UnsupportedError("its booster is gblinear, not trees")
    inner = ensemble.get("gbtree", ensemble)["model"]
    weights = ensemble.get("weight_drop", [1.0] * len(inner["trees"]))
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    count = len(inner["trees"])
    if booster is not model and (best := booster.attr("best_iteration")) is not None:
        count = inner["iteration_indptr"][int(best) + 1]
    missing = float(np.float32(getattr(model, "missing", np.nan)))
    trees = [
        _xgboost_tree(tree, weight, output, outputs, not np.isnan(missing))
        for tree, weight, output in zip(
            inner["trees"][:count], weights, inner["tree_info"], strict=False
        )
    ]
    encodings = enumerate(inner.get("cats", {}).get("enc", ()))
    categories: Any = {feature: _labels(own) for feature, own in encodings if own["values"]}
    blank = (
        np.nextafter(below_in_float32([missing]), np.inf),
        at_most_in_float32(np.array([missing], float)),
    )
    return Forest(trees, coded(features, categories), (blank[0].item(), blank[1].item()))


def _labels(encoding: dict[str, Any]) -> list[Any]:
    if "offsets" not in encoding:
        return encoding["values"]
    text, offsets = bytes(x % 256 for x in encoding["values"]), encoding["offsets"]
    return [text[a:b].decode(errors="replace") for a, b in pairwise(offsets)]


def _xgboost_tree(tree: Any, weight: float, output: int, outputs: int, blanks: bool) -> Nodes:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise UnsupportedError("its leaves hold vectors")
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    conditions = np.array(tree["split_conditions"], np.float32)
    otherwise, categories = np.array(tree["default_left"], bool), {}
    lists = (tree[f"categories_{name}"] for name in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*lists, strict=True):  # the listed categories go right
        left[node], right[node], otherwise[node] = right[node], left[node], not otherwise[node]
        categories[node] = {*tree["categories"][start : start + size]}
    values = as_output(conditions.astype(np.float64) * weight, output, outputs)
    splits = np.array(tree["split_indices"]), below_in_float32(conditions)
    return Nodes(left, right, *splits, values, otherwise, blanks, categories)


def lightgbm_share(model: Any) -> float:
    """Each tree's weight in the margin. A random forest averages, though its raw score is a sum."""
    booster = getattr(model, "booster_", model)
    if "\naverage_output\n" not in booster.model_to_string(num_iteration=1):
        return 1.0
    return 1 / (max(booster.best_iteration, 0) or booster.current_iteration())


def read_lightgbm(model: Any, features: Features) -> Forest:
    dump = getattr(model, "booster_", model).dump_model()
    outputs, members = dump["num_tree_per_iteration"], dump["tree_info"]
    share = lightgbm_share(model)
    trees = [
        _lightgbm_tree(tree["tree_structure"], share, number % outputs, outputs)
        for number, tree in enumerate(members)
    ]
    labelled = [i for i, source in enumerate(features.sources) if features.columns[source].labelled]
    categories = dict(zip(labelled, dump.get("pandas_categorical") or (), strict=False))
    return Forest(trees, coded(features, categories), (-_LIGHTGBM_ZERO, _LIGHTGBM_ZERO))


def _lightgbm_tree(root: Any, share: float, output: int, outputs: int) -> Nodes:
    nodes, rows, categories = [root], [], {}
    for number, node in enumerate(nodes):
        if "leaf_coeff" in node:
            raise UnsupportedError("its leaves hold linear models")
        if "leaf_value" in node:
            rows.append((-1, 0, 0.0, node["leaf_value"] * share, False, False))
            continue
        threshold, otherwise, missing = (
            node["threshold"],
            node["default_left"],
            node["missing_type"],
        )
        if node["decision_type"] == "==":
            categories[number] = {*map(int, str(threshold).split("||"))}
            threshold, otherwise, missing = 0.0, False, "NaN"
        otherwise = threshold >= 0 if missing == "None" else otherwise
        rows.append(
            (len(nodes), node["split_feature"], threshold, 0.0, otherwise, missing == "Zero")
        )
        nodes += node["left_child"], node["right_child"]
    left, features, thresholds, values, otherwise, blanks = map(np.array, zip(*rows, strict=True))
    values = as_output(values, output, outputs)
    return Nodes(left, left + 1, features, thresholds, values, otherwise, blanks, categories)


@dataclass(frozen=True)
class TreeDump:
    """XGBoost's trees without XGBoost. Their features are numbered as in `names`."""

    trees: list[Nodes]
    names: list[str]
    base_margin: float

    def over(self, columns: Columns) -> Forest:
        numbered = {f"f{i}": i for i in range(len(columns))}
        if columns.named and not {*self.names} <= numbered.keys() - {*columns.names}:
            sources = select(columns, self.names, None)
        elif absent := [name for name in self.names if name not in numbered]:
            raise ValueError(
                f"The trees split on {absent[0]!r}, but the world has {len(columns)} columns, "
                "without names. Learn it on the model's columns."
            )
        else:
            sources = np.array([numbered[name] for name in self.names])
        forest = Forest(self.trees, Features(columns, sources.astype(np.int64)))
        return forest.mapped(np.eye(1), np.array([self.base_margin]))


def read_xgboost_dump(path: str | os.PathLike[str], base_margin: float = 0.0) -> TreeDump:
    """The trees that `Booster.dump_model(path, dump_format="json")` wrote, perhaps gzipped.

    A dump says neither the base margin nor which class a tree is for. So the model's one output
    is the sum of all its trees and `base_margin`.
    """
    names: dict[str, int] = {}
    try:
        with open_text(Path(path)) as file:
            trees = [_dumped_tree(tree, names) for tree in json.load(file)]
        if not trees:
            raise ValueError("it has no tree")
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(
            f"{path} is not a JSON dump of XGBoost's trees with numeric splits ({error!r:.100}). "
            "For a file from save_model, pass xgboost.Booster(model_file=path) as the model."
        ) from None
    return TreeDump(trees, [*names], base_margin)


def _dumped_tree(root: Any, names: dict[str, int]) -> Nodes:
    nodes, rows = [root], []
    for node in nodes:
        if "leaf" in node:
            rows.append((-1, 0, 0.0, float(node["leaf"])))
            continue
        feature = names.setdefault(str(node["split"]), len(names))
        rows.append((len(nodes), feature, float(node["split_condition"]), 0.0))
        children = {child["nodeid"]: child for child in node["children"]}
        nodes += children.pop(node["yes"]), children.pop(node["no"])
    left, features, thresholds, values = map(np.array, zip(*rows, strict=True))
    if not np.isfinite([thresholds, values]).all():
        raise ValueError("a number is not finite")
    return Nodes(left, left + 1, features, below_in_float32(thresholds), values[:, None])
