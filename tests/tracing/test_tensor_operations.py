"""Each tensor operation means in a compiled predicate what it means in PyTorch."""

import numpy as np
import pytest
import torch
from oracle import Enumeration, assert_compiles_right, bits, classes, one_hots
from torch.distributions import Categorical

from suchthat import constraint
from suchthat.solvers import Sample

NAMES = {
    "torch": torch,
    "np": np,
    "F": torch.nn.functional,
    "T": torch.tensor([[0, 2, 1], [1, 1, 0], [2, 0, 2]]),
    "W": torch.tensor([0.1, 0.2, 0.3, 0.7]),
    "V": torch.tensor([3, -1, 2, 5]),
}


def assert_right_for_each_solver(predicate, p):
    """The approximate ones get a row for each value, in which that value is certain."""
    assert_compiles_right(predicate, p)
    truth = Enumeration(predicate, p)
    values = truth.values[0]
    if isinstance(p, Categorical):
        values = torch.nn.functional.one_hot(values, p.param_shape[-1])
    for solver in ("product", Sample(2)):
        found = constraint(predicate).log_prob(type(p)(values.double()), solver=solver)
        assert torch.equal(found == 0, truth.holds[:, 0])


def cases(text):
    return pytest.mark.parametrize(
        "expression", [line.strip() for line in text.strip().split("\n")]
    )


@cases("""
    y.sum() == 2
    y[0] + y[1] * 2 - y[2] >= y[3]
    3 - y[0] > 2 * y[1]
    -y[0] < y[1] - 1
    y[0] * y[1] == y[2] + y[3]
    (y[0] - y[1]).abs() == abs(y[2] - y[3])
    (y[0] - y[1]) // 2 == -1
    (y[0] - y[1]) % 3 == y[2]
    (y * V).sum() % 4 == 1
    7 // (y[0] + 1) > 7 % (y[1] + 2)
    torch.fmod(y[0] - y[1], 2) == -1
    torch.div(y[0] - y[1], 2, rounding_mode="trunc") == 0
    y[0] ** 2 + 2 ** y[1] > 4
    (y[0] & y[1]) | (y[2] ^ y[3]) == 1
    (y[0] << y[1]) > (8 >> y[2])
    ((y == 0) + (y == 1)).all()
    ((y[0] == 1) + (y[1] == 1)) == 2
    ((y[0] == 1) * (y[1] == 1)) | ~(y[2] > 0)
    (y[0] == 1) <= (y[1] == 2)
    y[0].logical_and(y[1].logical_not()).logical_or(torch.logical_xor(y[2], y[3]))
    torch.add(y[0], y[1], alpha=2) == 4
    torch.maximum(y[0], y[1]) == torch.min(y[2], y[3])
    y.clamp(1, 2).sum() == 6
    y.clamp(min=y[0]).sum() == 6
    torch.relu(y - 1).sum() == torch.sign(y[0] - y[1]) + 1
    torch.where(y > 0, y, -1).sum() == 2
    y.where(y != 1, V).sum() > 4
    y.masked_fill(y == 2, 5).sum() == 6
    y[:-1] <= y[1:]
    y.flip(0) == y
    y.roll(1) != y
    y.reshape(2, 2).T[0].sum() == y.view(2, 2).diagonal().sum()
    y.reshape(2, 2).sum(0) == y.reshape(2, 2).sum(dim=1, keepdim=True)
    y.unfold(0, 2, 1).sum(-1) <= 2
    (y[:, None] != y[None]).triu(1).sum() == 5
    torch.cat([y, V[:1], y[:1] > 0]).sum() == 7
    torch.stack([y[0], y[3]]).prod() == 2
    torch.stack(y.chunk(2)).amax(1).sum() == 3
    F.pad(y, (1, 0), value=2).diff() <= 0
    y.repeat_interleave(2)[3] == y.repeat(2)[7]
    y[[0, 2]].sum() == y[torch.tensor([True, False, False, True])].sum()
    y.max() - y.min() == 1
    y.argmax() == y.argmin() + 1
    y.reshape(2, 2).max(1).indices.sum() == y.reshape(2, 2).min(dim=0).values.sum()
    y.reshape(2, 2).any(1).all() and not y.all()
    y.count_nonzero() == 2
    y.cumsum(0) <= torch.arange(1, 5)
    y.cumprod(0).sum() == 3
    y.sort().values[1] == 1
    y.sort(descending=True, stable=True).indices[1] == 2
    y.argsort(stable=True)[0] == 3
    y.median() == 1
    y @ V > 6
    (T @ y[:3]) >= 2
    (y.reshape(2, 2) @ y.reshape(2, 2)).trace() == 4
    torch.outer(y, y).sum() == 9
    torch.equal(y[:2], y[2:])
    torch.isin(y, torch.tensor([0, 2])).sum() == 3
    F.one_hot(y, 3).sum(0) <= 2
    torch.bincount(y, minlength=3).max() == 2
    torch.bincount(y).min() == 1
    y[y[0]] == 1
    y[y] == y
    y[y[0] - 1] == 2
    T[y[0], y[1]] == y[2]
    T[y[:-1], y[1:]].sum() == 3
    T[y[0]].sum() == T[:, y[1]].sum()
    T[..., y[0]][None, y[1]] == 1
    V[y].sum() == 4
    V[[int(y[0]), y[1].item()]].sum() == 2
    T.gather(1, y[:3, None]).sum() == 3
    V.index_select(0, y).sum() == torch.take(T, y).sum()
    y[: y[0]].sum() == y[y[1] :].sum()
    y.roll(int(y[0]))[0] == 1
    y[y > 0].sum() == 3
    y[y > 0] == 2
    (y[y > 0] == 2).any()
    V[y == 1].sum() == 2
    len(y[y != 1]) == 2
    y[y > 0].numel() == y[y > 1].shape[0] + 1
    not y.any() or y[y > 0].min() == 2
    not y.any() or y[y > 0][0] == y[y > 0][-1]
    y[y > 0].diff() >= 0
    (4 // y[y > 0]).sum() == 6
    y[y > 0][y[y > 0] < 2].sum() == 2
    y.masked_select(V > 0).sum() == y.masked_select(y > 1).sum()
    y.reshape(2, 2)[:, y[:2] > 0].sum() == 3
    len(y.unique()) == 2
    torch.unique(y).sum() == 3
    y.unique().numel() == y[y > 0].unique().size(0)
    y.unique(return_counts=True)[1].max() == 2
    y.nonzero().sum() == 3
    all(V[(y == 1).nonzero(as_tuple=False)] > 0)
    y[(y == 2).nonzero(as_tuple=True)[0] - 1] == 0
    y[torch.where(y == 2)].sum() == 4
    y.reshape(2, 2).nonzero()[:, 1].sum() == 1
    y.nonzero().squeeze(1).flatten().sum() == 4
    y.float().mean() > 0.5
    y.sum() / 3 >= 1.3333334
    y[0] / y[1] > 1
    (y * W).sum() <= 0.6
    y.float() @ W == 0.9
    y[0] * 0.1 + y[1] * 0.2 == 0.3
    (y / 2).round().sum() == 1
    y.float().sqrt().floor().long().sum() == 3
    torch.where(y > 0, W, -torch.inf).max() < 0.5
    torch.isclose(y[0] / 3, y[1] * 0.333333333)
    (y * 100).to(torch.int8).sum() < 0
    y.bool().long().sum() == y.type(torch.float64).sum()
    (y * np.int64(3)).sum() > np.float32(9)
    np.array([1, 0, 2])[y[0]] == y[1]
    T.numpy()[y[:-1], y[1:]].sum() == 3
    torch.zeros(3).long().scatter_add(0, y, V).max() == 5
    torch.zeros(3).scatter_(0, y[:2], 1).sum() == 1
    V.index_add(0, torch.tensor([1, 1, 0, 3]), y).max() == 5
    F.conv1d(y[None], V[None, None, :2]).max() == 3
    F.avg_pool1d(y[None].float(), 3, 1).max() == 1
    torch.allclose(y / 3, W)
    (y.sum() - 4).abs() <= 1
    torch.tensor([y[0], 1, y[1].item()]).sum() == 3
    (torch.zeros_like(y) + y.new_ones(4) == y).sum() == y.size(0) - y.dim()
    2 in y and y[0] not in y[1:]
    y[0] in (0, 2) and y[1] not in [y[2], y[3]]
    y
""")
def test_on_classes(expression):
    assert_right_for_each_solver(eval(f"lambda y: {expression}", NAMES), classes(4, 3))


@cases("""
    (y[0] | y[1]) & (y[2] ^ y[3])
    (1 - y).prod() + y.prod()
    y[:-1] * y[1:] == 0
    y.argmax() == 3
    V @ y[:4] == 2 * y[4] + 2
""")
def test_on_bits(expression):
    assert_right_for_each_solver(eval(f"lambda y: {expression}", NAMES), bits(5))


@cases("""
    y.sum(0) == 1
    y.argmax(-1).sum() == 3
    (y * torch.arange(3)).sum() == 4
    y.sum() == 3
    y[0] @ T @ y[1] == 1
    (y[:, 0] == 1).any() and y[2, 1]
    y.nonzero()[:, 1].sum() == 2
""")
def test_on_one_hots(expression):
    assert_right_for_each_solver(eval(f"lambda y: {expression}", NAMES), one_hots(3, 3))


def writes_to_a_new_tensor(y):
    seen = torch.zeros(3, dtype=torch.bool)
    view = seen[1:]
    for value in y:
        seen[value] = True
    return view.all()


def counts_in_place(y):
    counts = torch.zeros(3, dtype=torch.int64)
    for value in y:
        counts[value] += 1
    return counts.max() == 2


def writes_through_a_view(y):
    total = y[0]
    total += y[1]
    y[2:].mul_(2)
    return y.sum() == 5


def writes_under_a_condition(y):
    z = torch.ones(2, dtype=torch.int64)
    if y[0] > 0:
        z[0] = 4
    if y[1] > 0:
        z += 1
    return z.sum() > 2 * y[2] + y[3]


def writes_with_a_mask(y):
    z = y.clone()
    z[y == 0] = 3
    z[y == 1] += 1
    z[[0, 1]] = z[[1, 0]]
    return z.cumsum(0)[2] - z[0] == 5


def writes_many_through_a_mask(y):
    z = torch.zeros(4, dtype=torch.int64)
    z[y > 0] = torch.arange(4)[: (y > 0).sum()]
    return z[3] == 2


def clears_a_diagonal(y):
    pairs = y.view(1, 4).expand(4, 4).clone()
    pairs.diagonal().zero_()
    return (y == 1) <= (pairs != 1).all(1)


@pytest.mark.parametrize(
    "predicate",
    [
        writes_to_a_new_tensor,
        counts_in_place,
        writes_through_a_view,
        writes_under_a_condition,
        writes_with_a_mask,
        writes_many_through_a_mask,
        clears_a_diagonal,
    ],
)
def test_writes(predicate):
    assert_compiles_right(predicate, classes(4, 3))
