"""Tag things with labels from a taxonomy, and never with a label but without its parents."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Bernoulli
from tqdm import trange

from suchthat import constraint
from suchthat.rules import hierarchy

LEVELS = [["animal", "flier", "machine"], ["mammal", "bird", "aircraft", "vehicle"]]
LEVELS += [["cat", "bat", "penguin", "owl", "glider", "jet", "bus"]]
LABELS = [label for level in LEVELS for label in level]
CHILDREN = {
    "animal": ["mammal", "bird"],
    "flier": ["bat", "owl", "aircraft"],
    "machine": ["vehicle"],
    "vehicle": ["aircraft", "bus"],
    "mammal": ["cat", "bat"],
    "bird": ["penguin", "owl"],
    "aircraft": ["glider", "jet"],
}
EDGES = [(LABELS.index(c), LABELS.index(parent)) for parent in CHILDREN for c in CHILDREN[parent]]


@constraint
def is_tagging(y):
    """Each label has its parents, and each general label has a child to account for it."""
    explained = (y[p] <= sum(y[c] for c, parent in EDGES if parent == p) for _, p in EDGES)
    return hierarchy(y, EDGES) and all(explained)


def scenes(count):
    """Any valid set of labels, and a noisy detector's reading of each label."""
    labels = is_tagging.condition(Bernoulli(torch.full((count, len(LABELS)), 0.4))).sample()
    return torch.normal(2 * labels - 1, 0.8), labels


def train(readings, labels, steps, layer):
    net = nn.Linear(len(LABELS), len(LABELS))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
    for _ in trange(steps, desc="Learning to tag"):
        optimizer.zero_grad()
        (-layer(Bernoulli(logits=net(readings))).log_prob(labels).mean()).backward()
        optimizer.step()
    return lambda readings: layer(Bernoulli(logits=net(readings).detach()))


def draw(axis, title, tags, chances):
    x = torch.cat([(torch.arange(len(level)) + 0.5) / len(level) for level in LEVELS])
    y = torch.tensor([-depth for depth, level in enumerate(LEVELS) for _ in level])
    for edge in map(list, EDGES):
        broken = tags[edge[0]] > tags[edge[1]]
        axis.plot(x[edge], y[edge], color="crimson" if broken else "silver", lw=4 if broken else 1)
    for i, label in enumerate(LABELS):
        box = {"boxstyle": "round", "color": "tab:blue" if tags[i] else "gainsboro"}
        text, colour = f"{label}\n{chances[i]:.2f}", "white" if tags[i] else "black"
        axis.text(x[i], y[i], text, color=colour, bbox=box, ha="center", va="center")
    axis.set(title=title, xlim=(0, 1), ylim=(-2.3, 0.3), xticks=[], yticks=[])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 100 if parser.parse_args().quick else 300
    torch.manual_seed(0)
    training, (readings, labels) = scenes(1000), scenes(1000)

    layers = {"Independent": lambda p: p, "Conditioned": is_tagging.condition}
    guesses = {name: train(*training, steps, layer)(readings) for name, layer in layers.items()}
    child, parent = torch.tensor(EDGES).T
    plain = guesses["Independent"].mode
    shown = (plain[:, child] > plain[:, parent]).sum(1).argmax()

    figure, axes = plt.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
    figure.suptitle("The scene with the most missing parents (red). Predicted labels are blue")
    for axis, (name, guess) in zip(axes, guesses.items(), strict=True):
        tags = guess.mode
        valid, right = is_tagging.check(tags).float(), (tags == labels).all(1).float()
        print(f"{name}: {valid.mean():.1%} valid, {right.mean():.1%} wholly right")
        draw(axis, name, tags[shown], guess.mean[shown])
    figure.savefig("hierarchical_labels.png")
    print("Saved hierarchical_labels.png")
