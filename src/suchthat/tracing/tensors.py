"""Moving between plain and traced tensors, and writing to traced ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..formula import Node, Value, is_random
from .arithmetic import fits
from .floats import decode, encode
from .observations import Entries, NeedsValue, Source
from .reals import as_real
from .run import EXTERNAL, Run
from .trees import leaves, map_leaves, rebuild
from .values import Memory, Number, Traced

DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_BEYOND_DEGREE = {
    1: "This operation is not linear, so it is not supported on real random values. They can be "
    "added, scaled by fixed numbers and compared. == allows for rounding by itself. "
    'solver="sample" takes any predicate.',
    2: "This non-linear operation is not supported on real random values. A region's edges must be "
    'linear, or quadratic in two coordinates. solver="sample" takes any predicate.',
    3: "This non-linear operation cannot be integrated. A weight must be a piecewise polynomial "
    "of degree 1,000 at most, and a region's edges must be linear, or quadratic in two "
    "coordinates.",
}


@dataclass
class Call:
    """A PyTorch function with its arguments, under one name for all of its spellings."""

    run: Run
    name: str
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]

    def example(self, fill: int = 0) -> Any:
        """The result for plain tensors: its shape and type, or PyTorch's own error."""
        args, kwargs = map_leaves(partial(stand_in, fill=fill), (list(self.args), self.kwargs))
        return self.function(*args, **kwargs)

    def operands(self) -> list[Any]:
        return leaves((list(self.args), self.kwargs))

    def mapped(self, function: Callable[[Any], Any]) -> "Call":
        return Call(
            self.run,
            self.name,
            self.function,
            *map_leaves(function, (list(self.args), self.kwargs)),
        )

    def again(self) -> Any:
        return self.run.operate(self.function, self.args, self.kwargs)


def stand_in(value: Any, fill: int) -> Any:
    if isinstance(value, Traced):
        return torch.full(value.shape, fill, dtype=value.dtype, device="cpu")
    return value.kind(fill) if isinstance(value, Number) else value


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def current(run: Run, value: Any) -> Any:
    """A value, or its traced stand-in if it is a plain tensor with random values in it."""
    if (
        run.shadows
        and isinstance(value, Tensor)
        and (flat := run.shadows.get(storage_of(value))) is not None
    ):
        ids = flat.ids.as_strided(value.shape, value.stride(), value.storage_offset())
        return Traced(run, ids, value.dtype, flat.memory)
    return value


def memory_of(run: Run, tensor: Tensor | Traced) -> Memory:
    if isinstance(tensor, Traced):
        return tensor.memory
    birth = run.birth(storage_of(tensor))
    return (
        Memory(birth)
        if birth == EXTERNAL
        else run.memories.setdefault(storage_of(tensor), Memory(birth))
    )


def is_view(tensor: Tensor | Traced) -> bool:
    if isinstance(tensor, Traced):
        return tensor.ids._base is not None or tensor.memory.write_back is not None
    return tensor._base is not None


def shadow(run: Run, tensor: Tensor) -> Any:
    """Trace a plain tensor, and every view of it, from now on."""
    if run.birth(storage_of(tensor)) == EXTERNAL:
        run.refuse_side_effect("a tensor that it did not make")
    whole = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)
    flat = lift(run, whole)
    flat.memory = memory_of(run, tensor)
    run.shadows[storage_of(tensor)] = flat
    return current(run, tensor)


def _refuse_gradient(run: Run, constant: Any) -> None:
    if run.real and isinstance(constant, Tensor) and constant.requires_grad:
        run.refuse(
            "A captured or shared tensor needs a gradient, but is compiled as a constant. Detach "
            "it, or compute the right-hand side or bound outside and pass it as an observed one."
        )


def lift(run: Run, value: Any) -> Traced:
    """A tensor, array or number as a tensor of formula nodes."""
    value = current(run, value)
    if isinstance(value, Traced):
        return Traced.of(run, value.nodes(), value.shape, value.dtype) if value.source else value
    if isinstance(value, Number):
        return Traced.of(run, [value.node], (), DTYPES[value.kind])
    if not isinstance(value, Tensor):
        value = torch.as_tensor(np.array(value), device="cpu")
    _refuse_gradient(run, value)
    if value.is_complex():
        run.refuse("Complex numbers are not supported beside random values.")
    nodes = [run.formula.constant(encode(number)) for number in value.flatten().tolist()]
    return Traced.of(run, nodes, value.shape, value.dtype)


def as_tensor(values: Sequence[Value], dtype: torch.dtype) -> Tensor:
    numbers = [decode(value, dtype.is_floating_point) for value in values]
    return torch.tensor(numbers, dtype=dtype, device="cpu")


def require_listable(run: Run, nodes: Sequence[Node]) -> None:
    """Real values cannot be tabulated. An observed factor can still become a constant."""
    if any(node.real for node in nodes):
        for node in nodes:
            if not is_random(node) and (arguments := run.observations.arguments_in(node)):
                raise NeedsValue(arguments)
        run.refuse(_BEYOND_DEGREE[min(run.formula.degree, 3)])


def tabulate(
    run: Run, function: Callable[..., Tensor], nodes: Sequence[Node], dtypes: Sequence[torch.dtype]
) -> Node:
    """Run a pointwise function on every combination of some nodes' values."""
    formula = run.formula
    require_listable(run, nodes)
    nodes = [formula.bounded(node) for node in nodes]
    args = list(dict.fromkeys(node for node in nodes if not node.constant))
    columns = dict(zip(args, zip(*formula.combinations(args), strict=True), strict=True))
    inputs = [
        as_tensor(columns.get(n, [n.data]), dtype) for n, dtype in zip(nodes, dtypes, strict=True)
    ]
    return formula.table(args, list(map(encode, function(*inputs).flatten().tolist())))


def cast_node(run: Run, node: Node, source: torch.dtype, target: torch.dtype) -> Node:
    if source is target:
        return node
    if target is torch.bool:
        return run.formula.truth(node)
    if run.real and target.is_floating_point:
        node = as_real(run.formula, node)
    if target is not torch.int64:
        node = run.formula.bounded(node)
    return node if fits(node, target) else tabulate(run, lambda x: x.to(target), [node], [source])


def cast(tensor: Traced, dtype: torch.dtype) -> Traced:
    if tensor.dtype is dtype:
        return tensor
    nodes = tensor.nodes()
    casts = {
        node: cast_node(tensor.run, node, tensor.dtype, dtype) for node in dict.fromkeys(nodes)
    }
    return Traced.of(tensor.run, [casts[node] for node in nodes], tensor.shape, dtype)


def broadcast(tensor: Traced, shape: Sequence[int]) -> list[Node]:
    """The nodes of a lifted tensor, expanded to a shape."""
    if tensor.shape == shape:
        return tensor.nodes()
    return Traced(tensor.run, tensor.ids.expand(shape), tensor.dtype, tensor.memory).nodes()


def derive(run: Run, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Apply a function to observed tensors and constants with PyTorch, in every batch."""

    def prepare(value: Any) -> Any:
        if isinstance(value, Traced):
            assert value.source
            return Entries(value.source, value.ids)
        _refuse_gradient(run, value)
        return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value

    result = run.observations.derive(function, *map_leaves(prepare, (args, kwargs)))
    if isinstance(result, Source):
        return Traced.observing(run, result)
    return rebuild(result, [Traced.observing(run, source) for source in result])


def write(target: Traced, changes: Sequence[tuple[int, Node, Node]]) -> None:
    """In order, set entries to values under conditions. Entries count in row-major order."""
    run, memory = target.run, target.memory
    if target.source:
        raise NeedsValue(target.source.arguments)
    formula, always = run.formula, run.change(memory.born)
    nodes = target.nodes()
    for position, condition, value in changes:
        nodes[position] = formula.if_(formula.and_(always, condition), value, nodes[position])
    target.ids.copy_(Traced.of(run, nodes, target.shape, target.dtype).ids)
    if memory.write_back:
        memory.write_back()
    elif memory.log.linked:
        memory.log.resolve().writes.append((run.now(), memory, run.guard()))
    memory.current = run.now()


def overwrite(target: Traced, value: Traced) -> Traced:
    """`target.copy_(value)`."""
    nodes = broadcast(cast(value, target.dtype), target.shape)
    write(
        target, [(position, target.run.formula.true, node) for position, node in enumerate(nodes)]
    )
    return target
