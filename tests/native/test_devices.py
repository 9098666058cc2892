"""Results follow their inputs' device: on CUDA if there is one, and on a simulated accelerator."""

from unittest.mock import patch

import pytest
import torch
from accelerator import SIMULATED, Accelerator, Uploads
from subjects import QUERIES, SUBJECTS, Model
from torch.distributions import (
    Bernoulli,
    Categorical,
    Normal,
    OneHotCategorical,
    Uniform,
    kl_divergence,
)
from torch.testing import assert_close
from wandering import network, wander

from suchthat import bayes, constraint, constraint_loss, losses, teach
from suchthat.distributions import Spline
from suchthat.nn import KSubset


@pytest.fixture(params=["simulated", "cuda"])
def device(request):
    if request.param == "simulated":
        with Accelerator(), Uploads():
            yield SIMULATED
    elif torch.cuda.is_available():
        yield torch.device("cuda", 0)
    else:
        pytest.skip("needs a CUDA device")


def assert_same_on(device, results):
    """`results(logits)` gives tensors, and they and their gradient equal those on the CPU."""
    logits, answers = torch.randn(3, 4, 3), []
    for x in (logits.to(device).requires_grad_(), logits.clone().requires_grad_()):
        found = results(x)
        total = sum(y.square().sum() for y in found if y.requires_grad)
        found = [*found, *torch.autograd.grad(total, x)]
        assert all(y.device == x.device for y in found)
        answers.append([y.cpu() for y in found])
    assert_close(*answers, atol=1e-4, rtol=1e-4)


BASES = {
    "bits": lambda x: Bernoulli(logits=x[..., 0]),
    "certain bits": lambda x: Bernoulli(x[..., 0].sigmoid() * torch.arange(4, device=x.device) / 3),
    "classes": lambda x: Categorical(logits=x),
    "one-hot": lambda x: OneHotCategorical(logits=x),
    "normal": lambda x: Normal(x[..., 0], x[..., 1].exp()),
}


@pytest.mark.parametrize("padding", [None, "mask", "index"])
@pytest.mark.parametrize("base", BASES)
def test_queries(device, base, padding):
    def results(x):
        weights, k = torch.ones(1, device=x.device), torch.ones(3, device=x.device)
        rule = constraint(lambda y, k: ((y[:, 1] if y.ndim == 2 else y) * weights).sum() == k)
        p, options = BASES[base](x), {}
        if padding == "mask":
            options["mask"] = (torch.arange(4, device=x.device) > 0).expand(3, 4)
        elif padding == "index":
            p = BASES[base](x[0])
            k, options["index"] = k[:2], torch.arange(4, device=x.device) // 2
        q = rule.condition(p, k, **options)
        values = q.rsample((20,)) if q.has_rsample else q.sample((20,))
        loss = constraint_loss(rule)(p, k, **options)
        found = [loss, q.mean, q.variance, q.entropy(), q.log_prob(q.mode), kl_divergence(q, q)]
        return [*found, rule.check(values, k, **options), values.isfinite()]

    assert_same_on(device, results)


REGIONS = {
    "plane": lambda y, k: y[0] + y[1] <= k or y[0] >= 0.9,
    "clipped plane": lambda y, k: y[0] + y[1] <= k,
    "tree": lambda y, k: y[0] <= y[1] and y[1] + y[2] <= 1.25,
    "solid": lambda y, k: y.sum() <= 1.25,
}


@pytest.mark.parametrize("region", REGIONS)
def test_regions(device, region):
    def results(x):
        rule, k = constraint(REGIONS[region]), x[:, 0, 0].sigmoid()
        values = x[:, :3].unsqueeze(1) + x[:, 2:, None]
        p = Spline(values.exp(), values.flip(-1), x[:, 3, :2], (0, 1))
        q = rule.condition(p, k)
        values = q.rsample((5,))
        found = [rule.log_prob(p, k), q.mean, q.variance, q.log_prob(q.mean / 9), q.mode]
        return [*found, rule.check(values, k), 0 * values]

    assert_same_on(device, results)


def test_hybrid_regions(device):
    def results(x):
        rule = constraint(lambda on, y: (y <= on + 0.5).all() and on.any())
        p = Bernoulli(logits=x[..., 0]), Uniform(0 * x[..., 1], 1 + x[..., 1].exp())
        q = rule.condition(*p)
        return [rule.log_prob(*p), *q.mean, q.log_prob(q.mode), *(0 * x for x in q.rsample())]

    assert_same_on(device, results)


def test_layers_and_losses(device):
    def results(x):
        flat, index = x.flatten(), torch.arange(36, device=x.device) % 2
        shares, layer = torch.ones(2, device=x.device), KSubset(2)
        return [
            layer(x).sum(-1),
            layer(flat, index=index).sum(),
            layer.kl_to_uniform(x),
            losses.label_proportion_loss(flat, shares / 2, index=index),
            losses.multiple_instance_loss(x[:2, 0], shares, mask=x[:2, 0] > -9),
            losses.positive_unlabeled_loss(x[0], flat, 0.3),
            losses.entropy_loss(Categorical(logits=x)),
        ]

    assert_same_on(device, results)


def test_teaching(device):
    def results(x):
        p, rows = Categorical(logits=x), torch.arange(3, device=x.device)
        mask = (torch.arange(4, device=x.device) > 0).expand(3, 4)
        labels = teach.Labels(torch.ones_like(mask).long(), weights=rows + 1, known=rows == 0)
        rule = teach.Rule(lambda y, k: y.sum() == k, rows + 2, weight=x[:, 0, 0].exp())
        bound = teach.Bound(x.detach()[0], at_least=-9, per=rows)
        q = teach.teacher(p, x.flip(0), labels, rule, mask=mask)
        losses = [teach.student_loss(q, p), teach.objective(p, labels, rule, bound)]
        penalty = teach.Multiplier(at_most=0.0)(x.square().mean())
        projected = teach.project_(x.detach().clone(), x.detach()[0, :1], at_most=0)
        return [*losses, penalty, projected, q.marginals, q.log_prob(q.mode), q.weights]

    assert_same_on(device, results)


def test_collapsed_predictions(device):
    snapshots = wander(network(3, 5, 2))

    def results(x):
        found = [bayes.CollapsedClassifier(snapshots).to(x.device)(x).probs]
        for layer in -1, -2:
            p = bayes.CollapsedRegressor(snapshots, layer=layer).to(x.device)(x)
            found += [p.log_prob(x[..., 0]), p.cdf(0), p.variance, 0 * p.sample()]
        return found

    assert_same_on(device, results)


@pytest.mark.parametrize("name", SUBJECTS)
def test_every_layer_loss_and_distribution(device, name):
    def results(x):
        torch.manual_seed(0)
        model = Model(name).to(x.device)
        ones = {"ones": lambda q: q.log_prob(torch.ones(q.event_shape, device=x.device))}
        with patch.dict(QUERIES, ones):
            found = model(x)
        # A device has its own random numbers, so only their shapes and devices can agree.
        return [0 * y.nan_to_num() for y in found] if SUBJECTS[name].random else found

    assert_same_on(device, results)
