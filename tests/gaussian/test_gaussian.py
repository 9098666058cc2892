"""Gaussians given linear equalities, against the textbook formulas with dense matrices."""

import math
from fractions import Fraction

import mpmath
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from laws import assert_same_function
from scipy import integrate, linalg, stats
from torch.distributions import (
    Bernoulli,
    Independent,
    MultivariateNormal,
    Normal,
    kl_divergence,
)
from torch.testing import assert_close

from suchthat import UnsatisfiableError, constraint
from suchthat.gaussian.argument import Real
from suchthat.gaussian.posterior import GaussianPosterior
from suchthat.gaussian.system import Part, System

MATRICES = {
    "one sum": [[1, 1, 1, 1, 1, 1]],
    "disjoint": [[2, 0, -1, 0, 0, 0], [0, 0, 0, 0, 3, 0], [0, 0.5, 0, 1, 0, 0]],
    "overlapping": [[1, 1, 1, 0, 0, 0], [0, 1, -2, 1, 0, 0], [1, 0, 0, 1, 4, 0]],
    "two clusters": [[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 2, 0], [1, -1, 0, 0, 0, 0], [0] * 4 + [1, 1]],
    "mixed": [[1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0], [0, 0, 0, 1, 1, 0]],
}


def double(values):
    return torch.as_tensor(values, dtype=torch.float64)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def part(matrix, targets, rows=None, coordinates=None):
    matrix, targets = double(matrix), double(targets)
    size, count = matrix.shape[1], len(targets)
    equations = [dict(enumerate(map(Fraction, row))) for row in matrix.tolist()]
    rows = torch.arange(count) if rows is None else torch.tensor(rows)
    coordinates = torch.arange(size) if coordinates is None else torch.tensor(coordinates)
    none = targets[:, :0]
    return Part(
        System(size, equations, []), rows, coordinates.expand(count, -1), targets, none, none
    )


def posterior(bases, *parts, batch_dims=1):
    bases = bases if isinstance(bases, dict) else {"z": bases}
    random = {name: Real.of(name, base, batch_dims) for name, base in bases.items()}
    return GaussianPosterior(random, parts, next(iter(random.values())).loc.dtype)


def condition(base, matrix, targets):
    return posterior(base, part(matrix, targets)).condition()


def random_base(block, rows=2, size=6):
    """A base with blocks of correlated coordinates, its leaves, and its full covariance."""
    loc = randn(rows, size).requires_grad_()
    raw = randn(rows, size // block, block, block).requires_grad_()
    root = raw.tril(-1) / 2 + raw.diagonal(0, -2, -1).div(2).exp().diag_embed()
    covariance = torch.stack([torch.block_diag(*(row @ row.mT)) for row in root])
    if block == 1:
        return Normal(loc, root.flatten(1)), (loc, raw), covariance
    return MultivariateNormal(loc.view(rows, -1, block), scale_tril=root), (loc, raw), covariance


class Textbook:
    """The conditioned Gaussian, and the same in orthonormal coordinates on the plane."""

    def __init__(self, loc, covariance, matrix, targets):
        matrix = double(matrix)
        spread = matrix @ covariance @ matrix.T
        gain = covariance @ matrix.T @ spread.inverse()
        self.log_prob = MultivariateNormal(loc @ matrix.T, spread).log_prob(targets)
        self.mean = loc + (gain @ (targets - loc @ matrix.T)[..., None])[..., 0]
        self.covariance = covariance - gain @ matrix @ covariance
        self.variance = self.covariance.diagonal(0, -2, -1)
        self.axes = axes = double(linalg.null_space(matrix.numpy()))
        self.flat = MultivariateNormal(self.mean @ axes, axes.T @ self.covariance @ axes)


def assert_holds(values, matrix, targets, ulps=2):
    """The equations hold to a few ulps of the sum of their terms' absolute values."""
    epsilon, values, matrix = torch.finfo(values.dtype).eps, values.double(), double(matrix)
    gaps = (values @ matrix.T - double(targets)).abs()
    assert (gaps <= ulps * epsilon * (values.abs() @ matrix.abs().T)).all()


@pytest.mark.parametrize("block", [1, 2, 6])
@pytest.mark.parametrize("matrix", MATRICES.values(), ids=MATRICES)
class TestAgainstTheTextbook:
    def test_values_and_gradients(self, matrix, block):
        (base, leaves, covariance), targets = random_base(block), randn(2, len(matrix))
        other, other_leaves, other_covariance = random_base(block)
        leaves = (*leaves, *other_leaves, targets.requires_grad_())
        truth = Textbook(leaves[0], covariance, matrix, targets)
        other_truth = Textbook(leaves[2], other_covariance, matrix, targets)
        found = posterior(base, part(matrix, targets))
        q, r = found.condition(), condition(other, matrix, targets)
        values = r.rsample((3,))
        pairs = [
            (found.log_prob(), truth.log_prob),
            (q.mean.flatten(1), truth.mean),
            (q.mode.flatten(1), truth.mean),
            (q.variance.flatten(1), truth.variance),
            (q.entropy(), truth.flat.entropy()),
            (q.log_prob(values), truth.flat.log_prob(values.flatten(2) @ truth.axes)),
            (kl_divergence(q, r), kl_divergence(truth.flat, other_truth.flat)),
        ]
        for actual, expected in pairs:
            assert_same_function(actual, expected, leaves)

    def test_samples(self, matrix, block):
        (base, (loc, _), covariance), targets = random_base(block), randn(2, len(matrix))
        truth, count = Textbook(loc, covariance, matrix, targets), 5000
        values = condition(base, matrix, targets).sample((count,)).flatten(2)
        assert_holds(values, matrix, targets, ulps=8)
        offsets = values - truth.mean
        products = offsets[..., None] * offsets[..., None, :]
        for terms, expected in ((offsets, 0), (products, truth.covariance)):
            assert ((terms.mean(0) - expected).abs() <= 5 * terms.std(0) / count**0.5 + 1e-12).all()


@pytest.mark.parametrize("name", ["disjoint", "overlapping"])
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # from PyTorch's own forward mode
def test_samples_and_losses_have_two_right_derivatives(name):
    matrix, target = double(MATRICES[name]), randn(1, 6)
    rule = constraint(lambda z, a, k: a @ z == k, shared="a")

    def queries(loc, raw, targets):
        torch.manual_seed(1)
        q = rule.condition(Normal(loc, raw.exp()), matrix, targets)
        return q.rsample() + q.stddev + q.expected_l1(target) + q.expected_l2(target)

    leaves = [randn(1, n).requires_grad_() for n in (6, 6, 3)]
    assert torch.autograd.gradcheck(queries, leaves, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(queries, leaves, fast_mode=True)


def test_expected_losses_match_quadrature():
    q, target = condition(random_base(1, rows=1)[0], MATRICES["mixed"], randn(1, 3)), randn(1, 6)
    columns = (q.mean, q.stddev, target, q.expected_l1(target), q.expected_l2(target))
    for mean, stddev, y, *losses in torch.cat(columns).T.tolist():
        for power, loss in enumerate(losses, 1):

            def term(t, gap=mean - y, stddev=stddev, power=power):
                return abs(gap + stddev * t) ** power * math.exp(-t * t / 2) / math.tau**0.5

            expected, _ = integrate.quad(term, -12, 12, points=[(y - mean) / stddev])
            assert loss == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("matrix", [[[3, 0], [0, 1]], [[1, 1], [1, -3]]])
@pytest.mark.parametrize("block", [1, 2])
def test_a_determined_value_is_exact_with_finite_gradients(matrix, block):
    base, leaves, _ = random_base(block, rows=20, size=2)
    q = condition(base, matrix, torch.zeros(20, 2))
    target = double([0, -2]).expand(20, 2).reshape(q.mean.shape)
    results = (q.mean, q.rsample(), q.stddev, q.entropy(), q.expected_l1(target) - target.abs())
    assert not torch.cat(results[:3]).any()
    for result in (*results, q.log_prob(q.mean)):
        assert_same_function(result, 0 * leaves[0].sum() + torch.zeros_like(result), leaves)


@settings(max_examples=40)
@given(st.sampled_from(list(MATRICES)), st.integers(0, 999), st.sampled_from([1, 3, 6]))
def test_scales_far_apart_keep_their_digits(name, seed, decades):
    torch.manual_seed(seed)
    matrix, scale = MATRICES[name], 10.0 ** (decades * torch.randint(-1, 2, (1, 6)))
    loc, targets = torch.randn(1, 6) * scale, torch.randn(1, len(matrix))
    q = condition(Normal(loc, scale), matrix, targets)
    values = torch.cat([q.mean[None], q.sample((20,))])
    assert_holds(values, matrix, targets)
    assert q.log_prob(values).isfinite().all()
    with mpmath.workdps(100):
        a, prior = mpmath.matrix(matrix), mpmath.diag(scale[0].tolist()) ** 2
        gain, start = prior * a.T * (a * prior * a.T) ** -1, mpmath.matrix(loc[0].tolist())
        mean = start + gain * (mpmath.matrix(targets[0].tolist()) - a * start)
        covariance = prior - gain * a * prior
    variance = torch.tensor([[float(covariance[j, j]) for j in range(6)]])
    assert_close(q.mean[0], torch.tensor([*map(float, mean)]), atol=1e-8, rtol=1e-6)
    assert_close(q.variance, variance, atol=1e-18, rtol=1e-6 if decades < 6 else 1e-3)


class TestRedundantEquations:
    TABLE = torch.cat([torch.eye(3).repeat_interleave(3, 1), torch.eye(3).repeat(1, 3)])

    @pytest.mark.parametrize("block", [1, 3])
    def test_change_nothing(self, block):
        base, leaves, _ = random_base(block, size=9)
        matrix = double(torch.cat([self.TABLE, 3 * self.TABLE[:1], torch.zeros(1, 9)]))
        table = randn(2, 9).requires_grad_()
        leaves, targets = (*leaves, table), table @ matrix.T
        full, least = (posterior(base, part(matrix[:m], targets[:, :m])) for m in (8, 5))
        results = [
            (x.log_prob(), (q := x.condition()).mean, q.variance, q.entropy())
            for x in (full, least)
        ]
        assert_same_function(*results, leaves)

    def test_share_their_rounding_error(self):
        truth = (1 + torch.rand(200, 9)) * torch.tensor([1e3] * 7 + [1e-3] * 2)
        matrix = torch.cat([self.TABLE, torch.eye(9)[[0, 1, 3, 4, 8]]])
        q = condition(Normal(torch.zeros(200, 9), 1), matrix, truth @ matrix.T)
        assert_holds(q.sample(), matrix, truth @ matrix.T, ulps=4)

    def test_may_have_rounded_coefficients(self):
        matrix, base = torch.randn(2, 7), Normal(torch.randn(500, 7), 1)
        matrix = torch.cat([matrix, 0.3 * matrix[:1] + matrix[1:]])
        targets = torch.randn(500, 7) @ matrix.T
        full, least = (condition(base, matrix[:m], targets[:, :m]) for m in (3, 2))
        assert_close(full.variance, least.variance)

    @pytest.mark.parametrize("matrix", [[[1, 1e-9], [1, 0]], [[1, 1], [10**7, 10**7 + 1]]])
    def test_are_not_confused_with_close_ones(self, matrix):
        q = condition(Normal(randn(1, 2), 1), matrix, double([[1, 2]]) @ double(matrix).T)
        assert_close(q.mean, double([[1, 2]]), atol=1e-6, rtol=0)

    @pytest.mark.parametrize("second", [[2, 2], [0, 0]])
    @pytest.mark.parametrize("wrong", [1e-4, math.inf])
    def test_that_disagree_are_impossible(self, second, wrong):
        loc = torch.randn(3, 2, requires_grad=True)
        targets = double([[1, second[0]], [1, second[0] + wrong], [0, 0]])
        found = posterior(Normal(loc, 1), part([[1, 1], second], targets))
        assert found.log_prob().isneginf().tolist() == [False, True, False]
        (gradient,) = torch.autograd.grad(found.log_prob().sum(), loc)
        assert gradient.isfinite().all() and gradient.any(1).tolist() == [True, False, True]
        with pytest.raises(UnsatisfiableError, match="row 1:") as error:
            found.condition()
        assert error.value.rows == [1]


@pytest.mark.parametrize("name", ["disjoint", "overlapping"])
def test_log_prob_is_minus_infinity_off_the_plane(name):
    q = condition(Normal(torch.randn(3, 6), 1), MATRICES[name], torch.randn(3, 3))
    value = q.sample()
    value[0, 0] += 1e-3
    value[2, 5] = math.inf
    assert q.log_prob(value).isneginf().tolist() == [True, False, True]
    assert q.support.check(value.double()).tolist() == [False, True, False]


@pytest.mark.parametrize("block", [1, 3])
def test_absent_coordinates_are_marginalised(block):
    base, leaves, covariance = random_base(block, rows=3)
    kept = {0: [0, 2, 3, 5], 1: [3, 4, 5], 2: [1, 2, 4, 5]}
    present = torch.zeros(3, 6, dtype=torch.bool)
    for row, coordinates in kept.items():
        present[row, coordinates] = True
    absent = ~present.view(base.mean.shape)
    loc = base.loc.masked_fill(absent, math.nan)
    if block == 1:
        base = Normal(loc, base.scale.masked_fill(absent, math.nan), validate_args=False)
    else:
        root = base.scale_tril.masked_fill(absent[..., None], math.nan)
        base = MultivariateNormal(loc, scale_tril=root, validate_args=False)
    parts = [
        part([[1] * 4], [[1], [1]], [2, 0], [kept[2], kept[0]]),
        part([[1] * 3], [[1]], [1], kept[1]),
    ]
    found = posterior(base, *parts)
    q = found.condition()
    value = q.sample()
    assert not (value[absent].any() or q.variance[absent].any())
    value[absent] = math.nan
    assert not q.expected_l1(value)[absent].any()
    for row, j in kept.items():
        truth = Textbook(leaves[0][row, j], covariance[row][j][:, j], [[1] * len(j)], double([1]))
        density = truth.flat.log_prob(value.flatten(1)[row, j] @ truth.axes)
        assert_same_function(
            (found.log_prob()[row], q.mean.flatten(1)[row, j], q.log_prob(value)[row]),
            (truth.log_prob, truth.mean, density),
            leaves,
        )


def test_several_arguments_give_tuples():
    (x, x_leaves, x_covariance), (y, y_leaves, y_covariance) = (
        random_base(1, size=2),
        random_base(2, size=4),
    )
    matrix, targets = MATRICES["two clusters"], randn(2, 4)
    q = condition({"x": x, "y": Independent(y, 1)}, matrix, targets)
    covariance = torch.stack([*map(torch.block_diag, x_covariance, y_covariance)])
    truth = Textbook(torch.cat([x_leaves[0], y_leaves[0]], 1), covariance, matrix, targets)
    expected = truth.mean[:, :2], truth.mean[:, 2:].view(2, 2, 2)
    assert_same_function(q.mean, expected, (*x_leaves, *y_leaves))
    assert q.log_prob(q.sample((5,))).shape == (5, 2)
    with pytest.raises(ValueError, match=r"each of \(x, y\)"):
        q.log_prob(q.mean[0])
    with pytest.raises(ValueError, match="'y' must have shape"):
        q.expected_l2((q.mean[0], q.mean[0][0]))


@pytest.mark.parametrize("batch", [(), (0,), (2, 1)])
def test_batch_shapes_and_broadcasting(batch):
    base, rows = Normal(torch.randn(*batch, 6), 1), math.prod(batch)
    found = posterior(base, part(MATRICES["mixed"], randn(rows, 3)), batch_dims=len(batch))
    q, wider = found.condition(), (3, *(4 if n == 1 else n for n in batch))
    assert found.log_prob().shape == q.entropy().shape == batch
    values = q.expand(wider).sample((2,))
    assert values.shape == q.expected_l1(values).shape == (2, *wider, 6)
    assert_close(q.log_prob(values), q.expand(wider).log_prob(values))
    assert q.log_prob(values).isfinite().all()
    assert_close(kl_divergence(q, q.expand(wider)), torch.zeros(wider))


def test_a_long_sum_needs_no_matrix():
    size, none = 100_000, randn(1, 0)
    system = System(size, [dict.fromkeys(range(size), 1)], [])
    one = Part(system, torch.arange(1), torch.arange(size)[None], double([[7]]), none, none)
    q = posterior(Normal(randn(1, size), 2), one).condition()
    assert not system.pieces().clusters
    assert q.log_prob(q.sample()).isfinite()
    assert_close(q.variance, torch.full_like(q.mean, 4 - 4 / size))


def test_the_density_of_a_sum_by_hand():
    found = posterior(Normal(double([[1, 2]]), double([[3, 4]])), part([[1, 1]], [[0]]))
    assert found.log_prob().item() == pytest.approx(stats.norm(3, 5).logpdf(0))


def test_functional_transforms_give_the_covariance():
    matrix, targets, (loc, scale) = MATRICES["mixed"], randn(1, 3), randn(2, 1, 6).exp()
    rule = constraint(lambda z, a, k: a @ z == k, shared="a")
    mean = torch.func.jacrev(
        lambda x: rule.condition(Normal(x, scale), double(matrix), targets).mean
    )
    jacobian = mean(loc)
    truth = Textbook(loc, scale.square().diag_embed(), matrix, targets)
    assert_close(jacobian[:, :, 0] * scale.square(), truth.covariance)


def test_a_later_change_in_place_changes_no_answer():
    loc = randn(2, 6)
    q = condition(Normal(loc, 1), MATRICES["mixed"], randn(2, 3))
    before = q.mean
    loc += 1
    assert_close((q.mean, q.expand((1, 2)).mean[0]), (before, before))


@pytest.mark.parametrize(("loc", "scale"), [(math.nan, 1), (0, 0), (0, -1), (0, math.inf)])
def test_bad_parameters_name_their_rows(loc, scale):
    parameters = torch.ones(2, 2, 2, 3)
    parameters[:, 1, 0, 2] = torch.tensor([loc, scale])
    with pytest.raises(ValueError, match=r"'z' has NaN.* row \(1, 0\)"):
        base = Normal(*parameters, validate_args=False)
        posterior(base, part([[1, 1, 1]], randn(4, 1)), batch_dims=2)


def test_refusals():
    base = Normal(torch.zeros(2, 2), 1)
    with pytest.raises(ValueError, match="NaN in row 1"):
        condition(base, [[1, 1]], [[0], [math.nan]])
    with pytest.raises(NotImplementedError, match="estimate it"):
        kl_divergence(*(condition(base, [[1, 1]], [[0], [k]]) for k in (0, 1)))
    with pytest.raises(NotImplementedError, match="same constraint first"):
        kl_divergence(condition(base, [[1, 1]], [[0], [0]]), base)
    with pytest.raises(TypeError, match="must be a Normal"):
        Real.of("z", Bernoulli(torch.zeros(2)), 1)
    with pytest.raises(ValueError, match="unsqueeze"):
        Real.of("z", MultivariateNormal(torch.zeros(2), torch.eye(2)), 1)
