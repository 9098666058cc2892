"""Predict where a walker will be in a town square, with no mass on its buildings."""

import argparse

import matplotlib.pyplot as plt
import shapely
import torch
from torch import nn
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal

from suchthat import constraint, plot
from suchthat.nn import PAL
from suchthat.rules import inside

BOUNDS = ([0, 0], [10, 10])
BUILDINGS = [
    shapely.Polygon([(1, 6), (4, 6), (4, 7), (2, 7), (2, 9), (1, 9)]),
    shapely.Polygon([(5, 5), (7.5, 4.2), (8.2, 6.5), (5.7, 7.3)]),
    shapely.box(2.5, 2.5, 4.2, 4.8),
    shapely.box(5.2, 1, 9, 3.2) - shapely.box(6.2, 1.9, 8, 4),
    shapely.Polygon([(5, 8.2), (8, 8.2), (6.5, 9.5)]),
]
SQUARE = shapely.box(0, 0, 10, 10) - shapely.union_all(BUILDINGS)


@constraint
def outdoors(y):
    return inside(y, SQUARE)


def walks(count):
    """Where a walker is and heads for, and where it is later. It bears left or right."""
    start, heading = 10 * torch.rand(count, 2), 2 * torch.pi * torch.rand(count, 1)
    turned = heading + 0.7 * torch.randn(count, 1).sign()
    end = start + 3 * torch.cat([turned.cos(), turned.sin()], 1) + 0.8 * torch.randn(count, 2)
    kept = outdoors.check(start) & outdoors.check(end)
    return torch.cat([start / 5 - 1, heading.cos(), heading.sin()], 1)[kept], end[kept]


class Gaussians(nn.Linear):
    def __init__(self, in_features, components=8):
        super().__init__(in_features, 5 * components)

    def forward(self, features):
        logits, means, scales = (
            super().forward(features).unflatten(-1, (-1, 5)).split([1, 2, 2], -1)
        )
        normals = Independent(Normal(5 + 5 * means, scales.exp()), 1)
        return MixtureSameFamily(Categorical(logits=logits[..., 0]), normals)


def train(head, x, y, steps):
    model = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), head)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    for rows in torch.randint(len(x), (steps, 128)):
        optimizer.zero_grad()
        (-model(x[rows]).log_prob(y[rows]).mean()).backward()
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 200 if parser.parse_args().quick else 2000
    torch.manual_seed(0)
    (x, y), (test_x, test_y) = walks(40_000), walks(1000)
    figure, axes = plt.subplots(1, 2, figsize=(8, 4.4), layout="constrained")
    print(f"{'':12}{'-log p':>8}{'mass on buildings, %':>24}")
    heads = {"Gaussians": Gaussians(64), "PAL": PAL(64, outdoors, BOUNDS)}
    for ax, (name, head) in zip(axes, heads.items(), strict=True):
        model = train(head, x, y, steps)
        wasted = 100 * (1 - outdoors.log_prob(model(test_x[:100]), solver="sample").exp().mean())
        print(f"{name:12}{-model(test_x).log_prob(test_y).mean():8.2f}{wasted:24.1f}")
        plot.density(model(torch.tensor([[-0.1, -0.55, 0.0, 1.0]])), bounds=BOUNDS, ax=ax)
        for building in BUILDINGS:
            ax.plot(*building.exterior.xy, color="0.3", linewidth=1)
        ax.arrow(4.5, 2.25, 0, 0.6, width=0.06, color="tab:blue")
        ax.set(title=f"{name}: {wasted:.0f}% of its mass is invalid", xticks=[], yticks=[])
    figure.savefig("obstacles.png")
    print("Saved obstacles.png")
