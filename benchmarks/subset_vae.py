"""A VAE on MNIST whose code is 20 subsets of 10 from 20, trained with three estimators."""

from functools import partial

import torch
from data import mnist
from subset_baselines import gumbel, imle
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from training import fit, header, mlp, over_seeds, parser, row, spread

from suchthat.nn import KSubset

SUBSETS, N, K = 20, 20, 10
BATCH = 100
EXACT = KSubset(K)
# Each sampler and its learning rate, chosen on the validation images. I-MLE's step grows with the
# batch because the loss is a mean.
METHODS = {
    "SIMPLE": (EXACT, 1e-2),
    "Straight-through Gumbel": (partial(gumbel, k=K, noise=1.0, temperature=0.5), 1e-2),
    "I-MLE": (partial(imle, k=K, noise=7.0, step=0.5 * BATCH), 5e-3),
}


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = mlp(784, 256, SUBSETS * N), mlp(SUBSETS * N, 256, 784)

    def forward(self, images, sampler=EXACT):
        """The mean reconstruction loss and KL term, in nats. They add up to minus the ELBO."""
        pixels = images.bernoulli()
        logits = self.encoder(pixels).view(-1, SUBSETS, N)
        decoded = self.decoder(sampler(logits).flatten(1) - K / N)
        misfit = binary_cross_entropy_with_logits(decoded, pixels, reduction="sum")
        return misfit / len(images), EXACT.kl_to_uniform(logits).sum() / len(images)


def run(sampler, lr, images, held_out, epochs):
    """Every model is scored with exact samples, so that each figure is a true bound."""
    vae = VAE()

    def loss(batch):
        return sum(vae(images[batch], sampler))

    fit(vae, loss, len(images), batch=BATCH, epochs=epochs, lr=lr)
    with torch.no_grad():
        misfit, kl = vae(held_out.repeat(10, 1))
    return misfit + kl, misfit, kl


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--epochs", type=int, default=40)
    arguments.add_argument("--split", choices=["valid", "test"], default="test")
    options, data = arguments.parse_args(), mnist()
    held_out = getattr(data, options.split).x
    header("Estimator", "-ELBO, nats", "Reconstruction", "KL")
    for name, method in METHODS.items():
        figures = over_seeds(run, options.seeds, *method, data.train.x, held_out, options.epochs)
        row(name, *map(spread, figures))
