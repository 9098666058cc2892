"""Add one line to a training loop, and get predictive bands and class probabilities from it."""

import argparse

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.distributions import Categorical, MixtureSameFamily, Normal
from torch.nn.functional import cross_entropy, gaussian_nll_loss, softplus

from suchthat import bayes


def train(model, loss, x, y, epochs, batch, lr):
    optimizer = torch.optim.Adam(model.parameters(), lr, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    snapshots = bayes.Snapshots(model)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(batch):
            optimizer.zero_grad()
            loss(model(x[rows]), y[rows]).backward()
            optimizer.step()
        schedule.step()
        snapshots.collect()
    return snapshots


def measurements(count):
    x = 6 * torch.rand(count, 1) - 3
    return x, (1.5 * x[:, 0]).sin() + (0.2 + 0.04 * x[:, 0]) * torch.randn(count)


def gaussian_loss(out, y):
    return gaussian_nll_loss(out[:, 0], y, softplus(out[:, 1]))


def plain_average(members, x):
    mean, raw = torch.stack([member(x) for member in members], -1).unbind(-2)
    return MixtureSameFamily(Categorical(torch.ones_like(mean)), Normal(mean, softplus(raw).sqrt()))


def regression(band_axes, coverage_axis, epochs):
    """With few points, a network learns their noise, and so do its last snapshots."""
    seen, valid, (x, y) = measurements(60), measurements(60), measurements(1000)
    model = nn.Sequential(
        nn.Linear(1, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    snapshots = train(model, gaussian_loss, *seen, epochs, batch=60, lr=0.01)
    collapsed = bayes.CollapsedRegressor(snapshots)
    predictors = {
        "Plain average": lambda x: plain_average(collapsed.members, x),
        "Floor alone": bayes.CollapsedRegressor(snapshots, spread=0),
        "Collapsed": collapsed,
        "Calibrated": bayes.CollapsedRegressor(snapshots).calibrate(*valid),
    }
    print(f"{'':18}{'mean loss':>10}{'in the 95% band, %':>21}")
    levels = torch.linspace(0, 1, 21)
    for name, predict in predictors.items():
        p = predict(x)
        covered = ((2 * p.cdf(y)[:, None] - 1).abs() <= levels).float().mean(0)
        print(f"{name:18}{-p.log_prob(y).mean():10.2f}{100 * covered[-2]:21.1f}")
        coverage_axis.plot(levels, covered, label=name)
    coverage_axis.set(title="Bands", xlabel="Claimed probability", ylabel="Test points inside")

    grid, ends = torch.linspace(-3.5, 3.5, 200), torch.tensor([0.025, 0.25, 0.75, 0.975])
    for ax, name in zip(band_axes, ["Plain average", "Calibrated"], strict=True):
        p = predictors[name](grid[:, None])
        bands = (
            p.icdf(ends[:, None]) if name == "Calibrated" else p.sample((4000,)).quantile(ends, 0)
        )
        ax.scatter(x, y, 2, "silver", label="Test")
        ax.fill_between(grid, bands[0], bands[3], color="C0", alpha=0.25, lw=0, label="95%")
        ax.fill_between(grid, bands[1], bands[2], color="C0", alpha=0.6, lw=0, label="50%")
        ax.scatter(*seen, 10, "black", label="Training")
        ax.set(title=name.replace("Calibrated", "Collapsed and calibrated"), ylim=(-2.2, 2.2))
    band_axes[0].legend(ncols=4, fontsize="small", loc="lower center")


def classification(ax, epochs):
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    images = images.float().view(-1, 1, 8, 8) / 16
    seen, valid, test = (
        (images[r], labels[r]) for r in torch.randperm(1797).split([150, 300, 1347])
    )
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 10)
    )
    collapsed = bayes.CollapsedClassifier(train(model, cross_entropy, *seen, epochs, 32, lr=0.03))
    x, y = test
    plain = Categorical(torch.stack([m(x).softmax(1) for m in collapsed.members]).mean(0))
    print(f"{'':18}{'mean loss':>10}{'accuracy, %':>21}")
    for name, p in ("Plain digits", plain), ("Collapsed digits", collapsed.calibrate(*valid)(x)):
        confidence, right = p.probs.amax(1), (p.mode == y).float()
        print(f"{name:18}{-p.log_prob(y).mean():10.3f}{100 * right.mean():21.1f}")
        pairs = torch.stack([confidence, right], 1)[confidence.argsort()]
        bins = torch.stack([rows.mean(0) for rows in pairs.tensor_split([50, 120, 220, 400])])
        ax.plot(*bins.T, "o-", label=name.split()[0])
    ax.set(
        title="Digits", xlabel="Confidence", ylabel="Accuracy", xlim=(0.2, 1.02), ylim=(0.2, 1.02)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps, epochs = (600, 30) if parser.parse_args().quick else (1500, 60)
    torch.manual_seed(0)
    figure, (bands, reliability) = plt.subplots(2, 2, figsize=(9, 6.6), layout="constrained")
    regression(bands, reliability[0], steps)
    classification(reliability[1], epochs)
    for ax in reliability:
        ax.axline((0.5, 0.5), slope=1, color="gray", ls=":")
        ax.legend()
    figure.savefig("predictive_bands.png")
    print("Saved predictive_bands.png")
