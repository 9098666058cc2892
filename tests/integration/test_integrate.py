"""Weighted model integration, against closed forms, Qhull and the public problems."""

import json
import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from quadrature import rule

from suchthat import Budget, TooComplexError, UnsupportedError, integrate
from suchthat.cli import main
from suchthat.rules import inside

SQUARE = ([0, 0], [1, 1])


@pytest.mark.parametrize(
    ("weight", "where", "bounds", "expected"),
    [
        (1, None, ([0, -1], [3, 1]), 6),
        (lambda x: x.prod(), lambda x: x.sum() <= 1, ([0] * 5, 1), Fraction(1, math.factorial(10))),
        (1, lambda x: x[:-1] <= x[1:], ([0] * 24, 1), Fraction(1, math.factorial(24))),
        (1, lambda x: x[0] <= 0.75 or x[1] <= 0.5, SQUARE, Fraction(7, 8)),
        (1, lambda x: (x[0] <= 0.75) != (x[1] <= 0.5), SQUARE, Fraction(1, 2)),
        (1, lambda x: x.abs().sum() <= 1, ([-math.inf] * 3, math.inf), Fraction(4, 3)),
        (lambda x: (x[0] - x[1]).abs(), None, SQUARE, Fraction(1, 3)),
        (lambda x: x.max() ** 2, None, ([0] * 3, 1), Fraction(3, 5)),
        (lambda x: x[0] if x[0] < x[1] else 2, None, SQUARE, Fraction(7, 6)),
        (lambda x: torch.relu(x.sum() - 1), None, SQUARE, Fraction(1, 6)),
        (
            lambda x: x[0] * Fraction(1, 3),
            lambda x: x[0] <= Fraction(1, 3),
            (0, 1),
            Fraction(1, 54),
        ),
        (lambda x: x[0] - x[1], None, SQUARE, 0),
        (lambda x: x.square().sum(), None, ([0] * 40, 1), Fraction(40, 3)),
        (2**40, lambda x: 0 <= x[0] - x[1] <= 2**-40, ([0, -1], [1, 1]), 1),
        (
            lambda x: (x[1] - 4e6) ** 6,
            lambda x: x.sum() <= 4e6 + 1,
            ([0, 4e6], 5e6),
            Fraction(1, 56),
        ),
        (
            1,
            lambda x: inside(x, shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2)),
            ([-9] * 2, 9),
            8,
        ),
        (1, lambda x: x[0] == x[1], SQUARE, 0),
        (1, lambda x: x.sum() > 3, SQUARE, 0),
    ],
)
def test_closed_forms(weight, where, bounds, expected):
    assert integrate(weight, where, bounds, exact=True) == expected
    assert integrate(weight, where, bounds) == pytest.approx(float(expected), rel=1e-11, abs=0)


def test_booleans():
    def weight(x, bits):
        return x[0] * (1 + bits[0]) * (3 if bits[1] else 1)

    def where(x, bits):
        return x[0] <= 0.5 or bits[0]

    assert integrate(weight, where, (0, 1), True, booleans=3) == 2 * 4 * (1 + Fraction(1, 8))


def test_many_monomials_at_once():
    powers = torch.cartesian_prod(*[torch.arange(4)] * 3)
    found = integrate(lambda x: (x**powers).prod(1), lambda x: x.sum() <= 1, ([0] * 3, 1))
    expected = (powers + 1.0).double().lgamma().sum(1) - (powers.sum(1) + 4.0).double().lgamma()
    torch.testing.assert_close(found, expected.exp(), rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("weight", "where", "expected"),
    [
        (1, lambda x: 1 <= x @ x <= 4, 3 * math.pi),
        (lambda x: x @ x, lambda x: x.norm() <= 1, math.pi / 2),
        (lambda x: x[0].abs(), lambda x: x.norm() <= 1, 4 / 3),
        (lambda x: (1 - x @ x).clamp(min=0), None, math.pi / 2),
        (1, lambda x: (x - 1).norm() <= 1e-4, math.pi * 1e-8),
    ],
)
def test_curved_edges(weight, where, expected):
    assert integrate(weight, where, ([-3, -3], 3)) == pytest.approx(expected, rel=1e-9)
    with pytest.raises(UnsupportedError, match="exact=False"):
        integrate(weight, where, ([-3, -3], 3), exact=True)


def test_terms_that_cancel_inside_a_curve():
    found = integrate(lambda x: (x[0] * x[1]) ** 24, lambda x: x @ x <= 1, SQUARE)
    assert found == pytest.approx(math.gamma(12.5) ** 2 / math.gamma(26) / 4, rel=1e-11, abs=0)


@settings(max_examples=25)
@given(st.integers(2, 3), st.integers(0, 2**32))
def test_generated_formulas(dims, seed):
    """A truth table over three half-spaces, whose cells the oracle adds up one by one."""
    generator = np.random.default_rng(seed)
    halves, table = generator.integers(-2, 3, (3, dims + 1)), generator.random((2, 2, 2)) < 0.5
    halves[:, 0] += ~halves[:, :-1].any(1)
    rows, holds, bounds = (
        torch.tensor(halves).double(),
        torch.tensor(table),
        ([-1] * dims, [2] * dims),
    )

    def where(x):
        a, b, c = (rows[:, :-1] @ x + rows[:, -1] > 0).long()
        return holds[a, b, c]

    cells = [(1, halves * (1 - 2 * np.c_[[*s]])) for s in product((0, 1), repeat=3) if table[s]]
    nodes, weights = rule(bounds, 2, cells)
    expected = weights @ (nodes[:, 0] ** 3 * nodes[:, -1] + 5)
    for exact in (False, True):
        found = integrate(lambda x: x[0] ** 3 * x[-1] + 5, where, bounds, exact)
        assert found == pytest.approx(expected, rel=1e-10, abs=1e-10)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((1, lambda x: x[0] >= 0, ([0, 0], [1, math.inf])), ValueError, r"unbounded in x\[1\]"),
        ((lambda x: x[0].exp(), None, SQUARE), UnsupportedError, "non-linear"),
        ((lambda x: 1 / x[0], None, SQUARE), UnsupportedError, "non-linear"),
        ((1, lambda x: x[0] ** 3 <= x[1], SQUARE), UnsupportedError, "non-linear term of degree 3"),
        ((1, lambda x: x @ x <= 1, ([0] * 3, 1)), UnsupportedError, "two coordinates"),
        ((1, None, ([1, 1], [0, 2])), ValueError, "low <= high"),
        ((1, None, ([0, 0], 1e200)), OverflowError, "exact result"),
        ((1, None, None), ValueError, "bounds must be"),
        ((lambda x: None, None, SQUARE), TypeError, "returned None"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        integrate(*arguments)


def test_the_budget():
    with pytest.raises(TooComplexError, match="more room"):
        integrate(1, lambda x: x.sum() <= 15, ([0] * 30, 1), budget=Budget(nodes=10_000))


def test_the_command_line(tmp_path, capsys):
    (third := tmp_path / "third.smt2").write_text(
        "(declare-const x Real) (define-fun weight () Real (* x x)) (assert (< 0 x 1))"
    )
    (either := tmp_path / "either.cnf").write_text(
        "p cnf 2 1\nc p weight 1 0.25 0\nc p weight -1 0.75 0\n1 2 0"
    )
    (free := tmp_path / "free.cnf").write_text("p cnf 20000 0\n")

    def printed(*arguments):
        assert main([*map(str, arguments)]) == 0
        return capsys.readouterr().out

    assert printed("integrate", third, "--exact") == "1/3\n"
    assert float(printed("integrate", third)) == pytest.approx(1 / 3, rel=1e-14)
    assert printed("count", either) == "3\n"
    assert printed("count", either, "--weighted") == "1.25\n"
    assert printed("count", either, "--weighted", "--exact") == "5/4\n"
    assert printed("count", free).endswith(f"{pow(2, 20000, 10**30)}\n")
    assert main(["integrate", str(tmp_path / "missing.smt2")]) == 1
    out, error = capsys.readouterr()
    assert not out and "missing.smt2" in error


def test_public_problems(data):
    for name, expected in json.loads((data / "wmi" / "expected.json").read_text()).items():
        if "error" in expected:
            with pytest.raises(ValueError, match=expected["error"]):
                integrate(data / "wmi" / name)
        elif expected["float"] is not None:
            found = integrate(data / "wmi" / name)
            assert found == pytest.approx(expected["float"], rel=1e-9, abs=0), name
            exact = integrate(data / "wmi" / name, exact=True)
            assert exact == (
                Fraction(expected["exact"]) if "exact" in expected else pytest.approx(found)
            )


def test_public_polytopes(data):
    for case in json.loads((data / "wmi" / "polytopes.json").read_text()):
        halves = torch.tensor(case["H"]).double()
        factors, powers = map(torch.tensor, zip(*case["monomials"], strict=True))
        arguments = (
            lambda x, factors=factors, powers=powers: (factors * (x**powers).prod(1)).sum(),
            lambda x, halves=halves: halves[:, 0] + halves[:, 1:] @ x >= 0,
            ([-math.inf] * case["dim"], math.inf),
        )
        assert integrate(*arguments, exact=True) == Fraction(case["exact"])
        assert integrate(*arguments) == pytest.approx(
            float(Fraction(case["exact"])), rel=1e-9, abs=0
        )
