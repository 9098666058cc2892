"""Running a program forwards for the truth, and backwards for its gradient, on `[slots, rows]`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from ..plan import Array
from .arithmetic import Arithmetic
from .norms import Godel, Hinged, Product, Sloped, TNorm
from .program import FALSE, TRUE, Atoms, Gates, Program

__all__ = ["FuzzyForm", "FuzzyPlan"]

_AT_ONCE = 2**19  # truths of one pass, which then stay in the cache
_WORTH_A_STEP = 2**15  # truths that outweigh the calls of one step

Backward = Callable[[Tensor, Tensor], Tensor]


class FuzzyForm:
    """A program, which serves every t-norm."""

    def __init__(self, program: Program) -> None:
        self.program, self.slots = program, program.observed
        forms = {id(step.form): step.form for step in program.steps if isinstance(step, Atoms)}
        self.size = sum(step.inputs.numel() for step in program.steps) + len(program.whole)
        self.size += sum(form.size for form in forms.values())
        self.arithmetic = Arithmetic(program) if Arithmetic.suits(program) else None

    def describe(self) -> list[str]:
        return ["engine: t-norm", f"size: {self.size:,} edges in {len(self.program.steps):,} steps"]

    def bind(self, observed: Array) -> "FuzzyPlan":
        return FuzzyPlan(self.program, observed, Product(), self.arithmetic)


@dataclass(frozen=True)
class FuzzyPlan:
    """The part of a `Plan` that gives log P(C) and its gradient, with the log-truth for it."""

    program: Program
    observed: Array
    norm: TNorm
    arithmetic: Arithmetic | None
    present = None

    @property
    def rows(self) -> int:
        return len(self.observed)

    def take(self, rows: Array) -> "FuzzyPlan":
        return replace(self, observed=self.observed[rows])

    def covariance(self, logits: Array, vector: Array, relative: bool) -> NoReturn:
        raise NotImplementedError("A t-norm has one derivative. The exact solver has two.")

    def contains(self, values: Array) -> Array:
        """Whether values hold, since every t-norm is plain logic on certain values."""
        blocks, start = [], 0
        for variables in self.program.random:
            block = values[:, start : (start := start + variables.count), None]
            taken = block == (1 if variables.binary else np.arange(variables.size))
            logits = np.where(taken, np.inf if variables.binary else 0, -np.inf)
            blocks.append(logits.reshape(len(values), variables.columns))
        return self.sweep(np.concatenate(blocks, 1), False)[0] > -np.inf

    def sweep(self, logits: Array, derivative: bool, relative: bool = True) -> tuple[Array, Array]:
        if self.arithmetic and type(self.norm) is Product:
            return self.arithmetic.sweep(logits, self.observed, derivative)
        if np.isnan(logits).any():
            raise FloatingPointError
        program, given = self.program, torch.from_numpy(logits)
        log_truth, gradient = np.empty(self.rows), np.empty_like(logits)
        width = max(_AT_ONCE, _WORTH_A_STEP * len(program.steps)) // program.slots
        width = max(width // 16, 1) * 16
        for start in range(0, self.rows, width):
            rows = slice(start, start + width)
            out = torch.from_numpy(gradient[rows]) if derivative else None
            log_truth[rows] = self._pass(given[rows], self.observed[rows], out).numpy()
        gradient[log_truth == -np.inf] = 0
        return log_truth, gradient

    def _pass(self, logits: Tensor, observed: Array, out: Tensor | None) -> Tensor:
        program, rows = self.program, len(logits)
        truths = logits.new_empty(program.slots, rows)
        truths[FALSE], truths[TRUE] = -math.inf, 0
        leaves, slot, column = [], 2, 0
        for variables in program.random:
            columns = slice(column, column := column + variables.columns)
            slots = slice(slot, slot := slot + 2 * variables.columns)
            shape = (2, variables.count, variables.columns // max(variables.count, 1), rows)
            x = logits[:, columns].T.contiguous().view(shape[1:])
            backward = (_bits if variables.binary else _classes)(x, *truths[slots].view(shape))
            leaves.append((columns, slots, shape, backward))
        if program.bits:
            bits = torch.from_numpy(observed[:, : program.bits].T).to(truths)
            truths[slot : (slot := slot + 2 * program.bits)] = torch.cat([bits, 1 - bits]).log()

        tape = []
        for step in program.steps:
            result, slopes = self._step(step, _gather(truths, step.inputs), observed, out)
            slots = slice(slot, slot := slot + len(result))
            truths[slots] = result
            tape.append((step.inputs, slots, slopes))
        conjuncts = _gather(truths, program.whole)
        result, slopes = self.norm.log_whole(conjuncts)
        if isinstance(self.norm, Hinged) and conjuncts.min() == -math.inf:
            least = replace(self, norm=Godel())._pass(logits, observed, None)
            result = result.masked_fill(least == -math.inf, -math.inf)

        if out is not None:
            flows = truths.zero_()
            _spread(flows, program.whole, flows.new_ones(rows), slopes)
            for inputs, slots, slopes in reversed(tape):
                _spread(flows, inputs, flows[slots], slopes)
            for columns, slots, shape, backward in leaves:
                out[:, columns] = backward(*flows[slots].view(shape)).flatten(0, 1).T
        return result

    def _step(self, step: Gates | Atoms, x: Tensor, observed: Array, out: Tensor | None) -> Sloped:
        if isinstance(step, Gates):
            return self.norm.log_and(x) if step.is_and else self.norm.log_or(x)
        _, columns, atoms, rows = x.shape
        logits = (x[0] - x[1]).view(columns, atoms * rows).T.contiguous().numpy()
        evidence = observed[:, step.observed].swapaxes(0, 1)
        plan = step.form.bind(evidence.reshape(atoms * rows, step.observed.shape[1]))
        result, gradient = plan.sweep(logits, out is not None, relative=True)
        slopes = None
        if out is not None:
            slopes = torch.from_numpy(gradient).T.reshape(columns, atoms, rows)
            slopes = torch.stack([slopes, -slopes])
        return torch.from_numpy(result).view(atoms, rows), slopes


def _gather(truths: Tensor, slots: Tensor) -> Tensor:
    return truths.index_select(0, slots.flatten()).view(*slots.shape, truths.shape[1])


def _spread(flows: Tensor, slots: Tensor, flow: Tensor, slopes: Tensor | None) -> None:
    """Pass the gradient of a step's results on to its inputs."""
    rows = flows.shape[1]
    shares = flow.expand(*slots.shape, rows).clone() if slopes is None else slopes.mul_(flow)
    flows.index_add_(0, slots.flatten(), shares.reshape(-1, rows).to(flows.dtype))


def _bits(x: Tensor, one: Tensor, zero: Tensor) -> Backward:
    """Write the log-probabilities of bits, and return the way from their gradients to that of x."""
    rest = x.abs().neg_().exp_().log1p_()
    torch.clamp(x, max=0, out=one).sub_(rest)
    torch.clamp(x, min=0, out=zero).add_(rest).neg_()
    return lambda one, zero: one.mul_(x.neg().sigmoid_()).sub_(zero.mul_(x.sigmoid()))


def _classes(x: Tensor, taken: Tensor, left: Tensor) -> Backward:
    """The same for classes, `[variables, values, rows]`. The likeliest may be all but certain."""
    logs = x.log_softmax(1)
    probs, best = logs.exp(), logs.max(1, keepdim=True).indices
    others = logs.scatter(1, best, -math.inf)
    rest = others.logsumexp(1, keepdim=True)
    taken.copy_(logs)
    left.copy_(probs.neg().log1p_().scatter_(1, best, rest))

    def backward(taken: Tensor, left: Tensor) -> Tensor:
        of_best = left.gather(1, best)
        flow = taken - (left * probs / (1 - probs)).scatter_(1, best, 0.0)
        flow += of_best * (others - rest).exp_().nan_to_num_(0.0)
        return flow - probs * flow.sum(1, keepdim=True)

    return backward
