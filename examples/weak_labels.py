"""Separate two moons from label proportions, from the labels of bags, and from positives alone."""

import argparse

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import make_moons
from torch import nn
from tqdm import trange

from suchthat.losses import label_proportion_loss, multiple_instance_loss, positive_unlabeled_loss

# Each task hides the labels in its own way, and returns the loss of a network.


def proportions(points, labels):
    """Bags of 16 points, each with its share of positives."""
    bags, shares = points.view(-1, 16, 2), labels.view(-1, 16).mean(1)
    return lambda net: label_proportion_loss(net(bags), shares)


def bags(points, labels):
    """Bags of 3 points, each marked if it holds any positive."""
    bags, marks = points.view(-1, 3, 2), labels.view(-1, 3).amax(1)
    return lambda net: multiple_instance_loss(net(bags), marks)


def positives(points, labels):
    """50 positives, and the knowledge that half of all points are positive."""
    known = points[labels == 1][:50]
    return lambda net: positive_unlabeled_loss(
        net(known), net(points), prior=0.5, match="count", weight=0.02
    )


def moons(count, seed):
    points, labels = make_moons(count, noise=0.15, random_state=seed)
    return torch.tensor(points).float(), torch.tensor(labels).float()


def train(loss, steps, title):
    net = nn.Sequential(
        nn.Linear(2, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 1), nn.Flatten(-2)
    )
    optimizer = torch.optim.Adam(net.parameters(), lr=0.02)
    for _ in trange(steps, desc=title):
        optimizer.zero_grad()
        loss(net).backward()
        optimizer.step()
    return net.requires_grad_(False)


def draw(axis, net, points, labels, title):
    x, y = torch.meshgrid(
        torch.linspace(-1.6, 2.6, 99), torch.linspace(-1.2, 1.7, 99), indexing="xy"
    )
    chances = net(torch.stack([x, y], -1)).sigmoid()
    axis.contourf(x, y, chances, torch.linspace(0, 1, 11), cmap="coolwarm", alpha=0.4)
    axis.scatter(*points.T, c=labels, s=6, cmap="coolwarm")
    axis.set(title=title, xticks=[], yticks=[])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 100 if parser.parse_args().quick else 300
    torch.manual_seed(0)
    training, (points, labels) = moons(1920, seed=0), moons(1000, seed=1)

    figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
    for axis, task in zip(axes, (proportions, bags, positives), strict=True):
        net = train(task(*training), steps, task.__name__)
        accuracy = ((net(points) > 0) == labels).float().mean()
        print(f"Held-out accuracy from {task.__name__}: {accuracy:.1%}")
        draw(axis, net, points, labels, f"From {task.__name__}: {accuracy:.1%}")
    figure.savefig("weak_labels.png")
    print("Saved weak_labels.png")
