"""Product logic as sums of products, which the circuit kernels run several times faster.

Each truth t has a node, and so has 1 - t. `a or b` is a + (1 - a) b. Such a circuit is neither
smooth nor decomposable, so it serves for the value and its gradient alone.
"""

import itertools

import numpy as np
import torch

from ..circuit import Circuit, CircuitBuilder
from ..circuit.plan import CircuitPlan
from ..plan import Array
from .program import FALSE, TRUE, Atoms, Program

__all__ = ["Arithmetic"]

# Rounding adds up over the formula written as a tree, which sharing can make vast.
_MOST_REUSE = 8

Pair = tuple[int, ...]  # the nodes of t and of 1 - t


class Arithmetic:
    """A program of gates alone, under the product t-norm."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.circuit, self.leaves = _lowered(program)

    @staticmethod
    def suits(program: Program) -> bool:
        sizes = np.ones(program.slots)
        slot = program.slots - sum(step.inputs.shape[-1] for step in program.steps)
        for step in program.steps:
            if isinstance(step, Atoms):
                return False
            totals = sizes[step.inputs.numpy()].sum(0).clip(max=1e18)
            sizes[slot : (slot := slot + len(totals))] = totals
        edges = sum(step.inputs.numel() for step in program.steps) + len(program.whole)
        return bool(sizes[program.whole.numpy()].sum() <= _MOST_REUSE * edges)

    def sweep(self, logits: Array, observed: Array, derivative: bool) -> tuple[Array, Array]:
        evidence = np.ascontiguousarray(observed[:, : self.program.bits], np.int64)
        plan = CircuitPlan(self.circuit, evidence, self.leaves)
        log_truth, gradient = plan.sweep(logits, derivative, relative=True)
        start = 0
        for variables in self.program.random if derivative else ():
            block = np.s_[:, start : (start := start + variables.columns)]
            if variables.size != 2:  # the kernel takes a variable's flows to add up to one
                shape = (len(logits), variables.count, variables.size)
                x, slopes = (torch.from_numpy(z[block]).view(shape) for z in (logits, gradient))
                slopes -= x.softmax(2) * slopes.sum(2, keepdim=True)
        return log_truth, gradient


def _lowered(program: Program) -> tuple[Circuit, Array]:
    """The circuit, and the leaf of each logit."""
    sizes = [variables.size for variables in program.random for _ in range(variables.count)]
    builder = CircuitBuilder([*sizes, *[2] * program.bits], len(sizes))
    blocks = [(v.count, v.size, v.binary) for v in program.random] + [(program.bits, 2, True)]
    literals: list[tuple[int, int, int]] = []  # each first slot's variable, value and sign
    first = 0
    for count, size, binary in blocks:
        taken = [*itertools.product(range(first, first := first + count), range(binary, size))]
        literals += [(*pair, sign) for sign in (1, -1) for pair in taken]
    pairs: dict[int, Pair] = {FALSE: (builder.zero, builder.one), TRUE: (builder.one, builder.zero)}

    def pair_of(slot: int) -> Pair:
        if slot not in pairs:
            variable, value, sign = literals[slot - 2]
            others = [range(value), range(value + 1, builder.sizes[variable])]
            leaf = builder.leaf_starts[variable] + value
            pairs[slot] = (leaf, builder.among(variable, others))[::sign]
        return pairs[slot]

    def both(inputs: list[Pair]) -> Pair:
        if len(inputs) == 1:
            return inputs[0]
        (a, not_a), (b, not_b) = both(inputs[: len(inputs) // 2]), both(inputs[len(inputs) // 2 :])
        return builder.sum([(a, b)]), builder.sum([(not_a, builder.one), (a, not_b)])

    results = itertools.count(2 + len(literals))
    for step in program.steps:
        assert not isinstance(step, Atoms)
        sign = 1 if step.is_and else -1  # De Morgan's law
        for slots in step.inputs.T.tolist():
            pairs[next(results)] = both([pair_of(slot)[::sign] for slot in slots])[::sign]
    root = builder.product([pair_of(slot)[0] for slot in program.whole.tolist()])
    leaves = [builder.leaf_starts[v] + x for v, x, sign in literals if sign > 0 and v < len(sizes)]
    return builder.finish(root), np.array(leaves, np.uint32)
