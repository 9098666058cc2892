"""Learn 4x4 Sudoku from its rules, without a solved puzzle. Then count the solutions of a 9x9."""

import argparse
import math

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Categorical
from tqdm import trange

from suchthat import constraint, constraint_loss
from suchthat.rules import all_different

LARGE = "309140070 145000309 800029000 001008000 000700201 000200400 000587030 000002910 600004080"


@constraint
def solves(grid, clues):
    """Digits count from 0, and a blank is -1."""
    n = math.isqrt(len(grid))
    boxes = grid.reshape(n, n, n, n).transpose(1, 2).reshape(grid.shape)
    agrees = ((clues < 0) | (grid == clues)).all()
    return agrees and all(all_different(unit) for unit in (*grid, *grid.T, *boxes))


def uniform(side):
    return Categorical(logits=torch.zeros(1, side, side, side))


def small_puzzles(count):
    """Random 4x4 grids, with half of their digits hidden."""
    grids = solves.condition(uniform(4), torch.full((1, 4, 4), -1)).sample((count,))[:, 0]
    return torch.where(torch.rand(count, 16).argsort().view_as(grids) < 8, grids, -1)


def train(puzzles, steps):
    net = nn.Sequential(
        *(nn.Flatten(), nn.Embedding(5, 4), nn.Flatten(), nn.Linear(64, 256), nn.ReLU()),
        *(nn.Linear(256, 64), nn.Unflatten(1, (4, 4, 4))),
    )
    criterion, optimizer = constraint_loss(solves), torch.optim.Adam(net.parameters(), lr=0.003)
    for _ in trange(steps, desc="Learning from the rules"):
        clues = puzzles[torch.randint(len(puzzles), (128,))]
        optimizer.zero_grad()
        criterion(Categorical(logits=net(clues + 1)), clues).backward()
        optimizer.step()
    return lambda clues: net(clues + 1).argmax(3)


def draw(axis, title, clues, digits, certainty):
    side = len(clues)
    axis.imshow(certainty, cmap="Oranges_r", vmin=-0.5, vmax=1, extent=(0, side, side, 0))
    for row, column in torch.cartesian_prod(torch.arange(side), torch.arange(side)):
        style = {"weight": "bold"} if clues[row, column] >= 0 else {"color": "tab:blue"}
        digit = f"{digits[row, column] + 1}"
        axis.text(column + 0.5, row + 0.5, digit, ha="center", va="center", size=14, **style)
    boxes = range(0, side, math.isqrt(side))
    axis.set(title=title, xticks=boxes, yticks=boxes)
    axis.tick_params(length=0, labelleft=False, labelbottom=False)
    axis.grid(color="black", linewidth=1.5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 300 if parser.parse_args().quick else 3000
    torch.manual_seed(0)

    puzzles, held_out = small_puzzles(20000), small_puzzles(1000)
    answers = train(puzzles, steps)(held_out)
    solved = solves.check(answers, held_out).float().mean()
    print(f"Held-out puzzles that the network solves alone: {solved:.0%}")

    # No small circuit holds every 9x9 grid, so compile for one puzzle's clues.
    clues = torch.tensor([[[int(digit) - 1 for digit in row] for row in LARGE.split()]])
    q = constraint(solves, specialize="clues").condition(uniform(9), clues)
    count = round(q.entropy().exp().item())
    print(f"Solutions of the large puzzle: {count}")

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
    draw(left, f"The network solves {solved:.0%}", held_out[0], answers[0], torch.ones(4, 4))
    title = f"One of {count} solutions, shaded by doubt"
    draw(right, title, clues[0], q.mode[0], q.marginals[0].amax(2))
    figure.savefig("sudoku.png")
    print("Saved sudoku.png")
