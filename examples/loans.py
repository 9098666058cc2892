"""Make a network that sizes loans promise that more income never lowers the amount."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch import nn

from suchthat import monotone

# Income and debt are in hundreds of thousands, as is the loan, and years employed are in tens.
INCOME, BOUNDS = {0: +1}, ([0.1, 0, 0], [2.5, 1, 3])


def applicants(count):
    """Past loans. They level off at high incomes, where they are also rare."""
    income = (0.6 * torch.randn(count) - 0.5).exp().clamp(0.1, 2.5)
    debt, years = torch.rand(count), 3 * torch.rand(count)
    amount = (3 + 0.3 * years - 1.5 * debt) * (1.6 * income).tanh() + 0.3 * torch.randn(count)
    return torch.stack([income, debt, years], 1), amount[:, None]


def train(x, y, steps):
    model = nn.Sequential(
        nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
    return model


@torch.no_grad()
def report(name, model, x, y):
    """The error, and how many applicants would get less after some raise up to the bound."""
    raised = x[:, None].repeat(1, 25, 1)
    raised[..., 0] += torch.linspace(0, 1, 25) * (2.5 - x[:, :1])
    amounts = model(raised)[..., 0]
    hurt = (amounts < amounts[:, :1]).any(1).float().mean()
    print(f"{name:18}{100 * (model(x) - y).square().mean().sqrt():16.1f}{100 * hurt:22.1f}")


def draw(ax, title, model, applicant):
    monotone.plot(model, INCOME, BOUNDS, applicant, ax=ax)
    ax.set(title=title, xlabel="Income, $100,000", ylabel="Loan, $100,000")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps, epochs = (1000, 20) if parser.parse_args().quick else (1500, 40)
    torch.manual_seed(0)
    (x, y), test = applicants(300), applicants(1000)
    model = train(x, y, steps)

    verdict = monotone.verify(model, INCOME, BOUNDS)
    print(f"The verdict is {verdict.status!r}. {verdict.reason}")
    gaps = monotone.counterexamples(model, INCOME, BOUNDS, test[0], side="lower").gaps
    unlucky = test[0][gaps.argmax()]
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    draw(left, "The applicant whom a raise hurts most", model, unlucky)

    print(f"{'':18}{'RMS error, $1000':>16}{'hurt by a raise, %':>22}")
    report("Network", model, *test)
    report("Envelope", monotone.Envelope(model, INCOME, BOUNDS), *test)
    envelope = monotone.fit(model, INCOME, BOUNDS, x, y, epochs=epochs)
    report("Guided training", model, *test)
    report("Both", envelope, *test)

    draw(right, "The same, after guided training", model, unlucky)
    figure.savefig("loans.png")
    print("Saved loans.png")
