"""Reading `.sdd` files."""

import json

import pytest
import torch
from oracle import bits
from torch.distributions import Bernoulli
from torch.testing import assert_close

from suchthat import constraint, constraint_loss, read

# (x2 and not x1) or (not x2 and x3), over four variables in the order 2, 4, 1, 3
SDD = """c a comment
sdd 5
L 1 0 2
L 2 4 -1
L 3 0 -2
L 4 6 3
D 0 3 2 1 2 3 4
"""
VTREE = "vtree 7\nL 0 2\nL 2 4\nI 1 0 2\nL 4 1\nL 6 3\nI 5 4 6\nI 3 1 5\n"
same = constraint(lambda y: (y[1] and not y[0]) or (not y[1] and y[2]))


def written(folder, sdd=SDD, vtree=VTREE):
    if vtree:
        (folder / "rule.vtree").write_text(vtree, encoding="utf-8", newline="")
    (folder / "rule.sdd").write_text(sdd, encoding="utf-8", newline="")
    return folder / "rule.sdd"


@pytest.mark.parametrize(("vtree", "count"), [(VTREE, 4), (None, 3)])
def test_a_file_answers_like_its_predicate(tmp_path, vtree, count):
    rule, p = read(str(written(tmp_path, vtree=vtree))), bits(count)
    assert f"variables: {count} random" in rule.summary()
    assert_close(constraint_loss(rule)(p), constraint_loss(same)(p))
    q, expected = rule.condition(p), same.condition(p)
    assert_close(
        (q.marginals, q.entropy(), *q.topk(3)),
        (expected.marginals, expected.entropy(), *expected.topk(3)),
    )
    nested = constraint(lambda y: rule(y) and y[0])
    assert_close(nested.log_prob(p), constraint(lambda y: same(y) and y[0]).log_prob(p))
    values = p.sample((30,))
    assert_close(rule.check(values), same.check(values))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.swapcase().replace(" ", " \t "),
        lambda text: text.replace("\n", "  \nc note\n").strip(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, change):
    assert_close(
        read(written(tmp_path, change(SDD), change(VTREE))).log_prob(bits(4)),
        same.log_prob(bits(4)),
    )


@pytest.mark.parametrize(("node", "probability"), [("T 0", 1.0), ("F 0", 0.0)])
def test_a_constant_diagram(tmp_path, node, probability):
    found = read(written(tmp_path, f"sdd 1\n{node}\n")).log_prob(bits(4)).exp()
    assert found.tolist() == pytest.approx([probability] * 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("D 0 3 2 1 2 3 4\n", "", "line 2: the header announces 5 nodes, but 4"),
        ("sdd 5", "nnf 5", "line 2: expected the header"),
        ("L 4 6 3", "L 4 6 x", "line 6: expected a letter and whole numbers"),
        ("L 4 6 3", "L 4 6", "line 6: expected 'L id vtree literal'"),
        ("L 4 6 3", "L 4 6 0", "line 6: variables run from 1"),
        ("L 4 6 3", "L 4 6 99999999999", "line 6: variables run from 1"),
        ("L 4 6 3", "L 4 6 5", "line 6: variable 5 is not in the .vtree"),
        ("L 4 6 3", "L 3 6 3", "line 6: node 3 is defined twice"),
        ("2 3 4\n", "2 3 9\n", "line 7: node 9 must be defined"),
        ("2 3 4\n", "2 3\n", "line 7: expected 'D id"),
        ("L 3 0 -2", "L 3 0 2", "line 7: the primes must be disjoint"),
        ("L 2 4 -1", "L 2 0 -2", "line 7: a prime's variables"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(written(tmp_path, SDD.replace(old, new)))


def test_other_bad_input(tmp_path):
    with pytest.raises(ValueError, match="each variable from 1 up at one leaf"):
        read(written(tmp_path, vtree=VTREE.replace("L 2 4", "L 2 2")))
    with pytest.raises(ValueError, match=r"known kinds of file are .*\.sdd"):
        read(tmp_path / "rule.vtree")
    rule = read(written(tmp_path))
    with pytest.raises(ValueError, match=r"4 variables.*shape \(5,\)"):
        rule.log_prob(bits(5))
    with pytest.raises(ValueError, match="other than 0 and 1"):
        rule.check(torch.full((1, 4), 2))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-10)])
def test_the_public_circuits_match_their_reference(data, dtype, tolerance):
    reference = json.loads((data / "circuits" / "reference.json").read_text())
    del reference["weights"]
    for name, expected in reference.items():
        numbers = torch.arange(1, expected["vars"] + 1, dtype=torch.float64)
        p = Bernoulli((0.05 + 0.9 * (37 * numbers % 101) / 100).to(dtype)[None])
        rule = read(data / "circuits" / f"{name}.sdd")
        q = rule.condition(p)
        found = [rule.log_prob(p).item(), q.entropy().item(), *q.marginals[0].tolist()]
        wanted = [expected["log_wmc"], expected["entropy"], *expected["marginals"]]
        assert found == pytest.approx(wanted, rel=tolerance, abs=tolerance), name
        assert rule.check(q.sample((20,))).all() and rule.check(q.mode).all()
