"""The observed arguments, the steps that compute from them, and their assumptions, as JSON."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import UnsupportedError
from ..rules.rule import Rule
from ..tracing.observations import Entries, NeedsValue, Observations, Source, compute, part
from .functions import FUNCTIONS, satisfies
from .values import DTYPES, decode, encode, shape_of, whole

__all__ = ["decode_steps", "encode_steps", "observing"]

_NAMES = {function: name for name, function in FUNCTIONS.items()}
_INT64 = 2**63, -(2**63)


def encode_steps(
    observations: Observations, slots: Iterable[int]
) -> tuple[list[Any], Callable[[int], int]]:
    """The arguments and the steps that some slots need, and each slot's number among those."""
    needed = {*observations.replay([*slots], False).derived}
    sources = [s for s in observations.sources if s in needed or not s.function]
    numbers, starts, width = {source: n for n, source in enumerate(sources)}, {}, 0
    steps = []
    for source in sources:
        starts[source], width = width, width + source.shape.numel()
        step = _encode_call(source, numbers) if source.function else {"name": min(source.arguments)}
        step |= {"shape": [*source.shape], **encode(source.dtype)}
        step["assumes"] = [name for of, name in observations.requirements if of is source]
        if source in observations.ranges:
            step["range"] = [*observations.ranges[source]]
        steps.append(step)

    def renumber(slot: int) -> int:
        source = observations.source_of(slot)
        return starts[source] + slot - source.start

    return steps, renumber


def _encode_call(source: Source, numbers: Mapping[Source, int]) -> dict[str, Any]:
    function, (args, kwargs), step = source.function, source.inputs, dict[str, Any]()
    if isinstance(function, partial) and function.func is part:
        function, step["part"] = function.args
    if isinstance(rule := getattr(function, "__self__", None), Rule):
        function, args = satisfies, [*args, rule]
    if function not in _NAMES:
        raise UnsupportedError(
            f"it applies {getattr(function, '__name__', function)}() to the observed "
            f"{' and '.join(sorted(source.arguments))}, and a file may only name the functions in "
            "docs/saving.md. Compute that outside the predicate, and pass it as an argument"
        )

    def entries(value: Any) -> Any:
        if not isinstance(value, Entries):
            return encode(value)
        offsets = None if value.offsets is None else value.offsets.tolist()
        return {"entries": [numbers[value.source], [*value.shape], offsets]}

    return step | {
        "function": _NAMES[function],
        "args": encode([*args], entries),
        "kwargs": {name: encode(value, entries) for name, value in kwargs.items()},
    }


def decode_steps(steps: Sequence[Any]) -> Observations:
    """Observations that have no batch yet."""
    observations, start = Observations(), 0
    sources = observations.sources

    def entries(number: Any, shape: Any, offsets: Any) -> Entries:
        source = sources[whole(number, len(sources))]
        if offsets is None:
            return Entries(source, source.slots().reshape(shape_of(shape)))
        slots = [source.start + whole(offset, source.shape.numel()) for offset in offsets]
        return Entries(source, torch.tensor(slots, device="cpu").long().reshape(shape_of(shape)))

    for step in steps:
        source = Source(start, shape_of(step["shape"]), DTYPES[step["dtype"]], frozenset())
        if "name" in step:
            source.arguments = frozenset([str(step["name"])])
        else:
            if step["function"] not in FUNCTIONS or "out" in step["kwargs"]:
                raise ValueError(f"it calls {step['function']!s:.60}, which a file may not")
            source.function = FUNCTIONS[step["function"]]
            if "part" in step:
                source.function = partial(part, source.function, whole(step["part"], 2))
            kwargs = {name: decode(value, entries) for name, value in step["kwargs"].items()}
            source.inputs = decode([*step["args"]], entries), kwargs
            source.arguments = frozenset.union(*(parent.arguments for parent in source.parents()))
        if "range" in step:
            low, high = (whole(end, *_INT64) for end in step["range"])
            observations.ranges[source] = low, high
        for name in step["assumes"]:
            observations.requirements[source, name] = observations.requirement(source, name)
        sources.append(source)
        start += source.shape.numel()
    return observations


def observing(saved: Observations, batch: Mapping[str, Tensor]) -> Observations | None:
    """The same with a batch, or `None` if they do not cover it."""
    values = {s: batch[min(s.arguments)] for s in saved.sources if not s.function}

    def fits() -> bool:
        return all((x.shape[1:], x.dtype) == (s.shape, s.dtype) for s, x in values.items())

    if not fits():
        return None
    if derived := [source for source in saved.sources if source.function]:
        try:
            values |= compute(derived, values)
        except NeedsValue:
            return None
    if not (fits() and all(holds(values[s]) for (s, _), holds in saved.requirements.items())):
        return None
    return Observations([*saved.sources], values, {**saved.requirements}, {**saved.ranges})
