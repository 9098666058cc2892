"""Truncated normals, against the closed forms in 150 digits."""

import math

import mpmath
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch.distributions import MultivariateNormal, Normal, kl_divergence
from torch.testing import assert_close

from suchthat import UnsatisfiableError
from suchthat.gaussian.argument import Real
from suchthat.gaussian.posterior import GaussianPosterior
from suchthat.gaussian.system import Part, System

INF = math.inf
CASES = [  # loc, scale, low, high
    (0.3, 1.5, -1, 2),
    (0, 1, 0, INF),
    (0, 1, -8, 8.5),
    (1, 2, -INF, INF),
    (0, 1, 8, 9),
    (0, 1, 29.9, INF),
    (0, 1, -INF, -30.1),
    (0, 1, 40, INF),
    (0, 1, -40.01, -40),
    (-1e3, 1e-3, 0, 1),
    (5, 1e-8, -INF, 0),
    (0, 1, -1e-12, 2e-12),
    (-3, 1, 0, 1e-20),
    (100, 1, 0, 1e-9),
    (0, 1e9, 1, 2),
]


@pytest.fixture(autouse=True)
def digits():
    with mpmath.workdps(150):
        yield


class Exact:
    def __init__(self, loc, scale, low, high):
        self.loc, self.scale = mpmath.mpf(loc), mpmath.mpf(scale)
        self.a, self.b = a, b = [self.standard(min(max(x, -1e30), 1e30)) for x in (low, high)]
        self.mass = self.between(a, b)
        self.shift = (mpmath.npdf(a) - mpmath.npdf(b)) / self.mass
        edge = (a * mpmath.npdf(a) - b * mpmath.npdf(b)) / self.mass
        self.log_mass = mpmath.log(self.mass)
        self.mean = self.loc + self.scale * self.shift
        self.variance = self.scale**2 * (1 + edge - self.shift**2)
        self.log_normaliser = mpmath.log(mpmath.sqrt(2 * mpmath.pi) * self.scale * self.mass)
        self.entropy = self.log_normaliser + edge / 2 + 0.5

    def standard(self, x):
        return (x - self.loc) / self.scale

    @staticmethod
    def between(a, b):
        return mpmath.ncdf(-a) - mpmath.ncdf(-b) if a > 0 else mpmath.ncdf(b) - mpmath.ncdf(a)

    def cdf(self, x):
        return self.between(self.a, self.standard(x)) / self.mass

    def log_prob(self, x):
        return -(self.standard(x) ** 2) / 2 - self.log_normaliser

    def l1(self, x):
        t = self.standard(x)
        end = min(max(t, self.a), self.b)
        below = t * self.between(self.a, end) - mpmath.npdf(self.a) + mpmath.npdf(end)
        return self.scale * (self.shift - t + 2 * below / self.mass)


def bounded(base, low, high):
    rows, size = low.shape
    coordinates = torch.arange(size).expand(rows, -1)
    part = Part(
        System(size, [], range(size)), torch.arange(rows), coordinates, low[:, :0], low, high
    )
    return GaussianPosterior({"z": Real.of("z", base, 1)}, [part], torch.float64)


def posterior(case, dtype=torch.float64):
    loc, scale, low, high = torch.as_tensor(case, dtype=torch.float64).view(-1, 4, 1).unbind(1)
    return bounded(Normal(loc.to(dtype), scale.to(dtype)), low, high)


def close(expected, rel=1e-11, abs=0):
    return pytest.approx(float(expected), rel=rel, abs=float(abs))


def check_values(case):
    found, truth = posterior(case), Exact(*case)
    q, stddev = found.condition(), truth.variance**0.5
    assert found.log_prob().item() == close(truth.log_mass, abs=1e-100)
    assert q.mean.item() == close(truth.mean, rel=1e-15, abs=1e-12 * stddev)
    assert q.variance.item() == close(truth.variance)
    assert q.entropy().item() == close(truth.entropy, abs=1e-12)
    value = q.sample()
    assert q.log_prob(value).item() == close(truth.log_prob(value.item()), abs=1e-12)
    for target in (value, value + float(5 * stddev), value - float(5 * stddev)):
        assert q.expected_l1(target).item() == close(truth.l1(target.item()))
    (factor,) = found.factors
    levels = torch.tensor([1e-6, 0.01, 0.5, 0.9, 1 - 1e-6], dtype=torch.float64)
    for level, x in zip(levels.tolist(), factor.quantile(levels[:, None]).tolist(), strict=True):
        ulp = math.ulp(*x) * mpmath.exp(truth.log_prob(*x))
        assert level == close(truth.cdf(*x), abs=1e-13 + ulp)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case):
    check_values(case)


@settings(max_examples=40)
@given(st.floats(-60, 60), st.floats(-3, 3), st.floats(-12, 3))
def test_values_anywhere(sigmas, log_scale, log_width):
    scale = 10**log_scale
    check_values((sigmas * scale, scale, 0, 10**log_width * scale))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gradients(case):
    leaf, truth = torch.tensor(case, dtype=torch.float64, requires_grad=True), Exact(*case)
    found = posterior(leaf)
    q, stddev, step = found.condition(), truth.variance**0.5, mpmath.mpf(10) ** -45
    value = q.rsample()
    x = value.item()
    queries = [  # each with its natural unit
        (found.log_prob(), lambda exact: exact.log_mass, 1),
        (q.mean, lambda exact: exact.mean, stddev),
        (q.variance, lambda exact: exact.variance, stddev**2),
        (q.entropy(), lambda exact: exact.entropy, 1),
        (q.expected_l1(value.detach()), lambda exact: exact.l1(x), stddev),
        (value, lambda exact: -exact.cdf(x) / mpmath.exp(truth.log_prob(x)), stddev),
    ]
    moved = [Exact(*(p + step * (i == j) for j, p in enumerate(case))) for i in range(4)]
    units = (case[1], case[1], stddev, stddev)
    for result, query, unit in queries:
        (gradient,) = torch.autograd.grad(result, leaf, retain_graph=True)
        for slope, other, per in zip(gradient.tolist(), moved, units, strict=True):
            expected = (query(other) - query(truth)) / step
            assert slope == close(expected, rel=1e-8, abs=1e-11 * unit / per)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_kl(case):
    moved = (case[0] + case[1], 2 * case[1], *case[2:])
    p, q = Exact(*case), Exact(*moved)
    expected = p.variance / q.scale**2 / 2 - q.log_prob(p.mean) - p.entropy
    found = kl_divergence(posterior(case).condition(), posterior(moved).condition())
    assert found.item() == close(expected, abs=1e-12)
    base = Normal(*torch.tensor(moved[:2], dtype=torch.float64))
    found = kl_divergence(posterior(case).condition(), base)
    assert found.item() == close(expected - q.log_mass, abs=1e-12)


def test_second_derivatives_of_a_sample():
    def draw(case):
        torch.manual_seed(1)
        return posterior(case).condition().rsample()

    cases = torch.tensor([CASES[0], CASES[4], (0, 1, 40, 41)], dtype=torch.float64)
    assert torch.autograd.gradgradcheck(draw, cases.requires_grad_(), fast_mode=True)


def test_samples_follow_the_law():
    values = posterior([(0, 1, -1, 2), (0, 1, 40, INF)]).condition().sample((3000,))
    for column, bounds in zip(values[..., 0].T, [(-1, 2), (40, INF)], strict=True):
        assert stats.kstest(column.numpy(), stats.truncnorm(*bounds).cdf).pvalue > 0.01


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_rounded_results_stay_inside(dtype):
    cases = [*CASES, (-1e6, 1e-3, 0.7, 1), (1e6, 1e-3, 0, 0.1), (-1, 1e-30, math.ulp(0), 1)]
    q = posterior(cases, dtype).condition()
    low, high = torch.tensor(cases, dtype=torch.float64)[:, 2:, None].unbind(1)
    values = torch.cat([torch.stack([q.mean, q.mode]), q.sample((200,))])
    assert values.dtype == dtype
    assert ((low <= values.double()) & (values.double() <= high)).all()
    assert not q.log_prob(values).isnan().any()


def test_mode_and_support():
    q = posterior([(0.5, 1, 0, 1), (-3, 1, 0, 1), (3, 1, 0, 1)]).condition()
    assert q.mode.tolist() == [[0.5], [0], [1]]
    assert q.log_prob(torch.tensor([[-1e-9], [1], [1.001]])).isneginf().tolist() == [1, 0, 1]


def test_an_empty_interval_is_impossible():
    cases = [(0, 1, 0, 1), (0, 1, 2, 1), (0, 1, 1, 1), (0, 1, INF, INF)]
    leaf = torch.tensor(cases, dtype=torch.float64, requires_grad=True)
    found = posterior(leaf)
    assert found.log_prob()[1:].isneginf().all()
    (gradient,) = torch.autograd.grad(found.log_prob().sum(), leaf)
    assert gradient[0].all() and not gradient[1:].any()
    with pytest.raises(UnsatisfiableError, match="rows 1, 2, 3"):
        found.condition()


def test_an_interval_between_two_floats_has_a_probability_but_no_values():
    case = (0, 1, 1 + 1e-10, 1 + 2e-10)
    found = posterior([CASES[0], case], torch.float32)
    assert_close(found.log_prob()[1].item(), float(Exact(*case).log_mass), atol=1e-5, rtol=0)
    with pytest.raises(ValueError, match=r"row 1\..*float64"):
        found.condition()


def test_bounds_on_correlated_coordinates_are_refused():
    low = torch.zeros(1, 2, dtype=torch.float64)
    with pytest.raises(NotImplementedError, match="a Normal of their own"):
        bounded(MultivariateNormal(low, torch.eye(2).double()), low, low + 1)
