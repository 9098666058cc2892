"""Sums of uniforms, against inclusion and exclusion in rationals."""

import itertools
import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from suchthat.bayes.uniforms import MOST_WIDTHS, ramp


def exact(order, x, widths):
    widths = [Fraction(width) for width in widths if width]
    degree, total = order + len(widths), 0
    for signs in itertools.product([1, -1], repeat=len(widths)):
        place = Fraction(x) + sum(s * width / 2 for s, width in zip(signs, widths, strict=True))
        total += math.prod(signs) * place**degree * (place > 0)
    return float(total / math.factorial(degree) / math.prod(widths))


def doubles(*rows):
    return torch.tensor(rows, dtype=torch.float64)


sizes = st.floats(-12, 3).map(lambda power: 10**power)


@given(st.integers(-1, 2), sizes, st.lists(sizes | st.just(0), max_size=5), st.floats(-1.2, 1.2))
def test_widths_of_any_ratio(order, radius, others, share):
    widths = [radius, *others, radius]
    x, unit = share * sum(widths) / 2, max(widths) ** order
    found = ramp(order, doubles([x]), doubles(widths)).item()
    assert found == pytest.approx(exact(order, x, widths), rel=1e-9, abs=1e-15 * unit)


def test_at_a_kink_beside_narrow_widths():
    widths, places = [1, 1, 1e-9, 3e-10, 1e-12], [0, 2e-10, -1, 1 + 2.0**-31]
    expected = [exact(-1, x, widths) for x in places]
    assert ramp(-1, doubles(places), doubles(widths))[0].tolist() == pytest.approx(
        expected, 1e-6, 0
    )


def test_the_most_widths_keep_their_precision_into_the_tails():
    n, places = MOST_WIDTHS, [0.25, 3, -7.25]
    terms = [
        [
            (-1) ** k * math.comb(n, k) * max(Fraction(x + n / 2 - k), 0) ** (n - 1)
            for k in range(n + 1)
        ]
        for x in places
    ]
    expected = [float(sum(row) / math.factorial(n - 1)) for row in terms]
    assert ramp(-1, doubles(places), torch.ones(1, n))[0].tolist() == pytest.approx(
        expected, 1e-11, 0
    )


def test_rows_are_independent_and_endless_places_have_limits():
    widths, x = torch.rand(19, 4), doubles([-math.inf, 0.1, math.inf, math.nan]).expand(19, 4)
    cdf = ramp(0, x, widths)
    assert cdf[:, 1].tolist() == pytest.approx([exact(0, 0.1, row) for row in widths.tolist()])
    assert (cdf[:, 0] == 0).all() and (cdf[:, 2] == 1).all() and cdf[:, 3].isnan().all()
    assert not ramp(-1, x, widths)[:, [0, 2]].any()


@pytest.mark.parametrize("order", [-1, 0, 2])
def test_two_derivatives(order):
    inputs = (torch.randn(2, 2) / 3).double(), torch.rand(2, 4).double() + 0.2
    inputs = [tensor.requires_grad_() for tensor in inputs]
    assert torch.autograd.gradcheck(lambda *args: ramp(order, *args), inputs)
    assert torch.autograd.gradgradcheck(lambda *args: ramp(order, *args), inputs)
