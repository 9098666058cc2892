"""Fit mixtures of binomials and of Gaussians by EM, whose E-step is a teacher."""

import argparse

import matplotlib.pyplot as plt
import torch
from torch.distributions import Binomial, Categorical, MultivariateNormal

from suchthat.teach import objective, teacher

# Each M-step fits the components to the points' shares in them, `[components, points]`.


def fit_binomials(heads, shares):
    return Binomial(30, shares @ heads / (30 * shares.sum(1)))


def fit_gaussians(points, shares):
    means = shares @ points / shares.sum(1, keepdim=True)
    covariances = [points.T.cov(correction=0, aweights=own) for own in shares]
    return MultivariateNormal(means, torch.stack(covariances))


def em(fit, x, steps):
    """The student is the prior over three components, and the experience each one's likelihood."""
    ranks = x.view(len(x), -1)[:, 0].argsort().argsort()
    shares, history = torch.eye(3)[:, 3 * ranks // len(x)], []  # start from thirds along one axis
    for _ in range(steps):
        prior, components = Categorical(shares.mean(1)).expand([len(x)]), fit(x, shares)
        likelihoods = components.log_prob(x.unsqueeze(1))
        shares = teacher(prior, likelihoods).marginals.T
        history.append(objective(prior, likelihoods).item())  # -log p(x)
    return components, shares.argmax(0), history


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    steps = 40 if parser.parse_args().quick else 60
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    hidden = Categorical(torch.tensor([0.5, 0.3, 0.2])).sample((1500,))
    heads = Binomial(30, torch.tensor([0.2, 0.5, 0.85])[hidden]).sample()
    centres = torch.tensor([[0.0, 0.0], [4.0, 1.0], [1.0, 4.0]])
    points = centres[hidden] + torch.randn(1500, 2) * torch.tensor([1.0, 0.6])

    coins, by_coin, coin_history = em(fit_binomials, heads, steps)
    blobs, by_blob, blob_history = em(fit_gaussians, points, steps)
    print("True biases: 0.20 0.50 0.85")
    print("Learned biases:", *(f"{bias:.2f}" for bias in coins.probs.sort().values))
    print(f"Worst error in a centre: {torch.cdist(centres, blobs.mean).amin(1).max():.2f}")

    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
    left.hist([heads[by_coin == k].numpy() for k in range(3)], range(32), stacked=True)
    left.set(title="Three coins", xlabel="Heads in 30 tosses")
    middle.scatter(*points.T, c=[f"C{k}" for k in by_blob], s=4)
    middle.set(title="Three Gaussians")
    right.plot(coin_history, label="Coins")
    right.plot(blob_history, label="Gaussians")
    right.set(title="The objective never rises", xlabel="Step")
    right.legend()
    figure.savefig("em_mixtures.png")
    print("Saved em_mixtures.png")
