"""Learning to explain: pick the 6 pixels of each handwritten digit that suffice to classify it.

The picker sees the whole image, so where it points tells as much as the ink that is there.
"""

import argparse

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy
from tqdm import trange

from suchthat.nn import KSubset

K = 6


def mlp(outputs):
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, outputs))


def train(pick, images, digits, epochs):
    """Fit `pick`, together with a classifier that sees the picked pixels only."""
    classify = mlp(10)
    optimizer = torch.optim.Adam([*pick.parameters(), *classify.parameters()], lr=0.005)
    for _ in trange(epochs, desc="Training", unit="epoch"):
        for batch in torch.randperm(len(images)).split(100):
            optimizer.zero_grad()
            shown = images[batch] * pick(images[batch])
            cross_entropy(classify(shown), digits[batch]).backward()
            optimizer.step()
    return classify


class RandomPixels(nn.Module):
    """The baseline: K of the inked pixels, by chance."""

    def forward(self, images):
        return KSubset(K)(images.gt(0).log())


def draw(images, picked, readings):
    figure, axes = plt.subplots(3, 8, figsize=(8, 3.9), layout="constrained")
    figure.suptitle(f"The {K} pixels that the classifier saw, and what it read")
    for axis, image, pixels, reading in zip(axes.flat, images, picked, readings, strict=False):
        axis.imshow(image.view(8, 8), cmap="gray_r", vmax=1.5)
        rows, columns = pixels.view(8, 8).nonzero().T
        axis.scatter(columns, rows, s=24, color="tab:red")
        axis.set(title=f"{reading}", xticks=[], yticks=[])
    figure.savefig("learning_to_explain.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few epochs only")
    epochs = 15 if parser.parse_args().quick else 80
    torch.manual_seed(0)
    data = load_digits()
    images, digits = torch.tensor(data.data / 16, dtype=torch.float32), torch.tensor(data.target)
    seen, held_out = torch.randperm(len(images)).split(1500)

    explainer = nn.Sequential(mlp(64), KSubset(K))
    for name, pick in {"random": RandomPixels(), "learned": explainer}.items():
        classify = train(pick, images[seen], digits[seen], epochs)
        picked = pick.eval()(images[held_out])  # in evaluation, KSubset takes the top k
        readings = classify(images[held_out] * picked).argmax(1)
        accuracy = (readings == digits[held_out]).float().mean()
        print(f"Held-out accuracy from {K} {name} pixels: {accuracy:.1%}")
    draw(images[held_out], picked, readings)
    print("Saved learning_to_explain.png")
