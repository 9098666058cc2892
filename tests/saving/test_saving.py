"""A loaded constraint answers as the original does, whose predicate is the oracle."""

import copy
import json
import os
import pickle
from dataclasses import dataclass
from pathlib import Path

import oracle
import pytest
import torch
from programs import CLASSES, SIZE, generate
from saved_rules import (
    BIO,
    FILE_ARGUMENTS,
    FILES,
    RULES,
    bits,
    classes,
    column,
    normal,
    numbers,
    square,
)
from torch.distributions import Bernoulli, Categorical, Distribution, MixtureSameFamily, Normal

import suchthat
from suchthat import Budget, TooComplexError, UnsupportedError, constraint, load, rules
from suchthat.compiling import cache, circuits, records
from suchthat.files import circuits as circuit_files
from suchthat.saving.functions import FUNCTIONS

FIXTURES = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rule.suchthat"


@pytest.fixture
def again(path):
    def again(rule, *args, **kwargs):
        rule.save(path, *args, **kwargs)
        return load(path)

    return again


@pytest.fixture
def no_compiler(monkeypatch):
    def forbid():
        monkeypatch.setattr(circuits, "_compile", None)
        monkeypatch.setattr(circuit_files, "circuit_of", None)

    return forbid


def split(args):
    random = [x for x in args if isinstance(x, Distribution)]
    return random, args[len(random) :]


def assert_same(loaded, rule, args):
    random, rest = split(args)
    draws = [x.sample((40,)) for x in random]
    expected = rule.log_prob(*args)  # which shows it what a row is. The loaded one knows already.
    assert torch.equal(loaded.check(*draws, *rest), rule.check(*draws, *rest))
    torch.testing.assert_close(loaded.log_prob(*args), expected)
    ours, theirs = loaded.condition(*args), rule.condition(*args)
    samples = ours.sample((20,))
    assert rule.check(samples, *rest).all()
    assert loaded.check(samples, *rest).all()
    torch.testing.assert_close(ours.log_prob(samples), theirs.log_prob(samples))


@pytest.mark.parametrize("name", RULES)
def test_each_engine_answers_without_compiling(name, again, no_compiler):
    rule, args, engine = RULES[name]
    loaded = again(rule, *args)
    no_compiler()
    assert_same(loaded, rule, args)
    assert f"engine: {engine}\n" in loaded.summary()
    assert repr(loaded) == repr(rule)


@pytest.mark.parametrize("name", FILES)
def test_a_file_needs_no_query_first(name, tmp_path, again, no_compiler):
    (source := tmp_path / name).write_text(FILES[name])
    rule, args = suchthat.read(source), FILE_ARGUMENTS[name]
    loaded = again(rule)
    rule.log_prob(*args)
    source.unlink()
    if name.endswith("nf"):
        no_compiler()
        assert torch.equal(*(x.log_prob(*args, solver="godel") for x in (loaded, rule)))
        zeros = torch.zeros(1, 4)
        assert [x.source for x in loaded.why(zeros).get(0, [])] == [
            x.source for x in rule.why(zeros).get(0, [])
        ]
    else:
        loaded.log_prob(*args)
    assert_same(loaded, rule, args)


@pytest.mark.parametrize("name", [*RULES, *FILES])
def test_version_1_opens(name):
    loaded = load(FIXTURES / "1" / f"{name}.suchthat")
    args = RULES[name][1] if name in RULES else FILE_ARGUMENTS[name]
    expected = json.loads((FIXTURES / "1" / "log_probs.json").read_text())[name]
    assert loaded.log_prob(*args).tolist() == pytest.approx(expected, rel=1e-4)
    if name in RULES:
        assert_same(loaded, RULES[name][0], args)


def test_version_1_keeps_its_functions():
    assert FUNCTIONS.keys() >= {*(FIXTURES / "1" / "functions.txt").read_text().split()}


@pytest.mark.parametrize("name", ["sum", "fault", "hybrid"])
def test_a_kept_formula_and_a_remade_one_give_one_file(name, tmp_path, monkeypatch):
    for weight in (0, 10**9):
        monkeypatch.setattr(cache, "_CACHE", cache._Cache())
        monkeypatch.setattr(records, "_EDGES_A_NODE", weight)
        RULES[name][0].save(tmp_path / str(weight), *RULES[name][1])
    assert (tmp_path / "0").read_bytes() == (tmp_path / str(10**9)).read_bytes()


def test_observed_values_need_not_be_those_of_the_query(again):
    rule, (p, _), _ = RULES["sum"]
    totals = column(0, 108, 500)
    loaded = again(rule, p, column(7, 7, 7))
    assert torch.equal(loaded.log_prob(p, total=totals), rule.log_prob(p, totals))


def test_gradients_reach_observed_values(again):
    rule, (p, total), _ = RULES["gaussian"]
    total = total.clone().requires_grad_()
    both = (x.log_prob(p, total).sum() for x in (again(rule, p, total), rule))
    torch.testing.assert_close(*(torch.autograd.grad(x, total)[0] for x in both))


def test_without_arguments_it_saves_every_query_so_far(again):
    rule = constraint(lambda y, k=1: rules.matches(y, BIO) and (y == 1).sum() >= k)
    p, mask = classes(4, 3), torch.arange(4) < column(2, 4, 3)[:, None]
    expected = [rule.log_prob(p, mask=mask), rule.log_prob(classes(5, 3), k=2)]
    loaded = again(rule)
    assert torch.equal(loaded.log_prob(p, mask=mask), expected[0])
    assert torch.equal(loaded.log_prob(classes(5, 3), k=2), expected[1])
    values = p.sample((30,))
    assert torch.equal(loaded.check(values, mask=mask), rule.check(values, mask=mask))
    flat, index = Categorical(logits=p.logits[mask]), mask.nonzero()[:, 0]
    torch.testing.assert_close(loaded.log_prob(flat, index=index), expected[0])
    with pytest.raises(ValueError, match="not saved for"):
        again(rule, classes(5, 3), k=2).log_prob(p)


def test_other_distributions_and_solvers_share_the_formula(again):
    rule = constraint(lambda y, x: (y[0] or y[1] == x) and y[1:].sum() != 2)
    p, x = bits(4), column(0, 1, 0)
    loaded = again(rule, p, x)
    mixture = MixtureSameFamily(classes(2), torch.distributions.Independent(bits(2, 4), 1))
    for q, solver in [(classes(4, 2), "exact"), (mixture, "exact"), (p, "product"), (p, "sample")]:
        answers = []
        for one in (loaded, rule):
            torch.manual_seed(0)
            answers.append(one.log_prob(q, x, solver=solver))
        torch.testing.assert_close(*answers)


def test_a_t_norm_alone_is_enough(again):
    rule = constraint(lambda y: rules.all_different(y) or y[0] == y[1], budget=Budget(nodes=40_000))
    p = classes(24, 24)
    expected = rule.log_prob(p, solver="product")
    loaded = again(rule)
    assert loaded.budget == rule.budget
    torch.testing.assert_close(loaded.log_prob(p, solver="product"), expected)
    values = torch.stack([torch.arange(24), torch.arange(24) // 2, torch.arange(24) % 5])
    assert loaded.check(values).tolist() == [True, True, False]


@pytest.mark.parametrize("name", ["sum", "one_hot", "specialised", "gaussian", "hybrid"])
def test_it_works_inside_another_predicate(name, again):
    rule, args, _ = RULES[name]
    loaded = again(rule, *args)
    outer = constraint(lambda *values: loaded(*values))
    torch.testing.assert_close(outer.log_prob(*args), rule.log_prob(*args))


def test_it_can_be_copied_pickled_and_saved_again(again, path):
    rule, args, _ = RULES["branches"]
    loaded = again(rule, *args)
    first = path.read_bytes()
    for other in (copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded)), again(loaded)):
        assert_same(other, rule, args)
    assert path.read_bytes() == first


def test_check_treats_edges_as_the_predicate_does(again):
    rule = constraint(lambda z: 0.1 < z[0] <= 0.7 and z[1] + z[2] / 3 <= 0.6)
    loaded = again(rule, square(3))
    ends = column(0.1, 0.7)
    firsts = torch.cat([ends, ends.nextafter(ends + 1), ends.nextafter(ends - 1)])
    points = torch.cartesian_prod(firsts, column(0.3, 0.3001), column(0.9))
    assert torch.equal(loaded.check(points), rule.check(points))
    assert loaded.check(points).sum() == 3


@pytest.mark.parametrize(
    ("name", "call", "message"),
    [
        ("sum", lambda c: c.log_prob(classes(4, 10), column(1, 2, 3)), r"random \[4\] of 10"),
        ("sum", lambda c: c.log_prob(classes(3, 10), numbers(3)), "total: torch.float32"),
        ("sum", lambda c: c.check(column([1, 2, 10]), column(22)), "from 1 to 10"),
        ("whole", lambda c: c.log_prob(classes(3, 3), torch.full((3, 2), 9.0)), "from 0 to 3"),
        ("whole", lambda c: c.log_prob(classes(3, 3), torch.full((3, 2), 0.5)), "x whole"),
        ("constants", lambda c: c.log_prob(bits(4), column(1, 2, 3, 5), {"sum": 5}), "3, 5"),
        (
            "constants",
            lambda c: c.log_prob(bits(4), column(1, 2, 3, 4), {"sum": 5}, strict=True),
            "strict: True",
        ),
        ("specialised", lambda c: c.log_prob(classes(3, 4), torch.eye(3).long()), r"\[0, 1, 0\]"),
        (
            "gaussian",
            lambda c: c.log_prob(Normal(numbers(3, 4).double(), 1), numbers(3)),
            "float64",
        ),
        ("fault", lambda c: c.log_prob(bits(3), column(0, 3, 1)), "raises .* IndexError"),
        ("fault", lambda c: c.check(column([0, 1, 1]), column(3)), "raises .* IndexError"),
    ],
)
def test_what_it_was_not_saved_for_raises(name, call, message, again):
    rule, args, _ = RULES[name]
    loaded = again(rule, *args)
    with pytest.raises(ValueError, match=message):
        call(loaded)
    assert torch.allclose(loaded.log_prob(*args), rule.log_prob(*args))


def test_it_has_no_lines_and_loses_no_gradient(again):
    weights = column(1.0, 2.0)
    loaded = again(constraint(lambda z, w: z @ w == 1, shared="w"), normal(2), weights)
    with pytest.raises(UnsupportedError, match="Ask the original"):
        loaded.why(numbers(3, 2), weights)
    with pytest.raises(UnsupportedError, match="w needs a gradient"):
        loaded.log_prob(normal(2), weights.requires_grad_())


def test_a_changed_value_is_never_saved_stale(again):
    limits, more = [1], [0]
    rule = constraint(lambda y, more: y.sum() <= limits[0] + more[0])
    rule.log_prob(bits(4), more)
    limits[0] = 2
    with pytest.raises(ValueError, match="as it is now, it has not been compiled"):
        again(rule)
    expected = rule.log_prob(bits(4), more)
    more[0] = 1
    assert torch.equal(again(rule).log_prob(bits(4), [0]), expected)


@dataclass
class Settings:
    k: int = 1


@pytest.mark.parametrize(
    ("predicate", "argument", "message"),
    [
        (lambda y, x: y[0] < x.lgamma(), column(3.0, 4.0, 5.0), r"lgamma\(\) to the observed x"),
        (lambda y, x: y.sum() == x.k, Settings(), "Settings, as in the constant argument 'x'"),
    ],
)
def test_what_cannot_be_saved_says_why(predicate, argument, message, path):
    path.write_text("before")
    with pytest.raises(UnsupportedError, match=message):
        constraint(predicate).save(path, bits(2), argument)
    assert [x.read_text() for x in path.parent.iterdir()] == ["before"]


def test_clauses_past_their_budget_are_not_saved(tmp_path, path):
    (source := tmp_path / "a.cnf").write_text(FILES["clauses.cnf"])
    with pytest.raises(TooComplexError, match="Cannot save a,"):
        constraint(suchthat.read(source), budget=Budget(nodes=1)).save(path)


def test_forms_that_left_the_cache_are_not_silently_lost(again, monkeypatch):
    monkeypatch.setattr(cache, "_CACHE", cache._Cache())
    monkeypatch.setattr(cache, "MAX_ENTRIES", 2)
    rule = constraint(lambda y: y.sum() == 1)
    for size in (2, 3, 4):
        rule.log_prob(bits(size))
    with pytest.raises(UnsupportedError, match="1 of its compiled forms have left the cache"):
        again(rule)
    half = Bernoulli(torch.full((1, 2), 0.5))
    assert again(rule, half).log_prob(half).exp().item() == pytest.approx(0.5)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SUCHTHAT_SEEDS", "12"))))
def test_a_generated_program_keeps_its_meaning(seed, again):
    predicate, source = generate(seed)
    args = oracle.classes(SIZE, CLASSES), column(0, 3), torch.rand(2, SIZE) < 0.5
    loaded, truth = again(constraint(predicate), *args), oracle.Enumeration(predicate, *args)
    torch.testing.assert_close(loaded.log_prob(*args), truth.log_prob, msg=source)
    values = truth.values[0][:, None].expand(-1, 2, -1)
    assert torch.equal(loaded.check(values, *args[1:]), truth.holds)


def test_layers_teachers_and_transforms_take_it(again):
    def answers(triangle, adds_up):
        torch.manual_seed(0)
        layer = suchthat.nn.PAL(3, triangle, (0, [1, 1]), knots=3, components=2)
        p, totals = RULES["sum"][1]
        loss = suchthat.constraint_loss(adds_up)
        return (
            layer(numbers(3, 3)).mean,
            suchthat.teach.teacher(p, suchthat.teach.Rule(adds_up, totals)).marginals,
            torch.func.grad(lambda x: loss(Categorical(logits=x), totals))(p.logits),
        )

    triangle, (adds_up, args, _) = constraint(lambda y: y.sum() <= 1), RULES["sum"]
    loaded = again(triangle, square(2)), again(adds_up, *args)
    torch.testing.assert_close(answers(*loaded), answers(triangle, adds_up))
