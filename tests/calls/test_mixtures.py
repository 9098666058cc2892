import math

import pytest
import torch
from laws import assert_same_function
from oracle import Enumeration
from torch import distributions as d
from torch.testing import assert_close

from suchthat import Budget, TooComplexError, UnsatisfiableError, constraint, constraint_loss


def parameters(*shapes):
    return [torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in shapes]


def mixture(weights, parts):
    extra = len(parts.batch_shape) - weights.ndim
    return d.MixtureSameFamily(d.Categorical(logits=weights), d.Independent(parts, extra))


def fits(y, limit):
    return y.flatten()[1:].sum() <= limit and y.flatten()[0] != y.flatten()[-1]


@pytest.mark.parametrize(
    ("kind", "shape"), [(d.Bernoulli, (5,)), (d.Categorical, (3, 3)), (d.OneHotCategorical, (2, 3))]
)
def test_every_query_matches_enumeration(kind, shape):
    weights, logits = inputs = parameters((2, 3), (2, 3, *shape))
    p, limits, rule = mixture(weights, kind(logits=logits)), torch.tensor([2, 3]), constraint(fits)
    truth = Enumeration(fits, kind(logits=logits[:, 0]), limits)
    values = truth.values[0][:, None].double()
    joint = p.log_prob(values).masked_fill(~truth.holds, -math.inf)
    posterior = joint - joint.logsumexp(0)
    assert_same_function(rule.log_prob(p, limits), joint.logsumexp(0), inputs)
    assert_same_function(constraint_loss(rule)(p, limits), -joint.logsumexp(0).mean(), inputs)

    q = rule.condition(p, limits)
    assert_close(q.log_prob(values), posterior)
    assert_same_function(q.log_prob(values)[truth.holds], posterior[truth.holds], inputs)
    mean, square = (torch.tensordot(posterior.exp().T, values[:, 0] ** n, 1) for n in (1, 2))
    assert_same_function((q.mean, q.variance), (mean, square - mean**2), inputs)
    marginals = q.marginals @ torch.arange(3.0).double() if kind is d.Categorical else q.marginals
    assert_close(marginals, mean)

    ranked = posterior.sort(0, descending=True).values
    assert_close(q.log_prob(q.mode), ranked[0])
    assert (q.log_prob(q.approximate_mode) >= ranked[0] - math.log(3)).all()
    for k in (3, len(ranked)):
        best, log_probs = q.topk(k)
        assert_close(log_probs, ranked[:k])
        assert_close(q.log_prob(best), log_probs.where(log_probs.isfinite(), ranked[0]))

    drawn = q.sample((3000,))
    assert rule.check(drawn, limits).all() and drawn.dtype == p.sample().dtype
    shares = (drawn == values[:, None]).flatten(3).all(-1).double().mean(1)
    assert ((shares - posterior.exp()).abs() <= 5 * (posterior.exp() / 3000).sqrt()).all()
    if q.has_rsample:
        assert_same_function((y := q.rsample()), y.detach() + mean - mean.detach(), inputs)


def test_the_mode_may_be_no_components_mode():
    probs = torch.tensor([[[0.6, 0.1, 0.1], [0.1, 0.6, 0.1], [0.1, 0.1, 0.6]]])
    q = constraint(lambda y: y.sum() <= 2).condition(mixture(torch.zeros(1, 3), d.Bernoulli(probs)))
    assert q.mode.tolist() == [[0, 0, 0]] and q.approximate_mode.sum() == 1
    flat = mixture(torch.zeros(1, 16), d.Bernoulli(logits=0.02 * torch.randn(1, 16, 300)))
    with pytest.raises(TooComplexError, match="approximate_mode"):
        _ = constraint(lambda y: y.any(), budget=Budget(seconds=0.3)).condition(flat).mode
    for query in (q.entropy, lambda: d.kl_divergence(q, q)):
        with pytest.raises(NotImplementedError, match="Estimate"):
            query()


@pytest.mark.parametrize("scale", [0.3, 3.0])
@pytest.mark.parametrize("predicate", [lambda y: y.sum() == 5, lambda y: y[:-1] + y[1:] < 2])
def test_the_search_for_the_likeliest_matches_enumeration(scale, predicate):
    probs = (scale * torch.randn(20, 6, 11, dtype=torch.float64)).sigmoid()
    probs[torch.rand(probs.shape) < 0.1] = 0
    p, rule = mixture(torch.randn(20, 6).double(), d.Bernoulli(probs)), constraint(predicate)
    values = torch.cartesian_prod(*[torch.arange(2.0).double()] * 11)
    values = values[rule.check(values)]
    each = probs.where(values[:, None, None] == 1, 1 - probs).prod(-1)
    joint = (each * p.mixture_distribution.probs).sum(-1)
    for k in (1, 7):
        best, log_probs = rule.condition(p).topk(k)
        assert_close(log_probs.exp(), (joint / joint.sum(0)).topk(k, 0).values)
        assert rule.check(best).all()


def test_impossible_components_and_rows():
    probs = torch.tensor([[[0.0, 0.5], [0.5, 0.2]], [[0.0, 0.5], [0.0, 0.2]]], requires_grad=True)
    weights, rule = torch.zeros(2, 2, requires_grad=True), constraint(lambda y: y[0])
    found = rule.log_prob(mixture(weights, d.Bernoulli(probs)))
    assert_close(found.exp(), torch.tensor([0.25, 0]))
    assert_close(torch.autograd.grad(found.sum(), weights)[0], torch.tensor([[-0.5, 0.5], [0, 0]]))
    with pytest.raises(UnsatisfiableError) as caught:
        rule.condition(mixture(weights, d.Bernoulli(probs)))
    assert caught.value.rows == [1]
    q = rule.condition(mixture(weights[:1], d.Bernoulli(probs[:1])))
    assert_close((q.weights, q.marginals), (torch.tensor([[0.0, 1]]), torch.tensor([[1, 0.2]])))
    assert torch.autograd.grad(q.log_prob(q.mode).sum(), probs)[0].isfinite().all()
    zero = d.Categorical(torch.tensor([[1.0, 0.0]]))
    only = d.MixtureSameFamily(zero, d.Independent(d.Bernoulli(probs[:1]), 1))
    assert rule.log_prob(only) == -math.inf


def test_several_arguments_and_declared_batches():
    w, x, v, y, z = parameters((2, 3, 2), (2, 3, 2, 2), (2, 3, 3), (2, 3, 3, 2), (2, 3, 2))
    args = mixture(w, d.Bernoulli(logits=x)), mixture(v, d.Bernoulli(logits=y))
    args = *(d.Independent(p, 0) for p in args), d.Independent(d.Bernoulli(logits=z), 1)
    rule = constraint(lambda a, b, c: a.all() and b.all() and c[0])
    parts = [p.log_prob(torch.ones(2).double()) for p in args[:2]]
    assert_close(rule.log_prob(*args), sum(parts) + z[..., 0].sigmoid().log())
    assert_close(rule.log_prob(*args, solver="product"), rule.log_prob(*args))
    q = rule.condition(*args)
    assert rule.check(q.sample((4,))).shape == (4, 2, 3) and rule.check(q.mode).all()


def test_a_mask_equals_a_loop():
    weights, logits = parameters((2, 3), (2, 3, 4))
    rule, mask = constraint(lambda y: y.sum() == 1), torch.arange(4) < torch.tensor([[4], [2]])
    padded = d.Bernoulli(logits=logits.masked_fill(~mask[:, None], math.nan), validate_args=False)
    p, short = mixture(weights, padded), mixture(weights[1:], d.Bernoulli(logits=logits[1:, :, :2]))
    q, alone = rule.condition(p, mask=mask), rule.condition(short)
    assert_close(rule.log_prob(p, mask=mask)[1:], rule.log_prob(short))
    assert_close(q.marginals[1:], torch.nn.functional.pad(alone.marginals, (0, 2)))
    assert_close(q.log_prob(q.mode)[1:], alone.log_prob(alone.mode))
    rough = rule.estimate(p, mask=mask)
    assert ((rough.log_prob - rule.log_prob(p, mask=mask)).abs() < 4 * rough.standard_error).all()


def test_gaussian_components():
    weights, loc = inputs = parameters((2, 3), (2, 3, 2))
    p, totals = mixture(weights, d.Normal(loc, 1.0)), torch.tensor([0.0, 1.0]).double()
    rule = constraint(lambda z, total: z.sum() == total)
    joint = weights.log_softmax(1) + d.Normal(loc.sum(2), 2**0.5).log_prob(totals[:, None])
    assert_same_function(rule.log_prob(p, totals), joint.logsumexp(1), inputs)
    q = rule.condition(p, totals)
    means = loc + (totals[:, None] - loc.sum(2))[..., None] / 2
    assert_same_function(q.mean, (joint.softmax(1)[..., None] * means).sum(1), inputs)
    z = q.sample((4000,))
    assert rule.check(z, totals).all() and rule.check(q.approximate_mode, totals).all()
    assert_close((z.var(0), q.expected_l2(q.mean)), (q.variance, q.variance), atol=0, rtol=0.1)
    assert_close(q.log_prob(z), p.log_prob(z) - joint.logsumexp(1) - math.log(2) / 2)
    with pytest.raises(NotImplementedError, match="approximate_mode"):
        _ = q.mode


def test_mixtures_of_single_entries_are_refused():
    p, rule = (
        mixture(torch.zeros(4, 2, 3), d.Normal(torch.zeros(4, 2, 3), 1.0)),
        constraint(lambda z: z > 0),
    )
    with pytest.raises(ValueError, match=r"solver='sample'.*Independent"):
        rule.log_prob(p)
    with pytest.raises(ValueError, match="mask="):
        rule.log_prob(p, index=torch.tensor([0, 0, 1, 1]))
    assert rule.log_prob(p, index=torch.tensor([0, 0, 1, 1]), solver="sample").shape == (2,)
