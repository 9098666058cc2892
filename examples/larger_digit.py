"""Learn to read digits from the larger of each pair, with Lightning (pip install lightning).

The label does not say which image shows it. With --devices 2, two processes share each batch.
"""

import argparse

import lightning
import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.distributions import Categorical
from torch.utils.data import DataLoader, TensorDataset

from suchthat import constraint, constraint_loss

TRAINING = 1400  # of 1,797 images


@constraint
def larger_is(digits, label):
    return digits.max() == label


class Reader(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
        self.loss = constraint_loss(larger_is)

    def forward(self, images):
        return Categorical(logits=self.net(images))

    def training_step(self, batch):
        pairs, labels = batch
        loss = self.loss(self(pairs), labels)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def labelled_pairs(images, digits, count):
    pairs = torch.randint(len(images), (count, 2))
    return TensorDataset(images[pairs], digits[pairs].amax(1))


def draw(digits, guesses):
    figure, axis = plt.subplots(figsize=(4.6, 4), layout="constrained")
    counts = torch.bincount(10 * digits + guesses, minlength=100).view(10, 10)
    figure.colorbar(axis.imshow(counts, cmap="Blues"), label="Held-out images")
    axis.set(xticks=range(10), yticks=range(10), xlabel="Read as", ylabel="Digit")
    axis.set_title("Learned from the larger of each pair")
    figure.savefig("larger_digit.png")
    print("Saved larger_digit.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for a few steps only")
    parser.add_argument("--devices", type=int, default=1, help="the number of processes")
    options = parser.parse_args()
    torch.manual_seed(0)
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    images, reader = pixels.float() / 16 - 0.3, Reader()

    data = labelled_pairs(images[:TRAINING], labels[:TRAINING], 20_000)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=options.devices,
        max_epochs=2 if options.quick else 10,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
    )
    trainer.fit(reader, DataLoader(data, batch_size=256 // options.devices, shuffle=True))

    if trainer.is_global_zero:
        guesses, digits = reader(images[TRAINING:]).mode, labels[TRAINING:]
        print(f"Held-out digit accuracy: {(guesses == digits).float().mean():.1%}")
        draw(digits, guesses)
