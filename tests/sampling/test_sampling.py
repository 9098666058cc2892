import math

import numpy as np
import pytest
import torch
from oracle import Enumeration, bits, classes, one_hots
from scipy import stats
from torch import distributions as d
from torch.testing import assert_close

from suchthat import (
    Budget,
    TooComplexError,
    UnsatisfiableError,
    UnsupportedError,
    constraint,
    constraint_loss,
)
from suchthat.rules import all_different
from suchthat.solvers import Sample

MANY = Sample(40_000)


def assert_near(estimate, expected):
    assert estimate.standard_error.isfinite().all()
    assert ((estimate.log_prob - expected).abs() <= 4.5 * estimate.standard_error + 1e-9).all()


def assert_same_slopes(found, expected, inputs, atol):
    slopes = [torch.autograd.grad(x.sum(), inputs, retain_graph=True) for x in (found, expected)]
    assert_close(*slopes, atol=atol, rtol=0)


def through_numpy(y):
    return bool(np.median(y.numpy()) >= 1)


def branches(y, total):
    if y[0] and not y[1]:
        return False
    return y[y[2]] * 0.5 < 1 or (y.sum() % 3 == total and all_different(y[1:]))


@pytest.mark.parametrize(
    ("predicate", "args"),
    [
        (lambda y: y.sum() == 1, (bits(4),)),
        (lambda y, total: y.sum() == total, (classes(2, 4), torch.tensor([2, 3]))),
        (branches, (classes(3, 3), torch.tensor([2, 0]))),
        (through_numpy, (classes(3, 3),)),
        (lambda x, y: x[0] or y[1, 2], (bits(2), one_hots(2, 3))),
        (lambda y: y, (bits(),)),
    ],
)
def test_estimates_gradients_and_samples_match_enumeration(predicate, args):
    rule, truth = constraint(predicate), Enumeration(predicate, *args)
    estimate = rule.estimate(*args, solver=MANY)
    assert_near(estimate, truth.log_prob)
    logits = [x.logits for x in args if isinstance(x, d.Distribution)]
    slopes = [
        torch.autograd.grad(x.sum(), logits, retain_graph=True)
        for x in (estimate.log_prob, truth.log_prob)
    ]
    for found, expected, base in zip(*slopes, args, strict=False):
        if not isinstance(base, d.Bernoulli):  # a shift of all logits means nothing
            found, expected = (x - x.sum(-1, keepdim=True) * base.probs for x in (found, expected))
        assert_close(found, expected, atol=0.03, rtol=0)

    q = rule.condition(*args, solver=Sample(4000))
    assert rule.check(q.sample((2, 5)), *args[len(logits) :]).all() and q.exact.all()
    everything = tuple(x[:, None].double() for x in truth.values)
    assert_close(q.log_prob(everything), truth.joint - q.estimate.log_prob)
    mean = q.mean if len(logits) == 1 else q.mean[0]
    expected = torch.tensordot(truth.posterior.exp().T, truth.values[0].double(), 1)
    assert_close(mean, expected, atol=0.08, rtol=0)


def test_draws_of_many_classes_follow_their_probabilities():
    probs = torch.rand(1, 150) * (torch.arange(150) % 3 > 0)
    y = (
        constraint(lambda y: True)
        .condition(d.Categorical(probs), solver="sample")
        .sample((30_000,))
    )
    counts, probs = y.flatten().bincount(minlength=150), probs[0].double() / probs.double().sum()
    assert (counts[probs == 0] == 0).all()
    assert stats.chisquare(counts[probs > 0], 30_000 * probs[probs > 0]).pvalue > 1e-3


def test_the_standard_error_is_the_spread():
    p = d.Bernoulli(torch.tensor([0.3, 0.5]).expand(400, 2))
    log_prob, error = constraint(lambda y: y.all()).estimate(p)
    assert log_prob.std() / error.mean() == pytest.approx(1, abs=0.15)
    assert log_prob.exp().mean() == pytest.approx(0.15, abs=0.002)


def test_no_valid_draw_gives_a_finite_loss_and_an_infinite_error():
    logits = torch.full((2, 30), -5.0, requires_grad=True)
    rule, p = constraint(lambda y: y.all(), budget=Budget(seconds=0.05)), d.Bernoulli(logits=logits)
    loss = constraint_loss(rule, "sample")(p)
    assert_close(loss, torch.tensor(math.log(4000)))
    assert (torch.autograd.grad(loss, logits)[0] == 0).all()
    assert rule.estimate(p, solver=Sample(particles=0)).standard_error.isinf().all()
    with pytest.raises(UnsatisfiableError, match="no valid value in rows 0, 1"):
        rule.condition(p, solver=Sample(particles=0))


def test_slow_rejection_stops_at_the_budget():
    rule = constraint(lambda y: y.all(), budget=Budget(seconds=0.05))
    q = rule.condition(d.Bernoulli(torch.full((1, 11), 0.5)), solver=Sample(40_000, 0))
    with pytest.raises(TooComplexError, match="fewer samples"):
        q.sample((100_000,))


@pytest.mark.parametrize("full", [False, True])
def test_the_mass_of_a_gaussian_mixture(full):
    weights, loc, raw = inputs = [
        torch.randn(2, 3, *s).requires_grad_() for s in [(), (2,), (2, 2)]
    ]
    scale = (0.3 * raw.diagonal(0, -2, -1)).exp()
    root = scale.diag_embed() + full * 0.5 * raw.tril(-1)
    parts = (
        d.MultivariateNormal(loc, scale_tril=root)
        if full
        else d.Independent(d.Normal(loc, scale), 1)
    )
    p = d.MixtureSameFamily(d.Categorical(logits=weights), parts)
    inside = d.Normal(loc.sum(-1), root.sum(-2).norm(dim=-1)).cdf(torch.tensor(0.5))
    expected = (weights.softmax(-1) * inside).sum(-1).log()
    rule = constraint(lambda z: z[0] + z[1] <= 0.5)
    estimate = rule.estimate(p, solver=MANY)
    assert_near(estimate, expected)
    assert_same_slopes(estimate.log_prob, expected, inputs, 0.03)
    q = rule.condition(p, solver="sample")
    z = q.sample((50,))
    assert rule.check(z).all()
    assert_close(q.log_prob(z), p.log_prob(z) - q.estimate.log_prob)


class Triangle(d.Distribution):
    """A distribution that the library cannot know, with density 2x."""

    support = d.constraints.unit_interval

    def __init__(self, *shape):
        super().__init__(torch.Size(shape), validate_args=False)

    def sample(self, sample_shape=()):
        return torch.rand(*sample_shape, *self.batch_shape).sqrt()

    def log_prob(self, value):
        return (2 * value).log()


@pytest.mark.parametrize(
    ("p", "predicate", "expected"),
    [
        (d.Beta(torch.tensor([2.0]), 3.0), lambda z: z < 0.3, stats.beta(2, 3).cdf(0.3)),
        (d.Uniform(torch.zeros(1, 2), 1.0), lambda z: z.norm() < 1, math.pi / 4),
        (d.Uniform(torch.zeros(1), 6.0), lambda z: math.sin(z) > 0, math.pi / 6),
        (d.Poisson(torch.ones(1, 2)), lambda n: n.sum() == 2, stats.poisson(2).pmf(2)),
        (d.Dirichlet(torch.ones(1, 3)), lambda z: z[0] > 0.5 or z[1] > 0.5, 0.5),
        (Triangle(1, 2), lambda z: z < 0.5, 1 / 16),
    ],
)
def test_any_distribution(p, predicate, expected):
    rule = constraint(predicate)
    assert_near(rule.estimate(p), math.log(expected))
    assert rule.check(rule.condition(p, solver="sample").sample((20,))).all()


def test_discrete_and_real_arguments_together():
    rule = constraint(lambda on, z, limit: z.sum() < limit if on else z[0] > 0.75)
    on, z = d.Bernoulli(torch.tensor([0.3, 0.6])), d.Uniform(torch.zeros(2, 2), 1.0)
    limits = torch.tensor([1.0, 0.5])
    expected = torch.tensor([0.3 * 0.5 + 0.7 * 0.25, 0.6 * 0.125 + 0.4 * 0.25])
    assert_near(rule.estimate(on, z, limits, solver=MANY), expected.log())
    assert rule.check(rule.condition(on, z, limits, solver="sample").sample((30,)), limits).all()


def test_splitting_reaches_ordered_values():
    rule, p = constraint(lambda z: z[:-1] <= z[1:]), d.Uniform(torch.zeros(1, 12), 1.0)
    q = rule.condition(p, solver=Sample(particles=1024))
    assert_near(q.estimate, -math.lgamma(13))
    assert q.estimate.standard_error < 0.5 and not q.exact.any()
    z = q.sample((300,))
    assert rule.check(z).all()
    assert_close(z.mean(0)[0], torch.arange(1, 13) / 13, atol=0.04, rtol=0)


@pytest.mark.parametrize(
    ("predicate", "p", "expected"),
    [
        (all_different, d.Categorical(torch.ones(1, 13, 13)), math.factorial(13) / 13**13),
        (lambda y: y.sum() == 22, d.Bernoulli(torch.full((1, 24), 0.5)), 276 / 2**24),
    ],
)
def test_splitting_reaches_rare_discrete_values(predicate, p, expected):
    rule = constraint(predicate)
    q = rule.condition(p, solver=Sample(particles=512))
    assert_near(q.estimate, math.log(expected))
    y = q.sample((40,))
    assert rule.check(y).all() and len(y.unique(dim=0)) > 30


def test_splitting_serves_the_rows_that_need_it_with_gradients():
    rule = constraint(lambda z, on, limit: z.sum() > limit and on.all())
    loc, logits = inputs = [torch.zeros(3, 2, requires_grad=True) for _ in range(2)]
    args = d.Normal(loc, 1.0), d.Bernoulli(logits=logits), torch.tensor([0.0, 8.0, 1.0])
    expected = torch.special.log_ndtr((loc.sum(1) - args[2]) / 2**0.5) + logits.sigmoid().log().sum(
        1
    )
    q = rule.condition(*args, solver=Sample(20_000))
    assert_near(q.estimate, expected)
    assert_same_slopes(q.estimate.log_prob, expected, inputs, 0.15)
    assert q.exact.tolist() == [True, False, True]
    assert rule.check(q.sample((10,)), args[2]).all()


def test_splitting_takes_a_distribution_that_it_cannot_take_apart():
    estimate = constraint(lambda z, top: z < top).estimate(
        Triangle(2, 2), torch.tensor([0.9, 0.01]), solver=Sample(particles=512)
    )
    assert_near(estimate, 4 * torch.tensor([0.9, 0.01]).log())


def test_an_empty_region_ends_in_an_error():
    rule, p = constraint(lambda z: z.sum() > 2.5), d.Uniform(torch.zeros(1, 2), 1.0)
    estimate = rule.estimate(p, solver=Sample(particles=256))
    assert estimate.log_prob.isfinite() and estimate.standard_error.isinf()
    with pytest.raises(UnsatisfiableError, match="row 0"):
        rule.condition(p, solver=Sample(particles=256))


@pytest.mark.parametrize("real", [False, True])
def test_masks_and_groups(real):
    lengths, raw = torch.tensor([3, 1, 2]), torch.zeros(3, 3, requires_grad=True)
    mask, rule = torch.arange(3) < lengths[:, None], constraint(lambda y: all(x > 0 for x in y))

    def make(x):
        return d.Normal(x, 1.0, False) if real else d.Bernoulli(logits=x, validate_args=False)

    padded = make(raw + torch.where(mask, 0, math.nan)), {"mask": mask}
    for p, options in (padded, (make(raw[mask]), {"index": mask.nonzero()[:, 0]})):
        estimate = rule.estimate(p, **options)
        assert_near(estimate, lengths * math.log(0.5))
        (slopes,) = torch.autograd.grad(estimate.log_prob.sum(), raw, retain_graph=True)
        assert (slopes[~mask] == 0).all() and (slopes[mask] > 0.3).all()
        q = rule.condition(p, solver="sample", **options)
        y = q.sample((4,))
        assert rule.check(y, **options).all() and (y != 0).sum() == 4 * mask.sum()
        own = make(torch.zeros(())).log_prob(y.flatten(1)[y.flatten(1) != 0]).view(4, -1)
        assert_close(q.log_prob(y).sum(1), own.sum(1) - q.estimate.log_prob.sum())


def test_a_solver_of_ones_own():
    class Greedy:
        def log_prob(self, query):
            (p,) = query.random.values()
            return query.holds(p.mode).float() - 1

    p = d.Bernoulli(torch.tensor([[0.9, 0.2], [0.9, 0.8]]))
    loss = constraint_loss(lambda y, k: y.sum() == k, Greedy(), "none")
    assert loss(p, torch.tensor([1, 1])).tolist() == [0, 1]
    with pytest.raises(ValueError, match="no condition"):
        loss.constraint.condition(p, 1, solver=Greedy())
    with pytest.raises(TypeError, match=r"Greedy\(\)"):
        constraint_loss(loss.constraint, Greedy)
    Greedy.log_prob = lambda self, query: torch.zeros(())
    with pytest.raises(ValueError, match=r"batch shape \(2,\)"):
        loss(p, 1)


def test_refusals():
    high = torch.ones(1, requires_grad=True)
    rule = constraint(lambda z, limit: z < limit)
    shifted = d.TransformedDistribution(d.Exponential(torch.ones(1)), d.AffineTransform(high, 1))
    for args in (d.Uniform(0.0, high), 0.5), (d.Normal(torch.zeros(1), 1.0), high), (shifted, 2):
        with pytest.raises(NotImplementedError, match="boundary"):
            rule.log_prob(*args, solver="sample").sum().backward()
    with pytest.raises(UnsupportedError, match="equality"):
        constraint(lambda z: z.sum() == 0).estimate(d.Normal(torch.zeros(1, 2), 1.0))
    with pytest.raises(ValueError, match="NaN"):
        rule.estimate(d.Bernoulli(logits=torch.tensor([math.nan]), validate_args=False), 1)
    with pytest.raises(ValueError, match="unsqueeze"):
        rule.estimate(d.Beta(1.0, 1.0), 1)
    with pytest.raises(ValueError, match="draws"):
        Sample(1)
    with pytest.raises(ValueError, match="solver='exact' or 'sample'"):
        rule.condition(bits(1), 1, solver="product")


def test_past_the_budget_the_error_names_solvers_that_work():
    rule = constraint(lambda y: (y.sum(0) == 1) & (y.sum(1) == 1), budget=Budget(nodes=3000))
    p = bits(12, 12)
    with pytest.raises(TooComplexError, match=r"'product', 'godel' or 'lukasiewicz'.*'sample'"):
        rule.log_prob(p)
    for solver in ("product", "godel", "lukasiewicz", "sample"):
        assert constraint_loss(rule, solver)(p).isfinite()
    rule = constraint(rule, budget=Budget(nodes=100))
    p = bits(30, 30)
    with pytest.raises(TooComplexError, match=r"log_prob\(\) solver='sample'"):
        rule.log_prob(p)
    assert rule.log_prob(p, solver="sample").isfinite().all()
    weights = torch.randint(10**9, (40,))
    knapsack = constraint(lambda y: (weights * y).sum() <= 10**10, budget=Budget(nodes=3000))
    with pytest.raises(TooComplexError, match=r"log_prob\(\) solver='sample'"):
        knapsack.log_prob(bits(40))
