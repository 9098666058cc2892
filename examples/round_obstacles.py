"""Locate a robot among round pillars from two noisy ranges, and within reach of its last place."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn

from suchthat import constraint, plot
from suchthat.nn import PAL

PILLARS = torch.tensor([[2.0, 2.5], [4.5, 3.0], [3.0, 4.5], [1.0, 4.8], [4.8, 1.0]])
RADII = torch.tensor([0.9, 0.7, 0.6, 0.5, 0.5])
BEACONS, BOUNDS, REACH = torch.tensor([[0.0, 0.0], [6.0, 0.0]]), ([0, 0], [6, 6]), 1.0


@constraint
def free(y):
    return (y - PILLARS).norm(dim=1) >= RADII


@constraint
def reachable(y, last):
    return free(y).all() and (y - last).abs().max() <= REACH


def readings(count):
    places = 6 * torch.rand(count, 2)
    places = places[free.check(places)]
    return torch.cdist(places, BEACONS) + 0.5 * torch.randn(len(places), 2), places


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 150 if parser.parse_args().quick else 1000
    torch.manual_seed(0)
    (ranges, places), (test_ranges, truth) = readings(20_000), readings(100)
    body, layer = (
        nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 64), nn.ReLU()),
        PAL(64, free, BOUNDS),
    )
    model = nn.Sequential(body, layer)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for rows in torch.randint(len(places), (steps, 128)):
        optimizer.zero_grad()
        (-model(ranges[rows]).log_prob(places[rows]).mean()).backward()
        optimizer.step()

    model.eval().requires_grad_(False)
    last = truth + REACH * (2 * torch.rand_like(truth) - 1)
    alone, near = model(test_ranges), reachable.condition(layer.spline(body(test_ranges)), last)
    print(f"{'':22}{'error, m':>10}{'in a pillar, %':>18}")
    guesses = {"Mean": alone.mean, "Mode": alone.mode, "Mode within reach": near.mode}
    for name, guess in guesses.items():
        blocked = 100 * (~free.check(guess)).float().mean()
        print(f"{name:22}{(guess - truth).norm(dim=1).mean():10.2f}{blocked:18.0f}")

    row = int((alone.mean - PILLARS[1]).norm(dim=1).argmin())
    figure, axes = plt.subplots(1, 2, figsize=(8, 4.2), layout="constrained")
    features = body(test_ranges[[row]])
    beliefs = layer(features), reachable.condition(layer.spline(features), last[[row]])
    for ax, belief, title in zip(
        axes, beliefs, ("From the ranges", "and within reach"), strict=True
    ):
        plot.density(belief, samples=60, ax=ax)
        ax.plot(*truth[row].tolist(), "*", markersize=12, label="robot")
        ax.plot(*belief.mode[0].tolist(), "P", color="tab:green", label="mode")
        ax.set_title(title)
    axes[0].legend()
    figure.savefig("round_obstacles.png")
    print("Saved round_obstacles.png")
