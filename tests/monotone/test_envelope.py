"""Envelopes and maximal counterexamples: their values, their guarantee and their gradients."""

import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from relu_networks import Custom, highs_envelope, mlp, released, with_weights
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close

from suchthat import Budget, TooComplexError
from suchthat.monotone import Envelope, counterexamples

SIDES = pytest.mark.parametrize("side", ["upper", "lower"])
DIRECTIONS = pytest.mark.parametrize("directions", [{1: -1}, {0: 1, 2: -1}, {3: 1, 1: -1, 0: 1}])
BOX = (-2, 2)
NORMALS = torch.randn(3, 30, generator=torch.Generator().manual_seed(0))


def points(rows, features=4, dtype=torch.float64):
    return torch.rand(rows, features, dtype=dtype) * 4 - 2


@SIDES
@pytest.mark.parametrize("name", ["auto_mpg", "heart"])
def test_the_released_networks(data, name, side):
    model, bounds, record = released(data / "comet" / f"{name}.json")
    x = torch.tensor(record["test_x"], dtype=torch.float64)
    for case in record["envelopes"]:
        directions = dict(zip(case["features"], case["directions"], strict=True))
        expected = torch.tensor(case[side], dtype=torch.float64)[:, None]
        # The file widens the bounds for a row outside them, as counterexamples do.
        assert_close(
            model(counterexamples(model, directions, bounds, x, side).points),
            expected,
            rtol=0,
            atol=2e-8,
        )
        envelope = Envelope(model, directions, bounds, side)
        within = (x == x.clamp(*envelope.bounds))[:, case["features"]].all(1)
        assert within.sum() >= len(x) - 1
        assert_close(envelope(x)[within], expected[within], rtol=0, atol=2e-8)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    widths=st.lists(st.integers(1, 8), max_size=3),
    leak=st.sampled_from([0, 0, 0.2]),
    directions=st.dictionaries(st.integers(0, 4), st.sampled_from([1, -1]), min_size=1),
    side=st.sampled_from(["upper", "lower"]),
)
def test_generated_networks_match_a_milp(seed, widths, leak, directions, side):
    torch.manual_seed(seed)
    model, x = mlp(5, *widths, 1, leak=leak), 1.2 * points(2, 5)
    expected = highs_envelope(model, directions, BOX, x, side)
    assert_close(Envelope(model, directions, BOX, side)(x)[:, 0], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("directions", [{0: 1}, {0: 1, 1: -1}])
def test_a_wide_network_matches_a_fine_grid(directions):
    model, x = mlp(2, 70, 40, 1), points(1, 2)
    ends = [(-2, x[0, 0]), (x[0, 1], 2 if len(directions) == 2 else x[0, 1])]
    grid = torch.cartesian_prod(*(torch.linspace(*e, 200, dtype=x.dtype) for e in ends))
    assert -1e-12 < Envelope(model, directions, BOX)(x).item() - model(grid).max().item() < 0.02


def test_features_are_searched_together():
    """The peak at (-1, -1) is on neither axis through the row."""
    peak = Custom(lambda x: (1 - (x + 1).abs().sum(1)).relu())
    assert Envelope(peak, {0: 1, 1: 1}, ([-2, -2], 2))(torch.ones(2)) == 1


@pytest.mark.parametrize(
    "ridge",
    [
        lambda x: 1 - (x[:, 0] - 0.7 * x[:, 1] + 0.3 * x[:, 2]).abs(),
        lambda x: 1 - (x[:, 0] - 0.7 * x[:, 1]).relu() - (0.7 * x[:, 1] - x[:, 0]).relu(),
        lambda x: 1 - ((x[:, :2] - x[:, 1:]) @ NORMALS[:2, :9]).abs().sum(1),
        lambda x: (x @ NORMALS).abs().sum(1).neg() + 1,
    ],
)
def test_ridges_and_points_where_many_units_meet_finish_exactly(ridge):
    envelope = Envelope(
        Custom(ridge), {0: 1, 1: 1, 2: 1}, ([-2] * 3, 2), budget=Budget(nodes=10**5)
    )
    assert_close(envelope(points(3, 3).abs()), torch.ones(3).double(), rtol=0, atol=1e-12)


def test_a_maximum_of_zero_among_dead_units_is_no_loss_of_precision():
    """With no biases, a bound of 1e-16 has no larger value beside it to mark it as rounding."""
    for _ in range(100):
        model = mlp(2, 6, 7, 2, 1)
        for layer in model[::2]:
            layer.bias.data.zero_()
        model[-1].weight.data.abs_().neg_()
        found = Envelope(model, {0: 1, 1: 1}, BOX)(torch.full((2,), 2.0))
        assert found.abs() < 1e-12


@SIDES
@DIRECTIONS
@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()])
def test_float32_outputs_never_fall_even_outside_the_bounds(directions, side, ending):
    envelope = Envelope(mlp(4, 16, 16, 1).append(ending).float(), directions, BOX, side)
    steps = torch.rand(10, 60, 4) ** 8 * 1.5  # many are near the spacing of float32
    signs = torch.tensor([directions.get(i, 0) for i in range(4)])
    chains = points(10, dtype=torch.float32)[:, None] + signs * (steps.cumsum(1) - 4)
    assert chains.abs().max() > 3
    outputs = envelope(chains)
    assert (outputs.shape, outputs.dtype) == ((10, 60, 1), torch.float32)
    assert outputs.diff(dim=1).min() == 0


@SIDES
def test_one_feature_never_falls_in_the_last_bit_of_float64(side):
    envelope = Envelope(mlp(4, 24, 24, 1), {0: 1}, BOX, side)
    chains = points(20)[:, None].repeat(1, 300, 1)
    chains[..., 0] = (torch.rand(20, 300).double() ** 40 * 0.6).cumsum(1) - 2
    one_by_one = torch.stack([envelope(row) for row in chains[0, :20]])
    assert envelope(chains).diff(dim=1).min() == 0
    assert torch.equal(one_by_one, envelope(chains)[0, :20])


@SIDES
@DIRECTIONS
def test_gradients_follow_the_moving_optimum(directions, side):
    envelope = Envelope(mlp(4, 6, 5, 1, leak=0.1).append(nn.Tanh()), directions, BOX, side)
    names, values = zip(*envelope.named_parameters(), strict=True)

    def call(x, *values):
        return functional_call(envelope, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradcheck(call, ((1.2 * points(12)).requires_grad_(), *values))


def test_the_gradient_at_a_peak_and_at_the_bounds():
    """The peak, at x0 = x1, has height x1 / 2."""
    tent = Custom(lambda x: x[:, 1] / 2 - (x[:, 0] - x[:, 1]).abs())
    x = torch.tensor([[1.0, 0], [-1, 0], [-2, -3], [3, 4]], requires_grad=True)
    Envelope(tent, {0: 1}, ([-2, -2], 2))(x).sum().backward()
    assert x.grad.tolist() == [[0, 0.5], [1, -0.5], [0, 1.5], [0, -0.5]]


def test_training_through_the_envelope():
    envelope, x = Envelope(mlp(2, 16, 1).float(), {0: 1}, BOX), points(64, 2, torch.float32)
    optimizer, y = torch.optim.Adam(envelope.parameters(), 0.03), x[:, :1].tanh() - x[:, 1:].abs()
    for _ in range(100):
        optimizer.zero_grad()
        (loss := (envelope(x) - y).square().mean()).backward()
        optimizer.step()
    assert loss < 0.02


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].weight.data.neg_(),
        lambda model: model[2].bias.detach().numpy().fill(3),
        lambda model: model.load_state_dict(mlp(4, 8, 1, leak=0.1).state_dict()),
        lambda model: setattr(model[1], "negative_slope", 0.5),
        lambda model: model.__setitem__(2, nn.Linear(8, 1).double()),
    ],
)
def test_a_changed_model_is_never_stale(change):
    model, x = mlp(4, 8, 1, leak=0.1), points(3)
    envelope = Envelope(model, {0: 1}, BOX)
    before = envelope(x)
    change(model)
    assert not torch.allclose(envelope(x), before)
    assert_close(envelope(x)[:, 0], highs_envelope(model, {0: 1}, BOX, x, "upper"))


def test_it_behaves_as_a_module():
    envelope, x = Envelope(mlp(4, 8, 1).float(), {2: -1, 0: 1}, BOX, "lower"), points(5).float()
    expected = envelope(x)
    for twin in (copy.deepcopy(envelope), pickle.loads(pickle.dumps(envelope))):
        assert torch.equal(twin(x), expected)
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with mode:
            assert torch.equal(envelope(x), expected)
    assert torch.equal(envelope(x.T.contiguous().T), expected)
    assert torch.equal(envelope(x.long()), envelope(x.trunc()))
    assert (envelope(x[:0]).shape, envelope(x[0]).shape) == ((0, 1), (1,))
    assert envelope.double()(x.double()).dtype == torch.float64
    assert "directions={0: 1, 2: -1}, side='lower'" in repr(envelope)


@DIRECTIONS
def test_threads_change_no_result(directions):
    envelope, x = Envelope(mlp(4, 20, 20, 1), directions, BOX), points(200)
    before, results = torch.get_num_threads(), []
    for threads in (1, 2, before):
        torch.set_num_threads(threads)
        results.append(envelope(x))
    assert torch.equal(results[0], results[1])


@SIDES
@DIRECTIONS
def test_counterexamples_are_ordered_maximal_and_confirmed(directions, side):
    model, x, bounds = mlp(4, 16, 16, 1).float(), points(100).float() * 0.5, (-1.1, 1.1)
    result, sign = counterexamples(model, directions, bounds, x, side), 1 - 2 * (side == "lower")
    signs = torch.tensor([directions.get(i, 0) for i in range(4)])
    assert result.found.any()
    assert torch.equal(result.found, (result.points != x).any(1))
    assert (sign * signs * (x - result.points) >= 0).all()
    assert torch.equal(result.points[:, signs == 0], x[:, signs == 0])
    assert result.points.double().abs().max() <= 1.1
    gaps = sign * (model(result.points) - model(x))[:, 0]
    assert (gaps[result.found] > 0).all()
    assert_close(result.gaps, gaps)
    assert_close(model(result.points), Envelope(model, directions, bounds, side)(x))


def test_a_monotone_network_is_its_own_envelope_and_has_no_counterexample():
    model, x = mlp(4, 16, 16, 1), points(50)
    for layer in model[::2]:
        layer.weight.data.abs_()
    for directions in ({0: 1}, {0: 1, 1: 1, 3: 1}):
        assert_close(Envelope(model, directions, BOX)(x), model(x))
        assert not counterexamples(model, directions, BOX, x, "lower").found.any()
    assert counterexamples(model, {0: 1}, BOX, x[:0]).points.shape == (0, 4)


def sawtooth(depth):
    """It has 2^depth pieces on [0, 1]."""
    weights = [[[1, 1]], *[[[2, 2], [-4, -4]]] * (depth - 1), [[2], [-4]]]
    return with_weights(weights, [*[[0, -0.5]] * depth, [0]])


def test_a_line_with_thousands_of_knots():
    x = torch.tensor([[2.0**-13], [0.9]])
    assert Envelope(sawtooth(12), {0: 1}, (0, 1))(x).tolist() == [[0.5], [1]]
    with pytest.raises(TooComplexError, match="1,000 nodes"):
        Envelope(sawtooth(12), {0: 1}, (0, 1), budget=Budget(nodes=1000))(x)


@pytest.mark.parametrize(
    ("budget", "limit"), [(Budget(nodes=50), "50 nodes"), (Budget(seconds=0.05), "0.05 seconds")]
)
def test_an_envelope_past_its_budget_raises(budget, limit):
    envelope = Envelope(mlp(12, 64, 64, 64, 1), dict.fromkeys(range(12), 1), BOX, budget=budget)
    with pytest.raises(TooComplexError, match=limit):
        envelope(torch.full((1, 12), 2.0))


@pytest.mark.parametrize("directions", [{0: 1}, {0: 1, 1: 1}])
def test_an_overflow_raises(directions):
    model = with_weights([[[1e200, -1e200]] * 2, [[1e200], [-1e200]]], [[0, 0], [0]])
    with pytest.raises(TooComplexError, match="overflow"):
        Envelope(model, directions, BOX)(torch.ones(1, 2))


@pytest.mark.parametrize("directions", [{0: 1}, {0: 1, 1: 1}])
def test_bounds_too_wide_to_resolve_a_peak_raise(directions):
    peak, x = Custom(lambda x: (1 - (x - 0.25).abs().sum(1)).relu()), torch.tensor([2, 0.25])
    assert_close(Envelope(peak, directions, ([-1e7] * 2, 1e7))(x), torch.tensor(1.0))
    with pytest.raises(TooComplexError, match="Narrow the bounds"):
        Envelope(peak, directions, ([-1e15] * 2, 1e15))(x)
    rescaled = Custom(lambda x, f: f(x / 1e15), peak)
    assert Envelope(rescaled, directions, ([-1e15] * 2, 1e15))(x * 1e15) > 0.9999
