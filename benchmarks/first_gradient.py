"""CPU time from a predicate to its first gradient, beside PySDD with KLay, on public tasks."""

import argparse
import itertools
import random
import time
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple

import klay
import torch
from circuits import make_logits, make_step, ours, theirs
from harness import data_folder, milliseconds
from pysdd.sdd import SddManager, Vtree
from structures import grid
from torch.distributions import Bernoulli, Categorical
from torch.nn.functional import logsigmoid, one_hot

from suchthat import Budget, constraint, constraint_loss, rules

BATCH = 128
NEVER = -1e4  # KLay's gradients need a finite logarithm of zero


class Task(NamedTuple):
    """One constraint, as a user of each side would state it. `build` makes a manager's diagram."""

    predicate: Any
    logits: torch.Tensor
    variables: int
    build: Any
    weights: Any
    observed: tuple = ()


def of_bits(logits):
    return logsigmoid(logits), logsigmoid(-logits)


def of_classes(logits):
    return logits.log_softmax(-1).flatten(1), torch.zeros_like(logits).flatten(1)


def conjoin(clauses):
    """Clauses from the last variable up, which is PySDD's quickest order on these tasks."""

    def build(manager):
        result = manager.true()
        for clause in sorted(clauses, key=lambda clause: -min(map(abs, clause))):
            result &= reduce(or_, map(manager.literal, clause))
        return result

    return build


def exactly_one(groups):
    pairs = ([-a, -b] for group in groups for a, b in itertools.combinations(group, 2))
    return [*groups, *pairs]


def permutation(size):
    cells = torch.arange(size * size).reshape(size, size) + 1
    build = conjoin(exactly_one([*cells.tolist(), *cells.T.tolist()]))
    logits = torch.randn(BATCH, size, size)
    return Task(rules.all_different, logits, size * size, build, of_classes)


def sudoku():
    def groups(y):
        boxes = y.reshape(2, 2, 2, 2, -1).transpose(1, 2).reshape(y.shape)
        return [*y, *y.transpose(0, 1), *boxes]

    cells = torch.arange(64).reshape(4, 4, 4) + 1
    sets = [*cells.flatten(0, 1), *(value for group in groups(cells) for value in group.T)]
    return Task(
        lambda y: all(rules.all_different(group) for group in groups(y)),
        torch.randn(BATCH, 4, 4, 4),
        64,
        conjoin(exactly_one([group.tolist() for group in sets])),
        of_classes,
    )


def addition(length):
    """For each place from the lowest: two digits, the sum's digit, and the carry out."""
    places = 10 ** torch.arange(length)
    totals = torch.randint(2 * 10**length - 1, (BATCH,))

    def build(manager):
        def digit(first, value):
            literals = (first + k if k == value else -first - k for k in range(9, -1, -1))
            return reduce(lambda a, b: a & b, map(manager.literal, literals))

        result = manager.true()
        for place in reversed(range(length)):
            first, column = 31 * place + 1, manager.false()
            a, b, c = ([digit(first + 10 * i, k) for k in range(10)] for i in range(3))
            carries = (
                [manager.literal(x) for x in (1 - first, first - 1)] if place else [manager.true()]
            )
            for x, y, carry in itertools.product(range(10), range(10), range(len(carries))):
                over, rest = divmod(x + y + carry, 10)
                out = manager.literal((first + 30) * (2 * over - 1))
                column |= c[rest] & out & b[y] & a[x] & carries[carry]
            result &= column
        return result

    def weights(logits):
        digits = logits.log_softmax(-1).transpose(1, 2).flatten(2)
        sums = NEVER * (1.0 - one_hot(totals[:, None] // places % 10, 10))
        carries = torch.zeros(2, BATCH, length, 1)
        carries[:, :, -1, 0] = NEVER * torch.stack([totals < 10**length, totals >= 10**length])
        true = torch.cat([digits, sums, carries[0]], 2)
        return true.flatten(1), torch.cat([0 * digits, 0 * sums, carries[1]], 2).flatten(1)

    logits = torch.randn(BATCH, 2, length, 10)
    return Task(
        lambda y, total: (y * places).sum() == total, logits, 31 * length, build, weights, (totals,)
    )


def paths():
    """24 edges and then 16 ends. PySDD gets the paths listed, which is not timed."""
    edges, ends = grid(4), torch.rand(BATCH, 16).argsort()[:, :2]
    walks, listed = [([start], ()) for start in range(16)], []
    for walk, used in walks:
        if walk[0] < walk[-1]:
            listed.append({*used, 24 + walk[0], 24 + walk[-1]})
        for index, edge in enumerate(edges):
            if walk[-1] in edge and sum(edge) - walk[-1] not in walk:
                walks.append(([*walk, sum(edge) - walk[-1]], (*used, index)))

    def build(manager, sets=listed, index=0):
        if not sets or index == 40:
            return manager.true() if sets else manager.false()
        on, off = ([s for s in sets if (index in s) == side] for side in (True, False))
        bit = manager.literal(index + 1)
        return (bit & build(manager, on, index + 1)) | (~bit & build(manager, off, index + 1))

    def weights(logits):
        chosen, (true, false) = one_hot(ends, 16).sum(1), of_bits(logits)
        return torch.cat([true, NEVER * (1 - chosen)], 1), torch.cat([false, NEVER * chosen], 1)

    logits = torch.randn(BATCH, 24)
    return Task(
        lambda y, ends: rules.simple_path(y, edges, *ends), logits, 40, build, weights, (ends,)
    )


def tile():
    """On a 6x6 board, a cell that is on has two neighbours on, except along three of the sides."""
    cells = [*itertools.product(range(6), repeat=2)]
    around = {
        6 * a + b: [6 * c + d for c, d in cells if max(abs(a - c), abs(b - d)) == 1]
        for a, b in itertools.product(range(1, 5), range(1, 6))
    }

    def build(manager):
        result = manager.true()
        for cell, others in reversed(around.items()):
            none, one, two = manager.true(), manager.false(), manager.false()
            for bit in (manager.literal(other + 1) for other in reversed(others)):
                none, one, two = none & ~bit, one & ~bit | none & bit, two & ~bit | one & bit
            result &= manager.literal(-cell - 1) | two
        return result

    inner = torch.tensor([*around])
    near = torch.stack([one_hot(torch.tensor(others), 36).sum(0) for others in around.values()])

    def predicate(y):
        return rules.implies(y[inner], near @ y == 2)

    return Task(predicate, torch.randn(BATCH, 36), 36, build, of_bits)


def clauses_of(path):
    header, *lines = path.read_text().splitlines()
    return int(header.split()[2]), [[*map(int, line.split()[:-1])] for line in lines]


def hierarchy(path):
    labels, clauses = clauses_of(path)
    edges, logits = torch.tensor(clauses).abs() - 1, torch.randn(BATCH, labels)
    return Task(lambda y: rules.hierarchy(y, edges), logits, labels, conjoin(clauses), of_bits)


def three_sat(variables, clauses):
    literals, logits = torch.tensor(clauses), torch.randn(BATCH, variables)
    indices, values = literals.abs() - 1, (literals > 0).long()
    return Task(
        lambda y: (y[indices] == values).any(1), logits, variables, conjoin(clauses), of_bits
    )


def tasks(folder):
    chosen = (random.sample(range(1, 31), 3) for _ in range(60))
    yield from ((f"add{length}_bal", addition(length)) for length in (2, 4, 15))
    yield "grid4", paths()
    yield "hmc_fun", hierarchy(folder / "hmc_fun.cnf")
    yield from ((f"perm{size}", permutation(size)) for size in (4, 8))
    yield "rand3_30_60", three_sat(30, [[random.choice([x, -x]) for x in c] for c in chosen])
    yield "sudoku4", sudoku()
    yield "wtile5", tile()


def with_suchthat(task, logits):
    fresh = Budget(seconds=20 + random.random())  # the cache knows a form by its budget too
    kind = Bernoulli if logits.ndim == 2 else Categorical
    loss = constraint_loss(constraint(task.predicate, budget=fresh))
    return loss(kind(logits=logits), *task.observed)


def with_pysdd(task, logits, shape):
    manager = SddManager.from_vtree(Vtree(task.variables, vtree_type=shape))
    circuit = klay.Circuit()
    circuit.add_sdd(task.build(manager))
    return -circuit.to_torch_module("log", compile=False)(*task.weights(logits)).mean()


def compare(name, logits, *losses):
    """The first loss is ours, and the quickest of the rest counts."""
    steps = [make_step(loss, logits.requires_grad_()) for loss in losses]
    torch.testing.assert_close(*(step() * BATCH for step in steps[:2]), atol=1e-2, rtol=0)
    mine, *others = milliseconds(*steps, clock=time.process_time)
    print(f"| {name} | {mine:.3g} | {min(others):.4g} | {min(others) / mine:.1f}x |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="tasks to run, by default all")
    names, folder = parser.parse_args().names, data_folder("circuits")
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    heading = "| Task | suchthat, ms | {}, ms | Ratio |\n|---|---|---|---|"
    print("\nFrom the predicate\n\n" + heading.format("PySDD and KLay"))
    for name, task in tasks(folder):
        if name in names or not names:
            others = [partial(with_pysdd, task, shape=shape) for shape in ("right", "balanced")]
            compare(name, task.logits, partial(with_suchthat, task), *others)
    print("\nFrom the compiled file\n\n" + heading.format("KLay"))
    for path in sorted(folder.glob("*.sdd")):
        if path.stem in names or not names:
            losses = (
                lambda logits, read=read, path=path: read(path)(logits) for read in (ours, theirs)
            )
            compare(path.stem, make_logits(path, BATCH), *losses)
