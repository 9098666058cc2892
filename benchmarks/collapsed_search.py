"""The search for the defaults of collapsed prediction. It reads validation rows and no others."""

import collections
import math

import torch
from collapsed import networks
from collapsed.baselines import ensemble, floored, later_half
from collapsed.networks import DIGIT_STOPS, KEEP, KINDS, SETS, STOPS, replay
from data import mnist, uci
from training import describe

from suchthat import bayes

ROWS = 120  # of each split's validation rows, which only naval exceeds
SPREADS = 0.25, 1, 2, (1 / 16, 2), (1 / 8, 4), (1 / 256, 4), (1 / 256, 8), (1 / 1024, 16)
# Each setting departs from the defaults, in the options of Snapshots and of the regressor.
SETTINGS = [
    ({}, [{}]),
    ({"fade": math.inf}, [{"spread": 1, "floor": 0.001}, {"spread": 1}, {"spread": 4}, {}]),
    ({"fade": 1}, [{}]),
    ({"fade": 4}, [{}]),
    ({}, [{"spread": spread} for spread in SPREADS]),
    ({}, [{"weights": 0}, {"weights": 6}, {"layer": -2}, {"layer": -2, "spread": 1}]),
    ({}, [{"floor": 0.01}, {"floor": 0.1}]),
    ({"keep": 5}, [{}]),
    ({"keep": 40}, [{}]),
]


def regression(name):
    """For each setting, the log-likelihood at each stop."""
    x, y = (part[:, :ROWS] for part in uci(name)[0].valid)
    history, scores = (
        networks.regressors(name),
        collections.defaultdict(lambda: torch.zeros(len(STOPS))),
    )
    for i, stop in enumerate(STOPS):
        mixtures = {
            "Mixture": (history[stop - KEEP : stop],),
            "Mixture: floor 0.001": (history[stop - KEEP : stop], 0.001),
            "Mixture: keep 5": (history[stop - 5 : stop],),
            "Mixture: later half": (later_half(history[:stop]),),
        }
        for label, (weights, *floor) in mixtures.items():
            scores[label][i] = floored(*ensemble(weights, x), y, *floor).log_prob.mean()
    for keeping, choices in SETTINGS:
        for split in range(len(x)):
            run = replay(networks.regressor(x), history[:, split], STOPS, **keeping)
            for i, snapshots in enumerate(run):
                for options in choices:
                    p = bayes.CollapsedRegressor(snapshots, **options)(x[split])
                    label = describe(keeping | options) or "Defaults"
                    scores[label][i] += p.log_prob(y[split]).mean() / len(x)
    return scores


def classification(kind, seeds=range(3)):
    """For each spread, the log-likelihood at each stop, less the mixture's."""
    (x, y), gains = mnist().valid, collections.defaultdict(lambda: torch.zeros(len(DIGIT_STOPS)))
    for seed in seeds:
        run = replay(networks.classifier(kind), networks.classifiers(kind, seed), DIGIT_STOPS)
        for i, snapshots in enumerate(run):
            members = bayes.CollapsedClassifier(snapshots).members
            mixture = torch.stack([member(x).softmax(1) for member in members]).mean(0)
            for spread in 0.5, 1, 2, 4, 8, (1 / 16, 2), (1 / 4, 8):
                p = bayes.CollapsedClassifier(snapshots, spread=spread)(x)
                gain = p.log_prob(y) - mixture[range(len(y)), y].log()
                gains[spread][i] += gain.mean() / len(seeds)
    return gains


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.set_grad_enabled(False)
    results = [regression(name) for name in SETS]
    print(f"| Setting | {' | '.join(SETS)} | All stops |\n{'|---' * (len(SETS) + 2)}|")
    for label in results[0]:
        gains = torch.stack([scores[label] - scores["Mixture"] for scores in results])
        print(
            f"| {label} | {' | '.join(f'{g:+.2f}' for g in gains[:, -1])} | {gains.mean():+.3f} |"
        )

    results = [classification(kind) for kind in KINDS]
    print(f"\n| Spread | {' | '.join(KINDS)} | All stops |\n|---|---|---|---|")
    for spread in results[0]:
        gains = torch.stack([gains[spread] for gains in results])
        print(
            f"| {spread} | {' | '.join(f'{g:+.3f}' for g in gains[:, -1])} | {gains.mean():+.4f} |"
        )
