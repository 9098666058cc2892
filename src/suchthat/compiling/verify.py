"""Running the predicate itself against its compiled form, so that a tracing fault is an error."""

import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal

from ..batches.modes import OnHost
from ..batches.running import Runner
from ..common.variables import reals_in
from ..errors import disagreement
from ..gaussian.argument import Real
from ..gaussian.posterior import GaussianPosterior
from ..gaussian.system import Part
from ..plan import Array, Plan
from ..polytope.region import Condition
from .gaussians import Sides
from .problem import Problem

__all__ = ["verify"]

_TRIALS = 16  # of each kind: solutions, near misses and random values
_TRIAL_ENTRIES = 2**17  # fewer trials for a larger argument
_TRIAL_SECONDS = 0.2  # after which a slow predicate has had enough


def verify(problem: Problem, bound: Any, thorough: bool) -> None:
    """Raise unless the predicate agrees with a bound form on solutions and on other values."""
    if isinstance(bound, Condition):  # it is checked once a batch shows the box
        return
    generator = np.random.default_rng(0)
    counts = [variables.count for variables in problem.random.values()]
    trials = min(max(_TRIAL_ENTRIES // max(sum(counts), 1), 1), _TRIALS if thorough else 1)
    rows = generator.integers(problem.rows, size=trials)
    make = _real_trials if isinstance(bound, Sides) else _discrete_trials
    rows, values, claims = make(problem, bound, rows, generator)

    tensors = {name: batch[torch.from_numpy(rows)] for name, batch in problem.observed.items()}
    for (name, variables), block in zip(
        problem.random.items(), values.split(counts, 1), strict=True
    ):
        tensors[name] = variables.values(block).to(variables.real or torch.int64)
    real = reals_in(problem.random)
    answers = Runner(problem.predicate, problem.arguments, tensors, real).each(OnHost())
    started = time.monotonic()
    for trial, (claim, answer) in enumerate(zip(claims, answers, strict=True)):
        if claim != answer:
            raise disagreement(answer, {name: x[trial] for name, x in tensors.items()})
        if trial >= 5 and time.monotonic() > started + _TRIAL_SECONDS:
            break


def _discrete_trials(
    problem: Problem, plan: Plan, rows: Array, generator: np.random.Generator
) -> tuple[Array, Tensor, Array]:
    """For each row in turn: a solution, the same with one variable changed, and random values."""
    random = problem.random.values()
    sizes = np.repeat([v.size for v in random], [v.count for v in random])
    values = generator.integers(sizes, size=(len(rows), 3, len(sizes)))
    logits = np.zeros((len(rows), sum(variables.columns for variables in random)), np.float32)
    solvable = np.flatnonzero(plan.take(rows).sweep(logits, derivative=False)[0] > -np.inf)
    if len(solvable) and len(sizes):
        solutions = plan.take(rows[solvable]).sample(logits[solvable], solvable, 1)
        changed = generator.integers(len(sizes), size=len(solvable))
        values[solvable, :2] = solutions
        values[solvable, 1, changed] += generator.integers(1, np.maximum(sizes[changed], 2))
    values, rows = (values % sizes).reshape(3 * len(rows), len(sizes)), rows.repeat(3)
    return rows, torch.from_numpy(values), plan.take(rows).contains(values)


def _real_trials(
    problem: Problem, sides: Sides, rows: Array, generator: np.random.Generator
) -> tuple[Array, Tensor, Array]:
    """For each row in turn: a solution, and random values."""
    size = sum(variables.count for variables in problem.random.values())
    dtype = min((v.real for v in problem.random.values() if v.real), key=lambda t: t.itemsize)

    def posterior(rows: Array) -> GaussianPosterior:
        index = torch.from_numpy(rows)
        zeros = torch.zeros(len(rows), size, dtype=dtype, device="cpu")
        coordinates = torch.arange(size, device="cpu").expand(len(rows), size)
        numbers = torch.arange(len(rows), device="cpu")
        part = Part(sides.system, numbers, coordinates, *(side[index] for side in sides[1:]))
        return GaussianPosterior({"z": Real.of("z", Normal(zeros, 1.0), 1)}, [part], dtype)

    rows = rows[(posterior(rows).log_prob() > -math.inf).numpy()]
    values = torch.from_numpy(generator.normal(size=(2, len(rows), size))).to(dtype)
    if not len(rows):
        return rows, values[0], rows
    conditioned = posterior(rows).condition()
    with torch.random.fork_rng(devices=[]):
        values[0] = conditioned.sample()
    if dtype.itemsize < 4:  # so coarse that random values often lie where rounding decides
        values = values[:1]
    claims = (conditioned.log_prob(values) > -math.inf).T.flatten().numpy()
    return rows.repeat(len(values)), values.transpose(0, 1).flatten(0, 1), claims
