"""A VAE for handwritten digits whose code is 4 subsets, each of exactly 3 bits from 8."""

import argparse

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from tqdm import trange

from suchthat.nn import KSubset

SUBSETS, N, K = 4, 8, 3


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Sequential(
            nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, SUBSETS * N), nn.Unflatten(1, (-1, N))
        )
        self.choose = KSubset(K)  # exact samples in training, the top k in evaluation
        self.decode = nn.Sequential(
            nn.Flatten(), nn.Linear(SUBSETS * N, 128), nn.ReLU(), nn.Linear(128, 64)
        )

    def forward(self, images):
        """Minus the ELBO of each image, under a uniform prior over subsets."""
        logits = self.encode(images)
        decoded = self.decode(self.choose(logits))
        misfit = binary_cross_entropy_with_logits(decoded, images, reduction="none")
        return misfit.sum(1) + self.choose.kl_to_uniform(logits).sum(1)


@torch.no_grad()
def draw(vae, images):
    dreams = vae.choose(torch.zeros(len(images), SUBSETS, N))  # equal logits give the prior
    codes = vae.eval().choose(vae.encode(images))
    rows = {
        "Held-out digits": images.view(-1, 8, 8),
        f"Their codes, with {K} bits on in every row": codes,
        "Decoded": vae.decode(codes).sigmoid().view(-1, 8, 8),
        "Decoded from random codes": vae.decode(dreams).sigmoid().view(-1, 8, 8),
    }
    figure = plt.figure(figsize=(8, 4), layout="constrained")
    for panel, (title, tiles) in zip(figure.subfigures(len(rows)), rows.items(), strict=True):
        panel.suptitle(title)
        for axis, tile in zip(panel.subplots(1, len(tiles)), tiles, strict=True):
            axis.imshow(tile, cmap="gray_r", vmin=0, vmax=1)
            axis.set(xticks=[], yticks=[])
    figure.savefig("subset_vae.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few epochs only")
    epochs = 10 if parser.parse_args().quick else 100
    torch.manual_seed(0)
    images = torch.tensor(load_digits().data >= 8, dtype=torch.float32)
    train, held_out = images[torch.randperm(len(images))].split(1500)

    vae = VAE()
    optimizer = torch.optim.Adam(vae.parameters(), lr=0.005)
    for _ in trange(epochs, desc="Training", unit="epoch"):
        for batch in train[torch.randperm(len(train))].split(100):
            optimizer.zero_grad()
            vae(batch).mean().backward()
            optimizer.step()

    pixels = torch.distributions.Bernoulli(train.mean(0))
    print(
        f"Held-out loss of independent pixels: {-pixels.log_prob(held_out).sum(1).mean():.1f} nats"
    )
    print(f"Held-out loss of the VAE (-ELBO): {vae(held_out).mean():.1f} nats")
    draw(vae, held_out[:12])
    print("Saved subset_vae.png")
