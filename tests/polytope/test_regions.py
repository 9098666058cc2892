"""Splines in regions of one to four dimensions, against quadrature."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from laws import Case, Laws, assert_same_function
from quadrature import Truth, gauss, height, parameters, random_spline
from scipy.stats import chisquare
from torch.distributions import Uniform, kl_divergence
from torch.testing import assert_close

from suchthat import constraint
from suchthat.distributions import Spline
from suchthat.rules import bezier, inside, nurbs

LINE, SQUARE, CUBE = ([-1], [2]), ([-1, 0], [2, 2]), ([0, 0, -1], [1, 2, 1])
YARD = shapely.Polygon([(-2, -1), (3, -1), (3, 3), (-2, 3)], [[(0, 0.5), (1, 0.5), (0, 1.5)]])


@dataclass
class Known:
    """A predicate, and the same as a signed sum of polytopes."""

    predicate: object
    bounds: tuple
    polytopes: list
    knots: int = 4
    convex: bool = False


WEDGE = [[1, 1, 1, -2], [-1, 0.5, -1, -0.25]]
KNOWN = {
    "intervals": Known(
        lambda y: y[0] <= 0.25 or y[0] >= 1.5, LINE, [(1, [1, -0.25]), (1, [-1, 1.5])]
    ),
    "interval": Known(lambda y: (y - 0.5).abs() < 1, LINE, [(1, [[1, -1.5], [-1, -0.5]])], 5, True),
    "wedge": Known(
        lambda y: y[0] <= y[1] <= 2 - y[0] / 2, SQUARE, [(1, [[1, -1, 0], [0.5, 1, -2]])], 4, True
    ),
    "overlap": Known(
        lambda y: y.sum() <= 1 or y[0] >= 0.5,
        SQUARE,
        [(1, [1, 1, -1]), (1, [-1, 0, 0.5]), (-1, [[1, 1, -1], [-1, 0, 0.5]])],
    ),
    "hole": Known(
        lambda y: inside(y, YARD),
        SQUARE,
        [(1, []), (-1, [[-1, 0, 0], [0, -1, 0.5], [1, 1, -1.5]])],
    ),
    "independent": Known(
        lambda y: y[0] + y[2] <= 0.5 and y[1] >= 0.75,
        CUBE,
        [(1, [[1, 0, 1, -0.5], [0, -1, 0, 0.75]])],
        3,
        True,
    ),
    "chain": Known(
        lambda y: (y[1] - 2 * y[0]).abs() <= 0.375 and y[2] <= y[1] - 0.75,
        CUBE,
        [(1, [[-2, 1, 0, -0.375], [2, -1, 0, -0.375], [0, -1, 1, 0.75]])],
        3,
        True,
    ),
    "fork": Known(
        lambda y: (y[0] + y[1] - 1.5).abs() >= 0.25 and y[0] + y[2] <= 0.5,
        CUBE,
        [(1, [[1, 1, 0, -1.25], [1, 0, 1, -0.5]]), (1, [[-1, -1, 0, 1.75], [1, 0, 1, -0.5]])],
        3,
    ),
    "solid": Known(
        lambda y: not (y.sum() <= 2 and y[1] / 2 - y[0] - y[2] <= 0.25),
        CUBE,
        [(1, []), (-1, WEDGE)],
        3,
    ),
    "brick": Known(
        lambda y: ((y - 0.5).abs() > 0.25).any(),
        CUBE,
        [(1, []), (-1, np.r_[np.c_[np.eye(3), [-0.75] * 3], np.c_[-np.eye(3), [0.25] * 3]])],
        3,
    ),
}


def assert_fits(samples, truth, row=0):
    """Pearson's test on the knots' cells, which the oracle's nodes respect."""
    spline = truth.spline
    (low, high), cells = spline.bounds, spline.values.shape[-1] - 1

    def cell(points):
        digits = ((points - low) / (high - low) * cells).long().clamp(max=cells - 1)
        return digits @ cells ** torch.arange(len(low))

    shares = (truth.masses[row] / truth.mass[row]).detach()
    expected = len(samples) * cell(truth.points).bincount(shares, cells ** len(low))
    found, common = cell(samples).bincount(minlength=len(expected)), expected > 5
    assert found[~common].sum() <= 10 + 3 * expected[~common].sum()
    if common.sum() > 1:
        scale = found[common].sum() / expected[common].sum()
        assert (
            chisquare(found[common], (scale * expected[common]).double(), sum_check=False).pvalue
            > 1e-5
        )
    for function in (torch.sin, lambda y: (3 * y.sum(-1, keepdim=True)).cos()):
        values = function(samples)
        error = values.mean(0) - truth.expect(function)[row]
        assert (error.abs() < 5 * values.std(0) / len(values) ** 0.5).all()


def assert_no_grid_point_beats(q, bounds, count):
    axes = (torch.linspace(*ends, count, dtype=torch.float64) for ends in zip(*bounds, strict=True))
    grid = torch.cartesian_prod(*axes).view(-1, 1, len(bounds[0]))
    assert (q.log_prob(grid).amax(0) <= q.log_prob(q.mode) + 1e-8).all()


@pytest.mark.parametrize("known", KNOWN.values(), ids=KNOWN)
class TestKnownRegions:
    @pytest.fixture
    def spline(self, known):
        return random_spline(2, 3, known.bounds, known.knots)

    def test_values_and_gradients(self, known, spline):
        rule, truth = constraint(known.predicate), Truth.of(spline, known.polytopes)
        q, leaves = rule.condition(spline), (spline.values, spline.slopes, spline.logits)
        points = q.sample((3,)).flatten(0, 1)
        found = rule.log_prob(spline), q.mean, q.variance, q.log_prob(points[:, None])
        wanted = truth.log_prob, truth.mean, truth.variance, truth.log_density(points)
        assert_same_function(found, wanted, leaves)
        slopes = [
            torch.autograd.grad(x[0].sin().sum(), leaves, create_graph=True)
            for x in (found, wanted)
        ]
        assert_same_function(*slopes, leaves)

    def test_samples_fit(self, known, spline):
        rule = constraint(known.predicate)
        samples = rule.condition(spline).sample((4000,))
        assert rule.check(samples[:100]).all()
        assert_fits(samples[:, 1], Truth.of(spline, known.polytopes), 1)

    def test_mode(self, known, spline):
        q = constraint(known.predicate).condition(spline)
        assert_no_grid_point_beats(q, known.bounds, (0, 2001, 201, 33)[len(known.bounds[0])])

    def test_rsample_is_unbiased(self, known):
        spline = random_spline(1, 2, known.bounds, known.knots, low=0.5)
        loss = (
            (lambda y: (3 * y.sum(-1, True)).sin())
            if known.convex
            else lambda y: y.sum(-1, True) ** 2
        )
        leaves = spline.values, spline.slopes, spline.logits
        losses = loss(constraint(known.predicate).condition(spline).rsample((20, 200)))
        exact = torch.autograd.grad(Truth.of(spline, known.polytopes).expect(loss).sum(), leaves)
        direction = [x / sum(x.square().sum() for x in exact) for x in exact]
        slopes = torch.stack(
            [
                sum(map(torch.vdot, *(map(torch.flatten, x) for x in (gradient, direction))))
                for gradient in (
                    torch.autograd.grad(x.mean(), leaves, retain_graph=True) for x in losses
                )
            ]
        )
        assert abs(slopes.mean() - 1) < min(5 * slopes.std() / 20**0.5 + 1e-9, 0.2)


class TestLaws(Laws):
    """With a Uniform, which has an entropy."""

    @pytest.fixture(params=["intervals", "hole", "chain", "solid"])
    def case(self, request):
        known = KNOWN[request.param]
        low, high = (torch.tensor(end).double() for end in known.bounds)
        shift = (torch.rand(2, len(low)).double() / 8).requires_grad_()
        return Case(known.predicate, lambda x: (Uniform(low.to(x) + x, high.to(x) - x),), (shift,))

    def test_kl_to_itself_is_zero(self, case):
        with pytest.raises(NotImplementedError, match="Estimate it"):
            kl_divergence(case.condition(), case.condition())

    def test_gradient_for_the_box(self, case):
        def answers(shift):
            q = case.condition((shift,))
            return case.rule.log_prob(*case.args((shift,))), q.mean, q.entropy()

        assert torch.autograd.gradcheck(answers, case.parameters, atol=1e-6, fast_mode=True)


@settings(max_examples=15)
@given(st.integers(0, 2**32))
def test_generated_polygons(seed):
    generator = np.random.default_rng(seed)
    torch.manual_seed(seed)
    triangles = shapely.polygons(
        generator.uniform(-1.5, 2.5, (4, 3, 2)).round(generator.integers(1, 4))
    )
    geometry = shapely.union_all([x for x in triangles[:3] if x.area]) - shapely.make_valid(
        triangles[3]
    )
    if (geometry & shapely.box(-1, 0, 2, 2)).area < 0.01:
        return
    polytopes = []
    for triangle in shapely.constrained_delaunay_triangles(geometry).geoms:
        ring = pairwise(shapely.geometry.polygon.orient(triangle).exterior.coords)
        polytopes.append((1, [[d - b, a - c, b * c - a * d] for (a, b), (c, d) in ring]))
    spline, rule = random_spline(1, 2, SQUARE, 3), constraint(lambda y: inside(y, geometry))
    truth, q = Truth.of(spline, polytopes), rule.condition(spline)
    assert_close(rule.log_prob(spline), truth.log_prob, atol=1e-7, rtol=0)
    total = (
        q.log_prob(truth.points[:, None])[:, 0].exp()
        * truth.masses[0]
        / height(spline, truth.points)[0]
    )
    assert total.sum().item() == pytest.approx(1, abs=1e-7)
    assert_fits(q.sample((2000,))[:, 0], truth)
    assert_no_grid_point_beats(q, SQUARE, 101)


def test_four_dense_dimensions():
    """By symmetry, with one spline along every axis."""
    values, slopes, logits = parameters(2, 1, 1, 2)
    spline = Spline(values.expand(-1, -1, 4, -1), slopes.expand(-1, -1, 4, -1), logits, (0, 1))
    half = constraint(lambda y: y[0] + y[1] <= y[2] + y[3])
    assert_close(half.log_prob(spline).exp(), torch.full((2,), 0.5).double(), atol=1e-9, rtol=0)
    assert half.check(half.condition(spline).sample((10,))).all()


# Curved edges


def polar(spline, centre, axes, inner):
    """The oracle for an elliptical ring, which needs a spline of one cell."""
    (radii, widths), angles = gauss(10), np.arange(32) * math.tau / 32
    radii, widths = inner + (1 - inner) * radii, (1 - inner) * widths
    points = centre + axes * (radii[:, None, None] * np.c_[np.cos(angles), np.sin(angles)])
    weights = (radii * widths * np.prod(axes) * math.tau / 32).repeat(32)
    return Truth(spline, points.reshape(-1, 2), weights)


def refined(spline, cells):
    """The same density with more knots."""
    t = torch.linspace(0, 1, cells + 1, dtype=torch.float64)
    (a, b), (c, d) = spline.values[..., None].unbind(-2), spline.slopes[..., None].unbind(-2)
    square, cube = 3 * (b - a) - 2 * c - d, 2 * (a - b) + c + d
    values, slopes = a + t * (c + t * (square + t * cube)), c + t * (2 * square + 3 * t * cube)
    return Spline(values, slopes / cells, spline.logits, spline.bounds)


CENTRE, AXES = np.array([0.375, 1.125]), np.array([1.25, 0.75])
CIRCLE = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0)])
ELLIPSE = nurbs(
    CENTRE + AXES * CIRCLE, [0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 4], [1, 0.5**0.5] * 4 + [1]
)


def radius(y):
    return ((y - torch.tensor(CENTRE).to(y.dtype)) / torch.tensor(AXES).to(y.dtype)).norm()


CURVED = {
    "ellipse": (lambda y: radius(y) <= 1, 0),
    "ring": (lambda y: 0.5 <= radius(y) <= 1, 0.5),
    "nurbs": (lambda y: inside(y, ELLIPSE), 0),
    "nurbs ring": (lambda y: inside(y, ELLIPSE) and radius(y) ** 2 > 0.25, 0.5),
}


@pytest.mark.parametrize("cells", [1, 7, 20])
@pytest.mark.parametrize(("predicate", "inner"), CURVED.values(), ids=CURVED)
def test_curved_edges(predicate, inner, cells):
    whole, rule = random_spline(2, 2, SQUARE, 2), constraint(predicate)
    spline, truth = refined(whole, cells), polar(whole, CENTRE, AXES, inner)
    q = rule.condition(spline)
    found, wanted = (
        (rule.log_prob(spline), q.mean, q.variance),
        (truth.log_prob, truth.mean, truth.variance),
    )
    assert_same_function(found, wanted, (whole.values, whole.slopes))
    samples = q.sample((3000,))
    assert rule.check(samples[:50]).all() and rule.check(q.mode).all()
    assert_fits(samples[:, 0], truth)
    assert_no_grid_point_beats(q, SQUARE, 151)


def area(predicate, low=(-2, -2), high=(2, 2)):
    low, high = (torch.tensor([end], dtype=torch.float64) for end in (low, high))
    return constraint(predicate).condition(Uniform(low, high)).entropy().exp().item()


LEAF = bezier([[(0, 0), (1, 1), (2, 0)], [(2, 0), (0, 0)]])


@pytest.mark.parametrize(
    ("predicate", "expected"),
    [
        (lambda y: 1 <= y @ y <= 4, 3 * math.pi),
        (lambda y: y.norm() <= 1 and y[0] + y[1] >= 1, math.pi / 4 - 0.5),
        (lambda y: y.norm() <= 1 and torch.hypot(y[0] - 1, y[1]) <= 1, math.tau / 3 - 0.75**0.5),
        (lambda y: y[0] ** 2 <= y[1] <= 1, 4 / 3),
        (lambda y: y.min() >= 0 and y[0] * y[1] <= 1, 1 + math.log(4)),
        (lambda y: y[0] ** 2 <= y[1] ** 2, 8),
        (lambda y: y.square().max() <= 2, 8),
        (lambda y: torch.relu(y[0] - 1) > 0 and not y.clamp(-1, 1)[1] > -1, 1),
        (lambda y: not ((y[1] < y[0] / 2) ^ (y[1] < -y[0] / 4)) or y[1] > 1.5, 13),
        (lambda y: y.norm() <= 1e-5, math.pi * 1e-10),
        (lambda y: inside(y, LEAF), 2 / 3),
        (lambda y: inside(2 * y.flip(0), LEAF) or inside(-y, LEAF), 2 / 3 + 1 / 6),
        (lambda y: inside(y, LEAF) and y[1] >= 0.375, 1 / 12),
    ],
)
def test_areas(predicate, expected):
    assert area(predicate) == pytest.approx(expected, rel=1e-9)


# Hard numbers


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-6])
def test_a_bump_buried_in_an_obstacle(gap):
    """Only the last sliver of the bump's foot is free: (1 - t)²(1 + 2t) for t near one."""
    values = torch.zeros(1, 1, 2, 9, dtype=torch.float64)
    values[..., 4] = 1e6
    spline = Spline(values, 0 * values, torch.zeros(1, 1), (-4, 4))
    obstacle = shapely.box(gap - 1, gap - 1, 1 - gap, 1 - gap)
    foot = (9 * gap**5 / 5 - 2 * gap**6 + 4 * gap**7 / 7) / (13 / 35)
    rule = constraint(lambda y: not inside(y, obstacle))
    assert rule.log_prob(spline).exp().item() == pytest.approx(foot * (2 - foot), rel=1e-7)
    q = rule.condition(spline)
    assert rule.check(q.sample((20,))).all() and q.log_prob(q.mode).isfinite()


@pytest.mark.parametrize("scale", [1e-15, 1, 1e15])
@pytest.mark.parametrize("radius", [0.5, 0.25, 0.06])
@pytest.mark.parametrize("dims", [2, 3])
def test_float32_keeps_its_digits_beside_a_zero(dims, radius, scale):
    values, slopes, logits = (x.detach().float() for x in parameters(40, 2, dims, 2))
    values[::2, :, :, 1], slopes[::2, :, :, 1] = -values[::2, :, :, 0], slopes[::2, :, :, 0]
    rule, results = constraint(lambda y: (y - 0.5).abs().sum() <= radius), []
    for dtype in (torch.float32, torch.float64):
        own = (scale * values).to(dtype).requires_grad_()
        q = rule.condition(Spline(own, (scale * slopes).to(dtype), logits.to(dtype), (0, 1)))
        logs = q.log_prob(torch.full((dims,), 0.5 + radius / 4).to(dtype))
        results.append(
            (logs.float(), scale * torch.autograd.grad(logs.sum(), own)[0][1::2].float())
        )
    assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("dense", [False, True])
def test_slivers(dims, dense):
    def predicate(y):
        return 0 <= y[1] - y[0] <= 2**-40 and (y.sum() <= 5 if dense else y[0] - y[-1] <= 5)

    spline, rule = random_spline(2, 2, ([0] * dims, [1] * dims), 2), constraint(predicate)
    t, weights = gauss(8)
    points = np.stack([t.repeat(8), t.repeat(8), np.tile(t, 8)], 1)[:, :dims]
    truth = Truth(spline, points, 2**-40 * np.outer(weights, weights).ravel())
    spline = refined(spline, 3)
    q = rule.condition(spline)
    assert_close((rule.log_prob(spline), q.mean), (truth.log_prob, truth.mean), atol=1e-9, rtol=0)
    assert rule.check(q.sample((20,))).all() and rule.check(q.mode).all()
    single = rule.condition(spline.rearranged(torch.Tensor.float))
    assert single.log_prob(single.sample((20,))).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", ["lines", "polygon", "disc"])
def test_map_coordinates(kind, dtype):
    def rule(x, y):
        field = shapely.Polygon([(x, y), (x + 900, y), (x, y + 900)])
        return constraint(
            {
                "lines": lambda z: z[0] + z[1] <= x + y + 900,
                "polygon": lambda z: inside(z, field),
                "disc": lambda z: (z[0] - x) ** 2 + (z[1] - y) ** 2 <= 600**2,
            }[kind]
        )

    leaves = [x.detach().to(dtype) for x in parameters(3, 2, 2, 5)]
    far, near = rule(5e5, 4e6), rule(0.0, 0.0)
    spline = Spline(*leaves, ([5e5, 4e6], [5e5 + 1000, 4e6 + 1000]))
    assert_close(far.log_prob(spline), near.log_prob(Spline(*leaves, (0, 1000))))
    q = far.condition(spline)
    samples = q.sample((300,))
    assert far.check(samples).all() and q.log_prob(samples).isfinite().all()
    outside = torch.tensor([[5e5 + 455, 4e6 + 455]], dtype=dtype).expand(3, 2)
    assert not far.check(outside).any() and q.log_prob(outside).isinf().all()
