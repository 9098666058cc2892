"""What the reproductions share: options, a small network, a training loop and tables."""

import argparse
import copy
import itertools
import math
import statistics

import torch
from torch import nn


def parser(description, seeds=3):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(seeds))
    return parser


def over_seeds(run, seeds, *args):
    """For each figure that `run(*args)` returns, its values over the seeds."""
    results = []
    for seed in seeds:
        torch.manual_seed(seed)
        results.append(run(*args))
    return [*zip(*results, strict=True)]


def mlp(*widths):
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


def fit(model, loss, rows, *, batch, epochs, lr, decay=0.0, validate=None, every=1):
    """Minimise `loss(indices)` over batches of `range(rows)`, with AdamW and a cosine schedule.

    With `validate`, keep the weights of the epoch at which it was least, and return that value.
    It is called after `every` epochs at a time.
    """
    optimizer = torch.optim.AdamW(model.parameters(), lr, weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    least, best = math.inf, model.state_dict()
    for epoch in range(1, epochs + 1):
        model.train()
        for indices in torch.randperm(rows).split(batch):
            optimizer.zero_grad()
            loss(indices).backward()
            optimizer.step()
        schedule.step()
        model.eval()
        with torch.no_grad():
            if validate and epoch % every == 0 and (value := float(validate())) < least:
                least, best = value, copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    return least


def spread(values, digits=1):
    """The mean and the standard deviation."""
    values = [float(value) for value in values]
    deviation = statistics.stdev(values) if len(values) > 1 else math.nan
    return f"{statistics.mean(values):.{digits}f} ± {deviation:.{digits}f}"


def describe(setting):
    return ", ".join(f"{name} {value}" for name, value in setting.items())


def percent(correct):
    return 100 * correct.float().mean().item()


def header(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
