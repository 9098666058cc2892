"""The time and memory of collapsed prediction, beside the snapshots' plain forward passes."""

import copy
import functools
import multiprocessing
import os

import torch
from collapsed.networks import classifier
from harness import extra_megabytes, milliseconds
from training import mlp

from suchthat import bayes

REGRESSORS = [(13, 50, 2), (64, 256, 256, 2), (90, 1000, 1000, 500, 50, 2)]
CLASSIFIERS = [(784, 100, 10), "convolutional", (512, 1024, 512, 1000), (128, 3100)]
OPTIONS = [{"weights": n} for n in (2, 6, 12)] + [{"layer": -2}, {"layer": -2, "units": 2}]


def collect(widths):
    """Twenty snapshots, as such and as plain models."""
    torch.manual_seed(0)
    model = classifier(widths) if isinstance(widths, str) else mlp(*widths)
    snapshots, models = bayes.Snapshots(model), []
    for _ in range(20):
        for parameter in model.parameters():
            parameter.data += 0.01 * parameter.data.abs().mean() * torch.randn_like(parameter)
        snapshots.collect()
        models.append(copy.deepcopy(model))
    return snapshots, models


def inputs(widths, rows):
    return torch.randn(rows, 784 if isinstance(widths, str) else widths[0])


def label(widths):
    return widths if isinstance(widths, str) else "-".join(map(str, widths))


def against_passes(predict, models, x):
    y = predict(x).sample()
    steps = (
        lambda: [model(x) for model in models],
        lambda: predict(x),
        lambda: predict(x).log_prob(y),
    )
    plain, *ours = milliseconds(*steps, rounds=2)
    return f"{plain:.3g}: " + ", ".join(f"{time / plain:.2f}x" for time in ours)


def queries(snapshots, rows, **options):
    predict, x = bayes.CollapsedRegressor(snapshots, **options), inputs(REGRESSORS[0], rows)
    p, levels = predict(x), torch.full((rows,), 0.95)
    steps = lambda: predict(x), functools.partial(p.log_prob, p.sample()), lambda: p.icdf(levels)
    several = options.get("units", 1) > 1
    times = milliseconds(*steps[: 3 - several], rounds=1)
    return " | ".join([*(f"{1e3 * time / rows:.3g}" for time in times), *[""] * several])


@torch.no_grad()
def memory(features, classes, rows):
    predict, x = (
        bayes.CollapsedClassifier(collect((features, classes))[0]),
        torch.randn(rows, features),
    )
    predict(x[:1])
    return extra_megabytes(lambda: predict(x))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    print("| Network | 1 row | 32 rows | 512 rows |\n|---|---|---|---|")
    for widths in REGRESSORS + CLASSIFIERS:
        snapshots, models = collect(widths)
        kind = bayes.CollapsedRegressor if widths in REGRESSORS else bayes.CollapsedClassifier
        cells = (against_passes(kind(snapshots), models, inputs(widths, n)) for n in (1, 32, 512))
        print(f"| {label(widths)} | {' | '.join(cells)} |", flush=True)

    print("\n| Collapsed, in µs a row | Predict | `log_prob` | `icdf` |\n|---|---|---|---|")
    snapshots, _ = collect(REGRESSORS[0])
    for options in OPTIONS:
        call = ", ".join(f"{name}={value}" for name, value in options.items())
        rows = 20 if options.get("weights") == 12 else 200
        print(f"| `{call}` | {queries(snapshots, rows, **options)} |", flush=True)

    print("\n| Features | Classes | Rows | Extra memory, MB |\n|---|---|---|---|")
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # or freed memory would hide the peak
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for sizes in (128, 3100, 256), (1024, 3100, 256), (128, 3100, 1024):
            print(f"| {' | '.join(map(str, sizes))} | {pool.apply(memory, sizes):.0f} |")
