"""Extreme parameters give right values and finite gradients."""

import itertools
import math

import pytest
import torch
from oracle import Enumeration
from torch.distributions import Bernoulli, Categorical, OneHotCategorical, kl_divergence
from torch.testing import assert_close

from suchthat import UnsatisfiableError, constraint, constraint_loss

RULES = [lambda y: y.sum() == 2, lambda y: y.sum() + y[0] == 2]  # a count, and a circuit


@pytest.mark.parametrize("predicate", RULES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [30, 1e3, 1e6])
@pytest.mark.parametrize("kind", [Bernoulli, Categorical])
def test_large_logits(predicate, dtype, scale, kind):
    shape = (40, 4) if kind is Bernoulli else (40, 4, 3)
    logits = (scale * torch.randint(-1, 2, shape) + torch.randn(shape)).to(dtype).requires_grad_()
    p = kind(logits=logits)
    truth = Enumeration(predicate, kind(logits=p.logits.detach().double()))
    rule = constraint(predicate)
    q, tolerance = rule.condition(p), 1e-5 if dtype is torch.float32 else 1e-8
    weights = truth.posterior.exp()
    expected = (
        truth.log_prob,
        weights.T @ truth.values[0].double(),
        -(weights * truth.posterior.masked_fill(~truth.holds, 0)).sum(0),
        truth.posterior.amax(0),
    )
    found = (rule.log_prob(p), q.mean, q.entropy(), q.log_prob(q.mode))
    assert_close(found, expected, check_dtype=False, atol=tolerance, rtol=tolerance)
    assert (q.marginals >= 0).all() and (q.marginals <= 1).all() and (found[0] <= 0).all()
    assert rule.check(q.sample((20,))).all()
    assert torch.autograd.grad(sum(x.sum() for x in found), logits)[0].isfinite().all()


@pytest.mark.parametrize("masked", [-math.inf, -1e9, torch.finfo(torch.float32).min])
def test_masked_logits_have_two_finite_derivatives(masked):
    logits = torch.tensor([[[0.0, masked, 1.0], [masked, 0.5, 0.0]]], requires_grad=True)
    rule = constraint(lambda y: y[0] != y[1])

    def log_prob(x):
        return rule.log_prob(Categorical(logits=x)).sum()

    def by_hand(x):
        return (1 - x.softmax(-1).prod(1).sum()).log()

    assert_close(log_prob(logits), by_hand(logits))
    for derivative in (torch.autograd.functional.jacobian, torch.autograd.functional.hessian):
        assert_close(derivative(log_prob, logits), derivative(by_hand, logits))


@pytest.mark.parametrize("predicate", RULES)
def test_infinite_logits_force_bits(predicate):
    logits = torch.tensor([[-math.inf, math.inf, 0.0, 0.0]], requires_grad=True)
    q = constraint(predicate).condition(Bernoulli(logits=logits))
    assert_close(q.marginals, torch.tensor([[0, 1, 0.5, 0.5]]))
    assert_close(q.entropy(), torch.tensor([math.log(2)]))
    assert (q.topk(3).log_probs[:, 0] > -math.inf).tolist() == [True, True, False]
    assert torch.autograd.grad(q.entropy() + q.rsample().sum(), logits)[0].isfinite().all()


@pytest.mark.parametrize("predicate", RULES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_probabilities_of_zero_and_one_have_their_true_gradients(predicate, dtype):
    probs = torch.tensor([[0, 1, 0.3, 0.6], [0.5, 0, 1e-30, 1]], dtype=dtype, requires_grad=True)
    values = torch.tensor(
        [v for v in itertools.product((0, 1), repeat=4) if predicate(torch.tensor(v))]
    )
    weights = torch.where(values[:, None] == 1, probs.double(), 1 - probs.double()).prod(-1)
    rule, p = constraint(predicate), Bernoulli(probs)
    direction = torch.randn(4, dtype=dtype)
    pairs = [
        (rule.log_prob(p)[0], weights.sum(0).log()[0]),
        (rule.log_prob(p)[1], weights.sum(0).log()[1]),
        (
            rule.condition(p).marginals[0] @ direction,
            weights[:, 0] @ values.double() @ direction.double() / weights[:, 0].sum(),
        ),
    ]
    for found, expected in pairs:
        assert_close(found, expected.to(dtype))
        gradients = (torch.autograd.grad(x, probs, retain_graph=True)[0] for x in (found, expected))
        assert_close(*gradients, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("kind", [Categorical, OneHotCategorical])
def test_a_zero_stays_a_zero(kind):
    probs = torch.tensor([[0.0, 0.25, 0.75]], requires_grad=True)
    first = constraint(lambda y: (y.argmax() if y.ndim else y) == 0)
    p = kind(probs)
    assert p.logits.isfinite().all()  # PyTorch has now cached clamped logits
    for distribution in (p, p.expand((2,))):
        assert (first.log_prob(distribution) == -math.inf).all()
    q = constraint(lambda y: (y.argmax() if y.ndim else y) < 2).condition(p)
    assert q.marginals.tolist() == [[0, 1, 0]]
    assert torch.autograd.grad(q.entropy(), probs)[0].isfinite().all()


@pytest.mark.parametrize("predicate", [lambda y, k: y.sum() == k, lambda y, k: y.sum() + y[0] == k])
def test_an_impossible_row(predicate):
    logits, k = torch.randn(3, 2, requires_grad=True), torch.tensor([1, 7, 2])
    rule, p = constraint(predicate), Bernoulli(logits=logits)
    log_prob = rule.log_prob(p, k)
    (gradient,) = torch.autograd.grad(log_prob.sum(), logits, create_graph=True)
    (second,) = torch.autograd.grad(gradient.square().sum() + gradient.sum(), logits)
    assert log_prob[1] == -math.inf and not gradient[1].any() and not second[1].any()
    for query in (rule.condition, constraint_loss(rule)):
        with pytest.raises(UnsatisfiableError, match="row 1") as caught:
            query(p, k)
        assert caught.value.rows == [1]
    skipping = constraint_loss(rule, skip_impossible=True)(p, k)
    assert_close(skipping, -log_prob[::2].mean())
    assert_close(torch.autograd.grad(skipping, logits)[0], -gradient / 2)


def test_solutions_that_all_need_a_masked_logit_are_refused():
    least = torch.finfo(torch.float32).min
    p = Categorical(logits=torch.tensor([[[0, least, least]] * 3]))
    with pytest.raises(ValueError, match="row 0, every solution needs"):
        constraint(lambda y: len(y.unique()) == 3).condition(p)


def test_a_tiny_probability_keeps_its_value_and_gradient():
    logits = torch.full((1, 2000), -500.0, requires_grad=True)
    log_prob = constraint(lambda y: y[1:] & y[:-1]).log_prob(Bernoulli(logits=logits))
    assert_close(log_prob, torch.tensor([-1e6]))
    assert_close(torch.autograd.grad(log_prob, logits)[0], torch.ones(1, 2000))


def test_kl_is_infinite_however_unlikely_the_value_that_is_ruled_out():
    rule = constraint(lambda y: y[0] or y[1])
    q = rule.condition(Bernoulli(logits=torch.tensor([[-1e4, 0, 0], [-math.inf, 0, 0]])))
    other = rule.condition(Bernoulli(torch.tensor([[0, 0.5, 0.5]])))
    assert kl_divergence(q, other).tolist() == [math.inf, pytest.approx(0, abs=1e-6)]


def test_many_classes_in_float32():
    p = Categorical(logits=torch.zeros(1, 2, 5000))
    found = constraint(lambda y: y[0] != y[1] and y[0] < 1000).log_prob(p)
    assert_close(found, torch.tensor([0.2 * 4999 / 5000]).log())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_follows_the_input(dtype):
    logits = torch.randn(3, 4).to(dtype)
    rule = constraint(RULES[1])
    expected = rule.log_prob(Bernoulli(logits=logits.float())).to(dtype)
    assert_close(rule.log_prob(Bernoulli(logits=logits)), expected)


def test_derivatives_in_other_ways():
    logits, rule = torch.randn(2, 4, dtype=torch.float64, requires_grad=True), constraint(RULES[1])

    def loss(x):
        return constraint_loss(rule)(Bernoulli(logits=x))

    assert torch.autograd.gradgradcheck(loss, logits)
    functional, vector = torch.autograd.functional, torch.randn_like(logits)
    assert_close(functional.hvp(loss, logits, vector), functional.vhp(loss, logits, vector))
    value = loss(logits)
    first = torch.autograd.grad(value, logits, retain_graph=True)[0]
    assert_close(torch.autograd.grad(2 * value, logits)[0], 2 * first)
    entropy = rule.condition(Bernoulli(logits=logits)).entropy().sum()
    (slope,) = torch.autograd.grad(entropy, logits, create_graph=True)
    with pytest.raises(NotImplementedError, match="two derivatives"):
        slope.sum().backward()


@pytest.mark.parametrize("predicate", RULES)
def test_a_log_probability_of_minus_a_million_has_its_gradient(predicate):
    logits = torch.tensor([[-math.inf, -1e6, 0.0, -math.inf]], requires_grad=True)
    log_prob = constraint(predicate).log_prob(Bernoulli(logits=logits))
    assert_close(log_prob, torch.tensor([-1e6 - math.log(2)]))
    assert_close(torch.autograd.grad(log_prob, logits)[0], torch.tensor([[0.0, 1.0, 0.5, 0.0]]))


@pytest.mark.parametrize("predicate", RULES)
def test_the_mode_among_ties_is_one_whole_best_value(predicate):
    p = Bernoulli(logits=torch.cartesian_prod(*[torch.tensor([-1.0, 0.0, 1.0])] * 4).double())
    rule = constraint(predicate)
    q = rule.condition(p)
    assert rule.check(q.mode).all()
    assert_close(q.log_prob(q.mode), Enumeration(predicate, p).posterior.amax(0))
