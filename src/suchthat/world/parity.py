"""Thresholds, one a group, at which every group is accepted at the same rate."""

from typing import NamedTuple

import numpy as np

from ..plan import Array

_RATES = np.linspace(0, 1, 2001)
_SLACK = 0.005  # the gap in rates that thresholds alone may leave
_COST_OF_A_LOTTERY = 0.005  # in expected accuracy


class Thresholds(NamedTuple):
    """A score above its group's threshold is accepted, and one on it has the group's chance."""

    scores: Array
    chances: Array

    def acceptance(self, scores: Array, groups: Array) -> Array:
        own = self.scores[groups]
        return np.where(scores == own, self.chances[groups], scores > own)


def equalise(scores: Array, groups: Array) -> Thresholds:
    """The most accurate common rate, if scores are probabilities of the true label.

    Rows with equal scores can only be split by lot, so a rate that needs no lottery is preferred.
    """
    parts = [_cuts(scores[groups == group], len(scores)) for group in range(groups.max() + 1)]
    cuts, chances, gains, rounded_rates, rounded_gains = np.stack(parts, 1)
    slack = max(_SLACK, 1 / np.bincount(groups).min())  # one row of the smallest group
    plain = np.where(np.ptp(rounded_rates, axis=0) <= slack, rounded_gains.sum(0), -np.inf)
    if plain.max() >= gains.sum(0).max() - _COST_OF_A_LOTTERY:
        return Thresholds(cuts[:, plain.argmax()], chances[:, plain.argmax()].round())
    return Thresholds(cuts[:, gains.sum(0).argmax()], chances[:, gains.sum(0).argmax()])


def _cuts(scores: Array, total: int) -> Array:
    """For each rate: the threshold, the chance on it and the gain in accuracy over refusing all,
    and then the rate and the gain if that chance is rounded."""
    values, counts = (x[::-1] for x in np.unique(scores, return_counts=True))
    shares, gains = counts / len(scores), counts * (2 * values - 1) / total
    at = np.searchsorted(shares.cumsum(), _RATES).clip(max=len(values) - 1)
    rate, gain = (shares.cumsum() - shares)[at], (gains.cumsum() - gains)[at]
    chance = ((_RATES - rate) / shares[at]).clip(0, 1)
    rounded = rate + chance.round() * shares[at], gain + chance.round() * gains[at]
    return np.stack([values[at], chance, gain + chance * gains[at], *rounded])
