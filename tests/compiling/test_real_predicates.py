"""Predicates over real values reach the Gaussian engine, however they are written."""

import math

import pytest
import torch
from torch.distributions import Bernoulli, Independent, MultivariateNormal, Normal
from torch.nn import functional
from torch.testing import assert_close

from suchthat import UnsatisfiableError, UnsupportedError, constraint, constraint_loss

A = torch.tensor([[1.0, 2, 0, -1], [0, 1, 1, 1]], dtype=torch.float64)


def normal(*shape, dtype=torch.float64):
    loc, raw = torch.randn(2, *shape, dtype=dtype)
    return Normal(loc.requires_grad_(), raw.mul(0.3).exp().requires_grad_())


def kriged(p, matrix, targets):
    """The conditional mean, in closed form."""
    loc, variance = p.mean.flatten(1), p.variance.flatten(1)
    spread = variance[:, :, None] * matrix.T
    gain = spread @ torch.linalg.inv(matrix @ spread)
    return (loc + (gain @ (targets - loc @ matrix.T)[..., None])[..., 0]).reshape(p.mean.shape)


def in_a_loop(z, b):
    total = 0
    for weight, value in zip([1, 2, 0, -1], z, strict=True):
        total += weight * value
    if total != b[0]:
        return False
    return z[1:].mean() == b[1] / 3


@pytest.mark.parametrize(
    "predicate",
    [
        lambda z, b: A @ z == b,
        lambda z, b: torch.equal(functional.linear(z, A), b),
        lambda z, b: torch.einsum("ij,j", A, z) - b == 0,
        lambda z, b: ((A * z).sum(1) / 4 == b * 0.25).all(),
        lambda z, b: z[0] + 2 * z[1] == b[0] + z[3] and -z[1:].sum() == -b[1],
        lambda z, b: torch.cat([A, A.sum(0, keepdim=True)]) @ z == torch.cat([b, b.sum()[None]]),
        in_a_loop,
    ],
)
def test_equalities_with_gradients_for_their_right_sides(predicate):
    p, b = normal(20, 4), torch.randn(20, 2, dtype=torch.float64, requires_grad=True)
    rule = constraint(predicate)
    q, expected = rule.condition(p, b), kriged(p, A, b)
    assert "engine: gaussian" in rule.summary()
    assert_close(q.mean, expected)
    inputs = (p.loc, p.scale, b)
    assert_close(*(torch.autograd.grad(x.sin().sum(), inputs) for x in (q.mean, expected)))
    assert rule.check(q.sample((3,)), b).all()
    assert not rule.check(q.sample() + 1e-9, b).any()


def test_pooling_keeps_coarse_means():
    p, coarse = normal(3, 1, 6, 6, dtype=torch.float32), 300 + torch.randn(3, 1, 2, 2)
    rule = constraint(lambda fine, coarse: functional.avg_pool2d(fine, 3) == coarse)
    values = rule.condition(p, coarse).rsample((20,))
    assert_close(functional.avg_pool2d(values.flatten(0, 1), 3), coarse.repeat(20, 1, 1, 1))
    assert rule.check(values, coarse).all()


def test_log_prob_of_a_sum_is_its_density():
    p, total = normal(3, 5), torch.tensor([0, 2, -1])
    expected = Normal(p.loc.sum(1), p.variance.sum(1).sqrt()).log_prob(total.double())
    assert_close(constraint(lambda z, total: z.sum() == total).log_prob(p, total), expected)
    assert_close(constraint_loss(lambda z, total: z.sum() == total)(p, total), -expected.mean())


@pytest.mark.parametrize(
    "predicate",
    [
        lambda z, r: (-r <= z) & (z <= r),
        lambda z, r: z.abs() < r,
        lambda z, r: z.max() <= r and z.min() >= -r and (z < torch.inf).all(),
        lambda z, r: all(-2 * r < -2 * v < 2 * r for v in z) and (z < 9).all(),
    ],
)
def test_bounds(predicate):
    p, radius = normal(3, 2), torch.tensor([0.5, 1, 2], dtype=torch.float64)
    expected = (p.cdf(radius[:, None]) - p.cdf(-radius[:, None])).log().sum(1)
    assert_close(constraint(predicate).log_prob(p, radius), expected)


def test_a_strict_bound_holds_in_float32_far_from_the_mean():
    rule = constraint(lambda z: z > 1000.1)
    q = rule.condition(Normal(torch.zeros(2, 3), 1e-3))
    assert rule.check(q.sample((100,))).all() and rule.check(q.mode).all()


def test_check_allows_for_rounding_only_where_there_is_some():
    scaled, plain = constraint(lambda z: 3 * z + 1 > 0.7), constraint(lambda z: z.abs() > 0.5)
    assert scaled.check(scaled.condition(Normal(torch.full((2, 3), -5.0), 1)).mode).all()
    assert plain.check(torch.tensor([0.5, 0.5000001, -0.5])).tolist() == [False, True, False]
    matrix = torch.cat([A, A.sum(0, keepdim=True)])
    rule, b = constraint(lambda z, b: matrix @ z == b), torch.randn(20, 4) @ matrix.float().T
    assert rule.check(rule.condition(normal(20, 4), b).sample(), b).all()


def test_several_arguments_and_a_declared_batch():
    scale = torch.randn(2, 3, 2, 2, dtype=torch.float64).tril() + 3 * torch.eye(2)
    pair = MultivariateNormal(torch.zeros(2, 3, 2, dtype=torch.float64), scale_tril=scale)
    rule = constraint(lambda x, y: x.sum() == y[0] - y[1])
    q = rule.condition(Independent(normal(2, 3, 4), 1), pair)
    x, y = q.sample((5,))
    assert_close(x.sum(-1), y[..., 0] - y[..., 1])
    assert rule.check((x, y)).shape == (5, 2, 3)


def test_observed_coefficients_and_switches_compile_by_value():
    p, weights = normal(3, 4), torch.rand(3, 4, dtype=torch.float64)
    flags = torch.tensor([True, False, True])
    rule = constraint(lambda z, weights, on: not on or z @ weights == 1)
    mean = rule.condition(p, weights, flags).mean
    assert_close((mean * weights).sum(1)[flags], torch.ones(2, dtype=torch.float64))
    assert_close(mean[1], p.loc[1])


def test_group_sums_over_a_flat_batch():
    index = torch.cat([torch.zeros(3000), torch.arange(1, 40).repeat(3), torch.tensor([40])]).long()
    index = index[torch.randperm(len(index))]
    p, totals = normal(len(index)), torch.randn(41, dtype=torch.float64)
    rule = constraint(lambda z, total: z.sum() == total)
    q = rule.condition(p, totals, index=index)

    def sums(x):
        return torch.zeros(41, dtype=torch.float64).index_add(0, index, x)

    share = p.variance / sums(p.variance)[index]
    assert_close(q.mean, p.loc + share * (totals - sums(p.loc))[index])
    assert_close(q.variance, p.variance * (1 - share))
    assert_close(q.expected_l2(q.mean), q.variance)
    assert rule.check(q.rsample((2,)), totals, index=index).all()
    assert q.support.check(q.sample((2,))).tolist() == [[True] * 41] * 2


def test_inconsistent_equalities_name_their_rows():
    rule = constraint(lambda z, b: z.sum() == b[0] and 2 * z.sum() == b[1])
    p, b = normal(3, 2), torch.tensor([[1.0, 2], [1, 3], [0, 0]])
    assert (rule.log_prob(p, b) == -math.inf).tolist() == [False, True, False]
    with pytest.raises(UnsatisfiableError, match="row 1"):
        rule.condition(p, b)
    with pytest.raises(UnsatisfiableError, match="row 1"):
        constraint_loss(rule)(p, b)


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (lambda z: z[0] * z[1] == 1, "not linear"),
        (lambda z: z.exp().sum() == 1, "not linear"),
        (lambda z: z.sum() <= 1, "inequality has 3"),
        (lambda z: z[0] > 0 or z[1] > 0, "an 'or'"),
        (lambda z: z.sum() == 1 and z[0] >= 0, "both bounded and in an equality"),
        (lambda z: z.abs().sum() == 1, "not linear"),
        (lambda z: float(z.sum()) == 1, "Keep it a tensor"),
    ],
)
def test_what_is_not_exact_is_refused(predicate, message):
    with pytest.raises(UnsupportedError, match=message):
        constraint(predicate).log_prob(normal(2, 3))


def test_a_constant_that_needs_a_gradient_is_refused():
    weights = torch.ones(3, dtype=torch.float64, requires_grad=True)
    with pytest.raises(UnsupportedError, match="needs a gradient"):
        constraint(lambda z: z @ weights.exp() == 1).log_prob(normal(2, 3))


def test_gradients_of_observed_values_are_neither_lost_nor_invented():
    scale, total = torch.ones((), requires_grad=True), torch.ones(2, requires_grad=True)
    with pytest.raises(UnsupportedError, match="needs a gradient"):
        constraint(lambda z, t: z.sum() == t * scale).log_prob(normal(2, 3), total)
    constraint(lambda z, t: z.float().sum() == t.detach()).log_prob(
        normal(2, 3), total
    ).sum().backward()
    assert total.grad is None


def test_discrete_and_real_arguments_do_not_mix():
    with pytest.raises(TypeError, match="all Gaussian or none"):
        constraint(lambda z, y: z == y).log_prob(normal(2), Bernoulli(torch.rand(2)))
