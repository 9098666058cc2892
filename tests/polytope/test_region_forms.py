"""Many dimensions, hybrid and per-row constraints, ragged batches, and the PAL layer."""

import copy
import math
import pickle
from itertools import product

import pytest
import shapely
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from laws import assert_same_function
from quadrature import Truth, parameters, random_spline
from scipy.stats import beta, kstest
from torch.distributions import (
    Bernoulli,
    Categorical,
    Independent,
    MixtureSameFamily,
    Normal,
    OneHotCategorical,
    Uniform,
)
from torch.testing import assert_close

from suchthat import (
    Budget,
    TooComplexError,
    UnsatisfiableError,
    UnsupportedError,
    constraint,
    constraint_loss,
    integrate,
    plot,
)
from suchthat.distributions import Spline
from suchthat.nn import PAL
from suchthat.polytope import plane, tree
from suchthat.rules import inside

SQUARE = ([0, 0], [1, 1])
ordered = constraint(lambda y: y[:-1] <= y[1:])


def unit(*shape):
    return Uniform(torch.zeros(shape, dtype=torch.float64), 1)


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def leaves(spline):
    return spline.values, spline.slopes, spline.logits


# Chains and trees


def test_ordered_uniforms():
    q, ranks = ordered.condition(unit(1, 24)), torch.arange(1, 25).double()[None]
    assert ordered.log_prob(unit(1, 24)).item() == pytest.approx(-math.lgamma(25), abs=1e-11)
    assert_close((q.mean, q.variance), (ranks / 25, ranks * (25 - ranks) / (25**2 * 26)))
    samples = q.sample((1000,))[:, 0]
    assert all(kstest(samples[:, i], beta(i + 1, 24 - i).cdf).pvalue > 1e-4 for i in range(24))
    assert ordered.check(q.mode).all() and "tree" in ordered.summary()


def test_fifty_ordered_coordinates_of_one_spline():
    values, slopes, logits = parameters(2, 1, 1, 4)
    spline = Spline(values.expand(-1, -1, 50, -1), slopes.expand(-1, -1, 50, -1), logits, (0, 1))
    found = ordered.log_prob(spline)
    assert_same_function(found, 0 * found - math.lgamma(51), (values, slopes))
    assert ordered.check(
        ordered.condition(spline.rearranged(torch.Tensor.float)).sample((5,))
    ).all()


@settings(max_examples=20)
@given(st.lists(st.tuples(*[st.integers(-2, 3)] * 3, st.booleans()), min_size=2, max_size=4))
def test_generated_trees_against_the_general_engine(edges):
    def predicate(y):
        for child, (parent, slope, offset, gap) in enumerate(edges, 1):
            distance = (y[child] - slope / 2 * y[parent % child] - offset / 8).abs()
            if not (distance >= 0.125 if gap else distance <= 0.375):
                return False
        return y[1] <= 0.875

    dims = len(edges) + 1
    rising = torch.tensor([0.0, 0.5, 1]).double().expand(1, 1, dims, 3)
    spline = Spline(rising, torch.full_like(rising, 0.5), torch.zeros(1, 1), (0, 1))
    for p, weight in ((unit(1, dims), 1), (spline, lambda y: (3 * y * y).prod())):
        expected = integrate(weight, predicate, ([0] * dims, 1), exact=True)
        assert constraint(predicate).log_prob(p).exp().item() == pytest.approx(expected, rel=1e-10)


def test_a_tree_in_chunks(monkeypatch):
    spline = random_spline(5, 2, ([0] * 4, [1] * 4), 3)

    def answers():
        q = ordered.condition(spline)
        assert ordered.check(q.sample((3,))).all()
        return ordered.log_prob(spline), q.mean

    whole = answers()
    monkeypatch.setattr(tree, "_AT_ONCE", 500)
    assert_same_function(answers(), whole, leaves(spline))


def test_a_tree_with_gaps_moves_its_samples_pass_by_pass(monkeypatch):
    spline = random_spline(2, 2, ([0] * 3, [1] * 3), 3)

    def slopes():
        torch.manual_seed(0)
        samples = constraint(lambda y: y.diff().abs() >= 0.25).condition(spline).rsample((3,))
        return torch.autograd.grad(samples.square().sum(), leaves(spline))

    whole = slopes()
    monkeypatch.setattr(tree, "_FEW_PASSES", 0)
    assert_close(slopes(), whole)


def test_an_observed_value_chooses_between_chains():
    spline, rising = random_spline(2, 2, ([0] * 8, [1] * 8), 14), torch.tensor([True, False])
    either = constraint(lambda y, up: (y.diff() >= 0).all() if up else (y.diff() <= 0).all())
    falling = constraint(lambda y: y.diff() <= 0)
    wanted = ordered.log_prob(spline).where(rising, falling.log_prob(spline))
    assert_close(either.log_prob(spline, rising), wanted)


@pytest.mark.parametrize(
    "predicate",
    [
        lambda y: all(y[i] < y[j] for j in range(8) for i in range(j)),
        lambda y: all(not y[j] < y[i] for j in range(8) for i in range(j)),
        lambda y: all(y[j] >= y[: j + 1].max() for j in range(8)),
    ],
)
def test_an_order_of_all_pairs_is_a_chain(predicate):
    spline = random_spline(2, 2, ([0] * 8, [1] * 8), 14)
    assert_close(constraint(predicate).log_prob(spline), ordered.log_prob(spline))


def test_an_order_with_a_cycle_is_empty_and_one_with_a_diamond_is_dense():
    assert constraint(lambda y: y <= y.roll(1)).log_prob(unit(1, 3)).item() == -math.inf
    assert constraint(lambda y: y[:, None] <= y).log_prob(unit(1, 3)).item() == -math.inf
    diamond = constraint(lambda y: (y[0] <= y).all() and (y <= y[3]).all())
    assert diamond.log_prob(unit(1, 4)).exp().item() == pytest.approx(1 / 12)


@pytest.mark.parametrize(
    ("predicate", "p"),
    [
        (lambda y: y.sum() <= 1, random_spline(1, 1, ([0] * 10, [1] * 10), 2)),
        (lambda y: (y - 0.5).abs().sum() <= 3, unit(1, 24)),
    ],
)
def test_what_cannot_fit_is_refused_by_its_size(predicate, p):
    with pytest.raises(TooComplexError, match=r"(?s)3,000,000 nodes.*solver='sample'"):
        constraint(predicate).log_prob(p)


def test_independent_groups_and_a_simplex():
    pairs = constraint(lambda y: y[:, 0] + y[:, 1] <= 1)
    assert pairs.log_prob(unit(1, 40, 2)).item() == pytest.approx(-40 * math.log(2))
    simplex = constraint(lambda y: y.sum() <= 1)
    assert simplex.log_prob(unit(1, 15)).item() == pytest.approx(-math.lgamma(16))
    q = simplex.condition(unit(1, 15))
    assert_close(q.mean, torch.full((1, 15), 1 / 16).double())
    assert kstest(q.sample((1000,))[:, 0, 7], beta(1, 15).cdf).pvalue > 1e-4


@pytest.mark.parametrize("base", ["uniform", "spline"])
def test_dense_constraints_are_refused_and_sampled(base):
    values = torch.ones(1, 2, 30, 3)
    p = unit(1, 30) if base == "uniform" else Spline(values, 0 * values, torch.zeros(1, 2), (0, 1))
    rule = constraint(lambda y: y.sum() <= 15, budget=Budget(nodes=100_000))
    with pytest.raises(TooComplexError, match="solver='sample'"):
        rule.log_prob(p)
    log_prob, error = rule.estimate(p)
    assert abs(log_prob + math.log(2)) < 4 * error < 0.2
    assert rule.check(rule.condition(p, solver="sample").sample((10,))).all()


def test_the_mode_of_a_long_chain_is_refused():
    with pytest.raises(TooComplexError, match="likeliest of many samples"):
        _ = ordered.condition(random_spline(1, 2, ([0] * 12, [1] * 12), 3)).mode


# Observed values

MAP = shapely.box(0, 0, 1, 1) - shapely.Polygon([(0.2, 0.2), (0.7, 0.3), (0.4, 0.8)])
PER_ROW = {
    "budget": lambda y, k: y @ k <= 0.4,
    "interval": lambda y, k: k[0] / 2 <= y[0] <= 0.5 + k[1] / 2,
    "reachable": lambda y, k: inside(y, MAP) and ((y - k).abs() <= 0.3).all(),
    "clipped disc": lambda y, k: (y - 0.5).norm() >= 0.3 and y[0] - k[0] <= k[1] * y[1],
    "moving disc": lambda y, k: (y - k).norm() >= 0.25,
    "moving map": lambda y, k: inside(y + k / 4, MAP),
    "either": lambda y, k: y[0] <= k[0] or y[1] / k[1] <= 1,
    "switch": lambda y, k: y[0] <= y[1] if k[0] > 0.5 else y[0] >= k[1],
    "sliver": lambda y, k: 0 <= y[0] - y[1] <= 1e-9 * k[0],
}


@pytest.mark.parametrize("predicate", PER_ROW.values(), ids=PER_ROW)
def test_observed_values_equal_constants(predicate):
    spline, rule = random_spline(3, 2, SQUARE, 4), constraint(predicate)
    observed = doubles([[0.3, 0.6], [0.8, 0.45], [0.3, 0.6]])
    q = rule.condition(spline, observed)
    found = rule.log_prob(spline, observed), q.mean, q.log_prob(q.mode).detach()
    for row, own in enumerate(observed):
        alone = constraint(lambda y, own=own: predicate(y, own))
        r = alone.condition(spline)
        wanted = alone.log_prob(spline), r.mean
        assert_same_function(
            *(tuple(x[row] for x in y[:2]) for y in (found, wanted)), leaves(spline)
        )
        assert found[2][row] == pytest.approx(r.log_prob(r.mode)[row].item(), abs=1e-6)
    assert rule.check(q.sample((30,)), observed).all()
    assert "compiled for each value" not in rule.summary()

    def answers(k):
        return rule.log_prob(spline, k), rule.condition(spline, k).mean

    assert torch.autograd.gradcheck(answers, observed.requires_grad_(), atol=1e-6, fast_mode=True)


@pytest.mark.parametrize("dims", [1, 2, 3, 5])
def test_the_gradient_for_a_budget(dims):
    """The simplex has volume kᵈ/d!, and its samples grow in proportion to k."""
    rule, k = constraint(lambda y, k: y.sum() <= k), doubles([0.9, 1e-3, 0.5]).requires_grad_()
    (slope,) = torch.autograd.grad(rule.log_prob(unit(3, dims), k).sum(), k)
    assert_close(slope, dims / k.detach(), rtol=1e-6, atol=0)
    samples = rule.condition(unit(3, dims), k).rsample()
    (slope,) = torch.autograd.grad(samples.sum(), k)
    assert_close(slope, (samples.sum(1) / k).detach(), rtol=1e-4, atol=0)
    (slope,) = torch.autograd.grad(rule.log_prob(unit(3, dims), k).sum(), k, create_graph=True)
    with pytest.raises(NotImplementedError, match="one derivative"):
        torch.autograd.grad(slope.sum(), k)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_the_gradient_for_a_budget_in_other_units(scale):
    rule, k = constraint(lambda y, k: scale * y.sum() <= k), doubles([0.3 * scale]).requires_grad_()
    (slope,) = torch.autograd.grad(rule.log_prob(unit(1, 2), k).sum(), k)
    assert_close(slope, 2 / k.detach(), rtol=1e-8, atol=0)


def test_budgets_in_chunks(monkeypatch):
    spline, budgets = random_spline(5, 2, SQUARE, 3), torch.linspace(0.5, 1.5, 5).double()
    rule = constraint(lambda y, k: y.sum() <= k)

    def answers():
        return rule.log_prob(spline, budgets), rule.condition(spline, budgets).mean

    whole = answers()
    monkeypatch.setattr(plane, "_AT_ONCE", 500)
    assert_same_function(answers(), whole, leaves(spline))


def test_observed_integers_and_infinities():
    rule = constraint(lambda y, i, most: y[i] <= 0.25 and y[1] <= most)
    found = rule.log_prob(unit(3, 2), torch.tensor([0, 1, 0]), doubles([0.5, math.inf, -math.inf]))
    assert_close(found.exp(), doubles([0.125, 0.25, 0]))


def test_a_second_region():
    spline = random_spline(2, 2, SQUARE, 3)
    first, second = constraint(lambda y, k: y.sum() <= k), constraint(lambda y, k: y[0] >= k)
    q, least = first.condition(spline, doubles([1, 1])), doubles([0.25, 0.25])
    whole, part = (Truth.of(spline, [(1, [[1, 1, -1], *more])]) for more in ([], [[-1, 0, 0.25]]))
    found = second.log_prob(q, least), second.condition(q, least).mean
    assert_same_function(found, ((part.mass / whole.mass).log(), part.mean), leaves(spline))
    assert second.log_prob(q, doubles([1.5, -1])).exp().tolist() == [0, 1]


# Discrete and real arguments together

HYBRID = {
    "gates": lambda on, y: ((y <= 0.25) | (on == 1)).all() and on.sum() <= 1,
    "count": lambda on, y: y.sum() <= 0.25 + on.sum() / 2,
    "branch": lambda on, y: y[0] <= y[1] if on[0] else on[1] and y.norm() >= 0.5,
    "product": lambda on, y: (on * y).sum() >= 0.5,
    "unrelated": lambda on, y: on.any() and y[0] <= 0.5,
}


@pytest.mark.parametrize("components", [1, 2])
@pytest.mark.parametrize("name", HYBRID)
def test_hybrids_equal_a_sum_over_discrete_values(name, components):
    predicate, spline = HYBRID[name], random_spline(2, components, SQUARE, 3)
    logits = torch.randn(2, 2).double().requires_grad_()
    bits, values = Bernoulli(logits=logits), doubles([*product((0, 1), repeat=2)])
    rules = [constraint(lambda y, on=on: predicate(on, y)) for on in values.long()]
    logs = torch.stack([own.log_prob(spline) for own in rules]) + bits.log_prob(
        values[:, None]
    ).sum(2)
    possible = logs[:, 0].isfinite()
    shares, values = logs.softmax(0)[possible], values[possible]
    parts = [own.condition(spline) for own, ok in zip(rules, possible, strict=True) if ok]
    rule = constraint(predicate)
    q = rule.condition(bits, spline)
    means = (
        shares.T @ values,
        sum(x[:, None] * part.mean for x, part in zip(shares, parts, strict=True)),
    )
    on, y = parts[-1], parts[-1].sample()
    found = rule.log_prob(bits, spline), *q.mean, q.marginals, q.log_prob((values[-1], y))
    wanted = logs.logsumexp(0), *means, means[0], shares[-1].log() + on.log_prob(y)
    assert_same_function(found, wanted, (logits, *leaves(spline)))
    samples = q.rsample((2000,))
    assert rule.check(tuple(x[:30] for x in samples)).all()
    assert_close(tuple(x.mean(0) for x in samples), means, atol=0.05, rtol=0)
    if name == "gates" and components > 1:
        with pytest.raises(TooComplexError, match="several regions"):
            _ = q.mode
    else:
        tops = shares.log() + torch.stack([part.log_prob(part.mode) for part in parts])
        assert_close(q.log_prob(q.mode), tops.amax(0), atol=1e-6, rtol=0)
    assert "circuit over polytopes" in rule.summary()


@pytest.mark.parametrize("kind", [Categorical, OneHotCategorical])
def test_a_class_picks_an_interval(kind):
    def predicate(y, label, most):
        label = label.argmax() if label.ndim else label
        return label <= y <= label + 0.5 and label <= most

    rule, most = constraint(predicate), torch.tensor([1, 2, -1])
    p = Uniform(torch.zeros(3), 4), kind(torch.tensor([0.25, 0.0, 0.75]).expand(3, 3))
    assert_close(rule.log_prob(*p, most).exp(), torch.tensor([1 / 32, 1 / 8, 0]))
    q = rule.condition(*p, most.abs())
    assert_close(q.mean[0], torch.tensor([0.25, 1.75, 0.25]))
    assert rule.check(q.sample((20,)), most.abs()).all()


def test_thirty_gates():
    rule = constraint(lambda on, y: ((y <= 0.5) | (on == 1)).all() and on.sum() == 3)
    found = rule.log_prob(Bernoulli(torch.full((1, 30), 0.5).double()), unit(1, 30))
    assert found.item() == pytest.approx(math.log(math.comb(30, 3)) - 57 * math.log(2))


# Shapes of batches


def test_several_splines_and_mixtures():
    a, b = random_spline(2, 2, SQUARE, 3), random_spline(2, 3, SQUARE, 4)
    half, both = (
        constraint(lambda y: y[0] <= y[1]),
        constraint(lambda a, b: a[0] <= a[1] and b[0] <= b[1]),
    )
    found = both.log_prob(a, b), *both.condition(a, b).mean
    wanted = half.log_prob(a) + half.log_prob(b), half.condition(a).mean, half.condition(b).mean
    assert_same_function(found, wanted, (*leaves(a), *leaves(b)))
    mixture = MixtureSameFamily(
        Categorical(doubles([[0.25, 0.75]])), a.rearranged(lambda x: x[None])
    )
    assert_close(half.log_prob(mixture).exp()[0], half.log_prob(a).exp() @ doubles([0.25, 0.75]))
    assert half.check(half.condition(mixture).sample((9,))).all()


@pytest.mark.parametrize("base", ["uniform", "coordinates", "splines"])
def test_masks_equal_a_loop(base):
    values, slopes, logits = parameters(3, 2, 4, 3)
    mask = torch.tensor([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]]).bool()

    def make(rows, kept):
        own = values.masked_fill(~mask[:, None, :, None], math.nan)[rows][:, :, kept]
        if base == "uniform":
            return Uniform(
                torch.zeros_like(own[:, 0, :, 0]), 1 + 0 * own[:, 0, :, 0].detach(), False
            )
        parts = own, slopes[rows][:, :, kept]
        if base == "coordinates":
            return Spline(*parts, logits[rows], (0, 1))
        weights = logits[rows][:, None].expand(-1, own.shape[2], -1)
        return Spline(*(x.transpose(1, 2)[..., None, :] for x in parts), weights, (0, 1))

    whole = make(slice(None), slice(None))
    q = ordered.condition(whole, mask=mask)
    samples = q.rsample((6,))
    assert ordered.check(samples, mask=mask).all() and not samples[:, ~mask].any()
    for row, kept in enumerate(mask):
        p = make([row], kept)
        r = ordered.condition(p)
        found = (
            ordered.log_prob(whole, mask=mask)[[row]],
            q.mean[[row]][:, kept],
            q.log_prob(samples)[:, [row]],
        )
        assert_close(
            found, (ordered.log_prob(p), r.mean, r.log_prob(samples[:, [row]][:, :, kept]))
        )


def test_an_index():
    index = torch.tensor([0, 1, 0, 1, 1])
    assert_close(ordered.log_prob(unit(5), index=index).exp(), doubles([1 / 2, 1 / 6]))
    assert_close(
        ordered.condition(unit(5), index=index).mean, doubles([1 / 3, 1 / 4, 2 / 3, 1 / 2, 3 / 4])
    )


def test_batch_shapes_and_broadcasting():
    spline = random_spline(6, 2, SQUARE, 3)
    flat = ordered.condition(spline)
    q = ordered.condition(Independent(spline.rearranged(lambda x: x.unflatten(0, (3, 1, 2))), 0))
    y = flat.sample((4,))
    wide = q.expand((5, 3, 4, 2))
    assert_close(
        wide.log_prob(y.view(4, 3, 2, 2).transpose(0, 1))[0],
        flat.log_prob(y).view(4, 3, 2).transpose(0, 1),
    )
    assert_close(wide.mean[4, :, 3], flat.mean.view(3, 2, 2))
    assert len(wide.sample((7,))[..., 0].unique()) == 7 * 5 * 3 * 4 * 2
    empty = ordered.condition(spline.rearranged(lambda x: x[:0]))
    assert empty.sample((2,)).shape == (2, 0, 2) and flat.sample((0,)).shape == (0, 6, 2)


def test_a_spline_by_itself():
    spline = random_spline(2, 3, ([-1, 0], [1, 5]), 4)
    truth, y = Truth.of(spline, [(1, [])]), spline.sample((5,))[:, 0]
    found = spline.mean, spline.variance, spline.log_prob(y[:, None])
    assert_same_function(found, (truth.mean, truth.variance, truth.log_density(y)), leaves(spline))
    assert spline.support.check(y).all() and spline.log_prob(doubles([0, 6])).isinf().all()


# The layer


def test_pal_learns_and_can_be_copied():
    layer = PAL(3, ordered, SQUARE, knots=6, components=2)
    features, target = torch.randn(64, 3), 0.1 * torch.rand(64, 2) + torch.tensor([0.2, 0.7])
    optimizer = torch.optim.Adam(layer.parameters(), 0.1)
    for _ in range(40):
        optimizer.zero_grad()
        (loss := -layer(features).log_prob(target).mean()).backward()
        optimizer.step()
    assert loss < -2.5 and "compilations: 0" not in ordered.summary()
    with torch.inference_mode():
        expected = layer(features).mean
    assert_close(copy.deepcopy(layer)(features).mean, expected)
    assert_close(pickle.loads(pickle.dumps(layer.state_dict())), layer.state_dict())
    assert layer(features[0]).sample().shape == (2,)
    assert layer(features.view(8, 8, 3)).mode.shape == (8, 8, 2)


def test_pals_derivatives():
    layer, features = PAL(3, ordered, SQUARE, 4, 2).double(), 9 * torch.randn(2, 3).double()

    def log_prob(x):
        return layer(x).log_prob(doubles([0.2, 0.7]))

    assert torch.autograd.gradcheck(log_prob, features.requires_grad_())
    assert torch.autograd.gradgradcheck(log_prob, features)
    slopes = (
        torch.autograd.grad(log_prob(features).sum(), features, create_graph=x)
        for x in (True, False)
    )
    assert_close(*slopes)


def test_a_target_outside_spoils_no_gradient():
    layer = PAL(3, lambda y, k: y.sum() <= k, SQUARE)
    targets = torch.tensor([[0.1, 0.1], [0.9, 0.9], [math.inf, 0], [-1, 0]])
    logs = layer(torch.randn(4, 3), torch.ones(4)).log_prob(targets)
    assert logs.isfinite().tolist() == [True, False, False, False]
    logs[logs.isfinite()].sum().backward()
    assert all(x.grad.isfinite().all() for x in layer.parameters())


def test_the_plot():
    q = PAL(3, lambda y: inside(y, MAP), SQUARE)(torch.randn(2, 3))
    ax = plot.density(q, 1, samples=7, resolution=50)
    heights = ax.images[0].get_array()
    assert heights.mask.mean() == pytest.approx(1 - MAP.area, abs=0.01)
    assert heights.sum() / 50**2 == pytest.approx(1, abs=0.02)
    assert len(ax.collections[0].get_offsets()) == 7
    plot.require("matplotlib.pyplot", "plot").close(ax.figure)


ONES = torch.ones(2, 1, 2, 3)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: PAL(3, ordered, ([0, 0], [1, math.inf])), ValueError, "unbounded"),
        (lambda: PAL(3, ordered, ([0, 2], [1, 1])), ValueError, "low < high"),
        (lambda: PAL(3, ordered, SQUARE, knots=1), ValueError, "knots"),
        (
            lambda: PAL(3, lambda y: y.sum() > 3, SQUARE)(torch.ones(1, 3)),
            UnsatisfiableError,
            "empty",
        ),
        (
            lambda: PAL(3, ordered, SQUARE)(torch.full((2, 3), math.nan)),
            ValueError,
            "NaN.*rows 0, 1",
        ),
        (lambda: constraint_loss(lambda y: y[0] == y[1])(unit(1, 2)), UnsatisfiableError, "row 0"),
        (lambda: ordered.log_prob(Uniform(torch.zeros(1, 2), math.inf)), ValueError, "unbounded"),
        (
            lambda: constraint(lambda y: y.sin() < 1).log_prob(unit(1, 2)),
            UnsupportedError,
            "non-linear.*sample",
        ),
        (
            lambda: constraint(lambda y: y**3 < 1).log_prob(unit(1, 2)),
            UnsupportedError,
            "non-linear.*sample",
        ),
        (
            lambda: constraint(lambda y: y @ y < 1).log_prob(unit(1, 3)),
            UnsupportedError,
            "non-linear.*sample",
        ),
        (
            lambda: constraint(lambda y, z: y < z).log_prob(unit(1), Normal(torch.ones(1), 1)),
            TypeError,
            "sample",
        ),
        (
            lambda: constraint(lambda y: y[0] < torch.rand(())).log_prob(unit(1, 2)),
            UnsupportedError,
            "random",
        ),
        (lambda: Spline(ONES, ONES, torch.ones(2), SQUARE), ValueError, "logits of shape"),
        (lambda: Spline(ONES, ONES, torch.ones(2, 1), ([0] * 3, 1)), ValueError, "bounds have 3"),
        (
            lambda: Spline(ONES, ONES, torch.ones(2, 1), SQUARE).entropy(),
            NotImplementedError,
            "Estimate",
        ),
        (
            lambda: ordered.condition(unit(1, 2)).log_prob(torch.ones(3)),
            ValueError,
            "must have shape",
        ),
        (
            lambda: (
                constraint(lambda y: inside(y, shapely.box(1 + 1e-10, 0, 1 + 2e-10, 1)))
                .condition(Uniform(torch.zeros(1, 2), 2))
                .sample()
            ),
            FloatingPointError,
            "float64",
        ),
    ],
)
def test_bad_input(action, error, message):
    with pytest.raises(error, match=message):
        action()
