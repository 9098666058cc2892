"""Counterexample-guided training."""

import copy
import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm.auto import trange

from ..budget import Budget
from .envelope import Envelope
from .extremes import extremes
from .network import Network
from .problem import (
    Bounds,
    Directions,
    Problem,
    Side,
    check_tensor,
    refuse_non_finite,
    sign_of,
    state,
)
from .reading import evaluating, read
from .refutation import confirmed_gaps

Task = Literal["regression", "classification"]
_SIDES: tuple[Side, Side] = ("upper", "lower")


@torch.no_grad()
def fit(
    model: nn.Module,
    directions: Directions,
    bounds: Bounds | None,
    x: Tensor,
    y: Tensor,
    *,
    task: Task = "regression",
    valid: tuple[Tensor, Tensor] | None = None,
    side: Side | None = None,
    epochs: int = 40,
    batch_size: int = 32,
    lr: float = 1e-3,
    progress: bool = True,
    budget: Budget | None = None,
) -> Envelope:
    """Train a model further, in place, on its data and its counterexamples. Return its envelope.

    Each epoch finds both maximal counterexamples of every row, and makes one pass with Adam over
    the data and those. In regression a row and its counterexamples are added with the mean of their
    predictions as the label. In classification a counterexample takes its row's label. The model
    ends in evaluation mode, with the weights of the epoch whose envelope had the least loss, which
    may be those that it began with. It gets them after an error or an interruption too.

    Args:
        model, directions, budget: As for `Envelope`. The model should be trained already.
        bounds: As for `Envelope`, or None for the range of `x`.
        x, y: `[rows, features]`, and a target for each row.
        task: `"regression"` minimises the squared error. `"classification"` minimises the
            cross-entropy of labels in [0, 1], and the model gives a logit or ends in a sigmoid.
        valid: Held-out `(x, y)` on which to choose the epoch and the side, in place of `x, y`.
        side: The envelope's side, or None for the one with the smaller loss.
        progress: Whether to show a bar, with the loss and the share of rows that are contradicted.

    Example:
        >>> model = nn.Sequential(nn.Linear(1, 8), nn.ReLU(), nn.Linear(8, 1))
        >>> x = torch.linspace(0, 1, 20)[:, None]
        >>> envelope = fit(model, {0: 1}, None, x, x.square(), epochs=2, progress=False)
        >>> bool((envelope(x).diff(dim=0) >= 0).all())
        True
    """
    check_tensor("x", x)
    if x.ndim != 2 or not x.numel():
        raise ValueError(f"x must have shape [rows, features], but got {list(x.shape)}.")
    if epochs < 0 or batch_size < 1:
        raise ValueError(
            f"epochs must be 0 or more and batch_size 1 or more: {epochs, batch_size}."
        )
    if valid is not None and (isinstance(valid, Tensor) or len(valid) != 2):
        raise ValueError("valid must be a pair (x, y) of held-out rows and their targets.")
    if bounds is None:
        refuse_non_finite("x", x.detach().cpu().double().numpy(), x.shape[:1])
        bounds = x.amin(0), x.amax(0)
    problem = state(model, directions, bounds, budget, x.shape[1])
    with evaluating(model):
        network = read(model, problem.inputs)
    loss = _loss(task, network)
    data = _data(problem, task, x, y)
    held_out = None if valid is None else _data(problem, task, *valid)
    if side is not None:
        sign_of(side)

    optimizer = torch.optim.Adam(model.parameters(), lr)
    with _Best(model) as best, trange(epochs, desc="Guided training", disable=not progress) as bar:
        for epoch in range(epochs + 1):
            network = read(model.eval(), problem.inputs)
            found = _envelopes(network, problem, data[0])
            judged = found if held_out is None else _envelopes(network, problem, held_out[0])
            for name in (side,) if side else _SIDES:
                best.offer(loss(judged[name][0], (held_out or data)[1]).item(), name)
            inputs, labels, share = _augment(model, network, problem, task, *data, found)
            bar.set_postfix(loss=f"{best.loss:.4g}", contradicted=f"{share:.1%}", refresh=False)
            if epoch < epochs:
                _train(model, optimizer, loss, inputs, labels, batch_size)
                bar.update()
    return Envelope(
        model, directions, (problem.low, problem.high), side or best.side, budget=budget
    )


class _Best:
    """The weights with the least loss so far. The model gets them back, however training ends."""

    def __init__(self, model: nn.Module) -> None:
        self.model, self.weights, self.loss = model, copy.deepcopy(model.state_dict()), math.inf
        self.side: Side = "upper"

    def offer(self, loss: float, side: Side) -> None:
        if loss < self.loss:
            self.weights, self.loss, self.side = copy.deepcopy(self.model.state_dict()), loss, side

    def __enter__(self) -> "_Best":
        return self

    def __exit__(self, *_: object) -> None:
        self.model.eval().load_state_dict(self.weights)


def _loss(task: Task, network: Network) -> Callable[[Tensor, Tensor], Tensor]:
    if task == "regression":
        return functional.mse_loss
    if task != "classification":
        raise ValueError(f"task must be 'regression' or 'classification', but got {task!r}.")
    ending = [(curve.name, curve.scale.item(), curve.shift.item()) for curve in network.curves]
    if not ending:
        return functional.binary_cross_entropy_with_logits
    if ending[-1] in (("sigmoid", 1, 0), ("sigmoid", -1, 1)):
        return functional.binary_cross_entropy
    raise ValueError(
        f"A classifier must give a logit or end in a plain sigmoid, but has {ending[-1][0]} last."
    )


def _data(problem: Problem, task: Task, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Rows and their labels, in float64."""
    rows = problem.rows(x).detach()
    check_tensor("y", y)
    if not len(rows) or y.numel() != len(rows):
        raise ValueError(
            f"y must have one target for each row of x, and there must be some, but x has shape "
            f"{list(x.shape)} and y {list(y.shape)}."
        )
    labels = y.detach().reshape(-1).to(rows)
    refuse_non_finite("y", labels.numpy()[:, None], labels.shape)
    if task == "classification" and not 0 <= labels.min() <= labels.max() <= 1:
        raise ValueError(
            f"Classification needs labels from 0 to 1, but y runs from {labels.min():g} to "
            f"{labels.max():g}. Recode the two classes, or use task='regression'."
        )
    return rows, labels


def _envelopes(
    network: Network, problem: Problem, rows: Tensor
) -> dict[Side, tuple[Tensor, Tensor]]:
    """Each side's outputs, and the points that have them."""
    clamped, envelopes = problem.clamp(rows.numpy()), {}
    for side in _SIDES:
        scores, points = map(torch.from_numpy, extremes(network, problem, clamped, sign_of(side)))
        envelopes[side] = network.finish(scores), points
    return envelopes


def _augment(
    model: nn.Module,
    network: Network,
    problem: Problem,
    task: Task,
    rows: Tensor,
    labels: Tensor,
    envelopes: dict[Side, tuple[Tensor, Tensor]],
) -> tuple[Tensor, Tensor, float]:
    """The data with its counterexamples, in the model's type, and the share of rows with one."""
    clamped = problem.clamp(rows.numpy())
    (upper, above), (lower, below) = envelopes["upper"], envelopes["lower"]
    high = confirmed_gaps(model, network, above.numpy(), clamped) > 0
    low = confirmed_gaps(model, network, clamped, below.numpy()) > 0
    contradicted = high | low
    inputs, targets = [rows, above[high], below[low]], [labels, labels[high], labels[low]]
    if task == "regression":
        own = network.outputs(torch.from_numpy(clamped))
        means = (own + high * upper + low * lower) / (1 + high + low)
        inputs.append(torch.from_numpy(clamped)[contradicted])
        targets[1:] = means[high], means[low], means[contradicted]
    where = network.device, network.dtype
    share = contradicted.double().mean().item()
    return torch.cat(inputs).to(*where), torch.cat(targets).to(*where), share


@torch.enable_grad()
def _train(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss: Callable[[Tensor, Tensor], Tensor],
    inputs: Tensor,
    labels: Tensor,
    batch_size: int,
) -> None:
    model.train()
    # Even batches, since BatchNorm cannot take a last one of a single row.
    for batch in torch.randperm(len(inputs)).tensor_split(-(-len(inputs) // batch_size)):
        optimizer.zero_grad()
        loss(model(inputs[batch]).reshape(-1), labels[batch]).backward()
        optimizer.step()
    optimizer.zero_grad()
