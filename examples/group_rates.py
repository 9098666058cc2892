"""Keep two groups' rates of approval within 5 points: in a teacher, and in training itself."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Bernoulli

from suchthat.teach import Bound, Labels, Multiplier, student_loss, teacher

GAP = 0.05


def applicants(count):
    """Generated data. The last feature is the group, and the others favour group 1."""
    group = (torch.rand(count) < 0.4).float()
    x = torch.randn(count, 2) + 0.7 * group[:, None]
    return torch.column_stack([x, group]), Bernoulli(logits=2 * x.sum(1) - 1).sample()


def contrast(x):
    """The mean of `contrast * y` is group 1's rate less group 0's."""
    group = x[:, -1]
    return group / group.mean() - (1 - group) / (1 - group.mean())


def train(x, loss, steps):
    net = nn.Sequential(nn.Linear(3, 1), nn.Flatten(0))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(Bernoulli(logits=net(x))).backward()
        optimizer.step()
    return net.requires_grad_(False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 250 if parser.parse_args().quick else 600
    torch.manual_seed(0)
    (x, y), (new_x, new_y) = applicants(4000), applicants(4000)
    limit = Multiplier(at_least=-GAP, at_most=GAP, stiffness=2.0)

    def likelihood(p):
        return student_loss(teacher(p, Labels(y)), p)

    plain = train(x, likelihood, steps)
    # A teacher meets the bound exactly on the rows that it is given, with no retraining.
    bound = Bound(contrast(new_x), at_least=-GAP, at_most=GAP)
    taught = teacher(Bernoulli(logits=plain(new_x)), bound)
    # A multiplier makes the network itself meet it on the training data.
    bounded = train(x, lambda p: likelihood(p) + limit((contrast(x) * p.probs).mean()), steps)

    results = {
        "No bound": plain(new_x).sigmoid(),
        "Teacher": taught.marginals,
        "Multiplier": bounded(new_x).sigmoid(),
    }
    figure, axes = plt.subplots(1, 3, figsize=(9, 3), sharey=True, layout="constrained")
    print(f"{'Held out':12}{'Gap':10}Accuracy")
    for axis, (title, chances) in zip(axes, results.items(), strict=True):
        gap, right = (contrast(new_x) * chances).mean(), ((chances > 0.5) == new_y).float().mean()
        print(f"{title:12}{gap:<10.6f}{right:.1%}")
        rates = [chances[new_x[:, -1] == group].mean().item() for group in (0, 1)]
        axis.bar(["Group 0", "Group 1"], rates, color=["C0", "C1"])
        axis.set(title=f"{title}: {right:.1%} right")
    axes[0].set(ylabel="Rate of approval")
    figure.savefig("group_rates.png")
    print("Saved group_rates.png")
