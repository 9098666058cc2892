"""The ways to use a constraint, and how each is tuned, trained and scored on any task."""

from typing import NamedTuple

import torch
from sklearn.model_selection import ParameterGrid
from training import describe, fit, header, percent, row, spread

from suchthat import constraint_loss
from suchthat.losses import entropy_loss

from .task import likeliest

PENALTIES = {
    "product": lambda rule, p, batch: batch.ask(constraint_loss(rule, solver="product"), p),
    "semantic": lambda rule, p, batch: batch.ask(constraint_loss(rule), p),
    "entropy": lambda rule, p, batch: entropy_loss(p, mask=batch.mask),
    "circuit entropy": lambda rule, p, batch: entropy_loss(batch.ask(rule.condition, p)),
}
WEIGHTS = [0.01, 0.05, 0.2, 1, 5]
CHECKS = 10  # validations in a run


class Method(NamedTuple):
    """It tunes the optimiser, or the weight of one penalty on top of another's best setting."""

    after: str | None = None
    penalty: str | None = None
    conditioned: bool = False
    network: str = "network"


METHODS = {
    "No constraint": Method(),
    "Product t-norm": Method("No constraint", "product"),
    "Semantic loss": Method("No constraint", "semantic"),
    "With all entropy": Method("Semantic loss", "entropy"),
    "With circuit entropy": Method("Semantic loss", "circuit entropy"),
    "Conditioned layer": Method(conditioned=True),
    "Conditioned mixture": Method(conditioned=True, network="mixture"),
}


class Run(NamedTuple):
    error: float  # on validation data
    setting: dict
    net: torch.nn.Module


def predict(task, net, examples, conditioned):
    p = net(examples.x)
    return examples.ask(task.rule.condition, p) if conditioned else p


def train(task, method, setting, seed):
    torch.manual_seed(seed)
    net = getattr(task, method.network)()
    penalties = [(setting[name], PENALTIES[name]) for name in PENALTIES if name in setting]

    def loss(rows):
        batch = task.train[rows]
        p = predict(task, net, batch, method.conditioned)
        log_prob = p.log_prob(batch.y)
        if batch.mask is not None and not method.conditioned:
            log_prob = log_prob[batch.mask]
        total = -log_prob.sum() / len(batch)
        if penalties and task.unlabelled:
            batch = task.unlabelled[torch.randint(len(task.unlabelled), (task.batch,))]
            p = net(batch.x)
        return total + sum(weight * penalty(task.rule, p, batch) for weight, penalty in penalties)

    def error():
        figures = task.metrics(predict(task, net, task.valid, method.conditioned), task.valid)
        return -next(iter(figures.values()))

    options = {"batch": task.batch, "epochs": task.epochs, "every": task.epochs // CHECKS}
    options |= {name: setting[name] for name in task.optimiser}
    return Run(fit(net, loss, len(task.train), validate=error, **options), setting, net)


@torch.no_grad()
def score(task, net, conditioned):
    p = predict(task, net, task.test, conditioned)
    valid = task.test.ask(task.rule.check, likeliest(p))
    return task.metrics(p, task.test) | {"Valid": percent(valid)}


def tuned_runs(task, method, start, seeds):
    """A run for each seed, at the setting that does best on validation data with the first."""
    grid = ParameterGrid({method.penalty: WEIGHTS} if method.penalty else task.optimiser)
    trials = (train(task, method, start | each, seeds[0]) for each in grid)
    best = min(trials, key=lambda run: run.error)
    return [best, *(train(task, method, best.setting, seed) for seed in seeds[1:])]


def results(task, seeds):
    """Each method's name, its test figures for each seed, and the part of its setting it chose."""
    chosen = {None: {}}
    for name in task.methods or METHODS:
        method = METHODS[name]
        if getattr(task, method.network):
            runs = tuned_runs(task, method, chosen[method.after], seeds)
            setting = chosen[name] = runs[0].setting
            own = {key: setting[key] for key in setting if key not in chosen[method.after]}
            yield name, [score(task, run.net, method.conditioned) for run in runs], own
            if method == Method():
                yield "Conditioned at test only", [score(task, run.net, True) for run in runs], {}


def compare(task, seeds):
    for i, (name, scores, setting) in enumerate(results(task, seeds)):
        if i == 0:
            header(task.title, *(f"{metric}, %" for metric in scores[0]), "Setting")
        figures = (spread(each[metric] for each in scores) for metric in scores[0])
        row(name, *figures, describe(setting))
