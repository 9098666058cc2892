"""`suchthat.rules`, on plain values and compiled, against definitions written from scratch."""

import itertools
import math
import re
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Enumeration, bits, classes, one_hots
from torch.distributions import Bernoulli, Categorical
from torch.testing import assert_close

from suchthat import Budget, constraint, rules
from suchthat.budget import Meter
from suchthat.common.variables import Variables
from suchthat.diagrams import compile_formula
from suchthat.formula import Op, descendants
from suchthat.rules import Automaton, all_different, hierarchy, implies, matches, simple_path
from suchthat.tracing import trace

SQUARE = [(0, 1), (1, 3), (0, 2), (2, 3), (1, 2)]
TAGS = ["O", "B-A", "I-A", "B-B", "I-B"]


def assert_means(predicate, definition, *args):
    """Compiled, and checked with all rows at once, a predicate agrees with a definition."""
    truth, rule = Enumeration(definition, *args), constraint(predicate)
    assert_close(rule.log_prob(*args), truth.log_prob, rtol=0, atol=1e-11)
    rows, values = truth.holds.shape[1], iter(truth.values)
    plain = [
        arg if torch.is_tensor(arg) else next(values).unsqueeze(1).repeat_interleave(rows, 1)
        for arg in args
    ]
    assert torch.equal(rule.check(*plain), truth.holds)
    return rule


def is_path(y, edges, source, target, directed=False):
    """Walk from the source, and use up every edge."""
    left, seen = [edge for edge, bit in zip(edges, y, strict=True) if bit], [int(source)]
    while seen[-1] != target:
        ways = [edge for edge in left if seen[-1] in edge[: 1 if directed else 2]]
        if len(ways) != 1 or sum(ways[0]) - seen[-1] in seen:
            return False
        left.remove(ways[0])
        seen.append(sum(ways[0]) - seen[-1])
    return not left


def accepts(table, accepting, y):
    state = 0
    for symbol in y.tolist():
        state = table[state][symbol] if symbol < len(table[0]) else -1
        if state < 0:
            return False
    return state in accepting


def grid(size):
    cells = np.arange(size * size).reshape(size, size)
    return [
        (int(a), int(b))
        for rows in (cells, cells.T)
        for row in rows
        for a, b in itertools.pairwise(row)
    ]


def solutions(rule, *shape):
    logits = torch.zeros(1, *shape, dtype=torch.float64)
    if len(shape) == 1:
        return (rule.log_prob(Bernoulli(logits=logits)) + shape[0] * math.log(2)).exp().item()
    total = math.prod(shape[:-1]) * math.log(shape[-1])
    return (rule.log_prob(Categorical(logits=logits)) + total).exp().item()


graphs = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=7)


@settings(max_examples=40)
@given(graphs, st.booleans(), st.data())
def test_paths_with_fixed_ends(edges, directed, data):
    source, target = (data.draw(st.integers(0, np.max(edges))) for _ in range(2))
    options = {"edges": edges, "source": source, "target": target, "directed": directed}
    assert_means(lambda y: simple_path(y, **options), partial(is_path, **options), bits(len(edges)))


@settings(max_examples=15)
@given(graphs, st.booleans())
def test_observed_ends_and_removed_edges_compile_once(edges, directed):
    edges = [*edges[:5], (4, 0)]
    ends = torch.cartesian_prod(torch.arange(5), torch.arange(5))[::2]
    rule = assert_means(
        lambda y, ends, present: simple_path(y, edges, *ends, directed) and (y <= present).all(),
        lambda y, ends, present: is_path(y, edges, *ends, directed) and (y <= present).all(),
        bits(len(edges), rows=len(ends)),
        ends,
        torch.rand(len(ends), len(edges)) < 0.8,
    )
    assert "for each value" not in rule.summary()


@pytest.mark.parametrize(
    "combine",
    [
        lambda path, y, z: path(y, SQUARE, z[0], z[1]),
        lambda path, y, z: path(y, SQUARE, 0, z[0].item(), directed=True),
        lambda path, y, z: path(y, SQUARE, 0, 3) and y.sum() <= z[0],
        lambda path, y, z: path(y, SQUARE, 0, 3) and y[4] and not y[0],
        lambda path, y, z: not path(y, SQUARE, 0, 3) or z[0] == 1,
        lambda path, y, z: path(y, SQUARE, 0, 3) and path(1 - y, SQUARE, 1, 2),
        lambda path, y, z: path([y[0] & y[1], z[0] > 1, y[2], 0, y[3]], SQUARE, 0, 3),
        lambda path, y, z: path([y[0], y[0], y[2], y[2], y[3]], SQUARE, 0, 3),
        lambda path, y, z: path(y, SQUARE, 0, 3) if z[0] else path(y, SQUARE, 1, 2),
    ],
)
def test_paths_among_other_logic(combine):
    assert_means(partial(combine, simple_path), partial(combine, is_path), bits(5), classes(2, 4))


def test_each_row_may_have_its_own_graph():
    edges = torch.tensor([SQUARE, SQUARE[::-1]])
    assert_means(
        lambda y, edges: simple_path(y, edges, 0, 3),
        lambda y, edges: is_path(y, [*map(tuple, edges.tolist())], 0, 3),
        bits(5),
        edges,
    )


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_paths_across_an_8x8_grid(shuffled):
    names = np.random.default_rng(0).permutation(64) if shuffled else np.arange(64)
    rule = constraint(lambda y: simple_path(y, names[grid(8)], names[0], names[63]))
    assert solutions(rule, 112) == pytest.approx(789360053252, abs=0.4, rel=0)


def test_paths_without_cycles_stay_small():
    rule = constraint(lambda y: simple_path(y, grid(20), 0, 399, directed=True))
    assert solutions(rule, 760) == pytest.approx(math.comb(38, 19))
    assert int(re.search(r"([\d,]+) edges", rule.summary())[1].replace(",", "")) < 15_000


def different(values):
    values = [int(value) for value in values]
    return len(set(values)) == len(values)


@pytest.mark.parametrize(
    "combine",
    [
        lambda rule, y: rule(y),
        lambda rule, y: rule(y[:1]) and rule(y[:0]),
        lambda rule, y: rule(y % 3),
        lambda rule, y: rule(y / 1),
        lambda rule, y: rule([y[0], 2, y[1] + y[2]]),
        lambda rule, y: rule(y[y > 0]),
        lambda rule, y: rule(value.item() for value in y[1:]) and y[0] < y[1],
        lambda rule, y: rule(y) and rule(y + torch.arange(4)) and rule(y - torch.arange(4)),
        lambda rule, y: implies(rule(y[:3]), y[3] == 0),
    ],
)
def test_all_different(combine):
    assert_means(partial(combine, all_different), partial(combine, different), classes(4, 4))


def test_all_different_with_observed_values():
    taken = torch.tensor([[0, 3], [1, 1], [7, 2]])
    assert_means(
        lambda y, taken: all_different(torch.cat([y, taken])) or not all_different(taken),
        lambda y, taken: different([*y, *taken]) or not different(taken),
        classes(2, 4, rows=3),
        taken,
    )


@settings(max_examples=20)
@given(st.lists(st.sets(st.integers(0, 4)), min_size=3, max_size=3), st.integers(0, 6))
def test_all_different_with_values_to_spare(allowed, taken):
    def predicate(rule, y, banned):
        within = all(value.item() in own for value, own in zip(y, allowed, strict=True))
        return rule([y[0], y[1], y[2], taken]) and within and (y != banned).all()

    args = classes(3, 5), torch.tensor([[0, 1, 9], [4, 4, 2]])
    assert_means(partial(predicate, all_different), partial(predicate, different), *args)


def test_few_entries_among_many_values_stay_small():
    rule = constraint(all_different, budget=Budget(nodes=50_000))
    assert solutions(rule, 5, 300) == pytest.approx(math.perm(300, 5))


def groups(y):
    side = math.isqrt(len(y))
    return *y, *y.T, *y.reshape(side, side, side, side).transpose(1, 2).reshape(y.shape)


def test_a_4x4_sudoku_has_288_solutions():
    rule = constraint(lambda y: all(all_different(group) for group in groups(y)))
    assert solutions(rule, 4, 4, 4) == pytest.approx(288)


def completions(board):
    """How many ways there are to fill in the zeros of a 9x9 board, by backtracking."""
    options = {
        (r, c): {*range(1, 10)}.difference(
            board[r], board[:, c], board[r // 3 * 3 :, c // 3 * 3 :][:3, :3].flat
        )
        for r, c in np.argwhere(board == 0).tolist()
    }
    if not options:
        return 1
    cell, total = min(options, key=lambda cell: len(options[cell])), 0
    for value in options[cell]:
        board[cell] = value
        total += completions(board)
    board[cell] = 0
    return total


@pytest.mark.parametrize("distinct", [all_different, lambda group: len(group.unique()) == 9])
def test_9x9_sudokus_specialised_on_their_givens(distinct):
    @constraint(specialize="givens", budget=Budget(nodes=50_000))
    def sudoku(y, givens):
        return all(map(distinct, groups(y))) and implies(givens, y + 1 == givens).all()

    line = torch.arange(9)
    solved = (3 * line[:, None] + line[:, None] // 3 + line) % 9 + 1
    givens = solved * (torch.rand(2, 81).argsort() < 36).reshape(2, 9, 9)
    p = Categorical(logits=torch.zeros(2, 9, 9, 9, dtype=torch.float64))
    counts = (sudoku.log_prob(p, givens) + 81 * math.log(9)).exp()
    assert counts.tolist() == pytest.approx([*map(completions, givens.numpy().copy())])
    assert sudoku.check(sudoku.condition(p, givens).mode, givens).all()
    assert "compilations: 2" in sudoku.summary()


tables = st.lists(st.lists(st.integers(-1, 2), min_size=3, max_size=3), min_size=3, max_size=3)


@settings(max_examples=25)
@given(tables, st.sets(st.integers(0, 2)), st.booleans())
def test_automata(table, accepting, alone):
    automaton = Automaton(table, accepting=accepting)
    assert_means(
        lambda y: matches(y, automaton) and (alone or y[0] != y[2]),
        lambda y: accepts(table, accepting, y) and (alone or y[0] != y[2]),
        classes(3, 4),
    )


def is_bio(y):
    tags = ["O", *(TAGS[symbol] for symbol in y)]
    return all(b[0] != "I" or a[1:] == b[1:] for a, b in itertools.pairwise(tags))


def test_bio_tags_one_hot_and_padded():
    bio = Automaton.bio(TAGS)
    assert_means(
        lambda y: matches(y.argmax(-1), bio), lambda y: is_bio(y.argmax(-1)), one_hots(3, 5)
    )
    p, mask = classes(4, 5, rows=3), torch.arange(4) < torch.tensor([[4], [2], [0]])
    found = constraint(lambda y: matches(y, bio)).log_prob(p, mask=mask)
    assert_close(found, constraint(is_bio).log_prob(p, mask=mask))


def test_each_form_of_transitions():
    flat = {("even", 0): "even", ("even", 1): "odd", ("odd", 0): "odd", ("odd", 1): "even"}
    nested = {"even": {0: "even", 1: "odd"}, "odd": {0: "odd", 1: "even"}}
    table = torch.tensor([[0, 1], [1, 0]])
    for form in [(flat, "even", ["odd"]), (nested, "even", {"odd"}), (table, 0, table[0, 1:])]:
        assert_means(lambda y: matches(y, Automaton(*form)), lambda y: y.sum() % 2, bits(4))  # noqa: B023


@settings(max_examples=15)
@given(graphs)
def test_hierarchies(edges):
    assert_means(
        lambda y: hierarchy(y, edges), lambda y: all(y[c] <= y[p] for c, p in edges), bits(5)
    )


@pytest.mark.parametrize(
    "combine",
    [
        lambda rule, y, seen: rule(y) and (y >= seen).all() and not y[0],
        lambda rule, y, seen: rule(y) and y.sum() <= 3,
        lambda rule, y, seen: not rule(y) or y[0] > y[1],
        lambda rule, y, seen: rule([y[0], 1, y[2] + y[3], 0, seen[4], y[5], y[6]]),
        lambda rule, y, seen: rule(y // 2 + y[[0, 0, 1, 1, 2, 3, 4]]),
    ],
)
@settings(max_examples=5)
@given(st.permutations(range(7)), st.tuples(*(st.integers(-1, i) for i in range(6))))
def test_forests_among_other_logic(combine, names, parents):
    edges = [(names[i], names[parent]) for i, parent in enumerate(parents, 1) if parent >= 0]
    assert_means(
        partial(combine, lambda y: hierarchy(y, edges)),
        partial(combine, lambda y: all(y[p] or not y[c] for c, p in edges)),
        bits(7),
        torch.eye(7, dtype=torch.int64)[[4, 2]],
    )


def test_a_shuffled_tree_of_2000_labels():
    generator = np.random.default_rng(0)
    parents, names = generator.integers(np.arange(1, 2000)), generator.permutation(2000)
    edges, ways = names[np.stack([np.arange(1, 2000), parents], 1)], [1] * 2000
    for child in range(1999, 0, -1):  # the ways to label a subtree whose root is on
        ways[parents[child - 1]] *= 1 + ways[child]
    rule = constraint(lambda y: hierarchy(y, edges), budget=Budget(nodes=20_000))
    found = rule.log_prob(Bernoulli(logits=torch.zeros(1, 2000, dtype=torch.float64)))
    assert found.item() == pytest.approx(math.log(1 + ways[0]) - 2000 * math.log(2))


def test_implies_takes_tensors_and_numbers():
    assert [implies(a, b) for a in (False, 2) for b in (0, True)] == [True, True, False, True]
    assert_means(
        lambda y: implies(y[0].item(), y[1:] == 1).all() and implies(y[1] and y[2], False),
        lambda y: not y[0] and not (y[1] and y[2]),
        classes(3, 3),
    )


@pytest.mark.parametrize(
    ("predicate", "size", "exact"),
    [
        (lambda y: all_different([y[0], y[1], 1, y[2] + y[3]]), 4, True),
        (lambda y: hierarchy(y, [(0, 2), (3, 2), (1, 3)]), 3, True),
        (lambda y: matches(y, Automaton.bio(TAGS)), 6, True),
        (lambda y: matches(y, Automaton({(0, 0): 0, (0, 1): 1, (1, 0): 0}, 0, [0])), 2, True),
        (lambda y: matches(y, Automaton([[0, 1, 2], [1, 2, -1], [2, 0, 0]], 0, [1])), 3, True),
        (lambda y: simple_path(y, SQUARE[:4], 0, 3), 2, True),
        (lambda y: simple_path(y, SQUARE[:4], 0, 3, directed=True), 2, True),
        (lambda y: simple_path(y, [(0, 1), (2, 3), (3, 4), (4, 2)], 0, 1), 2, False),
    ],
)
def test_a_rule_written_out(predicate, size, exact):
    random = {"y": Variables((4,), size)}
    traced = trace(predicate, lambda x: ([x["y"]], {}), random, {}, Meter(Budget()), None)
    spelled = traced.root.data.written_out(traced.formula, traced.root.args)
    assert all(node.op is not Op.RULE for node in descendants([spelled]))
    for a, b, expected in [(traced.root, spelled, True), (spelled, traced.root, exact)]:
        gap = traced.formula.and_(a, traced.formula.not_(b))
        assert (compile_formula(traced.formula, gap, [size] * 4)[0].edges == 0) == expected


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (lambda y: simple_path(y, SQUARE[:4], 0, 3), r"each of the 4 edges.*\(5,\)"),
        (lambda y: simple_path(y, SQUARE, 0, 4), "target must be a vertex.* 0 to 3, but it is 4"),
        (lambda y: simple_path(y, SQUARE, -1, 3), "source must be a vertex"),
        (lambda y: simple_path(y, SQUARE, [0, 1], 3), "source must be one vertex"),
        (lambda y: simple_path(y, np.array(SQUARE).T, 0, 3), "Transpose it"),
        (lambda y: hierarchy(y, [("cat", "animal")]), "Number the vertices"),
        (lambda y: hierarchy(y, [(0, 1), (2,)]), "lengths differ"),
        (lambda y: hierarchy(y, {0: -1, 1: 0}), r"the pair \(0, -1\)"),
        (lambda y: hierarchy(y, [(5, 0)]), r"labels up to 5, but y has shape \(5,\)"),
        (lambda y: matches(y, [[0, 0]]), "takes a rules.Automaton"),
        (lambda y: matches(y[None], Automaton([[0, 0]])), "one sequence"),
        (lambda y: matches(y, Automaton([[0, 2]])), "names state 2"),
        (lambda y: matches(y, Automaton({(0, "a"): 0})), "symbols are integers"),
        (lambda y: matches(y, Automaton({("a", 0): "a"})), "but 0 is not"),
        (lambda y: matches(y, Automaton.bio(["O", "PER"])), "but got 'PER'"),
    ],
)
def test_bad_input(predicate, message):
    with pytest.raises((ValueError, TypeError), match=message):
        constraint(predicate).log_prob(bits(5))
    with pytest.raises((ValueError, TypeError), match=message):
        constraint(predicate).check(torch.zeros(20, 5))


def test_an_observed_end_outside_the_graph_is_an_error_in_any_batch():
    rule = constraint(lambda y, end: rules.simple_path(y, SQUARE, 0, end))
    assert rule.log_prob(bits(5), torch.tensor([1, 3])).isfinite().all()
    for end in (4, -1):
        with pytest.raises(ValueError, match=f"but it is {end}"):
            rule.log_prob(bits(5), torch.tensor([1, end]))
