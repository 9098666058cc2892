"""Small networks, and snapshots of them along a random walk."""

import itertools

import torch
from torch import nn

from suchthat.bayes import Snapshots


def network(*widths):
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


def wander(model, count=4, step=0.3):
    snapshots = Snapshots(model)
    for _ in range(count):
        for parameter in model.parameters():
            parameter.data += step * torch.randn_like(parameter)
        snapshots.collect()
    return snapshots


def stacked(snapshots):
    """For each parameter in turn, its values over the snapshots."""
    return [torch.stack([state[name] for state in snapshots]) for name in snapshots[0]]
