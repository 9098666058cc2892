"""Sparse polynomials with rational coefficients."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import reduce
from itertools import groupby
from typing import Any

from flint import fmpq

Rational = Any  # FLINT's, which is many times faster than a Fraction, but slow to hash
Monomial = tuple[int, ...]  # its variables in order, each repeated as often as its power
Polynomial = dict[Monomial, Rational]

ZERO, ONE = fmpq(0), fmpq(1)


def rational(number: int | float | Fraction) -> Rational:
    return fmpq(*number.as_integer_ratio())


def fraction(number: Rational) -> Fraction:
    return Fraction(int(number.p), int(number.q))


def distinct(numbers: Iterable[Rational]) -> list[Rational]:
    """In ascending order, without repeats."""
    ordered = sorted(numbers, key=lambda x: (float(x), x))
    return [x for i, x in enumerate(ordered) if not i or x != ordered[i - 1]]


def constant(value: Rational) -> Polynomial:
    return {(): value} if value else {}


def affine(variable: int, slope: Rational = ONE, offset: Rational = ZERO) -> Polynomial:
    return {(variable,): slope} | constant(offset)


def combine(*pairs: tuple[Polynomial, Rational]) -> Polynomial:
    """The sum of multiples of polynomials."""
    total: Polynomial = {}
    for polynomial, factor in pairs:
        for monomial, coefficient in polynomial.items():
            total[monomial] = total.get(monomial, 0) + coefficient * factor
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    shifted = (({tuple(sorted(m + n)): c for n, c in b.items()}, factor) for m, factor in a.items())
    return combine(*shifted)


def compose(
    polynomial: Mapping[Monomial, Rational], images: Mapping[int, Polynomial]
) -> Polynomial:
    """The polynomial with each variable replaced by its image."""

    def image(monomial: Monomial) -> Polynomial:
        powers = (reduce(multiply, (images[v] for v in run)) for _, run in groupby(monomial))
        return reduce(multiply, powers) if monomial else constant(ONE)

    return combine(*((image(monomial), factor) for monomial, factor in polynomial.items()))
