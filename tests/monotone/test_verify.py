"""Verdicts over a whole box."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from relu_networks import Custom, mlp, released
from scipy.optimize import linprog
from torch import nn

from suchthat import Budget
from suchthat.monotone import verification, verify


def assert_violated(model, directions, bounds):
    verdict = verify(model, directions, bounds)
    assert verdict.status == "violated", verdict.reason
    a, b = verdict.counterexample
    (feature,) = (a != b).nonzero()[0].tolist()
    assert (a != b).sum() == 1
    assert directions[feature] * (b - a)[feature] > 0
    low, high = (torch.tensor(end, dtype=torch.float64) for end in bounds)
    assert all(((low <= x.double()) & (x.double() <= high)).all() for x in (a, b))
    assert model(a[None]) > model(b[None])
    assert not verdict
    return a, b


def rising(*widths):
    model = mlp(*widths)
    for layer in model[::2]:
        layer.weight.data.abs_().div_(layer.in_features**0.5)
    return model


@pytest.fixture(params=["with lines", "by search alone"])
def either_way(request, monkeypatch):
    if request.param == "by search alone":
        monkeypatch.setattr(verification, "_LINES", 0)


@pytest.mark.parametrize("name", ["auto_mpg", "heart"])
def test_the_released_networks_are_not_monotone(data, name, either_way):
    model, bounds, record = released(data / "comet" / f"{name}.json")
    for case in record["envelopes"]:
        assert_violated(model, dict(zip(case["features"], case["directions"], strict=True)), bounds)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("narrow", [1, 2, 5])
def test_a_dip_a_ten_thousandth_wide_in_some_features(narrow, dtype, either_way):
    centre = torch.tensor([0.3137, 0.71, 0.05, 0.5, 0.93], dtype=dtype)[:narrow]

    def dipped(x, base):
        distance = (x[:, :narrow] - centre).abs().sum(1, keepdim=True)
        return base(x) - 50 * (5e-5 - distance).relu()

    a, b = assert_violated(Custom(dipped, rising(5, 32, 32, 1)).to(dtype), {0: 1}, ([0] * 5, 1))
    assert (torch.stack([a, b])[:, :narrow] - centre).abs().max() < 6e-5


def test_a_dip_outside_the_bounds_does_not_count():
    model = Custom(lambda x: x[:, 0] - 50 * (5e-5 - (x - 0.5).abs().sum(1)).relu())
    assert verify(model, {0: 1}, ([0, 0], [1, 0.4999]))
    assert verify(model, {0: 1}, ([0.5, 0], [0.5, 1]))
    assert_violated(model, {0: 1}, ([0, 0.5], [1, 0.5]))


def test_networks_that_are_monotone_by_construction():
    box, both = ([-3] * 6, 3), {0: 1, 1: 1}
    assert verify(rising(20, 128, 128, 128, 1).float(), dict.fromkeys(range(20), 1), (-9, 9))
    flipped = Custom(
        lambda x, f: 1 - f(x * torch.tensor([1, -1, 1, 1, 1, 1])).sigmoid(), rising(6, 9, 1)
    )
    assert verify(flipped, {0: -1, 1: 1}, box)
    assert_violated(flipped, both, box)
    partly = Custom(
        lambda x, f, free: f(torch.cat([x[:, :2], free(x[:, 2:])], 1)),
        rising(10, 32, 32, 1),
        mlp(4, 64, 8),
    )
    assert verify(partly, both, box)
    small = mlp(6, 32, 32, 1)
    steepest = (small[4].weight.abs() @ small[2].weight.abs() @ small[0].weight.abs()).max().item()
    assert verify(Custom(lambda x, f: f(x)[:, 0] + steepest * x[:, :2].sum(1), small), both, box)

    def min_max(x, planes):
        a, b, c, d = planes(x).unbind(1)
        return torch.minimum(torch.maximum(a, b), torch.maximum(c, d))

    assert verify(Custom(min_max, rising(6, 4)), both, box)


def test_flat_stretches_that_need_exact_cancellation():
    def steps(x):
        z = x @ torch.tensor([0.1, 0.7, 0.3])
        return (
            0.1 * z.relu() + 0.2 * (z.relu() - (-z).relu() + (-z).relu()) - 0.3 * (z - 0.2).relu()
        )

    verdict = verify(Custom(steps), {0: 1, 1: 1, 2: 1}, ([-1] * 3, 1))
    assert (verdict.status, verdict.counterexample) == ("monotone", None)


def least_slope(model, feature):
    """Over the cube, by trying every pattern of signs with a linear program."""
    layers = [(m.weight.numpy(force=True), m.bias.numpy(force=True)) for m in model[::2]]
    d, leak = model[0].in_features, getattr(model[1], "negative_slope", 0)

    def descend(depth, matrix, offset, rows, limits):
        weight, bias = layers[depth]
        matrix, offset = weight @ matrix, weight @ offset + bias
        if depth == len(layers) - 1:
            yield matrix[0, feature]
            return
        for signs in map(np.array, itertools.product([1, -1], repeat=len(bias))):
            a = np.vstack([rows, np.c_[-signs[:, None] * matrix, np.ones(len(bias))]])
            b, factors = np.r_[limits, signs * offset], np.where(signs > 0, 1, leak)
            margin = -linprog(-np.eye(d + 1)[d], a, b, bounds=[(-1, 1)] * d + [(None, 1)]).fun
            if margin > 1e-9:
                yield from descend(depth + 1, factors[:, None] * matrix, factors * offset, a, b)

    return min(descend(0, np.eye(d), np.zeros(d), np.zeros((0, d + 1)), []))


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), d=st.integers(1, 4), leak=st.sampled_from([0, 0.2]))
def test_the_verdict_turns_at_the_least_slope_of_any_region(seed, d, leak):
    torch.manual_seed(seed)
    model = mlp(d, 4, 3, 1, leak=leak)
    slope, box = least_slope(model, 0), ([-1] * d, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(verification, "_LINES", 0)
        assert verify(Custom(lambda x, f: f(x) - (slope - 1e-6) * x[:, :1], model), {0: 1}, box)
        assert_violated(Custom(lambda x, f: f(x) - (slope + 1e-6) * x[:, :1], model), {0: 1}, box)


@pytest.mark.parametrize("budget", [Budget(seconds=1e-9), Budget(seconds=0.3), Budget(nodes=20)])
def test_running_out_means_unknown(budget):
    tilted = Custom(lambda x, f: f(x) + 4 * x[:, :1], mlp(30, 64, 64, 64, 1))
    verdict = verify(tilted, {0: 1}, ([-3] * 30, 3), budget=budget)
    assert (verdict.status, verdict.counterexample, bool(verdict)) == ("unknown", None, False)
    assert "budget" in verdict.reason


def test_a_fall_that_the_model_cannot_show_is_unknown():
    model = nn.Linear(1, 1)
    model.weight.data.fill_(-1e-6), model.bias.data.fill_(1000)
    verdict = verify(model, {0: 1}, (0, 1))
    assert verdict.status == "unknown"
    assert "model.double()" in verdict.reason
    assert_violated(model.double(), {0: 1}, (0, 1))


@pytest.mark.parametrize("bound", [1e3, 1e7, 1e15, 1e30])
def test_vast_bounds_never_hide_a_dip(bound):
    model = Custom(lambda x: x[:, 0] - 5 * (1 - (x - 0.3).abs().sum(1)).relu())
    verdict = verify(model, {0: 1}, ([-bound] * 3, bound))
    assert verdict.status == ("violated" if bound <= 1e7 else "unknown")
