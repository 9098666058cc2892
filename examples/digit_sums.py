"""Learn to read handwritten digits from the sums of pairs, without the label of any one digit."""

import argparse

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.distributions import Categorical
from tqdm import trange

from suchthat import constraint, constraint_loss


@constraint
def adds_up(digits, total):
    return digits.sum() == total


def train(pairs, totals, epochs):
    """A network that reads one image, fitted to `pairs` [n, 2, 1, 8, 8] and their `totals` [n]."""
    net = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, padding=1, stride=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.3), nn.Linear(32 * 4 * 4, 10)),
    )
    nn.init.zeros_(net[-1].weight)  # start undecided: early confidence can fix wrong digits
    criterion = constraint_loss(adds_up)
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in (progress := trange(epochs, desc="Learning from sums", unit="epoch")):
        for batch in torch.randperm(len(pairs)).split(35):
            images = torch.normal(pairs[batch], 0.15)  # noise, against overfitting
            logits = net(images.flatten(0, 1)).view(-1, 2, 10)
            loss = criterion(Categorical(logits=logits), totals[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}")
    return net.eval()


def draw(pairs, totals, images, readings, correct):
    figure = plt.figure(figsize=(8, 4.4), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(1, 2.6), hspace=0.05)
    top.suptitle("Trained on pairs and their sums", weight="bold")
    for axis, pair, total in zip(top.subplots(1, 6), pairs, totals, strict=False):
        axis.imshow(torch.hstack([*pair[:, 0]]), cmap="gray_r")
        axis.set(title=f"sum = {total}", xticks=[], yticks=[])
    bottom.suptitle(f"Reads {correct.float().mean():.1%} of held-out digits", weight="bold")
    for i, axis in enumerate(bottom.subplots(3, 12).flat):
        axis.imshow(images[i, 0], cmap="gray_r")
        axis.set_title(f"{readings[i]}", color="tab:green" if correct[i] else "tab:red", pad=2)
        axis.axis("off")
    figure.savefig("digit_sums.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few epochs only")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)

    data = load_digits()
    images = torch.tensor(data.images[:, None] / 16, dtype=torch.float32)
    digits = torch.tensor(data.target)
    order = torch.randperm(len(digits), generator=torch.Generator().manual_seed(0))
    paired, held_out = order[:1400].view(-1, 2), order[1400:]
    pairs, totals = images[paired], digits[paired].sum(1)

    net = train(pairs, totals, epochs=5 if options.quick else 50)

    readings = net(images[held_out]).argmax(1)
    correct = readings == digits[held_out]
    print(f"Held-out digit accuracy: {correct.float().mean():.1%}")
    draw(pairs, totals, images[held_out], readings, correct)
    print("Saved digit_sums.png")
