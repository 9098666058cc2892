"""`mask=` and `index=` equal a loop over unpadded rows, and `Independent` declares the batch."""

import math

import pytest
import torch
from torch.distributions import (
    Bernoulli,
    Categorical,
    Independent,
    OneHotCategorical,
    kl_divergence,
)
from torch.testing import assert_close

from suchthat import UnsatisfiableError, constraint, constraint_loss

MASK = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 0]]).bool()
LIMITS = torch.tensor([2, 1, 2, 1, 0])


def rises(y, tags, limit):
    y = y.argmax(-1) if y.ndim == 2 else y
    return all(y[:-1] <= y[1:] + tags[1:]) and y.sum() >= limit


def counts(y, tags, limit):
    return y.sum() == limit


@pytest.fixture(
    params=[
        (rises, Bernoulli),
        (counts, Bernoulli),
        (rises, Categorical),
        (rises, OneHotCategorical),
    ]
)
def setting(request, monkeypatch):
    monkeypatch.setattr(Categorical, "_validate_args", False)  # it cannot check an empty row
    predicate, kind = request.param
    shape = MASK.shape if kind is Bernoulli else (*MASK.shape, 3)
    logits = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    return constraint(predicate), kind, logits, torch.randint(2, MASK.shape)


def answers(rule, kind, logits, *observed, **ragged):
    """Queries with one value for each row, and queries with one for each entry."""
    p, other = (kind(logits=x, validate_args=False) for x in (logits, logits.sin()))
    q = rule.condition(p, *observed, **ragged)
    divergences = (
        kl_divergence(q, rule.condition(other, *observed, **ragged)),
        kl_divergence(q, other),
    )
    by_row = rule.log_prob(p, *observed, **ragged), q.entropy(), q.log_prob(q.mode), *divergences
    assert rule.check(q.sample((9,)), *observed, **ragged).all()
    assert q.log_prob(q.sample((2, 3))).isfinite().all()
    return torch.stack([*by_row, *q.topk(2).log_probs.exp()], 1), (q.marginals, q.mode)


def looped(rule, kind, logits, tags):
    rows = [
        answers(rule, kind, logits[row][keep][None], tags[row][keep][None], LIMITS[row, None])
        for row, keep in enumerate(MASK)
    ]
    by_entry = zip(*(entries for _, entries in rows), strict=True)
    return torch.cat([by_row for by_row, _ in rows]), [torch.cat(x, 1)[0] for x in by_entry]


def assert_same(found, expected, logits):
    assert_close(found, expected)
    totals = (by_row.sum() + by_entry[0].square().sum() for by_row, by_entry in (found, expected))
    assert_close(*(torch.autograd.grad(total, logits) for total in totals))


def test_a_mask_equals_a_loop(setting):
    rule, kind, logits, tags = setting
    by_row, by_entry = answers(rule, kind, logits, tags, LIMITS, mask=MASK)
    assert all((x[~MASK] == 0).all() for x in by_entry)
    assert_same((by_row, [x[MASK] for x in by_entry]), looped(*setting), logits)


def test_an_index_equals_a_loop(setting):
    rule, kind, logits, tags = setting
    rows, columns = MASK.nonzero().T
    order = columns.argsort(stable=True)  # groups interleave, and each keeps its own order
    flat = logits[MASK][order], tags[MASK][order]
    by_row, by_entry = answers(rule, kind, *flat, LIMITS, index=rows[order])
    assert_same((by_row, [x[order.argsort()] for x in by_entry]), looped(*setting), logits)


def test_groups_of_very_different_sizes():
    index = torch.cat([torch.arange(1, 300).repeat(2), torch.zeros(2000, dtype=torch.int64)])
    rule, logits = constraint(lambda y, k: y.sum() == k), torch.zeros(len(index))
    k = torch.ones(300, dtype=torch.int64)
    expected = [math.log(2000) - 2000 * math.log(2)] + [math.log(0.5)] * 299
    assert_close(rule.log_prob(Bernoulli(logits=logits), k, index=index), torch.tensor(expected))
    sample = rule.condition(Bernoulli(logits=logits), k, index=index).rsample()
    assert (torch.zeros(300).index_add(0, index, sample) == 1).all()
    k[170] = 3
    for query in (rule.condition, constraint_loss(rule)):
        with pytest.raises(UnsatisfiableError, match="row 170"):
            query(Bernoulli(logits=logits), k, index=index)


def test_padding_may_hold_anything():
    logits = torch.randn(MASK.shape).masked_fill(~MASK, math.nan).requires_grad_()
    p = Bernoulli(logits=logits, validate_args=False)
    q = constraint(lambda y: not (y[1:] & y[:-1]).any()).condition(p, mask=MASK)
    total = q.entropy() + q.log_prob(q.mode.masked_fill(~MASK, -100))
    assert total.isfinite().all()
    (gradient,) = torch.autograd.grad(total.sum(), logits)
    assert (gradient[~MASK] == 0).all() and gradient.isfinite().all()


def test_a_mask_for_one_argument_and_for_two_axes():
    rule = constraint(lambda grid, ends: grid.sum(1) == ends[0])
    logits, ends = torch.randn(1, 2, 3), torch.tensor([[1, 0]])
    mask = torch.tensor([[[False] * 3, [True, False, True]]])
    expected = rule.log_prob(Bernoulli(logits=logits[:, 1:, ::2]), ends)
    assert_close(rule.log_prob(Bernoulli(logits=logits), ends, mask=mask), expected)
    expected = rule.log_prob(Bernoulli(logits=logits[:, 1:]), ends)
    assert_close(
        rule.log_prob(Bernoulli(logits=logits), ends, mask={"grid": mask.any(2)}), expected
    )


def test_a_predicate_may_have_its_own_mask():
    rule, p = constraint(lambda y, mask: y[mask].all()), Bernoulli(torch.full(MASK.shape, 0.5))
    assert_close(rule.log_prob(p, mask=MASK), -MASK.sum(1) * math.log(2))


def test_independent_declares_the_batch():
    rule = constraint(lambda y, k: y.sum() + y[0] == k)
    logits, k = torch.randn(2, 3, 4), torch.randint(5, (2, 3))
    p, flat = Independent(Bernoulli(logits=logits), 1), Bernoulli(logits=logits.flatten(0, 1))
    assert_close(rule.log_prob(p, k), rule.log_prob(flat, k.flatten()).view(2, 3))
    q = rule.condition(p, k)
    assert (q.batch_shape, q.event_shape, q.entropy().shape) == ((2, 3), (4,), (2, 3))
    assert_close(rule.check(q.sample((5,)), k), torch.ones(5, 2, 3, dtype=torch.bool))
    assert_close(q.expand((4, 2, 3)).marginals, q.marginals.expand(4, 2, 3, 4))
    k[1, 2] = 9
    with pytest.raises(UnsatisfiableError, match=r"row \(1, 2\)"):
        rule.condition(p, k)


def test_check_knows_a_sample_after_other_queries():
    rule = constraint(lambda y: y.sum() == 2)
    sample = rule.condition(Bernoulli(logits=torch.zeros(2, 3, 4))).sample()
    rule.log_prob(Bernoulli(logits=torch.zeros(2, 4)))
    assert rule.check(sample).tolist() == [True, True]
    assert rule.check(sample, batch_dims=2).shape == (2, 3)


def test_a_batch_of_no_axes_and_one_of_no_rows():
    rule = constraint(lambda y: y[0] or y[1])
    q = rule.condition(Independent(Bernoulli(torch.tensor([0.5, 0.5])), 1))
    assert_close(q.entropy(), torch.tensor(3.0).log())
    assert rule.check(q.sample()).shape == ()
    empty = Bernoulli(logits=torch.zeros(0, 2))
    assert rule.log_prob(empty).shape == (0,)
    assert rule.condition(empty).sample((3,)).shape == (3, 0, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": MASK.long()}, "must be a bool tensor"),
        ({"mask": MASK[:, :3]}, r"has shape \(5, 3\)"),
        ({"mask": MASK[:, 0]}, "at least one more axis"),
        ({"mask": {"z": MASK}}, "for 'z'"),
        ({"index": torch.zeros(4, dtype=torch.int64)}, "count the 4 entries"),
        ({"index": torch.tensor([0, 1, -1, 0, 0])}, "runs from -1"),
        ({"index": torch.zeros(5)}, "group numbers"),
        ({"index": torch.zeros(5, dtype=torch.int64), "mask": MASK}, "not both"),
    ],
)
def test_bad_padding(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        constraint(lambda y: y.any()).log_prob(Bernoulli(torch.rand(5, 4)), **options)
