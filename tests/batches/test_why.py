import sys

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, Normal

from suchthat import constraint, read
from suchthat.batches import violations
from suchthat.rules import all_different, implies


def why(predicate, *example):
    return constraint(predicate).why(*(torch.tensor([x]) for x in example))[0]


def named_parts(y):
    rows = y.sum(1) == 1
    columns = y.sum(0) == 1
    corner = y[0, 0] == 1
    unused = y[1, 1] == 7  # noqa: F841
    return rows.all() & columns.all() & corner


def test_each_false_conjunct_is_named_where_it_was_made():
    rows, corner = why(named_parts, [[0, 0], [1, 1]])
    assert (rows.source, rows.entries) == ("rows = y.sum(1) == 1", ((0,), (1,)))
    assert (corner.expression, corner.compared) == ("y[0, 0] == 1", (0, 1))
    first = named_parts.__code__.co_firstlineno
    assert (rows.file, rows.line, rows.function) == (__file__, first + 1, "named_parts")
    assert str(corner) == (
        f"{__file__}, line {first + 3}, in named_parts: corner = y[0, 0] == 1\n"
        "  y[0, 0] == 1 is false (0 against 1)"
    )


def differ(a, b):
    return a != b


def plainly_differ(a, b):
    if a == b:  # noqa: SIM103
        return False
    return True


def by_early_return(y):
    for i in range(len(y) - 1):  # noqa: SIM110
        if y[i] == y[i + 1]:
            return False
    return True


def by_generator(y):
    return all(y[i] != y[i + 1] for i in range(len(y) - 1))


def by_helper(y):
    for i in range(len(y) - 1):  # noqa: SIM110
        if not differ(y[i], y[i + 1]):
            return False
    return True


def by_plain_helper(y):
    return all(plainly_differ(y[i], y[i + 1]) for i in range(len(y) - 1))


def by_flag(y):
    ok = torch.tensor(True)
    for i in range(len(y) - 1):
        ok &= y[i] != y[i + 1]
    return ok


def by_short_circuits(y):
    ok = True
    for i in range(len(y) - 1):
        ok = ok and y[i] != y[i + 1]
    return ok


def by_stack(y):
    return torch.stack([y[i] != y[i + 1] for i in range(len(y) - 1)])


@pytest.mark.parametrize(
    ("predicate", "text"),
    [
        (by_early_return, "if y[i] == y[i + 1]:"),
        (by_generator, "y[i] != y[i + 1]"),
        (by_helper, "return a != b"),
        (by_plain_helper, "if a == b:"),
        (by_flag, "ok &="),
        (by_short_circuits, "ok = ok and"),
        (by_stack, "y[i] != y[i + 1]"),
    ],
)
def test_every_way_to_write_a_rule_finds_the_same_violations(predicate, text):
    y = torch.cartesian_prod(*[torch.arange(2)] * 5)
    failures = constraint(predicate).why(y)
    for row, equal in enumerate(y[:, :-1] == y[:, 1:]):
        found = failures.get(row, [])
        assert [one.variables["i"] for one in found] == equal.nonzero()[:, 0].tolist()
        assert all(text in one.source for one in found)


def counter(y):
    run = 0
    for bit in y:
        run = run + 1 if bit else 0
        if run == 3:
            return False
    return True


def search(y):
    for bit in y.tolist():  # noqa: SIM110
        if bit:
            return True
    return False


def alternatives(y):
    return (y[0] == 1 or y[1] == 1) and implies(y[2], y[0]) and all_different(y[:2])


def black_box(y):
    if y[0]:
        return True
    return np.median(y.numpy()) > 0


def test_plain_python_and_rules():
    assert [one.source for one in why(counter, [1, 1, 1, 0])] == ["if run == 3:"]
    assert [one.source for one in why(search, [0, 0])] == ["return False"]
    assert [one.source for one in why(black_box, [0, 0])] == ["return np.median(y.numpy()) > 0"]
    found = [one.expression for one in why(alternatives, [0, 0, 1])]
    assert found == ["y[1] == 1", "implies(y[2], y[0])", "all_different(y[:2])"]
    assert len(why(lambda y: y[1] if y[0] else y[2], [1, 0, 0])) == 1


def test_code_behind_a_failed_guard_may_raise_or_never_end(monkeypatch):
    def countdown(n):
        if n < 0:
            return False
        while n != 0:
            n = n - 1
        return True

    monkeypatch.setattr(violations, "_SECONDS_A_RERUN", 0.05)
    debugger = sys.gettrace()
    assert [one.source for one in why(countdown, -1)] == ["if n < 0:"]
    assert [one.expression for one in why(lambda y: y[0] < 2 and y[y[0]], [5, 0])] == ["y[0] < 2"]
    assert sys.gettrace() is debugger


def test_it_takes_what_check_takes():
    rule = constraint(lambda y, k: y.sum() == k)
    y, k = torch.tensor([[1.0, 1, 1], [1, 1, 0], [0, 0, 1]]), torch.tensor([2, 2, 1])
    mask = torch.arange(3) < torch.tensor([[3], [3], [2]])
    for failures in rule.why(y, k, mask=mask), rule.why(y[mask], k, index=mask.nonzero()[:, 0]):
        assert {row: found[0].compared for row, found in failures.items()} == {0: (3, 2), 2: (0, 1)}
    rule.log_prob(Bernoulli(y), k)
    many = rule.why(y.expand(12, 3, 3), k)
    assert [*many] == [(draw, 0) for draw in range(12)]
    assert str(many).startswith("row (0, 0):\n  ") and str(many).endswith("\nand 2 more")
    assert str(rule.why(y[1:], k[1:])) == "Every row holds."


def test_real_values_allow_for_rounding():
    rule = constraint(lambda z: z.sum() == 1 and z[0] > z[1] + 100)
    z = constraint(lambda z: z.sum() == 1).condition(Normal(torch.randn(20, 9), 1.0)).sample()
    assert [len(found) for found in rule.why(z).values()] == [1] * 20


def test_a_circuit_file_has_no_lines_of_python(tmp_path):
    (path := tmp_path / "either.nnf").write_text("nnf 3 2 2\nL 1\nL 2\nO 0 2 0 1\n")
    either, y = read(path), torch.tensor([[0, 0], [1, 0]])
    assert str(either.why(y)) == "row 0:\n  The rule has no lines of Python."
    assert why(lambda y: either(y), [0, 0])[0].expression == "either(y)"
