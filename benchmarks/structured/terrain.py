"""The cheapest route across a generated picture of 12x12 tiles."""

import runpy
from pathlib import Path

import torch
from torch import nn
from torch.distributions import Bernoulli

from .task import Examples, Task, matches

EXAMPLE = runpy.run_path(Path(__file__).parents[2] / "examples" / "terrain_paths.py")
WIDTH = 16


class Network(nn.Module):
    """A residual network whose dilations let each tile see the whole map, and where it lies."""

    def __init__(self):
        super().__init__()
        self.tiles = nn.Conv2d(3, WIDTH, EXAMPLE["PIXELS"], EXAMPLE["PIXELS"])
        self.places = nn.Parameter(torch.zeros(WIDTH, EXAMPLE["SIDE"], EXAMPLE["SIDE"]))
        self.blocks = nn.ModuleList(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=step, dilation=step) for step in (1, 2, 4, 3, 1)
        )
        self.moves = nn.Conv2d(WIDTH, 3, 1)

    def forward(self, pictures):
        x = self.tiles(pictures.contiguous(memory_format=torch.channels_last)) + self.places
        for block in self.blocks:
            x = x + block(x.relu())
        return Bernoulli(logits=self.moves(x).flatten(2)[:, EXAMPLE["MOVE"], EXAMPLE["START"]])


def task():
    torch.manual_seed(0)
    train, valid, test = Examples(*EXAMPLE["terrain"](6500)).split(5000, 500, 1000)
    return Task(
        title="12x12 terrain",
        train=train,
        valid=valid,
        test=test,
        network=Network,
        rule=EXAMPLE["is_route"],
        metrics=matches,
        epochs=20,
        batch=32,
        optimiser={"lr": [0.005, 0.015], "decay": [0.03, 0.3]},
    )
