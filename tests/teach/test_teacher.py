"""Exact teachers and the objective, against a list of every outcome."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import bits, classes, one_hots, outcomes
from scipy.optimize import linprog
from torch.distributions import (
    Bernoulli,
    Categorical,
    Independent,
    MixtureSameFamily,
    Normal,
    kl_divergence,
)
from torch.nn.functional import one_hot
from torch.testing import assert_close

import suchthat
from suchthat import UnsatisfiableError, constraint
from suchthat.teach import Bound, Labels, Rewards, Rule, objective, student_loss, teacher

INF = math.inf
two_on = constraint(lambda y: y.sum() == 2)
adds_up = constraint(lambda y, total: y.sum() == total)
differ = constraint(lambda y: y[0] != y[1])
rising = constraint(lambda y: y[:-1] <= y[1:])
first_is = constraint(lambda y, which: y[0, which] == 1)


def noise(p):
    return torch.randn(p.logits.shape, dtype=torch.float64).requires_grad_()


class Listed:
    """The Standard Equation over a list of outcomes. Tables are `[values, rows]`."""

    def __init__(self, p, *experience, alpha=1, beta=1):
        self.p, (self.values, self.log_p) = p, outcomes(p)
        plain = isinstance(p, Categorical)
        self.codes = (one_hot(self.values, p.logits.shape[-1]) if plain else self.values).double()
        self.scores = sum(
            map(self.table, experience), beta * self.log_p if beta else 0 * self.log_p
        )
        best = self.scores >= self.scores.amax(0) - 1e-12
        self.log_q = (self.scores / alpha if alpha else best.double().log()).log_softmax(0)
        self.q = self.log_q.exp()
        self.marginals = torch.einsum("vr,v...->r...", self.q, self.codes)
        self.least = -alpha * (self.scores / alpha).logsumexp(0) if alpha else -self.scores.amax(0)

    def holds(self, rule):
        rows = range(self.log_p.shape[1])
        each = [[rule.constraint(y, *(x[i] for x in rule.args)) for i in rows] for y in self.values]
        return torch.tensor([[bool(x.all()) for x in row] for row in each]).double()

    def table(self, given):
        if isinstance(given, torch.Tensor):
            return (self.codes[:, None] * given).flatten(2).sum(2)
        if isinstance(given, torch.distributions.Distribution):
            return outcomes(given)[1]
        if isinstance(given, Labels):
            same = (self.values[:, None] == given.values) | ~given.known
            return same.flatten(2).all(2).double().log()
        rule = given if isinstance(given, Rule) else Rule(given)
        return self.holds(rule).log() if rule.is_hard else self.holds(rule) * rule.weight


def weights(*values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


SOME = torch.tensor([[True, False, False], [False, False, True]])
CASES = {
    "nothing": lambda: (bits(3),),
    "scores on bits": lambda: (p := bits(4), noise(p)),
    "scores on classes": lambda: (p := classes(2, 3), noise(p), noise(p)),
    "a count": lambda: (p := bits(5), noise(p), two_on),
    "observed": lambda: (p := classes(3, 3), Rule(adds_up, torch.tensor([2, 4])), noise(p)),
    "one-hot": lambda: (p := one_hots(2, 3), Rule(first_is, torch.tensor([0, 2])), noise(p)),
    "a model": lambda: (classes(3, 3), classes(3, 3, seed=1), rising),
    "labels": lambda: (classes(3, 3), Labels(torch.ones(2, 3), known=SOME), rising),
    "labels on bits": lambda: (bits(3), Labels(torch.ones(2, 3), known=SOME), bits(3, seed=1)),
    "two rules": lambda: (classes(3, 3), differ, Rule(adds_up, torch.tensor([2, 4]))),
    "a soft count": lambda: (p := bits(4), Rule(two_on, weight=weights(1.5, 0.0)), noise(p)),
    "a soft rule": lambda: (classes(3, 3), Rule(rising, weight=weights(0.5, 2.0))),
    "a soft rule that cannot hold": lambda: (
        bits(3),
        Rule(adds_up, torch.tensor([1, 9]), weight=2),
    ),
    "a negative weight": lambda: (bits(4), Rule(two_on, weight=weights(-1.0, 2.0))),
    "soft and hard": lambda: (
        p := classes(3, 3),
        Rule(rising, weight=1.0),
        differ,
        Rule(adds_up, torch.tensor([2, 4]), weight=weights(0.5, 3.0)),
        noise(p),
    ),
}


def leaves(p, experience):
    found = [x.weight if isinstance(x, Rule) else x for x in experience]
    return [p.logits, *(x for x in found if isinstance(x, torch.Tensor))]


def assert_same_gradients(ours, theirs, inputs):
    direction = torch.randn_like(theirs)
    options = {"retain_graph": True, "materialize_grads": True}
    got, expected = (torch.autograd.grad(x, inputs, direction, **options) for x in (ours, theirs))
    for x, a, b in zip(inputs, got, expected, strict=True):
        if x is inputs[0] and x.ndim == 3:  # normalised logits have no slope along their sum
            a, b = (g - x.softmax(-1) * g.sum(-1, keepdim=True) for g in (a, b))
        assert_close(a, b)


@pytest.mark.parametrize("alpha, beta", [(1, 1), (0.7, 2), (2, 0), (0, 1), (0, 0), (1e-30, 1)])
@pytest.mark.parametrize("case", CASES)
def test_every_query_matches_the_listed_teacher(case, alpha, beta):
    p, *experience = CASES[case]()
    truth = Listed(p, *experience, alpha=alpha * (alpha > 1e-20), beta=beta)
    q = teacher(p, *experience, alpha=alpha, beta=beta)
    close = {"atol": 1e-9 if alpha > 0.1 else 2e-6, "rtol": 0}
    assert_close(q.marginals, truth.marginals, **close)
    assert_close(q.log_prob(truth.values[:, None]).exp(), truth.q, **close)
    assert_close(q.entropy(), torch.special.entr(truth.q).sum(0), **close)
    assert_close(q.log_prob(q.mode).exp(), truth.q.amax(0), **close)
    top = q.topk(4)
    assert_close(top.log_probs.exp(), truth.q.topk(4, 0).values, **close)
    assert_close(q.log_prob(top.values[0]), top.log_probs[0])
    divergence = (torch.xlogy(truth.q, truth.q) - truth.q * truth.log_p).sum(0)
    assert_close(kl_divergence(q, p), divergence, **close)
    assert_close(student_loss(q, p, "none"), -(truth.q * truth.log_p).sum(0), atol=1e-5, rtol=0)
    least = objective(p, *experience, alpha=alpha, beta=beta, reduction="none")
    assert_close(least, truth.least, **close)


@pytest.mark.parametrize("case", CASES)
def test_gradients_samples_and_shapes(case):
    p, *experience = CASES[case]()
    options = {"alpha": 0.7, "beta": 2}
    truth, q = Listed(p, *experience, **options), teacher(p, *experience, **options)
    inputs, held = leaves(p, experience), truth.q.detach()
    assert_same_gradients(q.marginals, truth.marginals, inputs)
    assert_same_gradients(q.entropy(), -(truth.q * truth.log_q.clamp(min=-1e9)).sum(0), inputs)
    least = objective(p, *experience, **options, reduction="none")
    assert_same_gradients(least, truth.least, inputs)
    assert_same_gradients(student_loss(q, p, "none"), -(held * truth.log_p).sum(0), inputs)
    samples = q.sample((4000,))
    assert samples.shape[1:] == p.sample().shape and samples.dtype == p.sample().dtype
    shares = (samples == truth.values[:, None, None]).flatten(3).all(3).double().mean(1)
    assert_close(shares, held, atol=0.03, rtol=0)
    assert not shares[held == 0].any()
    assert_close(q.expand((3, 2)).marginals[1], q.marginals)


@pytest.mark.parametrize("case", CASES)
def test_exact_alternation_never_raises_the_objective(case):
    """One student for both rows, whose best parameters are the teacher's mean marginals."""
    p, *experience = CASES[case]()
    p, history = type(p)(p.probs[0].detach().expand(p.logits.shape)), []
    for _ in range(4):
        q = teacher(p, *experience, alpha=0.8)
        history.append(objective(p, *experience, alpha=0.8).item())
        p = type(p)(q.marginals.detach().mean(0).clamp(0, 1).expand(p.logits.shape))
        history.append(objective(p, *experience, alpha=0.8, q=q).item())
    assert np.diff(history).max() < 1e-12 and history[-1] < history[0]


def test_the_objective_of_a_stale_teacher():
    p, newer = bits(4), bits(4, seed=1)
    experience = noise(p), Rule(two_on, weight=1.0)
    old, new = Listed(p, *experience), Listed(newer, *experience, beta=2)
    expected = (old.q * (0.5 * old.log_q - new.scores)).sum(0).mean()
    q = teacher(p, *experience)
    assert_close(objective(newer, *experience, alpha=0.5, beta=2, q=q), expected)
    ones = torch.ones(2, 4)
    assert objective(p, Labels(ones), q=teacher(p)) == INF
    weighted = Labels(ones, torch.tensor([1.0, 3.0]))
    assert_close(objective(p, weighted, q=teacher(p, Labels(ones))), objective(p, weighted))


def test_the_limit_shares_ties_and_splits_near_ties():
    scores = torch.tensor(
        [[3.0, 1, 1, 1, -1], [3, 1, 1 + 1e-11, 1 - 1e-11, 0]], dtype=torch.float64
    )
    expected = torch.tensor([[3, 1, 1, 1, 0], [3, 0, 3, 0, 0]], dtype=torch.float64) / 3
    q = teacher(Bernoulli(logits=scores), two_on, alpha=0)
    assert_close(q.marginals, expected, atol=1e-6, rtol=0)


def test_a_student_that_is_certain_does_not_matter_at_beta_zero():
    p, labels = Categorical(torch.tensor([[1.0, 0.0]])), Labels(torch.tensor([1]))
    q = teacher(p, labels, beta=0)
    assert q.marginals.tolist() == [[0, 1]]
    assert objective(p, labels, beta=0) == 0 and student_loss(q, p) == INF
    assert student_loss(teacher(p), p) == 0


@pytest.mark.parametrize("rule", [rising, Rule(rising, weight=1.0)])
def test_large_scores_and_low_temperatures(rule):
    p = classes(3, 3)
    for scores, alpha in ((1e4 * noise(p), 1), (noise(p) - 1e4, 1), (noise(p), 1e-4)):
        truth = Listed(p, scores, rule, alpha=alpha)
        assert_close(teacher(p, scores, rule, alpha=alpha).marginals, truth.marginals)
        assert_close(objective(p, scores, rule, alpha=alpha), truth.least.mean())


def test_divergences_between_teachers():
    p, other, soft = classes(3, 3), classes(3, 3, seed=1), Rule(rising, weight=1.0)
    for ours, theirs in ([[soft], [soft]], [[soft], []], [[differ], [differ]]):
        a, b = Listed(p, *ours), Listed(other, *theirs)
        expected = (a.q * (a.log_q - b.log_q)).nansum(0)
        assert_close(kl_divergence(teacher(p, *ours), teacher(other, *theirs)), expected)
    assert_close(kl_divergence(differ.condition(p), teacher(other, differ)), expected)


def test_a_long_output_is_never_listed():
    p, rule = bits(300), constraint(lambda y: y.sum() == 100)
    scores = noise(p)
    tilted = Bernoulli(logits=(2 * p.logits + scores) / 0.5)
    q = teacher(p, scores, rule, alpha=0.5, beta=2)
    assert_close(q.marginals, rule.condition(tilted).marginals)
    soft = -(1 + math.expm1(20) * rule.log_prob(p).exp()).log().mean()
    assert_close(objective(p, Rule(rule, weight=20)), soft)


@pytest.mark.parametrize(
    "rules",
    [(), (differ,), (Rule(differ, weight=1.0),), (rising, *[Rule(differ, weight=0.5)] * 4)],
)
@pytest.mark.parametrize("make", [lambda: bits(4), lambda: classes(4, 3)])
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_a_padded_batch_equals_a_loop(rules, make, alpha):
    p, mask = make(), torch.tensor([[True, False, True, True], [True, True, False, False]])
    scores = noise(p).detach()
    scores[~mask] = math.nan
    q = teacher(p, scores, *rules, mask=mask, alpha=alpha)
    least = objective(p, scores, *rules, mask=mask, alpha=alpha, reduction="none")
    assert not q.marginals[~mask].any()
    for i, kept in enumerate(mask):
        row, own = type(p)(logits=p.logits[i, kept][None]), scores[i, kept][None]
        truth = Listed(row, own, *rules, alpha=alpha)
        assert_close(q.marginals[i, kept], truth.marginals[0])
        assert_close(least[i], truth.least[0])
        assert_close(student_loss(q, p, "none")[i], -(truth.q * truth.log_p).sum())
        assert_close(q.log_prob(q.mode)[i], truth.log_q.max())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("batch", [(), (0,), (3,), (2, 3)])
@pytest.mark.parametrize("alpha", [0, 1])
def test_types_and_batch_shapes(dtype, batch, alpha):
    p = Independent(Bernoulli(logits=torch.randn(*batch, 4).to(dtype)), 1)
    for rules in ((), (two_on,), (Rule(two_on, weight=1.0), differ)):
        q = teacher(p, torch.ones(4), *rules, alpha=alpha)
        assert (q.marginals.shape, q.marginals.dtype) == ((*batch, 4), dtype)
        assert (q.log_prob(q.sample((2,))).shape, q.entropy().dtype) == ((2, *batch), dtype)
        assert student_loss(q, p, "none").shape == batch and student_loss(q, p).isfinite()


def test_a_later_change_in_place_changes_no_answer():
    logits = torch.zeros(1, 3)
    q = teacher(Bernoulli(logits=logits), two_on)
    logits[0, 0] = 9
    q.marginals.zero_()
    assert_close((q.marginals, q.entropy().exp()), (torch.full((1, 3), 2 / 3), torch.tensor([3.0])))


def test_joined_rules_keep_their_options_and_see_changes(tmp_path):
    limit = [1]
    light = constraint(lambda y, sizes, *, slack: y @ sizes <= limit[0] + slack, shared="sizes")
    (tmp_path / "either.cnf").write_text("p cnf 3 1\n1 2 0\n")
    either, p = suchthat.read(tmp_path / "either.cnf"), bits(3)
    for limit[0] in (1, 3):
        q = teacher(p, either, Rule(light, torch.tensor([1, 2, 3]), slack=1))
        both = constraint(lambda y: y[0] + y[1] > 0 and y[0] + 2 * y[1] + 3 * y[2] <= limit[0] + 1)
        assert_close(q.marginals, Listed(p, both).marginals)


def test_other_students_take_hard_rules():
    p = Normal(torch.tensor([[1.0, 2.0, 3.0]]), 1.0)
    q = teacher(p, Rule(adds_up, 0), constraint(lambda z: z[0] == z[1]))
    assert_close(q.mean, torch.tensor([[-0.5, -0.5, 1.0]]))
    parts = Independent(Bernoulli(logits=torch.randn(2, 3, 4)), 1)
    mixture = MixtureSameFamily(Categorical(torch.ones(2, 3)), parts)
    assert_close(teacher(mixture, two_on).marginals, two_on.condition(mixture).marginals)
    with pytest.raises(TypeError, match="alpha = beta"):
        teacher(mixture, two_on, alpha=2)


def test_importing_loads_no_scipy():
    script = "import sys, suchthat; print(suchthat.teach.__name__, 'scipy.sparse' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["suchthat.teach", "False"]


# Bounds


def group_means(q, table, bound):
    each, rows = (q * table).sum(0), q.shape[1]
    per = bound.per
    index = {"batch": torch.zeros(rows).long(), "row": torch.arange(rows)}.get(per, per)
    members = one_hot(index).double()
    return each @ members / members.sum(0), index


def assert_optimal(p, experience, bounds, **options):
    """The conditions of Karush, Kuhn and Tucker, which suffice in a convex problem."""
    q, plain = teacher(p, *experience, *bounds, **options), Listed(p, *experience, **options)
    ours, scores = q.log_prob(plain.values[:, None]).exp(), plain.scores
    for bound, multiplier in zip(bounds, q.multipliers, strict=True):
        g = bound.feature
        table = plain.table(g) if isinstance(g, torch.Tensor) else plain.holds(Rule(g))
        (means, index), multiplier = group_means(ours, table, bound), multiplier.flatten()
        low = -INF if bound.at_least is None else bound.at_least
        high = INF if bound.at_most is None else bound.at_most
        assert ((means >= low - 1e-6) & (means <= high + 1e-6)).all()
        assert ((means - low < 1e-6) | (multiplier <= 0)).all()
        assert ((high - means < 1e-6) | (multiplier >= 0)).all()
        scores = scores + multiplier[index] * table
    assert_close(ours, (scores / options.get("alpha", 1)).softmax(0), atol=1e-7, rtol=0)
    return q


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([0.001, 0.3, 1, 5]))
def test_random_bounds_give_the_optimum(seed, count, alpha):
    torch.manual_seed(seed)
    p = bits(4, rows=5, seed=seed) if seed % 2 else classes(2, 3, rows=5, seed=seed)
    rules = [differ][: seed % 3]
    witness, bounds = Listed(p, 3 * noise(p).detach(), *rules, beta=0), []
    for _ in range(count):
        g = noise(p).detach() * 10.0 ** torch.randint(-2, 3, ())
        per = ["batch", "row", torch.tensor([0, 1, 2, 1, 0])][torch.randint(3, ())]
        met = group_means(witness.q.detach(), witness.table(g), Bound(g, per=per))[0].squeeze()
        ends = [(met, None), (None, met), (met, met), (met - 0.01, met + 0.01)]
        low, high = ends[torch.randint(4, ())]
        bounds.append(Bound(g, at_least=low, at_most=high, per=per))
    assert_optimal(p, rules, bounds, alpha=alpha)


def test_bounds_on_rules_at_the_edge_and_far_from_the_student():
    p, ones = bits(4, rows=3), torch.ones(4, dtype=torch.float64)
    assert_optimal(
        p, [differ], [Bound(two_on, at_least=0.9, per="row"), Bound(rising, at_most=0.01)]
    )
    assert_optimal(p, [], [Bound(two_on, at_least=1.0)])
    assert_optimal(p, [], [Bound(ones, at_most=0.0, per="row")])
    assert_optimal(Bernoulli(logits=p.logits - 500), [], [Bound(ones, at_least=1.5, per="row")])
    assert assert_optimal(p, [], [Bound(ones, at_most=4.0)]).multipliers[0] == 0


def test_redundant_class_rates_hold_in_float32():
    p, rates = Categorical(logits=5 * torch.randn(500, 3)), torch.tensor([0.1, 0.2, 0.7])
    bounds = [Bound(g, at_least=r, at_most=r) for g, r in zip(torch.eye(3), rates, strict=True)]
    q = teacher(p, *bounds)
    assert_close(q.marginals.double().mean(0), rates.double(), atol=1e-6, rtol=0)
    assert_close(objective(p, *bounds), kl_divergence(q, p).mean())
    assert_close(objective(p, *bounds, q=q), objective(p, *bounds))
    assert objective(p, *bounds, q=teacher(p)) == INF


def test_bounds_count_rows_by_weight_and_skip_empty_groups():
    p, known = Bernoulli(torch.full((3,), 0.5)), torch.tensor([True, False, False])
    labels = Labels(torch.ones(3), weights=torch.tensor([1.0, 3.0, 1.0]), known=known)
    q = teacher(p, labels, Bound(1.0, at_most=0.4, per=torch.tensor([0, 0, 2])))
    assert_close(q.marginals, torch.tensor([1.0, 0.2, 0.4]), atol=1e-6, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_bounds_at_alpha_zero_solve_the_linear_program(seed):
    p = bits(3, rows=4, seed=seed)
    g, truth = noise(p).detach().abs(), Listed(p, differ)
    allowed = truth.scores[:, 0].isfinite()
    table, gains = truth.table(g)[allowed], truth.scores[allowed].detach()
    low = (table.amax(0).mean() - 0.1).item()
    each = np.tile(np.eye(4), len(table))
    best = linprog(
        -gains.numpy().ravel() / 4, -table.view(1, -1).numpy() / 4, [-low], each, [1] * 4
    )
    bound = Bound(g, at_least=low)
    assert (teacher(p, differ, bound, alpha=0).marginals * g).sum(1).mean() > low - 1e-6
    assert objective(p, differ, bound, alpha=0).item() == pytest.approx(best.fun, abs=1e-6)


# Bad input

HALF, EVEN = Bernoulli(torch.full((2, 3), 0.5)), Categorical(torch.ones(2, 3))
ONES = torch.ones(2, 3)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(
    "p, experience",
    [
        (HALF, [Rule(adds_up, torch.tensor([1, 4]))]),
        (HALF, [two_on, Labels(torch.tensor([[1, 1, 0], [1, 1, 1]]))]),
        (HALF, [two_on, Rule(adds_up, torch.tensor([2, 1])), Bound(1.0, at_least=1)]),
        (Bernoulli(torch.tensor([[0.5], [0.0]])), [Labels(torch.ones(2, 1))]),
        (EVEN, [torch.tensor([[0.0], [-INF]])]),
        (EVEN, [Labels(torch.tensor([0, 1])), Labels(torch.tensor([0, 2]))]),
        (HALF, [Bound(1.0, at_least=torch.tensor([3.0, 3.001]), per="row")]),
        (HALF, [two_on, Bound(1.0, at_most=torch.tensor([2.0, 1.9]), per="row")]),
        (HALF, [Bound(1.0, at_least=2, per="row"), Bound(ONES.cumsum(0), at_most=3, per="row")]),
        (HALF, [Bound(Rule(adds_up, torch.tensor([1, 4])), at_least=0.5, per="row")]),
    ],
)
def test_impossible_experience_names_its_row(p, experience, alpha):
    with pytest.raises(
        UnsatisfiableError, match=r"(every outcome|cannot be met) in row 1"
    ) as error:
        teacher(p, *experience, alpha=alpha)
    assert error.value.rows == [1]


@pytest.mark.parametrize(
    "error, message, call",
    [
        (ValueError, "alpha must be", lambda: teacher(HALF, alpha=-1)),
        (ValueError, "beta must be", lambda: objective(HALF, beta=math.nan)),
        (TypeError, "logits=x", lambda: teacher(ONES, two_on)),
        (TypeError, r"Labels\(values\)", lambda: teacher(EVEN, torch.tensor([0, 1]))),
        (TypeError, r"constraint\(\)", lambda: teacher(HALF, lambda y: y[0])),
        (TypeError, r"Rule\(rule, \*arguments\)", lambda: teacher(HALF, adds_up)),
        (TypeError, "one random argument", lambda: teacher(HALF, Rule(adds_up, HALF, 2))),
        (ValueError, r"shape \(2, 3\)", lambda: teacher(HALF, torch.ones(2))),
        (ValueError, "Scores has NaN in rows 0, 1", lambda: teacher(HALF, ONES * math.nan)),
        (ValueError, r"\+inf", lambda: teacher(EVEN, ONES * INF)),
        (ValueError, "weight is NaN", lambda: teacher(HALF, Rule(two_on, weight=math.nan))),
        (ValueError, "known=", lambda: teacher(EVEN, Labels(torch.tensor([0, -100])))),
        (ValueError, "soft labels", lambda: teacher(EVEN, Labels(ONES / 3))),
        (ValueError, "at least 0", lambda: teacher(HALF, Labels(ONES, -torch.ones(2)))),
        (ValueError, "at least 0", lambda: teacher(EVEN, Rewards(-ONES))),
        (ValueError, "one action a row", lambda: teacher(HALF, Rewards(ONES))),
        (UnsatisfiableError, "every outcome", lambda: teacher(EVEN, Rewards(0 * ONES))),
        (ValueError, "student's kind", lambda: teacher(EVEN, HALF)),
        (ValueError, "needs at_least", lambda: teacher(HALF, Bound(1.0))),
        (ValueError, "cannot be met", lambda: teacher(HALF, Bound(1.0, at_least=2, at_most=1))),
        (ValueError, "per must be", lambda: teacher(HALF, Bound(1.0, at_most=1, per="rows"))),
        (ValueError, "same rules", lambda: objective(HALF, two_on, q=teacher(HALF))),
        (ValueError, "teacher's kind", lambda: student_loss(teacher(HALF), EVEN)),
        (TypeError, "constraint_loss", lambda: student_loss(HALF, HALF)),
    ],
)
def test_bad_input_names_the_cause(error, message, call):
    with pytest.raises(error, match=message):
        call()
