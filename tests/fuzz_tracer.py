"""The tracer against plain execution. A long run: `python tests/fuzz_tracer.py FIRST LAST`."""

import gc
import sys
import time
from collections import Counter
from itertools import product

import numpy as np
import torch
from programs import CLASSES, SIZE, generate

from suchthat import Budget, TooComplexError, UnsupportedError
from suchthat.batches.arguments import Arguments
from suchthat.budget import Meter
from suchthat.common.variables import variables
from suchthat.compiling.compiled import trace_problem
from suchthat.compiling.problem import Problem
from suchthat.sampling.evaluation import Evaluator
from suchthat.tracing import NeedsValue

VALUES = np.array([*product(range(CLASSES), repeat=SIZE)])
ROWS, TRIALS = 2, 3  # of observed values, and of each answer that the formula gives


def claims(predicate, observed, constants):
    """What the predicate's formula says for each row and value, `[rows, values]`."""
    arguments = Arguments({"y": None, "k": None, "flags": None} | constants, 3)
    observed = {name: x for name, x in observed.items() if name not in constants}
    problem = Problem(predicate, arguments, {"y": variables((SIZE,), CLASSES)}, observed, ROWS)
    traced = trace_problem(problem, Meter(Budget(seconds=2)))
    faults = [condition for condition, _ in traced.faults]
    evaluator = Evaluator([traced.root, *faults])
    slots = traced.observations.replay(evaluator.slots, real=False)(observed, ROWS)
    table = evaluator.values(np.tile(VALUES.T, ROWS), slots.T.repeat(len(VALUES), 1))
    for condition, error in traced.faults:
        if np.any(table[condition]):
            raise error
    return np.broadcast_to(table[traced.root], ROWS * len(VALUES)).reshape(ROWS, -1)


def compare(seed):
    """Check one predicate, and say how it went."""
    predicate, source = generate(seed)
    generator = np.random.default_rng(seed)
    k = torch.from_numpy(generator.integers(-1, 4, ROWS))
    flags = torch.from_numpy(generator.random((ROWS, SIZE)) < 0.5)
    try:
        try:
            holds = claims(predicate, {"k": k, "flags": flags}, {})
        except NeedsValue:
            k[1:], flags[1:] = k[0], flags[0]
            holds = claims(predicate, {}, {"k": k[0], "flags": flags[0]})
    except (TooComplexError, UnsupportedError) as error:
        return f"refused: {error!s:.60}"
    for answer in (False, True):
        for row, value in generator.permutation(np.argwhere(holds == answer))[:TRIALS]:
            y = torch.tensor(VALUES[value])
            plain = bool(predicate(y, k[row].clone(), flags[row].clone()))
            assert plain == answer, f"{source}\ngives {plain} for {y}, {k[row]}, {flags[row]}"
    return "agreed" if holds.any() != holds.all() else "agreed, constant"


if __name__ == "__main__":
    gc.freeze()
    outcomes = Counter()
    seeds = range(*map(int, sys.argv[1:]))
    for seed in seeds:
        try:
            outcomes[compare(seed)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(f"seed {seed}: {error!r}")
        if outcomes.total() % 2000 == 0 or seed == seeds[-1]:
            print(f"{outcomes.total()} in {time.process_time():.0f} s: {outcomes}", flush=True)
