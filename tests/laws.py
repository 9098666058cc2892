"""The laws of a conditioned distribution, stated once.

An engine's tests subclass `DiscreteLaws`, or `Laws` if its values cannot be listed, and supply a
`case` fixture. Parameters must be float64 leaves, so that gradients can be compared closely.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from oracle import Enumeration, is_random
from torch.distributions import Bernoulli, Categorical, kl_divergence
from torch.testing import assert_close

from suchthat import constraint, constraint_loss


@dataclass
class Case:
    """A predicate, and a function from `parameters` to the arguments of a satisfiable call."""

    predicate: Callable
    arguments: Callable
    parameters: tuple

    def __post_init__(self):
        self.rule = constraint(self.predicate)

    def args(self, parameters=None):
        return self.arguments(*(parameters or self.parameters))

    def condition(self, parameters=None):
        return self.rule.condition(*self.args(parameters))

    def check(self, values):
        supply = iter(each(values))
        return self.rule.check(*(next(supply) if is_random(arg) else arg for arg in self.args()))

    def others(self):
        """Other parameters of the same shapes."""
        return tuple((x.detach() + torch.rand_like(x)).requires_grad_() for x in self.parameters)


def each(values):
    return values if isinstance(values, tuple) else (values,)


def assert_same_function(actual, expected, inputs):
    """Equal values, and equal gradients in a random direction."""
    assert_close(actual, expected, atol=1e-9, rtol=1e-9)
    directions = [torch.randn_like(x) for x in each(expected)]
    found, wanted = (
        torch.autograd.grad(each(x), inputs, directions, retain_graph=True, materialize_grads=True)
        for x in (actual, expected)
    )
    assert_close(found, wanted, atol=1e-9, rtol=1e-9)


class Laws:
    """What holds for every engine."""

    def test_samples_and_mode_satisfy_the_constraint(self, case):
        q = case.condition()
        for values, lead in ((q.mode, ()), (q.sample(), ()), (q.sample((3, 7)), (3, 7))):
            assert_close(case.check(values), torch.ones(*lead, *q.batch_shape, dtype=torch.bool))
            assert q.log_prob(values).shape == (*lead, *q.batch_shape)
            assert q.log_prob(values).isfinite().all()

    def test_no_sample_beats_the_mode(self, case):
        q = case.condition()
        assert (q.log_prob(q.sample((100,))) <= q.log_prob(q.mode) + 1e-9).all()

    def test_a_seed_repeats_samples(self, case):
        draws = []
        for _ in range(2):
            torch.manual_seed(1)
            draws.append(case.condition().sample((20,)))
        assert_close(*draws, atol=0, rtol=0)

    def test_samples_agree_with_mean_and_entropy(self, case):
        q, count = case.condition(), 4000
        values = q.sample((count,))
        for value, mean, variance in zip(*map(each, (values, q.mean, q.variance)), strict=True):
            error = (value.double().mean(0) - mean).abs()
            assert (error <= 5 * (variance / count).sqrt() + 2 / count).all()
        surprise = -q.log_prob(values)
        assert (
            (surprise.mean(0) - q.entropy()).abs() <= 5 * surprise.std(0) / count**0.5 + 0.01
        ).all()

    def test_kl_to_itself_is_zero(self, case):
        q = case.condition()
        assert_close(kl_divergence(q, q), torch.zeros_like(q.entropy()), atol=1e-9, rtol=0)

    def test_loss_is_minus_log_prob(self, case):
        expected = -case.rule.log_prob(*case.args())
        for name, reduce in (("none", torch.clone), ("mean", torch.mean), ("sum", torch.sum)):
            loss = constraint_loss(case.rule, reduction=name)(*case.args())
            assert_same_function(loss, reduce(expected), case.parameters)

    def test_float32_agrees(self, case):
        single = tuple(x.detach().float() for x in case.parameters)
        q, reference = case.condition(single), case.condition()
        found = (case.rule.log_prob(*case.args(single)), *each(q.mean), q.entropy())
        wanted = (case.rule.log_prob(*case.args()), *each(reference.mean), reference.entropy())
        assert_close(found, tuple(x.float() for x in wanted), atol=3e-5, rtol=3e-5)
        assert case.check(q.sample((50,))).all()


class DiscreteLaws(Laws):
    """Every query and gradient equals that of enumeration."""

    @pytest.fixture
    def truth(self, case):
        return Enumeration(case.predicate, *case.args())

    def test_log_prob_and_two_derivatives(self, case, truth):
        results = (case.rule.log_prob(*case.args()), truth.log_prob)
        assert_same_function(*results, case.parameters)
        slopes = [
            torch.autograd.grad(x.sin().sum(), case.parameters, create_graph=True) for x in results
        ]
        assert_same_function(*slopes, case.parameters)

    def test_marginals(self, case, truth):
        expected = []
        for base, values in zip(filter(is_random, case.args()), truth.values, strict=True):
            if isinstance(base, Categorical):
                values = torch.nn.functional.one_hot(values, base.param_shape[-1])
            expected.append(torch.tensordot(truth.posterior.exp().T, values.double(), 1))
        assert_same_function(each(case.condition().marginals), tuple(expected), case.parameters)

    def test_log_prob_of_every_value(self, case, truth):
        found = case.condition().log_prob(tuple(values[:, None] for values in truth.values))
        assert_close(found, truth.posterior)
        assert_same_function(found[truth.holds], truth.posterior[truth.holds], case.parameters)

    def test_entropy(self, case, truth):
        expected = -(truth.posterior.exp() * truth.posterior.masked_fill(~truth.holds, 0)).sum(0)
        assert_same_function(case.condition().entropy(), expected, case.parameters)

    def test_kl(self, case, truth):
        others = case.others()
        other = Enumeration(case.predicate, *case.args(others))
        pairs = [(case.condition(others), other.posterior)]
        if len(bases := [*filter(is_random, case.args(others))]) == 1:
            pairs.append((bases[0], other.prior))
        for target, log_probs in pairs:
            gaps = (truth.posterior - log_probs).masked_fill(~truth.holds, 0)
            expected = (truth.posterior.exp() * gaps).sum(0)
            found = kl_divergence(case.condition(), target)
            assert_same_function(found, expected, (*case.parameters, *others))

    def test_mode_and_topk(self, case, truth):
        q, k = case.condition(), len(truth.posterior) + 1
        expected = truth.posterior.sort(0, descending=True).values
        assert_close(q.log_prob(q.mode), expected[0])
        values, log_probs = q.topk(k)
        assert_close(log_probs, torch.cat([expected, torch.full_like(expected[:1], -math.inf)]))
        assert_close(q.log_prob(values), log_probs.where(log_probs.isfinite(), expected[0]))
        flat = torch.cat([value.reshape(k, *q.batch_shape, -1) for value in each(values)], -1)
        for row, solutions in enumerate(truth.holds.sum(0)):
            assert len(flat[:, row].unique(dim=0)) == solutions

    def test_sample_frequencies(self, case, truth):
        count, same = 3000, True
        for drawn, values in zip(
            each(case.condition().sample((count,))), truth.values, strict=True
        ):
            same &= (
                (drawn == values[:, None, None]).reshape(len(values), *drawn.shape[:2], -1).all(-1)
            )
        probs = truth.posterior.exp()
        spread = (probs * (1 - probs) / count).sqrt()
        assert ((same.double().mean(1) - probs).abs() <= 5 * spread + 2 * truth.holds / count).all()

    def test_rsample_is_exact_with_the_marginals_gradient(self, case):
        q = case.condition()
        if any(isinstance(base, Categorical) for base in case.args()):
            with pytest.raises(NotImplementedError, match="OneHotCategorical"):
                q.rsample()
            return
        values = each(q.rsample((2,)))
        assert case.check(values).all()
        expected = [
            v.detach() + m - m.detach() for v, m in zip(values, each(q.marginals), strict=True)
        ]
        assert_same_function(values, tuple(expected), case.parameters)

    def test_values_look_like_the_bases(self, case):
        q = case.condition()
        for base, value, mode in zip(
            filter(is_random, case.args()), each(q.sample()), each(q.mode), strict=True
        ):
            plain = base.sample()
            assert (
                (value.shape, value.dtype) == (mode.shape, mode.dtype) == (plain.shape, plain.dtype)
            )


def from_logits(*shape, kind=Bernoulli, observed=()):
    """The `arguments` and `parameters` of a case with one random argument."""
    generator = torch.Generator().manual_seed(len(shape))
    logits = torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()
    return (lambda x: (kind(logits=x), *observed)), (logits,)
