"""A predicate compiles once, and a change to anything that it reads never gives a stale answer."""

import copy
import dataclasses
import functools
import pickle
import threading
import types

import numpy as np
import pytest
import torch
from oracle import assert_compiles_right, bits

from suchthat import constraint, constraint_loss

LIMIT = 1
CALLS = []


def below_limit(y):
    return y.sum() + y[0] <= LIMIT


def test_a_global(monkeypatch):
    inner = constraint(below_limit)
    for limit in (1, 2, 1):
        monkeypatch.setitem(globals(), "LIMIT", limit)
        assert_compiles_right(below_limit, bits(3))
        assert_compiles_right(lambda y: all(below_limit(row) for row in y), bits(2, 2))
        assert_compiles_right(lambda y: inner(y), bits(3))


def test_a_closure_value_and_a_helper():
    helper = torch.sum

    def predicate(y):
        return helper(y) == wanted

    for wanted in (1, 2):  # noqa: B007
        assert_compiles_right(predicate, bits(3))
    helper = torch.argmax
    assert_compiles_right(predicate, bits(3))


@dataclasses.dataclass
class Settings:
    k: int = 1
    lock: object = dataclasses.field(default_factory=threading.Lock)

    @property
    def doubled(self):
        return 2 * self.k

    def holds(self, y):
        return y.sum() + y[0] == self.k

    def __call__(self, y):
        return self.holds(y)


class Forgetful:
    k = 1

    def __getstate__(self):
        return {}

    def __call__(self, y):
        return y.sum() == self.k * 3 // 2


def changes():
    module, settings = types.ModuleType("config"), Settings()
    module.k = 1
    nested, tensor, array = {"k": [1]}, torch.tensor([1]), np.array([1])
    yield (lambda y: y.sum() == module.k), lambda: setattr(module, "k", 2)
    yield (lambda y: y.sum() == nested["k"][0]), lambda: nested["k"].insert(0, 2)
    yield (lambda y: y.sum() == tensor), lambda: tensor.numpy().fill(2)
    yield (lambda y: y.sum() == int(array[0])), lambda: array.fill(2)
    table, holder = {"k": 1}, Forgetful()
    yield (
        functools.partial(lambda values, y: y.sum() in values, table.values()),
        lambda: table.update(k=2),
    )
    yield holder, lambda: setattr(holder, "k", 2)
    predicates = [
        lambda y: y.sum() == settings.doubled,
        lambda y: y.sum() == getattr(settings, "k"),  # noqa: B009
        lambda y, given=settings: given.holds(y),
        settings.holds,
        settings,
        functools.partial(Settings.holds, settings),
    ]
    for predicate in predicates:
        yield predicate, lambda: setattr(settings, "k", 1 - settings.k)


@pytest.mark.parametrize(("predicate", "change"), list(changes()))
def test_a_change_in_place(predicate, change):
    rule = constraint(predicate)
    before = rule.log_prob(bits(3))
    change()
    assert not torch.equal(rule.log_prob(bits(3)), before)
    assert_compiles_right(predicate, bits(3))


def test_constants_of_equal_value_and_different_type():
    for constant in (1, True, 1.0, 2):
        assert_compiles_right(lambda y, c: y.sum() == len(str(c)), bits(4), constant)


def test_what_does_not_compile_again():
    class Model(torch.nn.Linear):
        k = 2

        def rule(self):
            return constraint(lambda y: y.sum() + y[1] == self.k)

    model, compilations = Model(2, 2), []
    for _ in range(2):
        rule = model.rule()
        compilations.append(rule.summary(bits(3)).split("compilations: ")[1])
        torch.nn.init.normal_(model.weight)
    assert compilations == ["1", "0"]


def test_a_predicate_that_logs_its_calls_runs_only_to_compile():
    def predicate(y):
        CALLS.append(1)
        return y[0] or y[1]

    loss = constraint_loss(predicate)
    loss(bits(3))
    calls = len(CALLS)
    loss(bits(3, rows=5))
    assert len(CALLS) == calls


@constraint
def decorated(y):
    return y.sum() + y[0] <= LIMIT


def test_decorated_functions_and_methods(monkeypatch):
    class Rules:
        k = 1

        @constraint
        def holds(self, y):
            return decorated(y) and y.sum() == self.k

    assert pickle.loads(pickle.dumps(constraint_loss(decorated))).constraint is decorated
    rules, p = Rules(), torch.distributions.Bernoulli(torch.full((1, 3), 0.5))
    assert rules.holds.log_prob(p).exp().item() == pytest.approx(2 / 8)
    monkeypatch.setitem(globals(), "LIMIT", 2)
    assert rules.holds.log_prob(p).exp().item() == pytest.approx(3 / 8)


def test_copies_and_pickles():
    loss = constraint_loss(constraint(below_limit))
    expected = loss(bits(3))
    assert copy.deepcopy(loss)(bits(3)) == pickle.loads(pickle.dumps(loss))(bits(3)) == expected


def test_a_distribution_keeps_the_parameters_that_it_was_given():
    logits = torch.zeros(1, 3)
    q = constraint(below_limit).condition(torch.distributions.Bernoulli(logits=logits))
    before = q.marginals
    logits += 5
    assert torch.equal(q.marginals, before)
