"""Familiar methods as settings of the one objective, and constraints on training."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import bits, classes
from scipy.optimize import linprog
from sklearn.mixture import GaussianMixture
from torch.distributions import (
    Bernoulli,
    Categorical,
    Gumbel,
    Independent,
    MultivariateNormal,
    Normal,
    StudentT,
    kl_divergence,
)
from torch.nn import functional as F
from torch.testing import assert_close

from suchthat import UnsatisfiableError, constraint, constraint_loss
from suchthat.teach import (
    Labels,
    Multiplier,
    Rewards,
    Rule,
    objective,
    project_,
    student_loss,
    teacher,
    variational_objective,
)


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def gradient(loss, *inputs):
    return torch.autograd.grad(loss.sum(), inputs, retain_graph=True)


def assert_same_loss(ours, theirs, *inputs):
    assert_close((ours, gradient(ours, *inputs)), (theirs, gradient(theirs, *inputs)))


@pytest.mark.parametrize("beta", [0, 1])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_labels_give_the_cross_entropy(beta, reduction):
    logits, labels, weights = leaf(6, 4), torch.randint(4, (6,)), torch.arange(4.0).double()
    p = Categorical(logits=logits)
    for weight in (None, weights):
        data = Labels(labels, None if weight is None else weight[labels])
        expected = F.cross_entropy(logits, labels, weight, reduction=reduction)
        assert_same_loss(student_loss(teacher(p, data, beta=beta), p, reduction), expected, logits)
    p, on = Bernoulli(logits=logits), torch.randint(2, (6, 4)).double()
    expected = F.binary_cross_entropy_with_logits(logits, on, reduction="sum")
    assert_same_loss(student_loss(teacher(p, Labels(on), beta=beta), p, "sum"), expected, logits)


def test_a_model_gives_distillation():
    logits, source = leaf(6, 4), leaf(6, 4)
    p = Categorical(logits=logits)
    loss = student_loss(teacher(p, Categorical(logits=source), alpha=3, beta=0), p)
    assert_same_loss(loss, F.cross_entropy(logits, (source / 3).softmax(1)), logits)
    assert torch.autograd.grad(loss, source, allow_unused=True) == (None,)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_likelihoods_give_scikit_learns_em_step():
    x, means = leaf(200, 2).detach(), leaf(3, 2).detach()
    weights, identity = (
        torch.tensor([0.2, 0.3, 0.5]).double(),
        torch.eye(2).double().repeat(3, 1, 1),
    )
    weights /= weights.sum()
    start = {"weights_init": weights, "means_init": means, "precisions_init": identity}
    start = {name: value.numpy() for name, value in start.items()}
    theirs = GaussianMixture(3, max_iter=1, reg_covar=0, **start).fit(x.numpy())
    p = Categorical(weights.expand(200, 3))
    scores = MultivariateNormal(means, identity).log_prob(x[:, None])
    shares = teacher(p, scores).marginals
    assert objective(p, scores).item() == pytest.approx(-theirs.lower_bound_)
    assert_close(shares.mean(0).numpy(), theirs.weights_)
    assert_close((shares.T @ x / shares.sum(0)[:, None]).numpy(), theirs.means_)
    covariances = torch.stack([x.T.cov(correction=0, aweights=w) for w in shares.T])
    assert_close(covariances.numpy(), theirs.covariances_)


def test_rewards_give_the_policy_gradient():
    logits, returns = leaf(5, 3), torch.rand(5, 3).double()
    returns[0], returns[1, 0] = 0, 0
    p = Categorical(logits=logits)
    reinforce = -(p.probs.detach() * returns * p.logits).sum(1).mean()
    value = (p.probs * returns).sum(1).mean()
    loss = student_loss(teacher(p, Rewards(returns)), p)
    assert_close(gradient(loss * value.detach(), logits), gradient(reinforce, logits))
    assert_same_loss(objective(p, Rewards(returns)), -value.log(), logits)
    best = (p.probs * returns).max().log()
    assert_same_loss(objective(p, Rewards(returns), alpha=0), -best, logits)


def test_weighted_actions_give_reinforce():
    logits, returns = leaf(5, 3), torch.rand(5).double()
    actions = (p := Categorical(logits=logits)).sample()
    loss = student_loss(teacher(p, Labels(actions, returns)), p, "sum")
    assert_same_loss(loss, -(returns * p.log_prob(actions)).sum(), logits)


@pytest.mark.parametrize("kind, shape", [(Bernoulli, (2, 5)), (Categorical, (2, 3, 4))])
def test_a_rule_gives_the_semantic_loss(kind, shape):
    rule, totals = constraint(lambda y, total: y.sum() == total), torch.tensor([1, 4])
    p = kind(logits=(logits := leaf(*shape)))
    expected = constraint_loss(rule)(p, totals)
    assert_same_loss(objective(p, Rule(rule, totals)), expected, logits)
    loss = student_loss(teacher(p, Rule(rule, totals)), p)
    assert_close(gradient(loss, logits), gradient(expected, logits))


@pytest.mark.parametrize("weight", [1, 0.1, 0])
def test_an_encoder_gives_the_elbo_and_the_bottleneck(weight):
    loc, log_scale, decoder, x = (
        leaf(4, 2),
        leaf(4, 2),
        leaf(2, 3),
        torch.randint(2, (4, 3)).double(),
    )
    torch.manual_seed(1)
    ours = variational_objective(
        Normal(loc, log_scale.exp()),
        Normal(0.0, 1.0),
        lambda z: Bernoulli(logits=z @ decoder).log_prob(x),
        alpha=weight,
        beta=weight,
    )
    torch.manual_seed(1)
    z = loc + log_scale.exp() * torch.randn_like(loc)
    divergence = (loc**2 + (2 * log_scale).exp() - 1 - 2 * log_scale).sum() / 2
    error = F.binary_cross_entropy_with_logits(z @ decoder, x, reduction="sum")
    assert_same_loss(ours, (error + weight * divergence) / 4, loc, log_scale, decoder)


def test_the_true_posterior_attains_the_evidence():
    x = leaf(3, 1).detach()
    q, p = Normal(x / 2, math.sqrt(0.5)), MultivariateNormal(torch.zeros(1), torch.eye(1))
    ours = variational_objective(q, p, lambda z: Normal(z, 1.0).log_prob(x), reduction="none")
    assert_close(ours, -Normal(0, math.sqrt(2)).log_prob(x)[:, 0], atol=1e-6, rtol=0)


def test_terms_with_no_closed_form_are_sampled():
    q, p = Gumbel(torch.zeros(1), 1.0), StudentT(5.0)
    z = torch.linspace(-6, 40, 20001)
    expected = torch.trapezoid(q.log_prob(z).exp() * (0.5 * q.log_prob(z) - 2 * p.log_prob(z)), z)
    ours = variational_objective(q, p, alpha=0.5, beta=2, draws=100_000)
    assert_close(ours, expected, atol=0.03, rtol=0)


def test_a_discrete_encoder_learns_by_the_score_function():
    logits, scores, p = leaf(2, 4), leaf(4).detach(), classes(4)
    q = Independent(Categorical(logits=logits), 0)
    ours = variational_objective(q, p, lambda z: scores[z], draws=50_000)
    expected = (kl_divergence(q.base_dist, p) - q.base_dist.probs @ scores).mean()
    assert_close(gradient(ours, logits), gradient(expected, logits), atol=0.01, rtol=0)
    assert_close(ours, expected, atol=0.02, rtol=0)


def test_an_exact_teacher_serves_as_a_variational_one():
    p, rule = bits(4), constraint(lambda y: y.sum() == 2)
    assert_close(variational_objective(teacher(p, rule), p), constraint_loss(rule)(p))
    with pytest.raises(ValueError, match="alpha must be"):
        variational_objective(p, p, alpha=-1)
    with pytest.raises(ValueError, match=r"starts with \(1, 2\)"):
        variational_objective(p, p, lambda y: y.sum())


def test_multipliers_adapt_until_their_bounds_hold():
    x, target = leaf(3), torch.tensor([3.0, -2.0, 0.5]).double()
    limit = Multiplier(at_least=torch.zeros(3), at_most=1.0, rate=0.5)
    optimizer = torch.optim.SGD([x], lr=0.2)
    for _ in range(200):
        optimizer.zero_grad()
        ((x - target).square().sum() + limit(x)).backward()
        optimizer.step()
    assert_close(x, target.clamp(0, 1), atol=1e-6, rtol=0)
    assert_close(limit.weight, 2 * (x - target), atol=1e-6, rtol=0)
    restored = Multiplier(at_least=torch.zeros(3), at_most=1.0).eval()
    restored.load_state_dict(limit.state_dict())
    restored(x + 5)
    with pytest.raises(ValueError, match="not finite"):
        restored.train()(x * math.nan)
    assert torch.equal(restored.weight, limit.weight)
    with pytest.raises(ValueError, match="stiffness must be"):
        Multiplier(at_most=1, stiffness=0)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 8), st.sampled_from([1e-3, 1, 1e3]))
def test_a_projection_is_feasible_and_nearest(seed, count, scale):
    torch.manual_seed(seed)
    matrix, inside = leaf(count, 4).detach(), scale * leaf(4).detach()
    low, high = (matrix @ inside + sign * scale * torch.randint(2, (count,)) for sign in (-1, 1))
    start = 3 * scale * leaf(4).detach()
    x = project_(start.clone(), matrix, at_least=low, at_most=high)
    assert_close(matrix @ x, (matrix @ x).clamp(low, high), atol=1e-9 * scale, rtol=0)
    # No feasible point lies further along the way back to the start.
    back, ends = (start - x) / scale, torch.cat([high, -low]) / scale
    farthest = linprog(
        -back.numpy(), np.vstack([matrix, -matrix]), ends.numpy(), bounds=(-1e3, 1e3)
    )
    assert -farthest.fun < back @ x / scale + 1e-5


def test_projecting_rows_of_a_parameter_onto_the_simplex():
    weight = torch.nn.Parameter(torch.tensor([[1.0, 0.5, -1.0], [0.2, 0.3, 0.5]]))
    matrix = torch.cat([torch.eye(3), torch.ones(1, 3)])
    project_(weight, matrix, at_least=torch.tensor([0, 0, 0, 1]), at_most=1)
    assert_close(weight, torch.tensor([[0.75, 0.25, 0.0], [0.2, 0.3, 0.5]]))
    with pytest.raises(UnsatisfiableError, match="cannot be met"):
        project_(weight, matrix, at_least=0.4, at_most=1)
    with pytest.raises(ValueError, match="Expected a parameter"):
        project_(weight, matrix.T, at_most=1)


def test_a_weight_of_zero_gives_the_limit():
    p, value = Bernoulli(logits=torch.randn(2, 3).double()), torch.tensor(2.0)
    q, never = Normal(p.logits, 1.0), Rule(lambda y: y.sum() > 3, weight=0.0)
    assert_close(teacher(p, never).marginals, p.probs)
    assert variational_objective(q, q, alpha=0, beta=0) == 0
    fixed = Multiplier(at_most=1.0, rate=0)
    assert fixed(value) == fixed(value) == 0.5
