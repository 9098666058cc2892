"""The shared laws, for Gaussian arguments through the public interface."""

import doctest
from pathlib import Path

import pytest
import torch
from laws import Case, Laws
from torch.distributions import Independent, MultivariateNormal, Normal


def randn(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator)


def parameters(*shape):
    return tuple(x.clone().requires_grad_() for x in randn(2, *shape))


def normal(*shape, observed=()):
    def arguments(loc, raw):
        return Normal(loc, (raw / 2).exp()), *(x.to(loc.dtype) for x in observed)

    return arguments, parameters(*shape)


def correlated(loc, raw):
    identity = torch.eye(loc.shape[-1], dtype=loc.dtype)
    return MultivariateNormal(loc, raw[..., None] * raw[..., None, :] + identity)


MATRIX, TABLES, LOW = randn(2, 5), randn(2, 3, 4), randn(2, 3)

CASES = {
    "sum": lambda: Case(lambda z: z.sum() == 0, *normal(3, 4)),
    "block means": lambda: Case(
        lambda fine, coarse: fine.reshape(2, 2, 2, 2).mean((1, 3)) == coarse,
        *normal(2, 4, 4, observed=[randn(2, 2, 2)]),
    ),
    "matrix": lambda: Case(
        lambda z, b: MATRIX.to(z.dtype) @ z == b, *normal(3, 5, observed=[randn(3, 2)])
    ),
    "redundant margins": lambda: Case(
        lambda z, rows, columns: (z.sum(1) == rows).all() and (z.sum(0) == columns).all(),
        *normal(2, 3, 4, observed=[TABLES.sum(2), TABLES.sum(1)]),
    ),
    "observed bounds": lambda: Case(
        lambda z, low, high: (low <= z) & (z <= high), *normal(2, 3, observed=[LOW, LOW + 0.5])
    ),
    "strict bounds": lambda: Case(lambda z: z[0] > 0.1 and z[1] < -8, *normal(2, 3)),
    "bounds beside a sum": lambda: Case(lambda z: z[0] >= 0 and z[1:].sum() == 1, *normal(2, 4)),
    "correlated blocks": lambda: Case(
        lambda z: z[0].sum() == z[1, 0], lambda *x: (correlated(*x),), parameters(2, 3, 2)
    ),
    "two arguments": lambda: Case(
        lambda x, y: x.sum() == 2 * y[0] and x[0] + y[1] == 1,
        lambda loc, raw: (Normal(loc[:, :2], raw[:, :2].exp()), correlated(loc[:, 2:], raw[:, 2:])),
        parameters(2, 5),
    ),
    "two batch axes": lambda: Case(
        lambda z: z[0] - z[1] == 3,
        lambda loc, raw: (Independent(Normal(loc, raw.exp()), 1),),
        parameters(2, 2, 3),
    ),
}


class TestGaussian(Laws):
    @pytest.fixture(params=CASES)
    def case(self, request):
        return CASES[request.param]()


def test_the_reference_page():
    page = Path(__file__).parents[2] / "docs" / "gaussian.md"
    failed, attempted = doctest.testfile(str(page), module_relative=False)
    assert attempted and not failed
