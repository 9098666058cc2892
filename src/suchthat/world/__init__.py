"""Reasoning about a learned model with a distribution over its features."""

from typing import TYPE_CHECKING, Any

from .columns import Column
from .conditional import Conditional
from .distribution import World, load
from .expectation import Prediction, expected_prediction
from .explanation import Explanation, sufficient_explanation
from .files import read_psdd, read_regression_circuit
from .learning import learn
from .models.boosters import read_xgboost_dump
from .models.regression import RegressionCircuit

if TYPE_CHECKING:
    from .fairness import FairClassifier as FairClassifier

__all__ = [
    "Column",
    "Conditional",
    "Explanation",
    "Prediction",
    "RegressionCircuit",
    "World",
    "expected_prediction",
    "learn",
    "load",
    "read_psdd",
    "read_regression_circuit",
    "read_xgboost_dump",
    "sufficient_explanation",
]


def __getattr__(name: str) -> Any:
    if name == "FairClassifier":  # it alone needs scikit-learn
        from .fairness import FairClassifier

        return FairClassifier
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
