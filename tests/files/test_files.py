"""Reading and counting DIMACS and d-DNNF files."""

import itertools
import json
import math
import pickle
from fractions import Fraction

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Enumeration, bits, classes
from torch.testing import assert_close

from suchthat import Budget, TooComplexError, constraint, read
from suchthat.files.counting import count

CNF = "c three clauses\np cnf 4 3\n1 -2 0\n2 3 0\n-1 -3 -2 0\n"
# Both are (x1 and not x3) or (not x1 and x2), the first over four variables.
C2D = "nnf 7 6 4\nL 1\nL -3\nA 2 0 1\nL -1\nL 2\nA 2 3 4\nO 1 2 2 5\n"
D4 = "o 1 0\na 2 0\nt 3 0\n2 3 2 0\n1 3 1 -3 0\n1 2 -1 0\n"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write(text, suffix="cnf"):
        (folder / f"rule.{suffix}").write_text(text, encoding="utf-8", newline="")
        return folder / f"rule.{suffix}"

    return write


def assert_answers_like(rule, predicate, variables):
    p = bits(variables)
    truth = Enumeration(predicate, p)
    assert torch.equal(rule.check(truth.values[0]), truth.holds[:, 0])
    assert_close(rule.log_prob(p), truth.log_prob)
    assert_close(constraint(lambda y: rule(y)).log_prob(p), truth.log_prob)
    return int(truth.holds[:, 0].sum())


def satisfies(clauses, y):
    return all(any(y[abs(x) - 1] == (x > 0) for x in clause) for clause in clauses)


def dimacs(variables, clauses):
    lines = (" ".join(map(str, [*clause, 0])) for clause in clauses)
    return "\n".join([f"p cnf {variables} {len(clauses)}", *lines, ""])


def literals(variables):
    return st.sampled_from([x for x in range(-variables, variables + 1) if x])


@settings(max_examples=25)
@given(st.lists(st.lists(literals(6), min_size=1, max_size=4), max_size=10))
def test_clauses_answer_like_their_predicate(written, clauses):
    path = written(dimacs(6, clauses))
    assert count(path) == assert_answers_like(read(path), lambda y: satisfies(clauses, y), 6)


@settings(max_examples=150)
@given(
    st.lists(st.lists(literals(9), min_size=2, max_size=4), min_size=3, max_size=25),
    st.sets(st.integers(1, 9)),
    st.dictionaries(st.integers(1, 9), st.tuples(*[st.fractions(-2, 3, max_denominator=9)] * 2)),
)
def test_projected_and_weighted_counts(written, clauses, shown, weights):
    notes = [f"c p show {' '.join(map(str, shown))} 0"]
    notes += [f"c p weight {x} {w[x > 0]} 0" for v, w in weights.items() for x in (v, -v)]
    path = written(dimacs(9, clauses) + "\n".join(notes))
    solutions = (y for y in itertools.product((0, 1), repeat=9) if satisfies(clauses, y))
    seen = {tuple((v, y[v - 1]) for v in shown) for y in solutions}
    total = sum(math.prod(weights.get(v, (1, 1))[bit] for v, bit in one) for one in seen)
    assert (count(path), count(path, weighted=True)) == (len(seen), total)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("w 1 0.25\nw 2 -1", Fraction(5, 4)),  # Cachet's: the opposite has the rest, or no weight
        ("w 1 2\nw -1 1e-1\nw -2 3/4 0", Fraction(81, 40)),
        ("c ind 2 0\nc p weight 2 0.1 0\nc p weight 1 7 0", 1),
    ],
)
def test_each_way_to_give_weights(written, lines, expected):
    assert count(written(f"p cnf 2 1\n1 2 0\n{lines}"), weighted=True) == expected


def test_counts_are_exact_at_any_size(written):
    chain = [[i, i + 1] for i in range(1, 3000)]
    a, b = 1, 2
    for _ in range(3000):
        a, b = b, a + b
    assert count(written(dimacs(5000, chain))) == a * 2**2000
    assert [count(written(text)) for text in ("p cnf 0 0", "p cnf 2 2\n0\n1 0")] == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CNF.replace("\n", "\r\n"),
        CNF.upper().replace(" ", " \t").replace("\n", "\r"),
        CNF + "%\n0\n",
        CNF + "0\n",
        CNF.removesuffix(" 0\n"),
        CNF.replace("4 3", "4 2"),
        CNF.replace("1 -2 0\n", "1\nc independent\n-2 0 ").replace("3 0", "3 0 c a note"),
    ],
)
def test_clauses_as_people_save_them(written, text):
    assert count(written(text)) == 6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("p cnf 4 3\n", "", "line 2: expected the header"),
        (CNF, "", "line 1: expected the header"),
        ("p cnf", "p wcnf", "line 2: expected the header"),
        ("4 3", "4", "line 2: expected the header"),
        ("4 3", "9999999999 3", "line 2: variables run from 1 to at most 1,000,000"),
        ("4 3", "4 4", "line 2: the header announces 4 clauses, but 3"),
        ("2 3 0", "2 5 0", "line 4: variables run from 1 to at most 4, not 5"),
        ("2 3 0", "2 3 0 0", "line 4: this 0 ends an empty clause"),
        ("2 3 0", "2 x 0", "line 4: expected a clause"),
        ("2 3 0", "p cnf 4 3", "line 4: expected a clause"),
        ("c three clauses", "c p show 7 0", "line 1: variables run from 1"),
        ("c three clauses", "c ind 1 x 0", "line 1: expected the variables"),
        ("c three clauses", "w 1 nan", "line 1: expected a literal and its weight"),
        ("c three clauses", "w 1 1/0", "line 1: expected a literal and its weight"),
        ("c three clauses", "w 1 1\nw 1 2", "line 2: line 1 gives this literal another"),
        ("c three clauses", "w 1 3", "line 1: this weight is no probability"),
    ],
)
def test_malformed_clauses_are_refused_with_their_line(written, old, new, message):
    with pytest.raises(ValueError, match=message):
        count(written(CNF.replace(old, new)), weighted=True)


def test_hard_clauses_are_read_and_checked_but_refused_past_the_budget(written):
    pairs = torch.randint(1, 201, (500, 3)) * (2 * torch.randint(2, (500, 3)) - 1)
    path, small = written(dimacs(200, pairs.tolist())), Budget(nodes=1000)
    rule = constraint(read(path), budget=small)
    assert not rule.check(torch.zeros(1, 200)).item()
    assert read(path).log_prob(bits(200), solver="product").isfinite().all()
    for query in (lambda: rule.log_prob(bits(200)), lambda: count(path, budget=small)):
        with pytest.raises(TooComplexError, match="1,000 nodes"):
            query()


def test_a_search_that_is_planned_again_gives_the_same_count(written, monkeypatch):
    edges = [(child, torch.randint(1, child, ()).item()) for child in [*range(2, 17)] * 4]
    rows = torch.cartesian_prod(*[torch.arange(2)] * 16)
    children, parents = torch.tensor(edges).T - 1
    monkeypatch.setattr("suchthat.search.clauses._QUICK", 0)
    path = written(dimacs(16, [[-child, parent] for child, parent in edges]))
    assert count(path) == (rows[:, children] <= rows[:, parents]).all(1).sum()


def test_why_names_the_lines_of_the_clauses_that_fail(written):
    rule = read(written(CNF.replace("-1 -3", "\n-1\n-3") + "0\n"))
    failures = rule.why(torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0], [1, 1, 1, 0]]))
    found = {row: [(one.line, one.source) for one in some] for row, some in failures.items()}
    assert found == {1: [(4, "2 3 0")], 2: [(6, "-1 -3 -2 0")]}


def test_clauses_need_bits_and_can_be_pickled(written):
    rule = read(written(CNF))
    with pytest.raises(ValueError, match="must be a Bernoulli"):
        rule.log_prob(classes(4, 3))
    assert_close(rule.log_prob(bits(4)), pickle.loads(pickle.dumps(rule)).log_prob(bits(4)))


@pytest.mark.parametrize(
    ("text", "variables"),
    [(C2D, 4), (D4, 3), ("nnf 3 3 5\n" + D4, 5), ("c note\n" + C2D.swapcase(), 4)],
)
def test_both_forms_of_circuit(written, text, variables):
    path = written(text, "nnf")
    solutions = assert_answers_like(read(path), lambda y: not y[2] if y[0] else y[1], variables)
    assert count(path) == solutions


@st.composite
def circuits(draw):
    """Decomposable gates, which are often neither smooth nor deterministic, and their solutions."""
    lines, everything = [], set(itertools.product((0, 1), repeat=4))

    def gate(scope, depth):
        kind = draw(st.sampled_from("AOOL" if depth and scope else "L" if scope else "AO"))
        if kind == "L":
            x = draw(st.sampled_from(scope)) * draw(st.sampled_from([1, -1]))
            lines.append(f"L {x}")
            return len(lines) - 1, {y for y in everything if y[abs(x) - 1] == (x > 0)}
        cut = draw(st.integers(0, len(scope)))
        scopes = [] if not scope else [scope[:cut], scope[cut:]] if kind == "A" else [scope] * 2
        inputs = [gate(part, depth - 1) for part in scopes]
        names, sets = " ".join(str(name) for name, _ in inputs), [found for _, found in inputs]
        lines.append(f"{'A' if kind == 'A' else 'O 0'} {len(inputs)} {names}")
        return len(lines) - 1, everything.intersection(*sets) if kind == "A" else set().union(*sets)

    solutions = gate([1, 2, 3, 4], 3)[1]
    return "\n".join([f"nnf {len(lines)} 0 4", *lines]), solutions


@settings(max_examples=60)
@given(circuits())
def test_any_decomposable_circuit_has_its_true_count(written, circuit):
    path = written(circuit[0], "nnf")
    assert count(path) == assert_answers_like(read(path), lambda y: (*y.tolist(),) in circuit[1], 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected 'nnf"),
        (C2D.replace("L -3", "L -1"), "line 4: the circuit is not decomposable.*variable 1"),
        (C2D.replace("O 1 2 2 5\n", ""), "line 1: the header announces 7 nodes, but 6"),
        (C2D.replace("L 2", "L 5"), "line 6: variables run from 1 to at most 4"),
        (C2D.replace("L 2", "X 2"), "line 6: a node is L, A or O"),
        (C2D.replace("A 2 3 4", "A 2 3"), "line 7: expected 'A count'"),
        (C2D.replace("A 2 3 4", "A 2 3 5"), "line 7: node 5 must be defined"),
        (C2D.removeprefix("nnf 7 6 4\n"), "line 1: expected 'nnf <nodes>"),
        (D4.replace("2 -1", "2 -2"), "line 6: the circuit is not decomposable"),
        (D4.replace("2 -1 0", "2 -1"), "line 6: expected"),
        (D4.replace("2 3 2", "2 4 2"), "line 4: node 4 is never defined"),
        (D4.replace("2 3 2", "2 1 2"), "line [12]: this node is among its own descendants"),
        (D4.replace("2 3 2", "3 2 2"), "line 4: node 3 is a constant"),
        (D4.replace("a 2", "a 1"), "line 2: node 1 is defined twice"),
        (D4.removesuffix("1 2 -1 0\n"), "line 2: no edge leads to this node"),
    ],
)
def test_a_malformed_circuit_is_refused_with_its_line(written, text, message):
    with pytest.raises(ValueError, match=message):
        read(written(text, "nnf"))


def test_the_public_files_give_their_counts(data):
    for name, expected in json.loads((data / "cnf" / "expected.json").read_text()).items():
        path, total = data / "cnf" / name, expected["model_count"]
        assert count(path) == expected.get("projected_count", total), name
        fair = torch.distributions.Bernoulli(torch.full((1, expected["vars"]), 0.5).double())
        found = read(path).log_prob(fair) + expected["vars"] * math.log(2)
        assert found.exp().item() == pytest.approx(total), name
    assert count(data / "cnf" / "ganak_b_weights.cnf", weighted=True) == 2_880_000
    assert count(data / "circuits" / "sudoku4.sdd") == 288
