"""4x4 Sudoku from few solved puzzles. The constraint has the rules of the game, but no clues."""

import numpy as np
import torch
from harness import data_folder
from torch.distributions import Categorical
from torch.nn.functional import one_hot
from training import mlp

from suchthat import constraint
from suchthat.rules import all_different

from .task import Examples, Output, Task, matches


@constraint
def is_sudoku(grid):
    boxes = grid.reshape(2, 2, 2, 2).transpose(1, 2).reshape(4, 4)
    return all(all_different(unit) for unit in (*grid, *grid.T, *boxes))


def load():
    """Each distinct puzzle once, so that no test puzzle is trained on."""
    file = np.load(data_folder("sudoku") / "sudoku4.npz")
    puzzles, first = np.unique(file["puzzles"], axis=0, return_index=True)
    clues = one_hot(torch.from_numpy(puzzles).long())[..., 1:].flatten(1).float()
    return Examples(clues, torch.from_numpy(file["solutions"][first]).long() - 1)


def task():
    train, unlabelled, valid, test = load().split(1000, 7000, 500, 1000)
    return Task(
        title="4x4 Sudoku",
        train=train,
        unlabelled=unlabelled,
        valid=valid,
        test=test,
        network=lambda: mlp(64, 128, 128, 64).append(Output(Categorical, 4, 4, 4)),
        rule=is_sudoku,
        metrics=matches,
        epochs=60,
        batch=50,
        optimiser={"lr": [0.003, 0.01], "decay": [0.1, 1]},
    )
