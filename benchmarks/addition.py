"""Learn to read MNIST from the sums of pairs of 15-digit numbers."""

import time

import torch
from data import mnist
from harness import milliseconds
from torch import nn
from torch.distributions import Categorical
from torch.nn.functional import affine_grid, grid_sample
from training import fit, header, over_seeds, parser, percent, row, spread

from suchthat import constraint, constraint_loss

LENGTH = 15
PLACES = 10 ** torch.arange(LENGTH - 1, -1, -1)
BATCH = 8  # sums, so 240 images. Batches of 2 can settle on wrong digits.


def add(digits):
    """The sum of the two numbers in `[..., 2, LENGTH]`."""
    return (digits * PLACES).sum((-2, -1))


@constraint
def adds_up(digits, total):
    return add(digits) == total


def time_loss():
    loss = constraint_loss(adds_up)

    def make_step(batch):
        logits = torch.randn(batch, 2, LENGTH, 10, requires_grad=True)
        totals = add(torch.randint(10, (batch, 2, LENGTH)))
        return lambda: loss(Categorical(logits=logits), totals).backward()

    # Load the kernels first, so that the clock sees compilation alone.
    constraint_loss(lambda y: y.sum() == 1)(Categorical(logits=torch.zeros(BATCH, 2, 2)))
    start = time.perf_counter()
    make_step(BATCH)()
    print(f"Compilation and the first step: {time.perf_counter() - start:.2f} s")
    for batch in (BATCH, 128):
        print(f"Loss plus gradient at batch {batch}: {milliseconds(make_step(batch))[0]:.2f} ms")
    print(adds_up.summary())


def jitter(images):
    """Each image under its own small affine map."""
    maps = torch.eye(2, 3) + 0.08 * torch.randn(len(images), 2, 3)
    return grid_sample(images, affine_grid(maps, images.shape, False), align_corners=False)


def make_reader():
    def block(before, after):
        return nn.Conv2d(before, after, 5, 2, 2), nn.BatchNorm2d(after), nn.ReLU()

    reader = nn.Sequential(
        *block(1, 16), *block(16, 32), *block(32, 64), nn.Flatten(), nn.Linear(64 * 4 * 4, 10)
    )
    nn.init.zeros_(reader[-1].weight)  # a confident start can settle on wrong digits
    return reader


def run(train, held_out, epochs):
    """The accuracy of digits and of whole sums. Each training image is in one sum."""
    sums = torch.randperm(len(train.y)).view(-1, 2, LENGTH)
    images, totals = train.x[sums], add(train.y[sums])
    reader, criterion = make_reader(), constraint_loss(adds_up)

    def loss(batch):
        logits = reader(jitter(images[batch].view(-1, 1, 28, 28)))
        return criterion(Categorical(logits=logits.view(-1, 2, LENGTH, 10)), totals[batch])

    fit(reader, loss, len(sums), batch=BATCH, epochs=epochs, lr=2e-3, decay=0.05)
    readings = reader(held_out.x.view(-1, 1, 28, 28)).argmax(1)
    sums = torch.randint(len(readings), (10_000, 2, LENGTH))
    right = adds_up.check(readings[sums], add(held_out.y[sums]))
    return percent(readings == held_out.y), percent(right)


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--epochs", type=int, default=70)
    arguments.add_argument("--split", choices=["valid", "test"], default="test")
    options, data = arguments.parse_args(), mnist()
    time_loss()
    held_out = getattr(data, options.split)
    header("Digit accuracy, %", "Whole sums, %")
    row(*map(spread, over_seeds(run, options.seeds, data.train, held_out, options.epochs)))
