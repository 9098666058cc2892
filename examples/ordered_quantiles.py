"""Forecast five quantiles of tomorrow's demand that can never cross."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Independent, Normal

from suchthat import constraint
from suchthat.nn import PAL

LEVELS, BOUNDS = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9]), ([0] * 5, [10] * 5)


@constraint
def ordered(y):
    return y[:-1] <= y[1:]


def days(count):
    """The temperature, and the quantiles of a few meters' demand. Mild days barely vary."""
    x = 4 * torch.rand(count, 1) - 2
    meters = 3 + x.square() + (0.02 + 0.5 * x.abs() ** 1.5) * torch.randn(count, 20)
    return x, meters.quantile(LEVELS, 1).T.clamp(0, 10)


class Normals(nn.Linear):
    def forward(self, features):
        means, logs = super().forward(features).chunk(2, -1)
        return Independent(Normal(5 + means, logs.exp()), 1)


def train(head, x, y, steps):
    model = nn.Sequential(nn.Linear(1, 64), nn.ReLU(), head)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for rows in torch.randint(len(x), (steps, 32)):
        optimizer.zero_grad()
        (-model(x[rows]).log_prob(y[rows]).mean()).backward()
        optimizer.step()
        schedule.step()
    return model.requires_grad_(False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 300 if parser.parse_args().quick else 1500
    torch.manual_seed(0)
    (x, y), (test_x, test_y) = days(2000), days(300)
    heads = {"Normals": Normals(64, 10), "PAL": PAL(64, ordered, BOUNDS, knots=24, components=1)}
    figure, axes = plt.subplots(1, 2, figsize=(8, 3.5), sharey=True, layout="constrained")
    grid = torch.linspace(-2, 2, 21)[:, None]
    print(f"{'':10}{'mean error':>12}{'sampled forecasts that cross, %':>34}")
    for ax, (name, head) in zip(axes, heads.items(), strict=True):
        model = train(head, x, y, steps)
        q = model(test_x)
        crossing = 100 * (~ordered.check(q.sample())).float().mean()
        print(f"{name:10}{(q.mean - test_y).abs().mean():12.2f}{crossing:34.1f}")
        ax.plot(grid.numpy(), model(grid).sample().numpy(), label=[f"{x:.0%}" for x in LEVELS])
        ax.set(title=f"{name}: {crossing:.0f}% of forecasts cross", xlabel="Temperature")
    axes[0].legend()
    figure.savefig("ordered_quantiles.png")
    print("Saved ordered_quantiles.png")
