"""Small worlds, and their queries by plain recursion and enumeration."""

import functools
import itertools

import numpy as np
import pandas as pd

from suchthat import world

NAN = float("nan")

# P(x1) = 0.4. If x1, then x2 holds and x3 does with 0.25. Otherwise x2 has 0.5, and x3 is false.
PSDD = """c a comment
psdd 11
L 0 0 1
L 1 0 -1
L 2 2 2
T 3 4 3 -1.3862943611198906
T 4 2 2 -0.6931471805599453
L 5 4 -3
D 6 3 1 2 3 0.0
D 7 3 1 4 5 0.0
D 8 1 2 0 6 -0.916290731874155 1 7 -0.5108256237659907
"""


def written(folder, text, name="small.psdd"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def rows(sizes, count=400, seed=0):
    """Categories that depend on each other through a common cause."""
    random = np.random.default_rng(seed)
    cause = random.random((count, 1))
    noisy = (cause + 0.35 * random.standard_normal((count, len(sizes)))).clip(0, 0.999)
    return np.floor(noisy * sizes)


@functools.cache
def learned(sizes, **options):
    return world.learn(rows(sizes), seed=0, **{"states": 5, "epochs": 3} | options)


@functools.cache
def people():
    """A table with every kind of column, and its world."""
    random = np.random.default_rng(0)
    age = random.normal(40, 12, 600)
    frame = pd.DataFrame(
        {
            "age": age,
            "home town": np.array(["Oslo", "Lima", "Bern"])[
                np.digitize(age + random.normal(0, 8, 600), [35, 45])
            ],
            "owns": age + random.normal(0, 10, 600) > 42,
            "rooms": np.array([1, 2, 5])[random.integers(3, size=600)],
            "income": 1000 * age + random.normal(0, 6000, 600),
        }
    )
    return frame, world.learn(frame, states=6, seed=0)


def hidden(x, share=0.5, seed=0):
    return np.where(np.random.default_rng(seed).random(np.shape(x)) < share, NAN, x)


def density(w, x):
    """Of complete rows, node by node in float64."""
    values = []
    for column, own in zip(w.columns, np.asarray(x, float).T, strict=True):
        if column.continuous:
            pairs = zip(column.means, column.deviations, strict=True)
            values += [
                np.exp(-(((own - m) / s) ** 2) / 2) / s / np.sqrt(2 * np.pi) for m, s in pairs
            ]
        else:
            values += [1.0 * (own == number) for number in column.numbers]
    values.append(1.0)
    circuit, weights = w.form.circuit, w.form.weights
    for start, stop in itertools.pairwise(circuit.edge_starts):
        edges = range(start, stop)
        values.append(
            sum(weights[e] * values[circuit.left[e]] * values[circuit.right[e]] for e in edges)
        )
    return values[-1]


@functools.cache
def everything(w):
    """Every row of a world of categories, and its probability."""
    table = np.array([*itertools.product(*(column.numbers for column in w.columns))])
    return table, density(w, table)


def posterior(w, x):
    """`[rows of x, every row]`, not normalised."""
    table, p = everything(w)
    return p * ((x[:, None] == table) | np.isnan(x[:, None])).all(2)


def moments(w, x, outputs):
    """The mean and variance, given each row of x, of something that has a value for every row."""
    p = posterior(w, x)
    p /= p.sum(1, keepdims=True)
    outputs = np.asarray(outputs, float)
    return p @ outputs, p @ outputs**2 - (p @ outputs) ** 2
