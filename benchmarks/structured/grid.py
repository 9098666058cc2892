"""Shortest paths between two vertices of a 4x4 grid that has lost a third of its edges."""

import torch
from harness import data_folder
from torch.distributions import Bernoulli
from training import mlp

from suchthat import constraint
from suchthat.rules import simple_path

from .task import Examples, Output, Task, matches

EDGES = [(v, v + 1) for v in range(16) if v % 4 < 3]
EDGES += [(v, v + 4) for column in range(4) for v in range(column, 12, 4)]


@constraint
def joins_the_ends(y, ends, removed):
    return simple_path(y, EDGES, ends[0], ends[1])


@constraint
def avoids_removed_edges(y, ends, removed):
    return joins_the_ends(y, ends, removed) and not y[removed].any()


def load():
    """A line lists the removed edges, the ends and all shortest paths. The first is the label."""
    lines = (data_folder("grid") / "paths.txt").read_text().split()
    fields = ([[*map(int, field.split("-"))] for field in line.split(",")[:3]] for line in lines)
    removed, ends, paths = zip(*fields, strict=True)
    x = torch.hstack([indicators(removed, 24), indicators(ends, 16)])
    return Examples(x, indicators(paths, 24), (torch.tensor(ends), x[:, :24].bool()))


def indicators(sets, size):
    return torch.tensor([[i in members for i in range(size)] for members in sets]).float()


def task(title, rule):
    train, valid, test = load().split(966, 322, 322)
    return Task(
        title=title,
        train=train,
        valid=valid,
        test=test,
        network=lambda: mlp(40, *[50] * 5, 24).append(Output(Bernoulli)),
        rule=rule,
        metrics=matches,
        epochs=200,
        batch=32,
        optimiser={"lr": [0.005, 0.015], "decay": [0.02, 0.1]},
    )


def any_edges():
    return task("A path between the ends", joins_the_ends)


def remaining_edges():
    return task("A path on the remaining edges", avoids_removed_edges)
