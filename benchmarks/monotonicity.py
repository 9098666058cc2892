"""COMET on Auto-MPG, Boston, Heart and Adult, beside a min-max network and monotone boosting."""

import copy
import functools
import itertools
from typing import NamedTuple

import numpy as np
import torch
from data import Rows, Splits, adult, scaled
from harness import data_folder
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import nn
from torch.nn import functional
from training import fit, header, mlp, over_seeds, parser, percent, row, spread

from suchthat import monotone

METHODS = "Network", "Envelope", "Guided", "Both", "Min-max", "Boosting"


class Task(NamedTuple):
    name: str
    load: object
    directions: dict
    classify: bool = False


def split(x, y):
    """A fifth to test, and a fifth of the rest to validate. Each seed draws its own."""
    x, y, n = torch.tensor(x).float(), torch.tensor(y).float(), len(x)
    test, valid, train = torch.randperm(n).tensor_split([n // 5, n // 5 + 4 * n // 25])
    return Splits(*(Rows(scaled(x[rows], x[train]), y[rows]) for rows in (train, valid, test)))


def table(name, columns):
    return np.loadtxt(data_folder("uci") / name, delimiter=",", skiprows=1, usecols=range(columns))


def auto_mpg():
    values = table("auto_mpg.csv", 9)
    return split(values[:, 2:], values[:, 1])


def boston():
    with np.load(data_folder("uci") / "boston.npz") as arrays:
        return split(arrays["X"], arrays["y"].ravel())


def heart():
    values = table("heart.csv", 15)
    return split(values[:, 1:-1], values[:, -1])


TASKS = [
    Task("Auto-MPG: weight", auto_mpg, {3: -1}),
    Task("Auto-MPG: weight, displacement, horsepower", auto_mpg, {3: -1, 1: -1, 2: -1}),
    Task("Boston: crime", boston, {0: -1}),
    Task("Boston: crime, rooms", boston, {0: -1, 5: 1}),
    Task("Heart: blood pressure, cholesterol", heart, {3: 1, 4: 1}, classify=True),
    Task("Adult: capital gain, hours", adult, {63: 1, 65: 1}, classify=True),
]


class MinMax(nn.Module):
    """Sill's network: the least of some maxima of planes, whose monotone weights have one sign."""

    def __init__(self, signs, groups):
        super().__init__()
        self.signs, self.groups, self.planes = signs, groups, nn.Linear(len(signs), groups**2)

    def forward(self, x):
        weight = self.planes.weight
        weight = torch.where(self.signs == 0, weight, self.signs * weight.abs())
        planes = functional.linear(x, weight, self.planes.bias)
        return planes.unflatten(-1, (self.groups, -1)).amax(-1).amin(-1, keepdim=True)


def boosted(task, signs, train, depth, rounds):
    kind = HistGradientBoostingClassifier if task.classify else HistGradientBoostingRegressor
    options = {"max_depth": depth, "max_iter": rounds, "early_stopping": False}
    trees = kind(monotonic_cst=signs.tolist(), **options).fit(train.x.numpy(), train.y.numpy())
    predict = trees.decision_function if task.classify else trees.predict
    return lambda x: torch.from_numpy(predict(x.numpy())).float()[:, None]


def violations(predict, x, signs, tries=20):
    """How often a random step in the monotone directions lowers a prediction.

    This is a check from outside: it uses no search, and its steps may leave the bounds.
    """
    x = x[:1000].repeat(tries, 1).double()
    steps = signs * 3 * torch.rand(x.shape) ** 2 * torch.randint(2, x.shape)
    return (predict((x + steps).float()) < predict(x.float())).sum().item()


def run(task):
    splits = task.load()
    mean, unit = (0, 1) if task.classify else (splits.train.y.mean(), splits.train.y.std())
    train, valid, test = (Rows(x, (y - mean) / unit) for x, y in splits)
    signs = torch.tensor([task.directions.get(i, 0) for i in range(train.x.shape[1])])
    bounds, directions = (train.x.amin(0), train.x.amax(0)), task.directions
    criterion = (
        functional.binary_cross_entropy_with_logits if task.classify else functional.mse_loss
    )
    batch, epochs, guided = (256, 15, 10) if len(train.x) > 10_000 else (32, 100, 40)

    def loss(predict, rows):
        return criterion(predict(rows.x)[:, 0], rows.y)

    def learn(model, lr):
        def batch_loss(indices):
            return loss(model, Rows(train.x[indices], train.y[indices]))

        options = {"batch": batch, "epochs": epochs, "lr": lr}
        fit(model, batch_loss, len(train.x), validate=lambda: loss(model, valid), **options)
        return model

    best = functools.partial(min, key=lambda predict: loss(predict, valid).item())
    network = best(learn(mlp(len(signs), 32, 32, 1), lr) for lr in (1e-3, 1e-2))
    sides = "upper", "lower"
    envelope = best(monotone.Envelope(network, directions, bounds, side) for side in sides)
    both = monotone.fit(
        copy.deepcopy(network),
        directions,
        bounds,
        *train,
        task="classification" if task.classify else "regression",
        valid=valid,
        epochs=guided,
        batch_size=batch,
        progress=False,
    )
    min_max = best(learn(MinMax(signs, groups), 1e-2) for groups in (3, 6))
    settings = itertools.product((2, 4, None), (50, 200))
    boosting = best(boosted(task, signs, train, *setting) for setting in settings)

    def quality(predict):
        if task.classify:
            return percent((predict(test.x)[:, 0] > 0) == test.y)
        return (unit**2 * loss(predict, test)).item()

    def contradicted(model):
        upper, lower = (
            monotone.counterexamples(model, directions, bounds, test.x, s) for s in sides
        )
        return percent(upper.found | lower.found)

    models = network, envelope, both.model, both, min_max, boosting
    with torch.no_grad():
        counts = [violations(model, test.x, signs) for model in models]
        return *map(quality, models), *counts, contradicted(network), contradicted(both.model)


if __name__ == "__main__":
    torch.set_num_threads(1)
    seeds = parser(__doc__, seeds=5).parse_args().seeds
    header("Task", "Measure", *METHODS)
    results = []
    for task in TASKS:
        results.append(figures := over_seeds(run, seeds, task))
        measure, digits = ("accuracy, %", 1) if task.classify else ("MSE", 2)
        row(task.name, measure, *(spread(values, digits) for values in figures[:6]))
    header("Pairs out of order", *METHODS)
    for task, figures in zip(TASKS, results, strict=True):
        row(task.name, *(f"{sum(counts):,}" for counts in figures[6:12]))
    header("Test rows with a counterexample, %", "Network", "Guided")
    for task, figures in zip(TASKS, results, strict=True):
        row(task.name, *map(spread, figures[12:]))
