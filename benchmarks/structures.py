"""CPU times to compile structured rules, each in a new process whose kernels are loaded."""

import argparse
import multiprocessing
import os
import random
import resource
import time

import numpy as np
import torch
from harness import data_folder, milliseconds
from torch.distributions import Bernoulli, Categorical

from suchthat import Budget, constraint, rules


def grid(size, diagonal=False):
    """Edges to the east and to the south, and perhaps to the south-east."""
    moves = [(0, 1), (1, 0), (1, 1)][: 2 + diagonal]
    return [
        (row * size + column, (row + down) * size + column + right)
        for row in range(size)
        for column in range(size)
        for down, right in moves
        if max(row + down, column + right) < size
    ]


def paths(size, directed=False):
    edges = grid(size, diagonal=directed)
    return lambda y: rules.simple_path(y, edges, 0, size * size - 1, directed), (len(edges),)


def paths_with_evidence(size):
    edges = grid(size)

    def predicate(y, ends, present):
        return rules.simple_path(y, edges, ends[0], ends[1]) and (y <= present).all()

    return predicate, (len(edges),), torch.tensor([1, size * size - 2]), torch.ones(len(edges)) > 0


def tree(size):
    labels = random.sample(range(size), size)
    edges = [(labels[child], labels[random.randrange(child)]) for child in range(1, size)]
    return lambda y: rules.hierarchy(y, edges), (size,)


def ontology():
    lines = (data_folder("circuits") / "hmc_go.cnf").read_text().splitlines()[1:]
    edges = np.abs(np.loadtxt(lines, int)[:, :2]) - 1
    return lambda y: rules.hierarchy(y, edges), (edges.max() + 1,)


def three_sat():
    lines = (data_folder("circuits") / "rand3_50_125.cnf").read_text().splitlines()[1:]
    literals = torch.from_numpy(np.loadtxt(lines, int)[:, :3])
    return lambda y: (y[literals.abs() - 1] == (literals > 0)).any(1), (50,)


def tags(length, kinds):
    bio = rules.Automaton.bio(["O", *(f"{x}-{kind}" for kind in range(kinds) for x in "BI")])
    return lambda y: rules.matches(y, bio), (length, 1 + 2 * kinds)


def ranking(size):
    return rules.all_different, (size, size)


def sudoku(count):
    """Cells drawn from a solved grid, which most often leaves thousands of solutions."""

    def predicate(y, givens):
        boxes = y.reshape(3, 3, 3, 3).transpose(1, 2).reshape(9, 9)
        distinct = all(rules.all_different(group) for group in (*y, *y.T, *boxes))
        return distinct and rules.implies(givens, y + 1 == givens).all()

    rows, columns = (
        torch.tensor([3 * a + b for a in torch.randperm(3) for b in torch.randperm(3)])
        for _ in range(2)
    )
    solved = torch.randperm(9)[(3 * rows[:, None] + rows[:, None] // 3 + columns) % 9] + 1
    givens = solved * (torch.randperm(81) < count).reshape(9, 9)
    return constraint(predicate, specialize="givens"), (9, 9, 9), givens


CASES = {
    "8x8 grid, corner to corner": (paths, 8),
    "12x12 grid, corner to corner": (paths, 12),
    "12x12 grid, three directed moves": (paths, 12, True),
    "4x4 grid, observed ends and edges": (paths_with_evidence, 4),
    "7x7 grid, observed ends and edges": (paths_with_evidence, 7),
    "A tree of 2,000 shuffled labels": (tree, 2000),
    "Gene Ontology, 4,126 labels": (ontology,),
    "3-SAT, 50 variables and 125 clauses": (three_sat,),
    "BIO, 200 tokens and 41 tags": (tags, 200, 20),
    "14 classes, all different": (ranking, 14),
    "9x9 Sudoku, 30 givens": (sudoku, 30),
}


def compiled(make, *args):
    """Seconds to compile, the circuit's edges, and a step of training on 16 rows."""
    predicate, shape, *observed = make(*args)
    rule = constraint(predicate, budget=Budget(seconds=60))  # in case the machine is busy
    kind = Bernoulli if len(shape) == 1 else Categorical
    logits = torch.randn(16, *shape, requires_grad=True)
    observed = [tensor.expand(16, *tensor.shape) for tensor in observed]
    start = time.process_time()
    summary = rule.summary(kind(logits=logits), *observed)
    seconds, edges = time.process_time() - start, summary.split("nodes, ")[1].split()[0]
    return seconds, edges, lambda: rule.log_prob(kind(logits=logits), *observed).sum().backward()


def measure(name):
    torch.set_num_threads(1)
    random.seed(0)
    torch.manual_seed(0)
    for warm_up in [(paths_with_evidence, 2), (tree, 100)]:
        compiled(*warm_up)
    runs = sorted(
        (compiled(*CASES[name]) for _ in range(21 if "Sudoku" in name else 1)),
        key=lambda run: run[0],
    )
    seconds, edges, step = runs[len(runs) // 2]
    spread = f" (median of {len(runs)}, at most {runs[-1][0]:.2f})" * (len(runs) > 1)
    (loss,) = milliseconds(step, rounds=1, clock=time.process_time)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"| {name} | {seconds:.2f}{spread} | {edges} | {loss:.3g} | {peak:.1f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run the cases whose names have one of these")
    words = parser.parse_args().words or [""]
    names = [name for name in CASES if any(word in name for word in words)]
    if not os.environ.get("SUCHTHAT_DATA"):
        print("Skipped two cases: set SUCHTHAT_DATA to the folder that holds circuits/.")
        names = [name for name in names if CASES[name][0] not in (ontology, three_sat)]
    print("\n| Rule | Compile, s | Edges | Loss on 16 rows, ms | Peak GB |\n" + "|---" * 5 + "|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in names:
            print(pool.apply(measure, (name,)), flush=True)
