"""Collecting and saving snapshots, and the models and arguments that the predictors refuse."""

import copy
import io
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from wandering import network, wander

from suchthat import UnsupportedError
from suchthat.bayes import CollapsedClassifier, CollapsedRegressor, Snapshots

both = pytest.mark.parametrize("predictor", [CollapsedRegressor, CollapsedClassifier])
X, Y = torch.linspace(-1, 1, 18).view(6, 3), torch.tensor([0, 1, 1, 0, 1, 0])


def saved(snapshots):
    torch.save(snapshots.state_dict(), file := io.BytesIO())
    return file.getvalue()


def along(values, **options):
    snapshots = Snapshots(model := nn.Linear(1, 2), **options)
    for value in values:
        model.weight.data.fill_(value)
        snapshots.collect()
    return snapshots


def test_the_newest_are_kept_in_bounded_memory():
    snapshots = along(range(200), keep=3)
    assert [state["weight"][0].item() for state in snapshots] == [197, 198, 199]
    assert len(saved(snapshots)) == len(saved(along(range(3), keep=3)))


@pytest.mark.parametrize(("fade", "width"), [(0, 100), (1, 50), (2, 25), (math.inf, 0)])
def test_a_range_forgets_by_degrees(fade, width):
    middle, found = along([0] * 499 + [100] + [0] * 500, fade=fade).box("weight")
    assert not middle.any()
    assert found[0].item() == pytest.approx(width, abs=0.1)


def test_until_one_is_dropped_a_box_is_from_the_least_to_the_greatest():
    middle, width = along([5, -1, 2, 3]).box("weight")
    assert (middle[0].item(), width[0].item()) == (2, 6)


def test_collecting_resumes_from_a_file():
    whole, resumed = along([9, 1, 4, 2, 3], keep=2), Snapshots(nn.Linear(1, 2), keep=2)
    resumed.load_state_dict(torch.load(io.BytesIO(saved(along([9, 1, 4, 2], keep=2)))))
    resumed.model.weight.data.fill_(3)
    resumed.collect()
    assert_close(resumed.box("weight"), whole.box("weight"))
    assert (len(resumed), resumed.collected) == (2, 5)


def test_version_1_still_loads():
    def state(weight):
        return {"weight": torch.tensor([[weight], [0.0]])}

    snapshots = Snapshots(nn.Linear(1, 2, bias=False))
    bounds = {"low": state(-3.0), "high": state(3.0)}
    snapshots.load_state_dict(
        {"version": 1, "collected": 9, "snapshots": [state(1.0), state(3.0)], **bounds}
    )
    p = CollapsedRegressor(snapshots, spread=1)(torch.ones(1, 1))
    assert (p.mean.item(), p.variance.item()) == pytest.approx((2, 6**2 / 12 + math.log(2)))


def test_each_snapshot_has_its_own_buffers_and_the_model_is_left_alone():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 2))
    snapshots, means = Snapshots(model), []
    for shift in range(3):
        model(X + 5 * shift)
        snapshots.collect()
        means.append(copy.deepcopy(model).eval()(X)[:, 0].detach())
    before = copy.deepcopy(model.state_dict())
    predictor = CollapsedRegressor(snapshots).train()
    assert_close(predictor(X).mean, torch.stack(means).mean(0))
    assert_close(predictor(X[:1]).mean, torch.stack(means).mean(0)[:1])
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and not model[0]._forward_hooks


@both
def test_a_predictor_is_a_module_of_its_own(predictor):
    snapshots = wander(network(3, 5, 2))
    first = predictor(snapshots).calibrate(X, Y)
    expected, before = first(X).log_prob(Y), saved(others := wander(network(3, 5, 2)))
    snapshots.model[0].reset_parameters()
    snapshots.collect()
    second = predictor(others)
    second.load_state_dict(first.state_dict())
    assert saved(others) == before
    for module in first, second, copy.deepcopy(first):
        assert_close(module(X).log_prob(Y), expected, rtol=0, atol=0)
    assert_close(second.double()(X.double()).log_prob(Y), expected.double(), rtol=0, atol=1e-5)
    with torch.inference_mode():
        assert_close(first(X).log_prob(Y), expected)
    with torch.autocast("cpu"):
        assert_close(first(X).log_prob(Y), expected, rtol=0, atol=0.05)
    assert_close(first.bfloat16()(X.bfloat16()).log_prob(Y), expected, rtol=0, atol=0.05)


@both
def test_a_model_may_change_its_type(predictor):
    snapshots = wander(network(3, 5, 2))
    expected = predictor(snapshots)(X).log_prob(Y).double()
    snapshots.model.double()
    assert_close(predictor(snapshots)(X.double()).log_prob(Y), expected, rtol=0, atol=1e-5)
    snapshots.collect()
    assert predictor(snapshots)(X.double()).log_prob(Y).dtype == torch.float64


@both
def test_threads_and_batch_shapes(predictor):
    predict = predictor(wander(network(3, 5, 2)))
    expected = predict(X).log_prob(Y)
    with ThreadPoolExecutor(3) as pool:
        assert_close(torch.stack([*pool.map(lambda x, y: predict(x).log_prob(y), X, Y)]), expected)
    assert_close(predict(X.view(2, 1, 3, 3)).log_prob(Y.view(2, 1, 3)), expected.view(2, 1, 3))
    assert predict(X[:0]).log_prob(Y[:0]).shape == (0,)


class Custom(nn.Module):
    """Its head is registered first, and it holds on to a tensor of its last pass."""

    def __init__(self, ending=lambda self, hidden: self.head(hidden)):
        super().__init__()
        self.head, self.body, self.ending = nn.Linear(2, 2), nn.Linear(3, 2), ending

    def forward(self, x, *, gain=1):
        self.hidden = self.body(input=gain * x).relu_()
        return self.ending(self, self.hidden)


@pytest.mark.parametrize("options", [{}, {"layer": -2}])
def test_the_last_layer_is_the_one_that_runs_last(options):
    snapshots, plain = wander(Custom()), Snapshots(network(3, 2, 2))
    snapshots.model(X)
    snapshots.model.snapshots = snapshots
    assert CollapsedRegressor(snapshots).members[0].snapshots is None
    for state in snapshots:
        names = (name.replace("body", "0").replace("head", "2") for name in state)
        plain.model.load_state_dict(dict(zip(names, state.values(), strict=True)))
        plain.collect()
    found = CollapsedRegressor(snapshots, **options)(X, gain=2).log_prob(Y)
    assert_close(found, CollapsedRegressor(plain, **options)(2 * X).log_prob(Y))


@both
@pytest.mark.parametrize("count", [0, 1])
def test_fewer_than_two_snapshots(predictor, count):
    with pytest.raises(ValueError, match=r"At least two snapshots.*collect\(\)"):
        predictor(along(range(count)))


def test_a_model_whose_shape_changed():
    snapshots = wander(network(3, 5, 2))
    snapshots.model[-1] = nn.Linear(5, 3)
    actions = (
        snapshots.collect,
        lambda: CollapsedClassifier(snapshots),
        lambda: Snapshots(snapshots.model).load_state_dict(snapshots.state_dict()),
    )
    for action in actions:
        with pytest.raises(
            ValueError, match=r"shape has changed.*2.weight was \[2, 5\] and is \[3"
        ):
            action()
    snapshots.model[-1] = nn.Linear(5, 2, bias=False)
    with pytest.raises(ValueError, match=r"2.bias was \[2\] and is absent. Start a new"):
        snapshots.collect()


@both
@pytest.mark.parametrize(
    "model",
    [
        nn.Conv1d(3, 2, 1),
        nn.Sequential(nn.Linear(3, 2), nn.Softmax(1)),
        nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)),
        Custom(lambda self, hidden: self.head(hidden).log_softmax(1)),
        Custom(lambda self, hidden: self.head(hidden).mul_(2)),
        Custom(lambda self, hidden: self.head(self.head(hidden))),
        Custom(lambda self, hidden: self.head(hidden).unbind(1)),
    ],
)
def test_an_unsuitable_last_layer(predictor, model):
    with pytest.raises(UnsupportedError, match=r"last layer must be a plain nn.Linear.*End the"):
        predictor(wander(model))(X)


def test_unsuitable_outputs_and_hidden_layers():
    with pytest.raises(UnsupportedError, match=r"2 outputs.*has 1.*gaussian_nll_loss"):
        CollapsedRegressor(wander(network(3, 5, 1)))
    with pytest.raises(UnsupportedError, match=r"a logit for each class.*For two classes"):
        CollapsedClassifier(wander(network(3, 5, 1)))
    for model in nn.Linear(3, 2), nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)):
        with pytest.raises(UnsupportedError, match=r"Linear, ReLU, Linear. Use layer=-1"):
            CollapsedRegressor(wander(model), layer=-2)(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: CollapsedRegressor(s, 13), "At most 13"),
        (lambda s: CollapsedRegressor(s, 1.5), "weights must be a count"),
        (lambda s: CollapsedRegressor(s, layer=0), "layer must be"),
        (lambda s: CollapsedRegressor(s, units=2), "with layer=-2"),
        (lambda s: CollapsedRegressor(s, floor=1), "floor must be"),
        (lambda s: CollapsedRegressor(s)(X).icdf(Y * 95), "probabilities"),
        (lambda s: CollapsedRegressor(s).calibrate(X, Y[:5]), r"in shape \[6\]"),
        (lambda s: CollapsedClassifier(s, spread=(2, 1)), "spread must be"),
        (lambda s: CollapsedClassifier(s, spread=math.nan), "spread must be"),
        (lambda s: CollapsedClassifier(s.model), "Expected Snapshots"),
        (lambda s: Snapshots(s.model, keep=1), "at least 2"),
        (lambda s: Snapshots(s.model.parameters()), "Pass the nn.Module"),
        (lambda s: Snapshots(s.model, keep=2).load_state_dict(s.state_dict()), "keep=4"),
        (lambda s: s.load_state_dict(s.model.state_dict()), "not the model's"),
        (lambda s: s.load_state_dict(s.state_dict() | {"version": 2}), "upgrade"),
        (lambda s: along([0, math.nan]), "weight is not finite"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(wander(network(3, 5, 2)))
