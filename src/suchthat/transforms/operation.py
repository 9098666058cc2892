"""A function of plain tensors as one operation, with rules for `grad`, `jvp` and `vmap`.

The function runs once, under ordinary autograd, and a `Tape` keeps that graph. Every derivative is
another such operation, which reads the tape. So transforms nest, and a sample is drawn only once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .levels import untraced

Tensors = Sequence[Tensor]


class Axis(NamedTuple):
    """That of one `vmap`, and whether all its examples must draw the same random numbers."""

    size: int
    same: bool


@dataclass
class Tape:
    """One run of a function.

    Attributes:
        function: Takes the axes and the tensors, and gives tensors that lead with those axes.
        moving: Which tensors may be differentiated by.
        followed: Which tensors lead with the axes. The others are common to all examples.
        records: Whether autograd records outside the transforms.
    """

    function: Callable[[Sequence[Axis], Tensors], Tensors]
    moving: Sequence[bool]
    followed: Sequence[bool]
    records: bool
    axes: list[Axis] = field(default_factory=list)
    inputs: Tensors = ()
    outputs: Tensors = ()

    @property
    def tape(self) -> "Tape":
        return self

    def run(self, tensors: Tensors) -> Tensors:
        pairs = zip(tensors, self.moving, strict=True)
        self.inputs = [x.detach().requires_grad_(moving) for x, moving in pairs]
        with torch.set_grad_enabled(self.records or any(self.moving)):
            self.outputs = self.function(self.axes, self.inputs)
        if self.records and _has_other_leaves(self.outputs, self.inputs):
            raise NotImplementedError(
                "Under torch.func, this call would lose the gradient of a tensor that is not among "
                "its arguments. If it is a query of a conditioned distribution, call condition() "
                "inside the transformed function. Otherwise pass the tensor, or detach it."
            )
        return self.outputs

    def evaluate(self, seeds: Tensors, graph: bool) -> Tensors:
        return self.outputs


@dataclass
class Derivative:
    """An operation's Jacobian times some seeds. Its tensors are the operation's, and the seeds.

    Attributes:
        inputs, outputs: The places of the Jacobian's columns and rows.
        forwards: Whether the seeds are tangents of those inputs, or else gradients of the outputs.
    """

    tape: Tape
    of: "Tape | Derivative"
    inputs: Sequence[int]
    outputs: Sequence[int]
    forwards: bool

    def run(self, tensors: Tensors) -> Tensors:
        with torch.enable_grad():
            return self.evaluate(tensors[len(self.tape.inputs) :], graph=False)

    def evaluate(self, seeds: Tensors, graph: bool) -> Tensors:
        split = len(seeds) - len(self.inputs if self.forwards else self.outputs)
        earlier = [x if graph else x.detach().requires_grad_() for x in seeds[:split]]
        own = [x if graph else x.detach() for x in seeds[split:]]
        every, results = [*self.tape.inputs, *earlier], self.of.evaluate(earlier, graph=True)
        inputs, outputs = [every[i] for i in self.inputs], [results[i] for i in self.outputs]
        if not self.forwards:
            return _pull(outputs, inputs, own, graph)
        # The backward pass is linear in its seeds, so its own backward pass is its transpose.
        probes = [torch.ones_like(y, requires_grad=True) for y in outputs]
        return _pull(_pull(outputs, inputs, probes, graph=True), probes, own, graph)


def _pull(outputs: Tensors, inputs: Tensors, seeds: Tensors, graph: bool) -> Tensors:
    live = [(y, seed) for y, seed in zip(outputs, seeds, strict=True) if y.requires_grad]
    if not (live and inputs):
        return [torch.zeros_like(x) for x in inputs]
    outputs, seeds = zip(*live, strict=True)
    found = torch.autograd.grad(outputs, inputs, seeds, True, graph, allow_unused=True)
    found = tuple(
        torch.zeros_like(x) if y is None else y for x, y in zip(inputs, found, strict=True)
    )
    if graph and any(node.name() == "torch::autograd::Error" for node in _nodes(found)):
        raise NotImplementedError(  # autograd.grad would pass over it, and give zero
            "This call has a once_differentiable step, so it has no jvp and no second derivative. "
            "Use torch.func.grad or jacrev."
        )
    return found


def _nodes(tensors: Tensors) -> Iterator[Any]:
    seen, waiting = set(), [x.grad_fn for x in tensors]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [child for child, _ in node.next_functions]
            yield node


def _has_other_leaves(outputs: Tensors, inputs: Tensors) -> bool:
    leaves = [node.variable for node in _nodes(outputs) if hasattr(node, "variable")]
    leaves += [y for y in outputs if y.requires_grad and y.is_leaf]
    own = {*map(id, inputs)}
    return any(id(x) not in own and not hasattr(x, "_is_probe") for x in leaves)


def probe(x: Tensor) -> Tensor:
    """A leaf for a derivative that a call takes for its own use, and that nobody else wants."""
    x = x.detach().requires_grad_()
    vars(x)["_is_probe"] = True
    return x


class Operation(Function):
    """Takes a `Tape` or a `Derivative`, and its tensors."""

    @staticmethod
    @untraced
    def forward(work: Tape | Derivative, *tensors: Tensor) -> tuple[Tensor, ...]:
        # Copies, as the caller may change a result in place, and it may be a view of an input.
        return tuple(y.detach().clone() for y in work.run(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensors) -> None:
        ctx.work, *tensors = inputs
        ctx.tape = ctx.work.tape
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.live = [
            ctx.work is not ctx.tape or ctx.tape.outputs[i].requires_grad
            for i in range(len(output))
        ]
        ctx.mark_non_differentiable(
            *(y for y, live in zip(output, ctx.live, strict=True) if not live)
        )

    @staticmethod
    @untraced
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[1:]
        seeds = {i: x for i, x in enumerate(upstream) if x is not None}
        work = Derivative(ctx.tape, ctx.work, _places(wanted), [*seeds], forwards=False)
        return None, *_spread(Operation.apply(work, *ctx.saved_tensors, *seeds.values()), wanted)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        seeds = {i: x for i, x in enumerate(tangents) if x is not None}
        work = Derivative(ctx.tape, ctx.work, [*seeds], _places(ctx.live), forwards=True)
        return _spread(Operation.apply(work, *ctx.saved_tensors, *seeds.values()), ctx.live)

    @staticmethod
    def vmap(info: Any, axes: Any, work: Tape | Derivative, *tensors: Tensor) -> tuple[Any, int]:
        tape, size = work.tape, info.batch_size
        axes, own = axes[1:], len(tape.followed)
        if all(axis is None for axis in axes[:own]):  # only seeds vary, as in a Jacobian
            pairs = list(zip(tensors, axes, strict=True))
            each = (
                Operation.apply(work, *(x if a is None else x.select(a, i) for x, a in pairs))
                for i in range(size)
            )
            return tuple(map(torch.stack, zip(*each, strict=True))), 0
        if work is tape:
            tape.axes.insert(0, Axis(size, info.randomness == "same"))
        leading = (
            x.movedim(axis, 0)
            if axis is not None
            else x.expand(size, *x.shape)
            if i >= own or tape.followed[i]
            else x
            for i, (x, axis) in enumerate(zip(tensors, axes, strict=True))
        )
        return Operation.apply(work, *leading), 0


def _places(flags: Sequence[bool]) -> list[int]:
    return [i for i, flag in enumerate(flags) if flag]


def _spread(results: Tensors, flags: Sequence[bool]) -> tuple[Tensor | None, ...]:
    supply = iter(results)
    return tuple(next(supply) if flag else None for flag in flags)
