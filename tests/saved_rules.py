"""Constraints of every engine with arguments for them, of which `saved/` has files.

The files of a released format version must never be written again.
"""

import torch
from shapely import box
from torch.distributions import Bernoulli, Categorical, Normal, OneHotCategorical, Uniform
from torch.nn.functional import one_hot

from suchthat import constraint, rules

YARD = box(0, 0, 1, 1) - box(0.25, 0.25, 0.5, 0.75)
LEAF = rules.bezier([[(0, 0.5), (0.5, 1.25), (1, 0.5)], [(1, 0.5), (0.5, -0.25), (0, 0.5)]])
SQUARE = [(0, 1), (1, 3), (0, 2), (2, 3), (1, 2)]
BIO = rules.Automaton.bio(["O", "B-PER", "I-PER"])


def numbers(*shape):
    """The same in every release of PyTorch."""
    count = torch.Size(shape).numel()
    return ((torch.arange(count) * 37 % 23 - 11) / 8).reshape(shape)


def bits(*shape):
    return Bernoulli(logits=numbers(3, *shape))


def classes(*shape):
    return Categorical(logits=numbers(3, *shape))


def square(*shape):
    return Uniform(torch.zeros(3, *shape), torch.ones(3, *shape))


def normal(*shape):
    return Normal(numbers(3, *shape), numbers(3, *shape).abs() + 0.5)


def column(*values):
    return torch.tensor(values)


def adds_up(digits, total):
    return 10 * digits[0] + digits[1] + digits[2] == total


def branches(y, x):
    if y[0] == x.argmax():
        return y[1] * y[2] >= (x > 0).sum()
    return y[1] / 2 < x.sort().values[-1] or y[2] == x.max(0)[1]


def looks_up(y, position):
    return y[position] == 1


def hybrid(x, y, limit):
    return y.sum() <= 2 and (x.sum() <= limit if y[0] else x[0] > x[1] + 0.25 * y[1])


def scaled(y, weights, least, *, strict=False):
    total = (y * weights).sum()
    return total > least["sum"] if strict else total >= least["sum"]


def known(y, givens):
    return rules.all_different(y) and all(y[i] == g for i, g in enumerate(givens.tolist()) if g)


# Each has a constraint, its arguments with the random ones first, and its engine.
RULES = {
    "sum": (constraint(adds_up), (classes(3, 10), column(7, 45, 101)), "circuit"),
    "branches": (constraint(branches), (classes(3, 4), numbers(3, 4)), "circuit"),
    "fault": (constraint(looks_up), (bits(3), column(0, 2, 1)), "circuit"),
    "one_hot": (
        constraint(lambda y, k: (y * one_hot(k, 3)).sum() == 1),
        (OneHotCategorical(logits=numbers(3, 2, 3)), column(0, 2, 1)),
        "circuit",
    ),
    "whole": (
        constraint(lambda y, x: y[0] + x[0].long() * y[1] == y[2] + x[1]),
        (classes(3, 3), column([1.0, 0.0], [2.0, 1.0], [0.0, -1.0])),
        "circuit",
    ),
    "constants": (
        constraint(scaled, shared="weights"),
        (bits(4), column(1, 2, 3, 4), {"sum": 5}),
        "circuit",
    ),
    "specialised": (
        constraint(known, specialize="givens"),
        (classes(3, 4), column([1, 0, 0], [0, 2, 3], [1, 0, 0])),
        "circuit",
    ),
    "automaton": (
        constraint(lambda y, x: rules.matches(y, BIO) == rules.matches(x, BIO)),
        (classes(4, 3), column([1, 2], [0, 2], [0, 1])),
        "circuit",
    ),
    "hierarchy": (
        constraint(lambda y: rules.hierarchy(y, [(1, 0), (2, 0), (3, 2)])),
        (bits(4),),
        "circuit",
    ),
    "path": (
        constraint(lambda y, end: rules.simple_path(y, SQUARE, 0, end)),
        (bits(5), column(3, 1, 2)),
        "circuit",
    ),
    "count": (constraint(lambda y, k: y.sum() == k), (bits(6), column(0, 2, 5)), "count"),
    "gaussian": (
        constraint(lambda z, total: z[:3].sum() / 3 == total.exp() and -0.1 < z[3] <= 0.3),
        (normal(4), column(0.5, -1.0, 2.0)),
        "gaussian",
    ),
    "polytope": (
        constraint(lambda z, limit: (z - 0.5).abs().sum() <= limit or z.max() < 0.2),
        (square(3), column(0.3, 0.5, 0.9)),
        "polytope",
    ),
    "disc": (
        constraint(lambda z, centre: (z - centre).norm() <= 0.4),
        (square(2), column([0.5, 0.5], [0.2, 0.9], [0.0, 0.0])),
        "polytope",
    ),
    "outlines": (
        constraint(
            lambda z, x: rules.inside(z, YARD) & (rules.inside(z, LEAF) | rules.inside(x, YARD))
        ),
        (square(2), column([0.3, 0.5], [0.2, 0.9], [2.0, 0.0])),
        "polytope",
    ),
    "hybrid": (
        constraint(hybrid),
        (square(2), bits(3), column(0.5, 1.0, 1.5)),
        "circuit over polytopes",
    ),
}

FILES = {
    "clauses.cnf": "p cnf 4 3\n1 2 0\n-1 -2 0\n2 -3 4 0\n",
    "exclusive.nnf": "nnf 7 6 4\nL 1\nL -1\nL 2\nL 3\nA 2 0 2\nA 2 1 3\nO 1 2 4 5\n",
    "overlapping.nnf": "nnf 3 2 4\nL 1\nL -3\nO 0 2 0 1\n",
    "triangle.geojson": '{"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [0, 1], [0, 0]]]}',
    "switch.smt2": "(declare-const x Real) (declare-const y Real) (declare-const b Bool)\n"
    "(assert (ite b (< (+ x y) (/ 1 3)) (>= x y)))",
}
FILE_ARGUMENTS = dict.fromkeys(FILES, (bits(4),)) | {
    "triangle.geojson": (square(2),),
    "switch.smt2": (square(2), bits(1)),
}
