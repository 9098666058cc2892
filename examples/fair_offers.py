"""Predict the offers to two like applicants of different groups, never more than a margin apart."""

import argparse

import matplotlib.pyplot as plt
import torch

from suchthat import constraint, plot
from suchthat.nn import PAL


@constraint
def fair(offers, margin):
    return (offers[0] - offers[1]).abs() <= margin


def history(count):
    """A qualification, and the offers that it got in each group. The second's were lower."""
    x = torch.rand(count, 1)
    offers = 3 + 4 * x + torch.tensor([0.5, -0.5]) + 0.7 * torch.randn(count, 2)
    return x, offers.clamp(0, 10)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 150 if parser.parse_args().quick else 600
    torch.manual_seed(0)
    x, offers = history(5000)
    layer = PAL(1, fair, ([0, 0], [10, 10]), components=2)
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)
    for rows in torch.randint(len(x), (steps, 128)):  # the past had no margin
        optimizer.zero_grad()
        (-layer(x[rows], torch.full((128,), torch.inf)).log_prob(offers[rows]).mean()).backward()
        optimizer.step()

    layer.requires_grad_(False)
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharey=True, layout="constrained")
    print(f"{'':14}{'mean gap':>10}{'largest gap':>14}")
    for ax, margin in zip(axes, (10.0, 1.0, 0.25), strict=True):
        q = layer(x[:200], torch.full((200,), margin))
        gap, largest = -q.mean.diff().mean(), q.sample((50,)).diff().abs().max()
        print(f"{f'Margin {margin:g}':14}{gap:10.2f}{largest:14.2f}")
        plot.density(layer(torch.tensor([[0.5]]), torch.tensor([margin])), ax=ax)
        ax.set(title=f"Margin {margin:g}", xlabel="Offer in the first group")
    axes[0].set_ylabel("Offer in the second")
    figure.savefig("fair_offers.png")
    print("Saved fair_offers.png")
