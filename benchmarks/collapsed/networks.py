"""Training. A run's history is its weights after each epoch, as vectors, and is cached on disk."""

import functools
import math
import tempfile
from pathlib import Path

import torch
from data import mnist, uci
from torch import nn
from torch.nn.functional import cross_entropy, softplus
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from training import mlp

from suchthat import bayes

SETS = "boston", "concrete", "yacht", "energy", "naval"
KINDS = "perceptron", "convolutional"
STOPS, DIGIT_STOPS = (100, 200, 400, 800), (10, 20, 60)
HIDDEN, KEEP = 50, 20
CACHE = Path(tempfile.gettempdir()) / "suchthat-snapshots"


def cached(train):
    @functools.wraps(train)
    def load(*key):
        path = CACHE / f"{'-'.join(map(str, key))}.pt"
        if not path.exists():
            CACHE.mkdir(exist_ok=True)
            with torch.enable_grad():
                torch.save(train(*key), path)
        return torch.load(path)

    return load


def features(weights, x):
    """The hidden layers `[..., splits, HIDDEN, rows]` of many networks, each on its own split."""
    first = weights[..., : HIDDEN * x.shape[-1]].unflatten(-1, (HIDDEN, -1))
    return (first @ x.mT + weights[..., -3 * HIDDEN - 2 : -2 * HIDDEN - 2, None]).relu()


def outputs(weights, x):
    """Their means and variances, each `[..., splits, rows]`."""
    last = weights[..., -2 * HIDDEN - 2 : -2].unflatten(-1, (2, -1))
    mean, raw = (last @ features(weights, x) + weights[..., -2:, None]).unbind(-2)
    return mean, softplus(raw) + 1e-30


def gaussian_loss(weights, x, y):
    mean, variance = outputs(weights, x)
    return (variance.log() + (y - mean).square() / variance).mean(-1) / 2


@cached
def regressors(name):
    """The history, `[epochs, splits, weights]`. The splits train together, as one batch."""
    torch.manual_seed(0)
    ((x, y), valid, _), _ = uci(name)
    weights = torch.stack([parameters_to_vector(regressor(x).parameters()) for _ in x])
    weights, velocity = weights.detach().requires_grad_(), torch.zeros(weights.shape)
    rate, least, waited = (torch.full((len(x),), start) for start in (0.01, math.inf, 0))
    batches = round(x.shape[1] / (256 if name == "naval" else 32))
    history = []
    for _ in range(STOPS[-1]):
        for rows in torch.randperm(x.shape[1]).tensor_split(batches):
            loss = gaussian_loss(weights, x[:, rows], y[:, rows]).sum()
            (gradient,) = torch.autograd.grad(loss, weights)
            velocity = 0.9 * velocity + gradient.renorm(2, 0, 5) + 0.001 * weights.data
            weights.data -= rate[:, None] * velocity
        loss = gaussian_loss(weights.data, *valid)
        waited, least = (waited + 1) * (loss >= least), least.minimum(loss)
        rate[waited > 40] *= 0.8
        waited[waited > 40] = 0
        history.append(weights.data.clone())
    return torch.stack(history)


def regressor(x):
    return mlp(x.shape[-1], HIDDEN, 2)


def classifier(kind):
    if kind == "perceptron":
        return mlp(784, 100, 10)
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        *(nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Conv2d(8, 16, 5, 2), nn.ReLU(), nn.Flatten()),
        *mlp(256, 64, 10),
    )


@cached
def classifiers(kind, seed):
    """The history, `[epochs, weights]`."""
    torch.manual_seed(seed)
    model, (x, y), history = classifier(kind), mnist().train, []
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, weight_decay=5e-4)
    for _ in range(DIGIT_STOPS[-1]):
        for rows in torch.randperm(len(x)).split(64):
            optimizer.zero_grad()
            cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
        history.append(parameters_to_vector(model.parameters()).detach())
    return torch.stack(history)


def replay(model, history, stops, **options):
    """At each stop, the snapshots of a loop that collected these weights after every epoch."""
    snapshots = bayes.Snapshots(model, **options)
    for epoch, weights in enumerate(history, 1):
        vector_to_parameters(weights, model.parameters())
        snapshots.collect()
        if epoch in stops:
            yield snapshots
