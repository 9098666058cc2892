"""Make an entailment classifier agree with itself, by logic on unlabelled triples of statements."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn
from torch.distributions import Categorical
from tqdm import trange

from suchthat import constraint, constraint_loss
from suchthat.rules import implies

ENTAILS, NEUTRAL, CONTRADICTS = range(3)


@constraint
def consistent(verdicts):
    """`verdicts[a, b]` says what statement a makes of statement b."""
    entails, contradicts = verdicts == ENTAILS, verdicts == CONTRADICTS
    return (
        entails.diagonal().all()
        and (contradicts == contradicts.T).all()
        and implies(entails[:, :, None] & entails, entails[:, None]).all()
        and implies(entails[:, :, None] & contradicts, contradicts[:, None]).all()
    )


def statements(*shape):
    """Each says that some unknown number lies between two bounds."""
    return (4 * torch.rand(*shape, 2) - 2).sort().values


def pairs(groups):
    return torch.cat(torch.broadcast_tensors(groups[:, :, None], groups[:, None]), 3)


def truth(pairs):
    low, high, other_low, other_high = pairs.unbind(-1)
    inside, apart = (
        (other_low <= low) & (high <= other_high),
        (high < other_low) | (other_high < low),
    )
    return torch.where(inside, ENTAILS, torch.where(apart, CONTRADICTS, NEUTRAL))


def train(labelled, steps, solver):
    net = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 3))
    optimizer, labels = torch.optim.Adam(net.parameters(), lr=0.03), truth(labelled)
    for _ in trange(steps, desc=solver or "labels"):
        loss = nn.functional.cross_entropy(net(labelled), labels)
        if solver:
            verdicts = Categorical(logits=net(pairs(statements(64, 3))))
            loss += 0.1 * constraint_loss(consistent, solver)(verdicts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return lambda pairs: net(pairs).argmax(-1)


def draw(axis, title, judge):
    low, high = torch.meshgrid(*[torch.linspace(-2, 2, 150)] * 2, indexing="xy")
    verdicts = judge(torch.stack([0 * low - 0.5, 0 * high + 0.5, low, high], 2))
    axis.pcolormesh(low, high, verdicts.where(low <= high, torch.nan), cmap="viridis_r")
    axis.set(title=title, xlabel="a", ylabel="b")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 150 if parser.parse_args().quick else 1000
    torch.manual_seed(0)
    labelled, held_out = statements(50, 2).flatten(1), pairs(statements(500, 3))
    distinct = ~torch.eye(3, dtype=torch.bool)

    figure, axes = plt.subplots(1, 4, figsize=(11, 3.2), layout="constrained", sharey=True)
    figure.suptitle("Given |x| ≤ 0.5, is a ≤ x ≤ b true (yellow), open (green) or false (purple)?")
    draw(axes[0], "Truth", truth)
    solvers = {"Labels alone": None, "Product t-norm": "product", "Semantic loss": "exact"}
    for axis, (name, solver) in zip(axes[1:], solvers.items(), strict=True):
        judge = train(labelled, steps, solver)
        verdicts = judge(held_out)
        right = (verdicts == truth(held_out))[:, distinct].float().mean()
        agreed = consistent.check(verdicts).float().mean()
        print(f"{name}: {right:.1%} of pairs right, {agreed:.1%} of triples consistent")
        draw(axis, f"{name}: {right:.1%}", judge)
    figure.savefig("consistent_entailment.png")
    print("Saved consistent_entailment.png")
