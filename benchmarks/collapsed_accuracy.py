"""Collapsed prediction on UCI sets and MNIST, beside a network, a mixture, SWAG and Laplace."""

import collections
import math

import torch
from collapsed import networks
from collapsed.baselines import (
    Scores,
    ensemble,
    floored,
    laplace_of_logits,
    laplace_of_mean,
    later_half,
    swag,
)
from collapsed.networks import DIGIT_STOPS, KEEP, KINDS, SETS, STOPS, replay
from data import mnist, uci
from torch.nn.functional import nll_loss
from torch.nn.utils import vector_to_parameters
from training import spread

from suchthat import bayes

SCALES = 1, 0, 0.5, 2, 4, 8, 16  # in each list of settings, the first is the untuned one
NOISES = 1, 0.25, 0.5, 2, 4, 8, 16, 64
PRECISIONS = 1, 0.01, 0.1, 10, 100, 1000
TEMPERATURES = 1, 0.8, 1.25, 1.5, 2


def stack(scores):
    return Scores(*map(torch.stack, zip(*scores, strict=True)))


def baselines(history, train, x, y):
    """For each method, its scores `[splits, rows]` at each of its settings."""
    means, variances = ensemble(history[-KEEP:], x)
    last, half = history[-KEEP:], history[len(history) // 2 :]
    outputs = {
        "Network": [(means[-1:], variances[-1:])],
        "Mixture": [(means, variances)],
        "SWAG": (ensemble(swag(last, scale), x) for scale in SCALES),
        "Laplace": laplace_of_mean(history[-1], train, x, PRECISIONS),
        "Mixture, later half": [ensemble(later_half(history), x)],
        "SWAG, later half": (ensemble(swag(half, scale), x) for scale in SCALES),
        "Mixture, scaled noise": ((means, noise * variances) for noise in NOISES),
    }
    return {name: [floored(*output, y) for output in each] for name, each in outputs.items()}


def collapsed(history, valid, x, y, fade=2.0, **options):
    """At each stop, the scores without and with `calibrate`."""
    found = collections.defaultdict(list)
    for split in range(len(x)):
        run = replay(networks.regressor(x), history[:, split], STOPS, fade=fade)
        for stop, snapshots in zip(STOPS, run, strict=True):
            predict = bayes.CollapsedRegressor(snapshots, **options)
            plain = predict(x[split])
            tuned = predict.calibrate(valid.x[split], valid.y[split])(x[split])
            for key, p in ((stop, False), plain), ((stop, True), tuned):
                found[key].append(Scores(p.mean, p.log_prob(y[split]), p.cdf(y[split])))
    return {stop: (stack(found[stop, False]), stack(found[stop, True])) for stop in STOPS}


def regression(name):
    """For each method, its test figures: untuned at the last stop, and tuned at its best stop."""
    (train, valid, test), unit = uci(name)
    history, held = networks.regressors(name), valid.y.shape[1]
    x, y = (torch.cat(parts, 1) for parts in zip(valid, test, strict=True))
    methods = collections.defaultdict(dict)
    for stop in STOPS:
        for method, settings in baselines(history[:stop], train.x, x, y).items():
            scores = stack(settings)
            best = scores.log_prob[..., :held].mean(-1).argmax(0), range(len(x))
            methods[method][stop] = settings[0], Scores(*(part[best] for part in scores))
    methods["Collapsed, the paper's ranges"] = collapsed(history, valid, x, y, math.inf, spread=1)
    methods["Collapsed"] = collapsed(history, valid, x, y)

    def figures(scores):
        mean, log_prob, cdf = (part[:, held:] for part in scores)
        levels = torch.arange(1, 20) / 20
        covered = ((2 * cdf - 1).abs()[..., None] <= levels).float().mean((0, 1))
        error = (mean - test.y).square().mean(1).sqrt() * unit
        return (
            log_prob.mean(1) - unit.log(),
            error,
            100 * (covered - levels).abs().mean(),
            100 * covered[-1],
        )

    def best_stop(stops):
        return max(
            (tuned for _, tuned in stops.values()), key=lambda s: s.log_prob[:, :held].mean()
        )

    return {
        m: (figures(stops[STOPS[-1]][0]), figures(best_stop(stops))) for m, stops in methods.items()
    }


def classification(kind, seed):
    """For each method, its test log-likelihood, error and calibration error."""
    train, valid, test = mnist()
    x, held = torch.cat([valid.x, test.x]), len(valid.y)
    model, history = networks.classifier(kind), networks.classifiers(kind, seed)

    def average(vectors, temperature=1):
        parts = []
        for weights in vectors:
            vector_to_parameters(weights, model.parameters())
            parts.append((model(x) / temperature).log_softmax(1))
        return torch.stack(parts).logsumexp(0).log_softmax(1)

    (snapshots,) = replay(model, history, DIGIT_STOPS[-1:])
    predict = bayes.CollapsedClassifier(snapshots)
    methods = {
        "Laplace": [*laplace_of_logits(model, train.x, x, PRECISIONS)],
        "Network": [average(history[-1:])],
        "Mixture": [average(history[-KEEP:])],
        "SWAG": [average(swag(history[-KEEP:], scale)) for scale in SCALES],
        "Mixture, with a temperature": [average(history[-KEEP:], t) for t in TEMPERATURES],
        "Collapsed": [predict(x).logits],
        "Collapsed, calibrated": [predict.calibrate(*valid)(x).logits],
    }

    def figures(settings):
        log_p = min(settings, key=lambda log_p: nll_loss(log_p[:held], valid.y))[held:]
        confidence, label = log_p.exp().max(1)
        right = (label == test.y).float()
        gaps = (20 * confidence).long().clamp(max=19).bincount(confidence - right)
        return (
            -nll_loss(log_p, test.y),
            100 * (1 - right.mean()),
            100 * gaps.abs().sum() / len(right),
        )

    return {method: figures(settings) for method, settings in methods.items()}


def table(title, columns, rows):
    print(f"\n| {title} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for label, cells in rows.items():
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def beside(ours, theirs):
    """A mean, and for a baseline the standard error of its difference from ours over splits."""
    error = (ours - theirs).std() / math.sqrt(len(ours))
    return f"{theirs.mean():.2f}" + f" ({error:.2f})" * bool(error)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.set_grad_enabled(False)
    results = [regression(name) for name in SETS]
    for tuned, title in enumerate(["Untuned", "Tuned"]):
        sets = [{method: both[tuned] for method, both in result.items()} for result in results]
        methods = [m for m in sets[0] if tuned or m != "Mixture, scaled noise"]
        rows = {m: [beside(s["Collapsed"][0], s[m][0]) for s in sets] for m in methods}
        table(f"{title}: log-likelihood", SETS, rows)
        cell = "{:#.3g}, {:.1f}, {:.0f}".format
        rows = {m: [cell(s[m][1].mean(), *s[m][2:]) for s in sets] for m in methods}
        table(f"{title}: RMSE, calibration error, coverage", SETS, rows)
    for kind in KINDS:
        runs = [classification(kind, seed) for seed in range(3)]
        rows = {
            m: map(spread, zip(*(run[m] for run in runs), strict=True), (3, 1, 1)) for m in runs[0]
        }
        table(kind.capitalize(), ["Log-likelihood", "Error, %", "Calibration error, %"], rows)
