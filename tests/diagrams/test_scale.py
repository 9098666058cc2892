"""Large, ordinary predicates compile to small circuits with the right number of solutions."""

import math
import random
import re

import pytest
import torch
from torch.distributions import Bernoulli, Categorical

from suchthat import Budget, constraint

PATIENT = Budget(seconds=300)  # these tests are about size, not about the machine's speed


def compiled(predicate, count, size=2):
    """The logarithm of the number of solutions, and the circuit's edges."""
    logits = torch.zeros((1, count) if size == 2 else (1, count, size), dtype=torch.float64)
    rule = constraint(predicate, budget=PATIENT)
    log_prob = rule.log_prob((Bernoulli if size == 2 else Categorical)(logits=logits))
    edges = int(re.search(r"([\d,]+) edges", rule.summary())[1].replace(",", ""))
    return log_prob.item() + count * math.log(size), edges


def walks(table, length, accepted):
    """The logarithm of the number of words that an automaton accepts from state 0."""
    ways = {0: 1}
    for _ in range(length):
        following = dict.fromkeys(range(len(table)), 0)
        for state, count in ways.items():
            for target in table[state]:
                following[target] += count
        ways = following
    return pytest.approx(math.log(sum(ways[state] for state in accepted)))


def test_a_chain_of_clauses():
    solutions, edges = compiled(lambda y: all(y[i] or y[i + 1] for i in range(999)), 1000)
    assert solutions == walks([[1, 0], [2, 0], [2, 2]], 1000, [0, 1]) and edges < 5000


def test_a_running_counter_with_an_early_return():
    def at_most_ten(y):
        count = 0
        for value in y:
            if value:
                count += 1
            if count > 10:
                return False
        return True

    solutions, edges = compiled(at_most_ten, 500)
    assert solutions == pytest.approx(math.log(sum(math.comb(500, k) for k in range(11))))
    assert edges < 15_000


def test_a_deep_recursion():
    def falls(y, i=1):
        return i == len(y) or (y[i] <= y[i - 1] and falls(y, i + 1))

    assert compiled(falls, 300, 3)[0] == pytest.approx(math.log(math.comb(302, 2)))


def test_balanced_brackets():
    def balanced(y):
        depth = 0
        for value in y:
            depth += 1 if value else -1
            if depth < 0:
                return False
        return depth == 0

    assert compiled(balanced, 100)[0] == pytest.approx(math.log(math.comb(100, 50) // 51))


def test_an_automaton_whose_reverse_is_exponential():
    generator = random.Random(0)
    table = [[generator.randrange(20) for _ in range(3)] for _ in range(20)]

    def accepts(y):
        state = 0
        for symbol in y:
            state = table[state][symbol]
        return state < 7

    solutions, edges = compiled(accepts, 60, 3)
    assert solutions == walks(table, 60, range(7)) and edges < 5000


def test_a_tree_with_shuffled_labels():
    generator = random.Random(0)
    labels = generator.sample(range(600), 600)
    parents = {child: generator.randrange(child) for child in range(1, 600)}
    ways = [1] * 600  # of filling a label's subtree when the label is on
    for child in reversed(parents):
        ways[parents[child]] *= 1 + ways[child]
    solutions, edges = compiled(
        lambda y: all(y[labels[c]] <= y[labels[p]] for c, p in parents.items()), 600
    )
    assert solutions == pytest.approx(math.log(ways[0] + 1)) and edges < 6000


def test_parts_that_lie_far_apart():
    solutions, edges = compiled(lambda y: y == y.flip(0), 200, 10)
    assert solutions == pytest.approx(100 * math.log(10)) and edges < 1500


def test_the_remainder_of_a_long_number():
    solutions, _ = compiled(lambda y: (y * 10 ** torch.arange(15)).sum() % 7 == 0, 15, 10)
    assert solutions == pytest.approx(math.log(-(-(10**15) // 7)), rel=1e-14)


def test_a_helper_that_keeps_a_list():
    def distinct(values):
        seen = []
        for value in values:
            if value in seen:
                return False
            seen.append(value)
        return True

    solutions, _ = compiled(lambda y: all(map(distinct, y.split(5))), 50, 5)
    assert solutions == pytest.approx(10 * math.log(120))
