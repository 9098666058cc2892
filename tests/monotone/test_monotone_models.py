"""Which models the monotone functions read, and what they say about bad input."""

import math

import pytest
import torch
from relu_networks import Custom, mlp
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from suchthat import UnsupportedError
from suchthat.monotone import Envelope, counterexamples, verify

BOX = ([-2.0] * 4, [2.0] * 4)


def normalised(width, **options):
    layer = nn.BatchNorm1d(width, **options)
    for tensor in (layer.running_mean, *layer.parameters()):
        tensor.data.normal_()
    layer.running_var.uniform_(0.2, 3)
    return layer


def residual(x, a, b, c):
    h = a(x).relu_()
    out = b(h)
    out += h
    return c(F.relu(out, inplace=True)) + x[:, :1]


def dense(x, a, b, c):
    h = torch.cat([x, F.leaky_relu(a(x), 0.3)], dim=-1)
    return c(torch.cat((h, torch.relu(b(h)), torch.ones(len(x), 1)), 1)).squeeze(-1)


def reshaping(x, a):
    h = a(((x - 0.5) / torch.tensor([1.0, 2, 3, 4])).view(x.size(0), 2, 2)).relu()
    left, right = h.transpose(1, 2).flatten(1).chunk(2, 1)
    return (2 - torch.stack([left, -right.abs()], -1).mean(-1)).sum(1).to(x.dtype)


def keywords(x, f):
    h = torch.cat(tensors=[x[:, :2], torch.maximum(x, torch.zeros_like(x))[:, 2:]], axis=1)
    return torch.special.expit(torch.add(f(h), other=h.sum(axis=1, keepdims=True) * x.new_ones(1)))


def weight_normed():
    return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(4, 8)), *mlp(4, 8, 1)[1:])


def hooked():
    model = mlp(4, 8, 1)
    model[0].register_forward_hook(lambda layer, args, output: 1 - 2 * output)
    return model


MODELS = {
    "linear": lambda: nn.Linear(4, 1, bias=False),
    "batch norm and dropout": lambda: nn.Sequential(
        *(normalised(4, affine=False), nn.Linear(4, 20), normalised(20), nn.LeakyReLU(0.1, True)),
        *(nn.Dropout(), nn.Identity(), nn.Linear(20, 1), nn.Flatten(0)),
    ),
    "residual": lambda: Custom(residual, nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1)),
    "dense": lambda: Custom(dense, nn.Linear(4, 5), nn.Linear(9, 6), nn.Linear(16, 1)),
    "reshaping": lambda: Custom(reshaping, nn.Linear(2, 3)),
    "other rectifiers": lambda: nn.Sequential(
        *(*mlp(4, 8), nn.PReLU(8, -0.4), *mlp(8, 8), nn.Hardtanh(), *mlp(8, 8), nn.ReLU6()),
        *(*mlp(8, 1), nn.ReLU()),
    ),
    "clamps": lambda: Custom(lambda x, f: f(x.clamp(-1e30, 1)).clamp(-0.3, math.inf), mlp(4, 8, 1)),
    "keywords": lambda: Custom(keywords, mlp(4, 8, 1)),
    "weight norm": weight_normed,
    "a hook": hooked,
    "a falling end": lambda: Custom(lambda x, f: 5 - 3 * f(x).sigmoid().clamp(0.1), mlp(4, 8, 1)),
    "two ends": lambda: nn.Sequential(*mlp(4, 8, 1), nn.Tanh(), nn.Linear(1, 1), nn.Softplus(2)),
    "an end": lambda: nn.Sequential(*mlp(4, 8, 1), nn.ELU(), nn.LogSigmoid(), nn.LeakyReLU()),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_envelope_is_the_running_extreme_of_the_model_itself(name):
    model = MODELS[name]().double().eval()
    lines = (torch.rand(4, 1, 4).double() * 4 - 2).repeat(1, 2001, 1)
    lines[..., 1] = torch.linspace(-2, 2, 2001)
    outputs = model(lines.flatten(0, 1))
    outputs = outputs.reshape(4, 2001, *outputs.shape[1:])
    for direction, side, running in ((1, "upper", torch.cummax), (-1, "lower", torch.cummin)):
        found = Envelope(model, {1: direction}, BOX, side)(lines)
        assert_close(found, running(outputs, 1).values, rtol=0, atol=5e-3)
        # A second feature that cannot move leaves the value alone, but changes the method.
        fixed = ([lines[0, 0, 0], -2, -2, -2], [lines[0, 0, 0], 2, 2, 2])
        jointly = Envelope(model, {0: 1, 1: direction}, fixed, side)(lines[0, ::100])
        assert_close(jointly, found[0, ::100], rtol=0, atol=1e-11)
    start = Envelope(model, {1: 1}, BOX)(lines[:, 0])
    assert_close(start, outputs[:, 0], rtol=0, atol=1e-12)


def through_a_view(x):
    x = x.clone()
    x[:, :2].relu_()
    return x.sum(1)


def through_a_conversion(x):
    x.double().relu_()  # a copy in float32, and x itself in float64
    return x.sum(1)


def with_a_fallback(x):
    try:
        return x[:, 0].sin()
    except Exception:
        return x[:, 0]


def stack(*layers):
    return nn.Sequential(nn.Linear(4, 8), nn.Sequential(*layers), nn.Linear(8, 1)).eval()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (stack(nn.ReLU(), nn.GELU()), r"Layer '1.1' \(GELU\) applies gelu"),
        (stack(nn.Tanh()), r"Layer '1.0' \(Tanh\) applies tanh to several units"),
        (stack(nn.LayerNorm(8)), "LayerNorm"),
        (stack(nn.Softmax(1)), "Softmax"),
        (stack(nn.Unflatten(1, (1, 8)), nn.Conv1d(1, 1, 1), nn.Flatten()), "Conv1d"),
        (stack(nn.BatchNorm1d(8, track_running_stats=False)), "BatchNorm1d.* statistics"),
        (nn.Sequential(*mlp(4, 1), nn.SiLU()), "SiLU"),
        (nn.Sequential(*mlp(4, 1), nn.ELU(-1.0)), "negative alpha"),
        (nn.Sequential(*mlp(4, 1), nn.Softplus(1, 2)), "threshold"),
        (nn.Sequential(*mlp(4, 1), nn.Tanh(), *mlp(1, 3, 1)), "further layers after tanh"),
        (nn.Sequential(*mlp(4, 1), nn.Tanh(), nn.LeakyReLU(-1.0)), "further layers after tanh"),
        (nn.Linear(4, 2), "2 outputs"),
        (Custom(lambda x: x[:, 0].sigmoid() + x[:, 1]), "adds the result of sigmoid"),
        (Custom(lambda x: x[:, 0] * x[:, 1]), "multiplies"),
        (Custom(lambda x: 1 / x[:, 0]), "divides"),
        (Custom(lambda x: x[:, 0] ** 2), "pow"),
        (Custom(lambda x: x[:, 0].to(torch.int64)), "rounds"),
        (Custom(lambda x: x[:, 0] if x[:, 1] > 0 else x[:, 2]), "applies gt"),
        (Custom(lambda x: (x - x.mean(0)).sum(1)), "mixes the rows"),
        (Custom(lambda x: x.flip(0)[:, 0]), "mixes the rows"),
        (Custom(lambda x: x[:, 0] + torch.arange(len(x))), "rows of a batch differently"),
        (Custom(lambda x: x.max(1).values), "along an axis"),
        (Custom(lambda x: F.dropout(x[:, 0])), "at random"),
        (Custom(lambda x: (x[:, 0], x[:, 1])), "returns a tuple"),
        (Custom(through_a_view), "in place"),
        (Custom(through_a_conversion), "in place"),
        (Custom(with_a_fallback), "applies sin"),
        (Custom(lambda x: torch.as_tensor(x)[:, 0]), "without torch.as_tensor"),
        (Envelope(nn.Linear(4, 1), {0: 1}, BOX), "is an envelope"),
        (nn.Bilinear(4, 4, 1), "must take one tensor"),
        (Custom(lambda x: -x[:, 0] if torch.is_tensor(x) else x[:, 0]), "class of its input"),
        (Custom(lambda x: x[:, 0] / len(x)), "size of the batch"),
    ],
)
def test_what_is_unsupported_is_named(model, message):
    for function in (Envelope, verify):
        with pytest.raises(UnsupportedError, match=message):
            function(model, {0: 1}, BOX)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_models_own_rounding_is_not_taken_for_a_misreading(dtype):
    model = nn.Sequential(nn.Linear(4, 16), normalised(16), *mlp(16, *[64] * 8, 1)).to(dtype).eval()
    model[1].running_mean += model[0](torch.full((4,), 1000.0, dtype=dtype)).detach()
    x = torch.full((1, 4), 999.0, dtype=dtype)
    with torch.autocast("cpu"):
        assert Envelope(model, {0: 1}, (999, 1001))(x).dtype == dtype


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(8)])
def test_training_mode_is_refused_at_the_call_and_leaves_the_model_alone(layer):
    model, x = stack(layer).train(), torch.zeros(2, 4)
    envelope = Envelope(model, {0: 1}, (-2, 2))
    for call in (lambda: envelope(x), lambda: verify(model, {0: 1}, BOX)):
        with pytest.raises(UnsupportedError, match=r"'1.0' .* training mode.* model.eval\(\)"):
            call()
    assert layer.training
    assert getattr(layer, "num_batches_tracked", 0) == 0
    assert (envelope.eval()(x) >= model(x) - 1e-6).all()


@pytest.mark.parametrize(
    ("directions", "bounds", "message"),
    [
        ({4: 1}, BOX, "Unknown feature 4: .* from 0 to 3"),
        ({-1: 1}, BOX, "Unknown feature -1"),
        ({"income": 1}, (0, 1), "Unknown feature 'income'"),
        ({0: 0}, BOX, "Feature 0 has the direction 0"),
        ({0: "up"}, BOX, "direction 'up'"),
        ({}, BOX, "at least one"),
        ({0: 1}, ([0, 0, 3, 0], 1), "feature 2 are reversed"),
        ({0: 1}, (1, 0), "feature 0 are reversed"),
        ({0: 1}, (math.nan, 1), "feature 0 are NaN"),
        ({1: 1}, (0, [1, math.inf, 1, 1]), "Feature 1 needs finite bounds"),
        ({0: 1}, ([0, 0], [1, 1]), "takes 4 features, but gets 2.* one entry for each input"),
        ({0: 1}, [(0, 1)] * 4, r"must be \(low, high\)"),
        ({0: 1}, None, r"must be \(low, high\)"),
    ],
)
def test_a_bad_statement_is_named(directions, bounds, message):
    for function in (Envelope, verify, lambda *args: counterexamples(*args, torch.zeros(1, 4))):
        with pytest.raises(ValueError, match=message):
            function(mlp(4, 8, 1), directions, bounds)


def test_bad_rows_and_options_are_named():
    model, x = mlp(4, 8, 1), torch.zeros(2, 3, 4)
    envelope = Envelope(model, {0: 1}, ([0, -math.inf, 0, 0], 1))
    for value, kind in ((math.inf, "an infinite value"), (math.nan, "NaN")):
        x[1, 2, 0] = value
        with pytest.raises(ValueError, match=rf"x has {kind} in row \(1, 2\)"):
            envelope(x)
    with pytest.raises(ValueError, match=r"shape \[..., 4\].* but got \[2, 5\]"):
        envelope(torch.zeros(2, 5))
    with pytest.raises(TypeError, match="as_tensor"):
        envelope(x.numpy())
    with pytest.raises(ValueError, match="Feature 1 needs finite bounds"):
        verify(model, {0: 1}, envelope.bounds)
    with pytest.raises(ValueError, match="'upper' or 'lower'"):
        Envelope(model, {0: 1}, BOX, "top")
    with pytest.raises(TypeError, match="Budget"):
        verify(model, {0: 1}, BOX, budget=5)
    with pytest.raises(TypeError, match="must map"):
        verify(model, [1, 0, 0, 0], BOX)
    with pytest.raises(TypeError, match=r"nn\.Module"):
        verify(torch.relu, {0: 1}, BOX)
    with pytest.raises(ValueError, match="bounds as vectors"):
        verify(Custom(lambda x, f: f(x[:, :4]), model), {0: 1}, (0, 1))
    model[0].weight.data[3, 3] = math.nan
    with pytest.raises(ValueError, match="NaN or infinite weights"):
        envelope(torch.zeros(1, 4))
    ended = nn.Sequential(nn.Linear(1, 1), nn.Tanh(), nn.Linear(1, 1))
    ended[2].weight.data.fill_(math.nan)
    with pytest.raises(ValueError, match="NaN or infinite weights"):
        verify(ended, {0: 1}, (0, 1))
