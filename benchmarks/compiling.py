"""Compile times, the first loss of a new process, a refusal, and the cost of each query."""

import itertools
import resource
import subprocess
import sys
import time

import torch
from harness import milliseconds
from torch.distributions import Bernoulli, Categorical

from suchthat import TooComplexError, constraint, constraint_loss

PLACES = 10 ** torch.arange(14, -1, -1)

FIRST_LOSS = """
import time, torch
start = time.perf_counter()
from suchthat import constraint_loss
logits = torch.randn(32, 2, 10, requires_grad=True)
loss = constraint_loss(lambda digits, total: digits.sum() == total)
loss(torch.distributions.Categorical(logits=logits), torch.randint(19, (32,))).backward()
print(time.perf_counter() - start)
"""


def addition(digits, total):
    return (digits * PLACES).sum() == total


def clauses(y):
    return all(y[i] or y[i + 1] for i in range(len(y) - 1))


def counter(y):
    count = 0
    for value in y:
        if value:
            count += 1
        if count > 10:
            return False
    return True


def sudoku(y, givens):
    boxes = y.reshape(2, 2, 2, 2).transpose(1, 2).reshape(4, 4)
    distinct = all(len(group.unique()) == 4 for group in (*y, *y.T, *boxes))
    return distinct and ((givens == 0) | (y + 1 == givens)).all()


def all_different(y):
    return all(a != b for a, b in itertools.combinations(y, 2))


def permutation(y):
    return (y.sum(0) == 1) & (y.sum(1) == 1)


def cases(batch):
    """A name, a predicate, the kind of distribution, its logits, and any observed tensor."""
    totals, givens = torch.randint(10**15, (batch,)), torch.zeros(batch, 4, 4, dtype=torch.int64)
    yield "15-digit addition", addition, Categorical, torch.randn(batch, 2, 15, 10), totals
    yield "999 clauses", clauses, Bernoulli, torch.randn(batch, 1000)
    yield "a counter over 1,000 bits", counter, Bernoulli, torch.randn(batch, 1000)
    yield "4x4 Sudoku with givens", sudoku, Categorical, torch.randn(batch, 4, 4, 4), givens
    yield "10 classes, all different", all_different, Categorical, torch.randn(batch, 10, 10)


def measure(name, predicate, kind, logits, *observed):
    rule, start = constraint(predicate), time.perf_counter()
    size = rule.summary(kind(logits=logits), *observed).split("nodes, ")[1].split()[0]
    seconds, loss = time.perf_counter() - start, constraint_loss(rule)
    logits.requires_grad_()

    def conditioned():
        return rule.condition(kind(logits=logits), *observed)

    times = milliseconds(
        lambda: loss(kind(logits=logits), *observed).backward(),
        lambda: conditioned().entropy().sum().backward(),
        lambda: conditioned().sample(),
        lambda: conditioned().mode,
        lambda: conditioned().topk(5),
    )
    print(f"| {name} | {seconds:.2f} | {size} |", " | ".join(f"{t:.2g}" for t in times), "|")


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    runs = [float(subprocess.check_output([sys.executable, "-c", FIRST_LOSS])) for _ in range(4)]
    print(f"\nFirst loss after importing PyTorch, kernels cached: {sorted(runs[1:])[1]:.2f} s")

    constraint(all_different).log_prob(Categorical(logits=torch.zeros(1, 2, 2)))  # loads kernels
    print("\nSeconds to compile, then milliseconds for a batch of 128 on one thread\n")
    print("| Predicate | Compile | Edges | Loss | Entropy | Sample | Mode | Top 5 |")
    print("|---" * 8 + "|")
    for case in cases(128):
        measure(*case)

    start = time.perf_counter()
    try:
        constraint(permutation).log_prob(Bernoulli(logits=torch.zeros(1, 40, 40)))
    except TooComplexError:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(
            f"\n40x40 permutations: refused in {time.perf_counter() - start:.1f} s, {peak:.1f} GB"
        )


if __name__ == "__main__":
    main()
