"""The approximate solvers and mixtures, beside Pylon and beside PyTorch written by hand.

Set PYLON to a checkout of github.com/pylon-lib/pylon, which needs astor, to compare with it.
"""

import argparse
import importlib
import math
import os
import statistics
import sys
import time
import warnings

import numpy as np
import torch
from harness import milliseconds
from torch import distributions as d
from torch.nn.functional import logsigmoid

from suchthat import constraint, constraint_loss
from suchthat.rules import all_different, hierarchy
from suchthat.solvers import Sample

BATCH, DRAWS = 128, 1000


def step(loss, *inputs):
    return lambda: torch.autograd.grad(loss(*inputs), inputs)


def report(title, peer, cases):
    print(f"\n| {title} | suchthat | {peer} | Ratio |\n|---|---|---|---|")
    ratios = []
    for name, *steps in cases:
        ours, theirs = milliseconds(*steps, rounds=2)
        ratios.append(theirs / ours)
        print(f"| {name} | {ours:.3g} | {theirs:.4g} | {theirs / ours:.1f}x |", flush=True)
    print(f"| Geometric mean | | | **{statistics.geometric_mean(ratios):.1f}x** |")


def tree(labels):
    children = torch.arange(1, labels)
    return children, (torch.rand(labels - 1) * children).long()


def sampling_cases(pylon):
    """Each rule is written for one example, and for any leading axes."""
    children, parents = tree(100)
    rules = {
        "2 digits add up": (
            (2, 10),
            lambda y: y.sum() == 9,
            lambda y: y.sum(-1) == 9,
        ),
        "5 of 10 classes differ": (
            (5, 10),
            all_different,
            lambda y: (y.sort(-1).values.diff(dim=-1) != 0).all(-1),
        ),
        "a tree of 100 labels": (
            (100, 2),
            lambda y: y[children] <= y[parents],
            lambda y: (y[..., children] <= y[..., parents]).all(-1),
        ),
    }
    for name, (shape, ours, theirs) in rules.items():
        logits = torch.randn(BATCH, *shape)
        logits[..., 0] += 5 * (shape[1] == 2)  # so that some draws are valid
        loss = constraint_loss(ours, Sample(DRAWS))

        def by_hand(logits, rule=theirs):
            p = d.Categorical(logits=logits)
            y = p.sample((DRAWS,))
            holds = rule(y).float()
            share = holds.mean(0).clamp(min=0.5 / DRAWS)
            return -((holds / share - 1) * p.log_prob(y).sum(-1)).mean()

        other = by_hand
        if pylon:
            solver = pylon.sampling_solver.WeightedSamplingSolver(DRAWS)
            other = pylon.constraint.constraint(theirs, solver)
        logits.requires_grad_()
        yield name, step(lambda x, f=loss: f(d.Categorical(logits=x)), logits), step(other, logits)


def norm_cases(pylon):
    for labels, batch in (100, 1), (100, BATCH), (4000, BATCH):
        children, parents = tree(labels)
        edges = torch.stack([children, parents], 1)
        loss = constraint_loss(lambda y, edges=edges: hierarchy(y, edges), "product")

        def by_hand(logits, children=children, parents=parents):
            broken = logsigmoid(logits[:, children]) + logsigmoid(-logits[:, parents])
            return -(-broken.exp()).log1p().sum(1).mean()

        def lazy(y, children=children, parents=parents):
            return y[:, children, 1].logical_not().logical_or(y[:, parents, 1]).all(1)

        logits = (torch.randn(batch, labels) - 6).requires_grad_()
        steps = [step(lambda x, f=loss: f(d.Bernoulli(logits=x)), logits), step(by_hand, logits)]
        torch.testing.assert_close(*(one() for one in steps))
        if pylon:
            solver = pylon.shaped_lazy_solver.ProductTNormSolver()
            solver.set_cond(lazy)
            pairs = torch.stack([torch.zeros_like(logits), logits], -1).detach().requires_grad_()
            steps[1] = step(lambda x, solver=solver: solver.loss(x).mean(), pairs)
            torch.testing.assert_close(steps[0]()[0], steps[1]()[0][..., 1])
        yield f"a tree of {labels:,} labels, batch {batch}", *steps


def gaussians(weights, loc, raw):
    root = raw.tril(-1) + raw.diagonal(0, -2, -1).exp().diag_embed()
    parts = d.MultivariateNormal(loc, scale_tril=root)
    return d.MixtureSameFamily(d.Categorical(logits=weights), parts)


def real_cases():
    centres = torch.randn(10, 2)
    rule = constraint(lambda z: (z - centres).abs().amax(-1) >= 0.2)

    def holds(z):
        return ((z[..., None, :] - centres).abs().amax(-1) >= 0.2).all(-1)

    def ours(*inputs):
        return rule.log_prob(gaussians(*inputs), solver=Sample(DRAWS)).mean()

    def by_hand(*inputs):
        p = gaussians(*inputs)
        inside = holds(z := p.sample((DRAWS,))).float()
        return ((inside / inside.mean(0) - 1) * p.log_prob(z)).mean()

    def reject(p):
        z = p.sample((DRAWS,))
        while not (inside := holds(z)).all():
            z = z.where(inside[..., None], p.sample((DRAWS,)))
        return z

    for count in 1, 20:
        inputs = [torch.randn(32, count, *s).mul(0.3).requires_grad_() for s in [(), (2,), (2, 2)]]
        yield f"loss, a mixture of {count}", step(ours, *inputs), step(by_hand, *inputs)
        p = gaussians(*inputs)
        q = rule.condition(p, solver="sample")
        yield (
            f"samples, a mixture of {count}",
            lambda q=q: q.sample((DRAWS,)),
            lambda p=p: reject(p),
        )


def mixture_cases():
    """The likelihood of a constrained output layer."""
    for labels, count in (20, 4), (20, 32), (500, 8):
        edges = torch.stack(tree(labels), 1)
        rule, y = constraint(lambda y, edges=edges: hierarchy(y, edges)), torch.zeros(BATCH, labels)

        def ours(weights, logits, rule=rule, y=y):
            parts = d.Independent(d.Bernoulli(logits=logits), 1)
            p = d.MixtureSameFamily(d.Categorical(logits=weights), parts)
            return rule.condition(p).log_prob(y).mean()

        def looped(weights, logits, rule=rule, y=y):
            parts = [d.Bernoulli(logits=x) for x in logits.unbind(1)]
            fit = torch.stack([p.log_prob(y).sum(1) for p in parts], 1)
            mass = torch.stack([rule.log_prob(p) for p in parts], 1)
            return ((weights + fit).logsumexp(1) - (weights + mass).logsumexp(1)).mean()

        inputs = [torch.randn(BATCH, count, *s, requires_grad=True) for s in [(), (labels,)]]
        steps = step(ours, *inputs), step(looped, *inputs)
        torch.testing.assert_close(*(one() for one in steps))
        yield f"{labels} labels, {count} components", *steps


def rare_regions():
    print(
        "\n| Region | log P(C) | Estimate | Seconds | 100 samples, seconds |\n" + "|---" * 5 + "|"
    )
    rotation = torch.linalg.qr(torch.randn(30, 30)).Q
    cube, bell = d.Uniform(torch.zeros(1, 20), 1.0), d.Normal(torch.zeros(1, 30), 1.0)
    regions = {
        "a box of side 1e-6 in the unit square": (
            lambda z: (z - 0.3).abs() <= 5e-7,
            d.Uniform(torch.zeros(1, 2).double(), 1.0),
            math.log(1e-12),
        ),
        "20 ordered uniforms": (lambda z: z[:-1] <= z[1:], cube, -math.lgamma(21)),
        "30 dense half-spaces, 30 normals": (lambda z: rotation @ z >= 0, bell, -30 * np.log(2)),
    }
    for name, (predicate, p, truth) in regions.items():
        rule, start = constraint(predicate), time.process_time()
        q, ready = rule.condition(p, solver="sample"), time.process_time()
        z, done = q.sample((100,)), time.process_time()
        assert rule.check(z).all()
        found = "{:.2f} ± {:.2f}".format(*(x.item() for x in q.estimate))
        print(f"| {name} | {truth:.2f} | {found} | {ready - start:.2g} | {done - ready:.2g} |")


def load_pylon():
    sys.path.insert(0, os.environ["PYLON"])
    warnings.filterwarnings("ignore", module="pylon")
    for name in ("constraint", "sampling_solver", "shaped_lazy_solver"):
        importlib.import_module(f"pylon.{name}")
    return sys.modules["pylon"]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    peers = {"By hand": None} | ({"Pylon": load_pylon()} if os.environ.get("PYLON") else {})
    for peer, pylon in peers.items():
        report(f"Sampling loss, {DRAWS:,} draws", peer, sampling_cases(pylon))
        report("Product t-norm loss", peer, norm_cases(pylon))
    report(f"Gaussians among 10 boxes, {DRAWS:,} draws", "By hand", real_cases())
    report("Mixture layer", "A loop over components", mixture_cases())
    rare_regions()
