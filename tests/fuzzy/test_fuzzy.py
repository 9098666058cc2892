import itertools
import math
from functools import reduce

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Enumeration, bits, classes, one_hots
from torch.distributions import Bernoulli, Categorical, Normal
from torch.testing import assert_close

from suchthat import UnsatisfiableError, UnsupportedError, constraint, constraint_loss
from suchthat.rules import all_different, hierarchy, simple_path
from suchthat.solvers import Product, TNorm

ANDS = {
    "product": lambda a, b: a * b,
    "godel": torch.minimum,
    "lukasiewicz": lambda a, b: (a + b - 1).clamp(min=0),
}
every_norm = pytest.mark.parametrize("solver", ANDS)


def logic(solver):
    def both(*truths):
        return reduce(ANDS[solver], truths)

    return both, lambda *truths: 1 - both(*(1 - truth for truth in truths))


def assert_truth(found, truth, inputs):
    assert_close(found.exp(), truth)
    live = truth > 1e-12
    slopes = [
        torch.autograd.grad(x.sum(), inputs, retain_graph=True, materialize_grads=True)
        for x in (found[live], truth[live].log())
    ]
    assert_close(*slopes)


trees = st.recursive(
    st.just("y"),
    lambda inner: st.one_of(
        st.tuples(st.just("not"), inner),
        st.tuples(st.sampled_from(["and", "or", "&", "|", "<="]), inner, inner),
    ),
    max_leaves=7,
)


@every_norm
@settings(max_examples=25)
@given(trees)
def test_generated_formulas_follow_the_definitions(solver, tree):
    logits = (2 * torch.randn(6, 7, dtype=torch.float64)).requires_grad_()
    (both, either), numbers = logic(solver), itertools.count()

    def walk(node):
        if node == "y":
            return f"(y[{(i := next(numbers))}] == 1)", logits[:, i].sigmoid()
        (a, x), (b, y) = (*map(walk, node[1:]), (None, None))[:2]
        if node[0] == "not":
            return f"({a} == 0)", 1 - x
        combine = both if node[0] in ("and", "&") else either
        return f"({a} {node[0]} {b})", combine(1 - x if node[0] == "<=" else x, y)

    source, truth = walk(tree)
    found = constraint(eval(f"lambda y: {source}")).log_prob(
        Bernoulli(logits=logits), solver=solver
    )
    assert_truth(found, truth, logits)


EDGES = [(1, 0), (2, 0), (3, 1), (3, 2), (4, 3)]


def early_returns(y):
    for child, parent in EDGES:  # noqa: SIM110
        if y[child] and not y[parent]:
            return False
    return True


@every_norm
@pytest.mark.parametrize(
    "predicate",
    [
        early_returns,
        lambda y: all(y[parent] or not y[child] for child, parent in EDGES),
        lambda y: y[[1, 2, 3, 3, 4]] <= y[[0, 0, 1, 2, 3]],
        lambda y: hierarchy(y, EDGES),
    ],
)
def test_clauses_mean_the_same_however_they_are_spelled(solver, predicate):
    p, (both, either) = bits(5, rows=20), logic(solver)
    truth = both(*(either(1 - p.probs[:, c], p.probs[:, up]) for c, up in EDGES))
    assert_truth(constraint(predicate).log_prob(p, solver=solver), truth, p.logits)


@every_norm
def test_classes_counts_and_observed_values(solver):
    def predicate(x, y, k, on):
        return (x[0] != 2 or x[1] > 1) & ((y.sum() == k) | (on == 0)) & (x[2] != x[3])

    x, y, (both, either) = classes(4, 4, rows=4), bits(4, rows=4), logic(solver)
    k, on, p = torch.tensor([2, 1, 9, 3]), torch.tensor([1, 1, 0, 1]), x.probs
    count = constraint(lambda y, k: y.sum() == k).log_prob(y, k).exp()
    truth = both(
        either(1 - p[:, 0, 2], p[:, 1, 2:].sum(1)),
        either(count, 1.0 - on),
        1 - (p[:, 2] * p[:, 3]).sum(1),
    )
    found = constraint(predicate).log_prob(x, y, k, on, solver=solver)
    assert_close(found.exp(), truth)
    gradients = [
        torch.autograd.grad(z[truth > 0].sum(), [x.logits, y.logits], retain_graph=True)
        for z in (found, truth.clamp(min=1e-99).log())
    ]
    assert_close(gradients[0][1], gradients[1][1])
    assert_close(gradients[0][0], gradients[1][0])


def counter(y):
    run = 0
    for value in y:
        run = run + 1 if value else 0
        if run == 2:
            return False
    return True


@every_norm
@pytest.mark.parametrize(
    "predicate",
    [
        counter,
        all_different,
        lambda y: y[y[0]] == 1 if y[1] else y.sum() % 2 == 0,
        lambda y: len(y.unique()) == 2,
        lambda y: (y[0] * y[1] > y[2]) ^ (y.max() == 2),
        lambda y: True,
    ],
)
def test_certain_values_give_plain_logic(solver, predicate):
    truth = Enumeration(predicate, classes(3, 3, rows=1))
    logits = torch.nn.functional.one_hot(truth.values[0]).float().log().requires_grad_()
    found = constraint(predicate).log_prob(Categorical(logits=logits), solver=solver)
    assert_close(found.exp(), truth.holds[:, 0].float())
    assert torch.autograd.grad(found.exp().sum(), logits)[0].isfinite().all()


def test_product_is_exact_on_independent_parts():
    def predicate(y, total):
        return (y[:2, 1].sum() == total % 2) & (y[2:].argmax(1).sum() <= total) & (total < 3)

    p, totals = one_hots(4, 3, rows=4), torch.tensor([0, 1, 2, 3])
    rule = constraint(lambda y, total: (y[:2].sum() == total) & (y[2:].prod() <= total // 2))
    q = classes(4, 3, rows=4)
    assert_close(rule.log_prob(q, totals, solver="product"), rule.log_prob(q, totals))
    found = constraint(predicate).log_prob(p, totals, solver="product")
    assert found[:3].isfinite().all() and found[3] == -math.inf


@every_norm
def test_masks_and_groups_equal_a_loop(solver):
    rule = constraint(lambda y: (y[1:] <= y[:-1]).all() & (y.sum() >= 1))
    logits, lengths = torch.randn(3, 5, dtype=torch.float64) + 1, [5, 2, 3]
    mask = torch.arange(5) < torch.tensor(lengths)[:, None]
    rows = [Bernoulli(logits=logits[i : i + 1, :n]) for i, n in enumerate(lengths)]
    expected = torch.cat([rule.log_prob(row, solver=solver) for row in rows])
    padded = Bernoulli(logits=logits.masked_fill(~mask, math.nan), validate_args=False)
    assert_close(rule.log_prob(padded, mask=mask, solver=solver), expected)
    flat = Bernoulli(logits=logits[mask])
    assert_close(rule.log_prob(flat, index=mask.nonzero()[:, 0], solver=solver), expected)


@pytest.mark.parametrize("solver", ["exact", "product"])
def test_specialize_compiles_for_each_value(solver):
    def predicate(y, givens):
        return ((givens == 0) | (y + 1 == givens)).all()

    rule, p = constraint(predicate, specialize="givens"), classes(3, 3, rows=3)
    givens = torch.tensor([[0, 1, 2], [3, 0, 0], [0, 1, 2]])
    expected = Enumeration(predicate, p, givens).log_prob
    for _ in range(2):
        assert_close(rule.log_prob(p, givens, solver=solver), expected)
    assert "compilations: 2" in rule.summary() and "each value of: givens" in rule.summary()


@every_norm
@pytest.mark.parametrize("scale", [1, 1e6])
def test_thousands_of_labels_give_a_finite_loss_that_falls(solver, scale):
    edges = [(i, i // 2) for i in range(1, 2000)] + [(i, i // 3) for i in range(3, 2000, 2)]
    loss = constraint_loss(lambda y: hierarchy(y, edges), solver)
    logits = (scale * torch.randn(3, 2000)).requires_grad_()
    before = loss(Bernoulli(logits=logits))
    (gradient,) = torch.autograd.grad(before, logits)
    assert before.isfinite() and gradient.isfinite().all()
    if scale == 1 or solver != "lukasiewicz":  # its truths are flat so far out
        assert loss(Bernoulli(logits=logits - 0.1 * scale * gradient.sign())) < before


def test_far_logits_keep_their_value():
    rule = constraint(lambda y: y[0] != 0 or y[1] == 2)
    logits = torch.tensor([[[0, -1e6, -2e6], [0, 0, -3e6]]], requires_grad=True)
    found = rule.log_prob(Categorical(logits=logits), solver="product")
    assert_close(found, torch.tensor([-1e6]))
    assert_close(torch.autograd.grad(found, logits)[0][0, 0], torch.tensor([-1.0, 1, 0]))


def test_the_lukasiewicz_loss_goes_on_where_the_truth_is_zero():
    rule = constraint(lambda y, on: y.all() & on)
    probs = torch.tensor([[0.9, 0.8], [0.2, 0.3], [0.9, 0.9]], requires_grad=True)
    p, on = Bernoulli(probs), torch.tensor([True, True, False])
    assert_close(rule.log_prob(p, on, solver="lukasiewicz").exp(), torch.tensor([0.7, 0, 0]))
    losses = constraint_loss(rule, "lukasiewicz", "none", skip_impossible=True)(p, on)
    assert_close(losses, torch.tensor([-math.log(0.7), -math.log(0.05) + 0.55 / 0.05, 0]))
    assert_close(torch.autograd.grad(losses[1], probs)[0][1], torch.tensor([-20.0, -20]))
    with pytest.raises(UnsatisfiableError, match="row 2"):
        constraint_loss(rule, "lukasiewicz")(p, on)


def test_a_t_norm_of_ones_own():
    class Plain(TNorm):
        def conjunction(self, truths):
            return truths.prod(0)

    rule, p = constraint(early_returns), bits(5)
    truth = rule.log_prob(p, solver="product").exp()
    assert_truth(rule.log_prob(p, solver=Plain()), truth, p.logits)


def test_the_product_kernel_agrees_with_tensor_operations():
    class Stepwise(Product):
        pass

    def predicate(x, y, z, on):
        return ((x[0] != 2) | (y[1] == 1) & (z[0] == 0) | on) & ((x[1] == 3) | (y[0] == 0)).all()

    rule, args = constraint(predicate), (classes(2, 4), bits(2), classes(2, 2))
    on, inputs = torch.tensor([True, False]), [p.logits for p in args]
    truth = rule.log_prob(*args, on, solver=Stepwise()).exp()
    assert_truth(rule.log_prob(*args, on, solver="product"), truth, inputs)
    deep, p = constraint(counter), bits(300)
    assert_close(deep.log_prob(p, solver="product"), deep.log_prob(p, solver=Stepwise()))


def test_refusals():
    with pytest.raises(TypeError, match="solver='sample'"):
        constraint(lambda z: z[0] > 0).log_prob(Normal(torch.zeros(1, 2), 1), solver="godel")
    triangle = [(0, 1), (1, 2), (0, 2)]
    with pytest.raises(UnsupportedError, match="negate"):
        constraint(lambda y: not simple_path(y, triangle, 0, 2)).log_prob(bits(3), solver="godel")
    p = Bernoulli(logits=torch.tensor([[0.0], [math.nan]]), validate_args=False)
    with pytest.raises(ValueError, match=r"NaN.* row 1"):
        constraint(lambda y: y).log_prob(p, solver="product")
    with pytest.raises(IndexError):
        constraint(lambda y: y[y[0] + 1]).log_prob(bits(2), solver="product")


def test_a_t_norm_never_loses_a_gradient_or_a_connective():
    class Powered(TNorm):
        def __init__(self, power):
            self.power = power

        def conjunction(self, truths):
            return truths.prod(0) ** self.power

    def truth(power):
        both = constraint(lambda y: y[0] and y[1])
        return both.log_prob(Bernoulli(torch.full((1, 2), 0.5)), solver=Powered(power)).sum().exp()

    power = torch.tensor(2.0, requires_grad=True)
    for call in (truth, torch.func.grad(truth)):
        with pytest.raises(NotImplementedError, match="get no gradient"):
            call(power)
    with torch.no_grad():
        assert_close(truth(power), torch.tensor(1 / 16))
    with pytest.raises(TypeError, match="Subclass TNorm"):
        type("Ignored", (Product,), {"conjunction": Powered.conjunction})
