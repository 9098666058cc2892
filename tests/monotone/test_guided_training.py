"""Counterexample-guided training, and the plot."""

import copy
import sys

import pytest
import torch
from matplotlib.figure import Figure
from relu_networks import Custom, mlp
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from suchthat.monotone import Envelope, counterexamples, fit, plot

RISING, BOX = {0: 1}, (-2, 2)


def wavy_task():
    """The truth rises with x0. The model has learnt a wave on top of it."""
    x, model = torch.rand(400, 2) * 4 - 2, mlp(2, 32, 32, 1).float()
    truth = x[:, 0] + x[:, 1].abs() - 1
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(150):
        optimizer.zero_grad()
        F.mse_loss(model(x)[:, 0], truth + (3 * x[:, 0]).sin()).backward()
        optimizer.step()
    return model, x, truth


def total_gap(model, x):
    return sum(counterexamples(model, RISING, BOX, x, s).gaps.sum() for s in ("upper", "lower"))


def test_counterexamples_flatten_a_wave_that_the_labels_support():
    model, x, truth = wavy_task()
    y, before = truth + (3 * x[:, 0]).sin(), copy.deepcopy(model)
    envelope = fit(model, RISING, BOX, x, y, epochs=8, progress=False)
    assert (envelope.model, envelope.training, model.training) == (model, False, False)
    assert total_gap(model, x) < 0.6 * total_gap(before, x)
    for side in ("upper", "lower"):
        unguided = Envelope(before, RISING, BOX, side)
        assert F.mse_loss(envelope(x)[:, 0], y) < 0.8 * F.mse_loss(unguided(x)[:, 0], y)


@pytest.mark.parametrize("sigmoid", [False, True])
def test_classification(sigmoid, capsys):
    model, x, truth = wavy_task()
    before, labels = total_gap(model, x), truth > 0
    ended = nn.Sequential(model, nn.Sigmoid()) if sigmoid else model
    envelope = fit(ended, RISING, None, x, labels, task="classification", epochs=8, lr=0.01)
    assert ((envelope(x)[:, 0] > 0.5 * sigmoid) == labels).float().mean() > 0.95
    assert total_gap(model, x) < 0.2 * before
    assert_close(envelope.bounds, (x.amin(0).double(), x.amax(0).double()))
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("8/8", "loss=", "contradicted="))


def test_the_best_epoch_and_side_are_kept():
    model, x, _ = wavy_task()
    start = copy.deepcopy(model.state_dict())
    for side in ("upper", "lower"):
        y = Envelope(model, RISING, BOX, side)(x)  # no other weights or side can do as well
        assert fit(model, RISING, BOX, x, y, epochs=1, progress=False).side == side
        assert fit(model, RISING, BOX, x, -y, valid=(x, y), epochs=1, progress=False).side == side
        assert_close(model.state_dict(), start, rtol=0, atol=0)
    assert fit(model, RISING, BOX, x, y, side="upper", epochs=0, progress=False).side == "upper"


def test_a_run_that_diverges_gives_the_weights_back():
    model, x = mlp(2, 8, 1).float(), torch.randn(64, 2)
    start = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match="diverged"):
        fit(model, RISING, BOX, x, x[:, 0], lr=1e30, progress=False)
    assert_close(model.state_dict(), start, rtol=0, atol=0)


def test_batch_norm_dropout_and_several_features():
    model = nn.Sequential(*mlp(3, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), *mlp(16, 1))
    x = torch.randn(129, 3)
    y = x[:, 0] - x[:, 1]
    envelope = fit(model.float(), {0: 1, 1: -1}, None, x, y, epochs=15, lr=0.02, progress=False)
    assert F.mse_loss(envelope(x)[:, 0], y) < 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": torch.zeros(4)}, "one target for each row"),
        ({"y": torch.tensor([0, torch.nan, 0])}, "y has NaN in row 1"),
        ({"x": torch.full((3, 2), torch.nan), "bounds": None}, "x has NaN in rows 0, 1, 2"),
        ({"x": torch.zeros(0, 2)}, r"shape \[rows, features\]"),
        ({"task": "ranking"}, "'regression' or 'classification'"),
        ({"task": "classification", "y": torch.tensor([-1, 1, 1])}, "labels from 0 to 1"),
        ({"task": "classification", "model": mlp(2, 1).append(nn.Tanh())}, "has tanh last"),
        ({"valid": torch.zeros(3, 2)}, r"a pair \(x, y\)"),
        ({"side": "both"}, "'upper' or 'lower'"),
        ({"batch_size": 0}, "batch_size"),
        ({"valid": (torch.zeros(3, 5), torch.zeros(3))}, r"shape \[..., 2\]"),
    ],
)
def test_bad_input_is_named(changes, message):
    good = {"model": mlp(2, 4, 1), "bounds": BOX, "x": torch.zeros(3, 2), "y": torch.zeros(3)}
    with pytest.raises(ValueError, match=message):
        fit(directions=RISING, **good | changes)


def test_the_plot_draws_the_network_and_both_envelopes(monkeypatch):
    valley, row = Custom(lambda x: (x[:, 1] - 1).abs() + x[:, 0]), torch.tensor([10.0, 0])
    problem = valley, {1: 1}, ([0, 0], [20, 3])
    ax = plot(*problem, row, ax=Figure().subplots(), steps=4)
    assert {line.get_label(): line.get_ydata().tolist() for line in ax.lines} == {
        "Network": [11, 10, 11, 12],
        "Upper envelope": [11, 11, 11, 12],
        "Lower envelope": [10, 10, 11, 12],
    }
    assert (ax.lines[0].get_xdata().tolist(), ax.get_xlabel()) == ([0, 1, 2, 3], "Feature 1")
    with pytest.raises(ValueError, match="Unknown feature 2"):
        plot(*problem, row, 2)
    with pytest.raises(ValueError, match="one row"):
        plot(*problem, torch.zeros(2, 2))
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install ".\[plot\]"'):
        plot(*problem, row)
