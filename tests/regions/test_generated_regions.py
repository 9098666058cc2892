"""Generated regions with many coincidences, against rationals and against each other.

Set SUCHTHAT_EXAMPLES for a longer run.
"""

import os
from fractions import Fraction

import pytest
import shapely
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch.distributions import Uniform

from suchthat import constraint, integrate
from suchthat.distributions import Spline
from suchthat.rules import bezier, inside, nurbs
from suchthat.solvers import Sample

EXAMPLES = settings(
    max_examples=int(os.environ.get("SUCHTHAT_EXAMPLES", 25)), phases=[Phase.generate]
)
SMALL = st.integers(-2, 2)


def formulas(atoms):
    def joined(parts):
        return st.tuples(st.sampled_from(["and", "or", "!="]), parts, parts).map(
            lambda x: f"({x[1]}) {x[0]} ({x[2]})"
        ) | parts.map("not ({})".format)

    return st.recursive(atoms, joined, max_leaves=6)


@st.composite
def flat_regions(draw):
    dims = draw(st.integers(1, 4))
    term = st.builds("{} * y[{}]".format, SMALL, st.integers(0, dims - 1))
    terms = st.lists(term, min_size=1, max_size=3).map(" + ".join)
    atom = st.builds(
        "{} {} {} / 2 + {} * k".format, terms, st.sampled_from(["<", ">="]), SMALL, SMALL
    )
    return dims, " and ".join(
        f"({x})" for x in draw(st.lists(formulas(atom), min_size=1, max_size=3))
    )


def squares(dims, rows):
    """The density 3y² along each axis, on three knots."""
    values = torch.tensor([0, 0.5, 1]).double().expand(rows, 1, dims, 3)
    return Spline(values, torch.full_like(values, 0.5), torch.zeros(rows, 1), (0, 1))


@EXAMPLES
@given(flat_regions())
def test_flat_regions_equal_rationals(region):
    dims, text = region
    predicate, shifts = eval(f"lambda y, k: {text}"), torch.tensor([0.0, 0.125]).double()
    rule, box = constraint(predicate), ([0] * dims, 1)
    for p, weight in (
        (Uniform(torch.zeros(2, dims).double(), 1), lambda y: 1),
        (squares(dims, 2), lambda y: (3 * y * y).prod()),
    ):
        masses, firsts = zip(
            *(
                integrate(
                    lambda y, w=weight: w(y) * y[-1] ** torch.arange(2),
                    lambda y, k=k: predicate(y, k),
                    box,
                    True,
                )
                for k in shifts.tolist()
            ),
            strict=True,
        )
        assert rule.log_prob(p, shifts).exp().tolist() == pytest.approx(masses, rel=1e-10, abs=0)
        if all(masses):
            q = rule.condition(p, shifts)
            assert q.mean[:, -1].tolist() == pytest.approx(
                [*map(Fraction, firsts, masses)], rel=1e-9
            )
            samples = q.sample((20,))
            assert rule.check(samples, shifts).all() and rule.check(q.mode, shifts).all()
            assert (q.log_prob(samples) <= q.log_prob(q.mode) + 1e-6).all()


@settings(EXAMPLES, max_examples=4 * EXAMPLES.max_examples)
@given(formulas(st.builds("{} * y[0] + {} * y[1] <= {} / 3".format, SMALL, SMALL, SMALL)))
def test_the_sweep_equals_convex_pieces(text):
    predicate, ends = eval(f"lambda y: {text}"), torch.ones(1, 2).double()
    share = constraint(predicate).log_prob(Uniform(-ends, ends)).exp().item()
    assert 4 * share == pytest.approx(integrate(1, predicate, ([-1, -1], 1), exact=True), rel=1e-12)


PLACE = st.integers(0, 4).map(lambda x: x / 4)
CURVES = formulas(
    st.builds("(y[0] - {}) ** 2 + (y[1] - {}) ** 2 <= {} ** 2".format, PLACE, PLACE, PLACE)
    | st.builds(
        "{} * y[0] ** 2 + {} * y[0] * y[1] + {} * y[1] ** 2 + {} * y[0] + {} * y[1] <= {}".format,
        *[SMALL] * 5,
        PLACE,
    )
    | st.builds(
        "(a := y[0] - {}) ** 2 + {} * 0.9 * a * (b := y[1] - {}) + b * b >= 1 / 256".format,
        PLACE,
        SMALL,
        PLACE,
    )
    | st.builds("inside(y - {}, {})".format, PLACE, st.sampled_from(["LOOP", "CIRCLE"]))
    | st.builds("y[0] + {} * y[1] <= {}".format, SMALL, PLACE)
)
LOOP = bezier([[(0, 0), (1, -0.25), (-0.25, 1), (0, 0)]])
CIRCLE = nurbs(  # it touches or coincides with some of the discs
    torch.tensor([[1, 1, 0, -1, -1, -1, 0, 1, 1], [0, 1, 1, 1, 0, -1, -1, -1, 0]]).T / 4,
    [0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 4],
    [1, 0.5**0.5] * 4 + [1],
)


@EXAMPLES
@given(CURVES)
def test_curved_regions_equal_their_mirror_images(text):
    """The sweep runs along one axis, so the mirror image is cut in quite another way."""
    predicate, p = eval(f"lambda y: {text}", globals()), squares(2, 1)
    rule, mirror = constraint(predicate), constraint(lambda y: predicate(y.flip(0)))
    mass = rule.log_prob(p).exp().item()
    assert mass == pytest.approx(mirror.log_prob(p).exp().item(), abs=1e-10)
    budgets = torch.tensor([0.5, 1.0, 3.0]).double()
    clipped = constraint(lambda y, k: predicate(y) and y.sum() <= k)
    half = constraint(lambda y: predicate(y) and y.sum() <= 1).log_prob(p).exp().item()
    found = clipped.log_prob(squares(2, 3), budgets).exp().tolist()
    assert found[1:] == pytest.approx([half, mass], abs=1e-10)
    estimate = rule.log_prob(p, solver=Sample(particles=0))
    assert mass == pytest.approx(estimate.exp().item(), abs=0.05)
    if mass > 1e-9:
        q = rule.condition(p)
        samples = q.sample((20,))
        assert rule.check(samples).all() and rule.check(q.mode).all()
        assert (q.log_prob(samples) <= q.log_prob(q.mode) + 1e-6).all()


HULLS = st.lists(st.tuples(PLACE, PLACE), min_size=2, max_size=4).map(
    lambda points: shapely.MultiPoint([*points, (0.5, 0.25), (0.5, 0.5), (0.25, 0.5)]).convex_hull
)
POLYGONS = st.lists(
    HULLS | HULLS.map(lambda x: x - shapely.box(0.25, 0.25, 0.5, 0.5)), min_size=3, max_size=3
)


def among(i, j):
    return formulas(st.builds(f"inside(y[[{i}, {j}]], parts[{{}}])".format, st.integers(0, 2)))


@EXAMPLES
@given(POLYGONS, among(0, 1), among(2, 1), st.sampled_from(["and", "or"]))
def test_polygons_that_touch_equal_convex_pieces(parts, first, second, joint):
    """In the plane, and then as a tree with gaps or as a solid."""
    for dims, text in ((2, first), (3, f"({first}) {joint} ({second})")):
        predicate = eval(f"lambda y: {text}", {"inside": inside, "parts": parts})
        mass = integrate(lambda y: (3 * y * y).prod(), predicate, ([0] * dims, 1))
        found = constraint(predicate).log_prob(squares(dims, 1)).exp().item()
        assert found == pytest.approx(mass, rel=1e-9, abs=1e-15)


def test_a_region_that_no_draw_finds_is_not_likely():
    log_prob, error = constraint(lambda y: inside(y + 2, LOOP)).estimate(
        Uniform(torch.zeros(1, 2), 1)
    )
    assert log_prob.exp() < 1e-3 and error.isinf()


@pytest.mark.parametrize("height", [0.2, 0.4, 0.6, 0.8])
def test_the_outside_of_a_tilted_ellipse(height):
    def outside(y):
        a, b = y[0] - 0.5, y[1] - height
        return a * a + 1.8 * a * b + b * b >= 0.001

    share = constraint(outside).log_prob(Uniform(torch.zeros(1, 2).double(), 1)).exp().item()
    assert share == pytest.approx(1 - 0.001 * torch.pi / 0.19**0.5, rel=1e-12)
