"""Tensor operations that move entries about, at fixed or random positions."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

from ..formula import Node
from .floats import encode
from .run import Run
from .tensors import Call, broadcast, cast, lift, memory_of, overwrite, storage_of, write
from .trees import leaves, map_leaves
from .values import Masked, Number, Traced

REARRANGEMENTS = frozenset(
    """
    getitem reshape reshape_as view view_as flatten unflatten ravel squeeze unsqueeze permute
    transpose t movedim moveaxis swapaxes swapdims expand expand_as broadcast_to repeat tile
    repeat_interleave flip fliplr flipud roll rot90 diagonal narrow select split tensor_split chunk
    unbind unfold clone contiguous detach cpu index_select gather take take_along_dim atleast_1d
    atleast_2d
    """.split()
)
# These bring in other entries. Node 0 is the constant 0, so filling with zeros needs no care.
ASSEMBLIES = frozenset(
    "cat concat concatenate stack hstack vstack column_stack diag diag_embed tril triu pad".split()
)
Places = list[tuple[Node, int]]  # positions that an entry may come from, each under its condition


def rearrange(call: Call) -> Any:
    """Run the operation itself on the tensor of node numbers."""
    run, (data, *rest) = call.run, call.args
    if call.name.endswith("_as"):
        rest = [x.ids if isinstance(x, Traced) else x for x in rest]
    if any(isinstance(x, Traced | Number) for x in leaves((rest, call.kwargs))):
        return _at_random_positions(call)
    kwargs = dict(call.kwargs)
    if call.name in ASSEMBLIES or any(isinstance(x, torch.dtype) for x in rest):
        dtype = call.example().dtype
        if call.name == "view":
            run.refuse("Viewing a random tensor as another dtype is not supported. Use .to().")
        data = map_leaves(lambda x: cast(lift(run, x), dtype), data)
        if kwargs.get("value"):
            filler = torch.tensor(kwargs["value"], device="cpu").to(dtype).item()
            kwargs["value"] = run.formula.constant(encode(filler)).index
    first = leaves(data)[0]
    rest, kwargs = map_leaves(lambda x: x.cpu() if isinstance(x, Tensor) else x, (rest, kwargs))
    result = call.function(map_leaves(Traced.read, data), *rest, **kwargs)

    def wrap(ids: Tensor) -> Traced:
        shared = storage_of(ids) == storage_of(first.ids)
        return Traced(run, ids, first.dtype, first.memory if shared else None, first.source)

    return map_leaves(wrap, result)


def _at_random_positions(call: Call) -> Any:
    run, data = call.run, lift(call.run, call.args[0]) if call.name not in ASSEMBLIES else None
    if data is not None and call.name == "getitem":
        return _get(call.args[0], data, call.args[1])
    if data is not None and call.name in _SELECTIONS:
        call.example()
        return _SELECTIONS[call.name](data, *call.args[1:], **call.kwargs)
    fixed = Call(run, call.name, call.function, call.args[1:], call.kwargs).mapped(plain_scalar)
    return run.operate(call.function, [call.args[0], *fixed.args], fixed.kwargs)


def plain_scalar(value: Any) -> Any:
    """A size, axis or bound as a plain number, case by case."""
    if isinstance(value, Traced):
        if value.numel() != 1:
            value.run.refuse("A random tensor is not supported as a size, an axis or a shift.")
        value = value.item()
    return value.plain() if isinstance(value, Number) else value


def grid_index(dim: int, index: Traced) -> tuple[Any, ...]:
    """The advanced index that `gather` and `scatter` stand for."""
    axes = (torch.arange(size, device="cpu") for size in index.shape)
    grid: list[Any] = list(torch.meshgrid(*axes, indexing="ij"))
    grid[dim] = _non_negative(index.run, index)
    return tuple(grid)


def _gather(input: Traced, dim: int, index: Any) -> Any:
    return input[grid_index(dim, lift(input.run, index))]


def _take_along_dim(input: Traced, indices: Any, dim: int) -> Any:
    sizes = [max(a, b) for a, b in zip(input.shape, indices.shape, strict=True)]
    data_sizes, index_sizes = sizes.copy(), sizes.copy()
    data_sizes[dim], index_sizes[dim] = input.shape[dim], indices.shape[dim]
    return _gather(input.expand(data_sizes), dim, indices.expand(index_sizes))


def _non_negative(run: Run, index: Any) -> Traced:
    index = lift(run, index)
    run.fault((index < 0).any().nodes()[0], IndexError("a negative index is out of bounds here"))
    return index


_SELECTIONS: dict[str, Callable[..., Any]] = {
    "gather": _gather,
    "take_along_dim": _take_along_dim,
    "take": lambda input, index: input.flatten()[index].clone(),
    "index_select": lambda input, dim, index: input[
        (slice(None),) * (dim % input.ndim) + (_non_negative(input.run, index).flatten(),)
    ],
}


def is_random_mask(index: Any) -> bool:
    return isinstance(index, Traced) and index.dtype is torch.bool and index.ndim > 0


def _normalised(run: Run, index: Any) -> tuple[Any, ...]:
    """An index as a tuple in which only integer tensors are random."""

    def parts(item: Any) -> Iterator[Any]:
        if isinstance(item, slice):
            yield map_leaves(plain_scalar, item)
        elif is_random_mask(item):
            yield from (column.clone() for column in item.nonzero()[:].unbind(1))
        elif isinstance(item, Traced | Number):
            item = lift(run, item)
            if item.dtype.is_floating_point:
                raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
            if item.dtype is torch.uint8:
                run.refuse(
                    "A uint8 index is not supported on random values. Use .bool() or .long()."
                )
            yield plain_scalar(item) if item.dtype is torch.bool else item
        elif isinstance(item, list) and any(isinstance(x, Traced | Number) for x in leaves(item)):
            yield from parts(stacked(run, item))
        else:
            yield item.cpu() if isinstance(item, Tensor) else item

    return tuple(
        part for item in (index if isinstance(index, tuple) else (index,)) for part in parts(item)
    )


def stacked(run: Run, items: Any) -> Traced:
    """`torch.tensor(items)` for nested sequences of scalars."""
    if isinstance(items, list | tuple):
        return torch.stack([stacked(run, item) for item in items])  # type: ignore[return-value, misc]
    tensor = lift(run, items)
    if isinstance(items, Tensor | Traced):
        return tensor.reshape(())
    return cast(tensor, torch.get_default_dtype()) if tensor.dtype.is_floating_point else tensor


def _axes(item: Any) -> int:
    """How many of a tensor's axes one item of an index consumes."""
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    if isinstance(item, slice | Traced | int):
        return 1
    item = torch.as_tensor(item, device="cpu")
    return item.ndim if item.dtype is torch.bool else 1


def locate(data: Traced, index: tuple[Any, ...]) -> tuple[torch.Size, list[Places]]:
    """The shape of `data[index]`, and where each of its entries may come from."""
    run, formula = data.run, data.run.formula
    positions = torch.arange(data.ids.numel(), device="cpu").reshape(data.shape)
    zeroed = [torch.zeros_like(x.ids) if isinstance(x, Traced) else x for x in index]
    first = positions[tuple(zeroed)]
    columns: list[list[Places]] = [[[(formula.true, start)] for start in first.flatten().tolist()]]
    axis = 0
    for slot, item in enumerate(index):
        if item is Ellipsis:
            axis += data.ndim - sum(map(_axes, index))
        if isinstance(item, Traced):
            offsets = [
                _offsets(run, node, data.shape[axis], positions.stride(axis))
                for node in item.nodes()
            ]
            # Indexing an array of the item's own entry numbers shows which one each result uses.
            numbers = torch.arange(max(len(offsets), 1), device="cpu")
            sizes = [*data.shape[:axis], len(numbers), *data.shape[axis + 1 :]]
            probe = numbers.reshape(-1, *[1] * (data.ndim - axis - 1)).expand(sizes)
            used = probe[
                (*zeroed[:slot], numbers[: len(offsets)].reshape(item.shape), *zeroed[slot + 1 :])
            ]
            columns.append([offsets[number] for number in used.flatten().tolist()])
        axis += _axes(item)
    return first.shape, [
        [
            (
                formula.and_(*(condition for condition, _ in steps)),
                sum(offset for _, offset in steps),
            )
            for steps in product(*entry)
        ]
        for entry in zip(*columns, strict=True)
    ]


def _offsets(run: Run, node: Node, size: int, stride: int) -> Places:
    formula = run.formula
    outside = formula.not_(formula.within(node, -size, size - 1))
    run.fault(outside, IndexError(f"index is out of bounds for a dimension with size {size}"))
    values = range(max(int(node.low), -size), min(int(node.high), size - 1) + 1)
    places = [(formula.within(node, value, value), value % size * stride) for value in values]
    return [place for place in places if place[0] is not formula.false] or [(formula.true, 0)]


def _get(original: Tensor | Traced, data: Traced, index: Any) -> Any:
    run = data.run
    if is_random_mask(index):
        data.ids[
            torch.ones(index.shape, dtype=torch.bool, device="cpu")
        ]  # PyTorch checks the shape
        return Masked(data.flatten(0, index.ndim - 1).clone(), index.nodes())
    index = _normalised(run, index)
    if not any(isinstance(item, Traced) for item in index):
        return data[index]
    shape, entries = locate(data, index)
    nodes = data.nodes()
    chosen = [run.formula.choose([(test, nodes[at]) for test, at in places]) for places in entries]
    result = Traced.of(run, chosen, shape, data.dtype)
    if all(getattr(item, "ndim", 0) == 0 and not isinstance(item, list | tuple) for item in index):
        # PyTorch gives a view here.
        frozen = tuple(item.clone() if isinstance(item, Traced) else item for item in index)
        result.memory.link(memory_of(run, original))
        result.memory.write_back = lambda: run.operate(
            Tensor.__setitem__, (original, frozen, result), {}
        )
    return result


def set_item(data: Traced, index: Any, value: Any) -> None:
    run = data.run
    if is_random_mask(index):
        trailing = data.shape[index.ndim :]
        if isinstance(value, Masked) and value.present == tuple(index.nodes()):
            value = value.rows.reshape(*index.shape, *value.rows.shape[1:])
        elif isinstance(value, Masked) or getattr(value, "ndim", 0) > len(trailing):
            return set_item(data, (index,), value)
        mask = index.reshape(*index.shape, *[1] * len(trailing))
        overwrite(data, cast(lift(run, value), data.dtype).where(mask, data))
        return None
    if isinstance(value, Masked):
        value = value[:]
    index, value = _normalised(run, index), cast(lift(run, value), data.dtype)
    if not any(isinstance(item, Traced) for item in index):
        view = data[index]
        if view.memory is data.memory:
            overwrite(view, _fitted(value, view.shape))
            return None
    shape, entries = locate(data, index)
    nodes = broadcast(_fitted(value, shape), shape)
    write(
        data,
        [
            (at, test, node)
            for places, node in zip(entries, nodes, strict=True)
            for test, at in places
        ],
    )
    return None


def _fitted(value: Traced, shape: torch.Size) -> Traced:
    """Assignment drops a value's spare leading axes of size one."""
    spare = max(value.ndim - len(shape), 0)
    return value.reshape(value.shape[spare:]) if spare else value
