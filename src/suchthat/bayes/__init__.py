"""Predictions with uncertainty, from one training run (CIBER: Zeng and Van den Broeck, 2023)."""

from .classifier import CollapsedClassifier
from .predictive import Predictive
from .regressor import CollapsedRegressor
from .snapshots import Snapshots

__all__ = ["CollapsedClassifier", "CollapsedRegressor", "Predictive", "Snapshots"]
