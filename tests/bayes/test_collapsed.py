"""Collapsed predictions, against references, exact integrals and Monte Carlo over the weights."""

import json
import math

import mpmath
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.functional import softplus
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from wandering import network, stacked, wander

from suchthat import UnsupportedError, integrate
from suchthat.bayes import CollapsedClassifier, CollapsedRegressor, Snapshots

LAYERS = [{}, {"layer": -2}]


def density_of_a_linear_model(y_minus_centre, radius, widths, **_):
    """In float32, from two snapshots whose weights differ by the widths."""
    snapshots = Snapshots(model := nn.Linear(len(widths), 2))
    model.bias.data = torch.tensor([0, math.log(math.expm1(radius**2 / 6))])
    for end in -0.5, 0.5:
        model.weight.data = torch.tensor([widths, [0] * len(widths)]) * end
        snapshots.collect()
    p = CollapsedRegressor(snapshots, len(widths), spread=1, floor=0)(torch.ones(1, len(widths)))
    return p.log_prob(torch.tensor([y_minus_centre])).exp()


def test_the_reference_densities_in_float32(data):
    for case in json.loads((data / "ciber" / "reference.json").read_text())["cases"]:
        expected = torch.tensor([case["density"]])
        assert_close(density_of_a_linear_model(**case), expected, rtol=2e-6, atol=0)


@pytest.mark.parametrize("width", [0, 1e-30, 1e-7, 1e-3, 0.5])
def test_a_narrow_weight_lowers_the_peak_by_a_quarter_of_its_width(width):
    assert density_of_a_linear_model(0, 1, [width]).item() == pytest.approx(1 - width / 4, 3e-7)


class Oracle:
    """One row of a network with one hidden layer. It puts the collapsed weights back in."""

    def __init__(self, snapshots, x, weights=2, layer=-1, units=1):
        self.parts, self.x, self.layer = stacked(snapshots), x, layer
        first, first_bias, last, last_bias = self.parts
        levels = first @ x + first_bias
        self.radii = (6 * softplus((last[:, 1] * levels.relu()).sum(1) + last_bias[:, 1])).sqrt()
        weight, bias, inputs = (
            (last, last_bias, levels[-1].relu()) if layer == -1 else (first, first_bias, x)
        )
        self.both = torch.cat([weight, bias[..., None]], -1)
        low, high = self.both.aminmax(dim=0)
        scores, chosen = (high - low)[:, :-1] * inputs.abs(), [0]
        scores += 1e-30 * torch.arange(len(inputs))  # a tie goes to the later feature
        if layer == -2:
            reach = (scores.sum(1) + (high - low)[:, -1]) / 2
            sway = last[-1, 0].abs() * ((levels[-1] + reach).relu() - (levels[-1] - reach).relu())
            chosen = sway.topk(units).indices.tolist()
        self.places = [
            (u, j) for u in chosen for j in [*scores[u].topk(weights).indices.tolist(), len(inputs)]
        ]
        self.low, self.high = (
            torch.stack([end[place] for place in self.places]) for end in (low, high)
        )

    def mean(self, snapshot, values):
        """The network's mean, given a value or a vector of them for each collapsed weight."""
        first, first_bias, last, last_bias = (part[snapshot] for part in self.parts)
        given = dict(zip(self.places, values, strict=True))
        inputs = [*(self.x if self.layer == -2 else (first @ self.x + first_bias).relu()), 1]
        sums = [
            sum(given.get((u, j), own) * inputs[j] for j, own in enumerate(row))
            for u, row in enumerate(self.both[snapshot])
        ]
        if self.layer == -1:
            return sums[0]
        return last_bias[0] + sum(gain * z.relu() for gain, z in zip(last[0], sums, strict=True))

    def triangle(self, snapshot, values, y):
        radius = self.radii[snapshot]
        return (radius - (y - self.mean(snapshot, values)).abs()).relu() / radius**2

    def draw(self, count):
        """The mean at random weights, as `[snapshots, count]`."""
        values = self.low[:, None] + (self.high - self.low)[:, None] * torch.rand(
            len(self.low), count
        )
        return torch.stack([self.mean(s, values) for s in range(len(self.radii))])


def case(options, rows=3, count=3):
    """Inputs, and snapshots with noise about as wide as their boxes, in float64."""
    model = network(3, 3, 2).double()
    model[-1].bias.data[1], model[-1].weight.data[0] = -3, torch.tensor([1.0, -1, 1])
    snapshots, x = wander(model, count), torch.randn(rows, 3).double()
    return snapshots, x, CollapsedRegressor(snapshots, spread=1, floor=0, **options)(x)


@pytest.mark.parametrize(
    "options", [{"weights": 0}, {"weights": 3}, {"layer": -2, "weights": 0}, {"layer": -2}]
)
def test_densities_equal_the_integral_over_the_weights(options):
    snapshots, x, p = case(options, rows=4)
    y = p.sample()
    for row, target, found in zip(x, y.tolist(), p.log_prob(y).exp(), strict=True):
        oracle = Oracle(snapshots, row, **options)
        box, volume = (oracle.low, oracle.high), (oracle.high - oracle.low).prod()
        weights = (lambda w, s=s, o=oracle, y=target: o.triangle(s, w, y) for s in range(3))
        assert_close(found, sum(integrate(w, bounds=box) for w in weights) / 3 / volume)


@pytest.mark.parametrize("options", [*LAYERS, {"layer": -2, "units": 2, "weights": 1}])
def test_every_query_agrees_with_monte_carlo_over_the_weights(options):
    snapshots, x, p = case(options, count=2)
    y, draws = p.sample((2,)), p.sample((20_000,))
    density, cdf = p.log_prob(y).exp(), p.cdf(y)
    if options:
        split = p.components.levels.abs() < p.components.widths.sum(-1) / 2
        assert split.any() and (p.components.gains < 0).any() and (p.components.gains > 0).any()
    for i, row in enumerate(x):
        oracle = Oracle(snapshots, row, **options)
        means, r = oracle.draw(100_000), oracle.radii[:, None]
        targets = (means + r * (torch.rand_like(means) - torch.rand_like(means))).flatten()
        heights = (r - (y[:, i, None, None] - means).abs()).relu() / r**2
        assert_close(density[:, i], heights.mean((1, 2)), rtol=0.01, atol=0.003)
        assert_close(cdf[:, i], (targets < y[:, i, None]).double().mean(1), rtol=0, atol=0.004)
        assert_close(p.mean[i], targets.mean(), rtol=0, atol=0.01)
        assert_close(p.variance[i], targets.var(), rtol=0.015, atol=0)
        assert stats.ks_2samp(draws[:, i], targets[::5]).pvalue > 0.001


@pytest.mark.parametrize("options", LAYERS)
@pytest.mark.parametrize("floor", [0, 0.3])
def test_the_density_integrates_to_one_and_to_the_other_queries(options, floor):
    p = CollapsedRegressor(wander(network(3, 6, 2).double()), floor=floor, **options)(
        torch.randn(4, 3).double()
    )
    y = torch.linspace(-16, 16, 20_001).double().sinh()[:, None]
    density = p.log_prob(y).exp()
    moments = [torch.trapezoid(density * (y - p.mean) ** k, y, dim=0) for k in range(3)]
    assert_close(moments, [torch.ones(4).double(), 0 * p.mean, p.variance], rtol=1e-5, atol=1e-5)
    assert_close(torch.cumulative_trapezoid(density, y, dim=0), p.cdf(y[1:]), rtol=0, atol=3e-5)
    levels = torch.tensor([[1e-9], [0.025], [0.5], [0.999]], dtype=torch.float64)
    assert_close(p.cdf(p.icdf(levels)), levels.expand(4, 4), rtol=1e-6, atol=0)
    assert stats.kstest(p.cdf(p.sample((5000,))).flatten(), "uniform").pvalue > 0.001


@pytest.mark.parametrize("options", LAYERS)
def test_no_finite_target_has_zero_density(options):
    p = CollapsedRegressor(wander(network(3, 6, 2)), **options)(torch.randn(2, 3))
    y = torch.tensor([[-3e38], [-1e6], [50], [1e20]])
    student = stats.t(3, p.mean.double(), (p.variance.double() / 3).sqrt())
    assert_close(p.log_prob(y), torch.tensor(student.logpdf(y) + math.log(0.3)).float())
    assert_close(p.cdf(y[1]), torch.tensor(0.3 * student.cdf(-1e6)).float(), rtol=1e-5, atol=0)
    assert p.icdf(torch.tensor([0, 1])).tolist() == [-math.inf, math.inf]
    assert p.cdf(torch.tensor([-math.inf, math.inf])).tolist() == [0, 1]


@pytest.mark.parametrize("options", LAYERS)
def test_a_row_depends_on_no_other_row_or_target(options):
    predict = CollapsedRegressor(wander(network(3, 6, 2)), **options)
    x, y = torch.randn(5, 3), torch.tensor([0.1, -1e4, 0, 3, 1e4])
    assert_close(predict(x).log_prob(y)[0], predict(x[:1]).log_prob(y)[0])
    assert_close(predict(x.view(5, 1, 3)).log_prob(y), predict(x).log_prob(y[:, None]).T)
    assert predict(x[:0]).sample((2,)).shape == (2, 0)


@pytest.mark.parametrize("options", [*LAYERS, {"layer": -2, "units": 2}])
@pytest.mark.parametrize("raw", [-200, 0, 1e4])
def test_weights_that_never_moved_leave_the_model_as_it_is(options, raw):
    model, x = network(3, 6, 2), torch.randn(5, 3)
    model[-1].bias.data[1] = raw
    p = CollapsedRegressor(wander(model, step=0), **options)(x)
    mean, raw = model(x).detach().unbind(1)
    assert_close((p.mean, p.variance), (mean, softplus(raw)))
    assert p.log_prob(torch.stack([mean, mean + 1])).isfinite().all()
    assert_close(p.icdf(0.5), mean, rtol=0, atol=1e-4)


def test_spreads_rise_from_the_newest_snapshot_to_the_oldest():
    snapshots = Snapshots(model := nn.Linear(1, 2, bias=False))
    for weight in 0.0, 1.0:
        model.weight.data[0] = weight
        snapshots.collect()
    p = CollapsedRegressor(snapshots, spread=(1, 16))(torch.ones(1, 1))
    assert p.components.widths[0, :, 2].tolist() == [2, 8]


@pytest.mark.parametrize("options", LAYERS)
def test_gradients_for_inputs_and_targets(options):
    predict = CollapsedRegressor(wander(network(3, 4, 2).double(), 2), **options)

    def queries(x, y):
        p = predict(x)
        return torch.stack([p.log_prob(y), p.cdf(y), p.variance, p.icdf(y.sigmoid())])

    inputs = [torch.randn(shape).double().requires_grad_() for shape in [(3, 3), 3]]
    assert torch.autograd.gradcheck(queries, inputs, fast_mode=True)


def test_a_gradient_through_polytopes_is_refused():
    _, _, p = case({"layer": -2, "units": 2})
    with pytest.raises(UnsupportedError, match="Use units=1"):
        p.log_prob(p.mean.clone().requires_grad_())


def test_calibration_finds_the_spread_that_made_the_targets():
    model, x = network(3, 6, 2), torch.randn(500, 3)
    model[-1].bias.data[1] = -8
    snapshots = wander(model, step=0.1)
    y = CollapsedRegressor(snapshots, spread=8)(x).sample()
    predict = CollapsedRegressor(snapshots, spread=1)
    assert predict.calibrate(x, y).scale == 8 == predict.calibrate(x, y[:, None]).scale
    assert_close(predict(x).variance, CollapsedRegressor(snapshots, spread=8)(x).variance)


def test_classes_agree_with_quadrature_over_the_weights_of_a_convolutional_network():
    backbone = nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Flatten())
    model, x = (
        nn.Sequential(backbone, nn.Linear(12, 5)).double().eval(),
        torch.randn(4, 1, 4, 4).double(),
    )
    snapshots, expected = wander(model, step=1), torch.zeros(4, 4, 5).double()
    low, high = stacked(snapshots)[-2].aminmax(dim=0)
    chosen = (backbone(x).abs()[:, None] * (high - low)).argmax(-1)
    steps = (torch.arange(2000).double() + 0.5) / 2000
    for s, state in enumerate(snapshots):
        model.load_state_dict(state)
        for row, features in enumerate(backbone(x).detach()):
            for c, j in enumerate(chosen[row]):
                weights = state["1.weight"].repeat(len(steps), 1, 1)
                weights[:, c, j] = low[c, j].lerp(high[c, j], steps)
                expected[s, row, c] = (weights @ features + state["1.bias"]).softmax(1)[:, c].mean()
    expected = (expected / expected.sum(-1, keepdim=True)).mean(0)
    assert_close(CollapsedClassifier(snapshots, spread=1)(x).probs, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("gap", [0.5, 30, 1000])
@pytest.mark.parametrize("width", [0, 1e-6, 0.01, 4, 3000])
def test_class_log_probabilities_in_float32_at_any_scale(gap, width):
    snapshots = Snapshots(model := nn.Linear(1, 2))
    model.bias.data = torch.tensor([0.0, gap])
    for end in -0.5, 0.5:
        model.weight.data = torch.tensor([[end * width], [0]])
        snapshots.collect()
    with mpmath.workdps(60):
        half, gap = mpmath.mpf(width or 1e-20) / 2, mpmath.mpf(gap)
        first = (mpmath.log1p(mpmath.exp(half - gap)) - mpmath.log1p(mpmath.exp(-half - gap))) / (
            2 * half
        )
        seconds = [1 / (1 + mpmath.exp(logit - gap)) for logit in (-half, half)]
        expected = float(mpmath.log(sum(first / (first + second) for second in seconds) / 2))
    for gradients in False, True:
        p = CollapsedClassifier(snapshots, spread=1)(torch.ones(1, 1, requires_grad=gradients))
        assert p.logits[0, 0].item() == pytest.approx(expected, rel=1e-6, abs=1e-5)


@pytest.mark.parametrize("size", [0, 0.01, 1, 100])
@pytest.mark.parametrize("spread", [0, (0.01, 30)])
def test_classes_in_float32_equal_those_in_float64(size, spread):
    model = nn.Linear(9, 70, bias=size > 0)  # with no size, all logits tie
    predict, x = CollapsedClassifier(wander(model), spread=spread), size * torch.randn(50, 9)
    found = predict(x)
    expected = predict.double()(x.double()).logits.float()
    assert_close(found.logits, expected, rtol=1e-5, atol=1e-5 * max(size, 1))
    assert_close(found.probs.sum(1), torch.ones(50))


def test_a_row_that_is_not_a_number_gives_no_number():
    snapshots, x = wander(network(3, 5, 2)), torch.tensor([[0, math.nan, 0]])
    assert CollapsedRegressor(snapshots)(x).log_prob(0).isnan()
    with pytest.raises(ValueError, match="nan"):
        CollapsedClassifier(snapshots)(x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_no_tensor_holds_rows_times_classes_times_features(dtype):
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                sizes.append(result.untyped_storage().nbytes())
            return result

    predict = CollapsedClassifier(wander(nn.Linear(100, 90, dtype=dtype)))
    with Watch():
        predict(torch.randn(80, 100, dtype=dtype))
    assert 80 * 90 * 4 <= max(sizes) <= 100 * 90 * 8


def test_classes_have_gradients_for_inputs():
    predict = CollapsedClassifier(wander(network(3, 4, 3).double()))
    assert torch.autograd.gradcheck(
        lambda x: predict(x).logits, torch.randn(2, 3).double().requires_grad_()
    )


def test_a_wide_last_layer_needs_no_tensor_larger_than_its_weights():
    class Largest(TorchDispatchMode):
        entries = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                self.entries = max(self.entries, result.untyped_storage().nbytes() // 8)
            return result

    model = torch.nn.Linear(128, 3100)
    snapshots = Snapshots(model)
    for _ in range(2):
        model.reset_parameters()
        snapshots.collect()
    predictor, x = CollapsedClassifier(snapshots), torch.randn(16, 128, requires_grad=True)
    with Largest() as largest:
        predictor(x).entropy().sum().backward()
        predictor(x.detach())
    assert 0 < largest.entries <= model.weight.numel()
