"""One run of a predicate, from its arguments to the condition under which it holds."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..budget import Meter
from ..common.variables import Variables
from ..errors import TooComplexError, UnsupportedError
from ..formula import Formula, Node
from .calls import call
from .containers import resolve, truth
from .merging import attempt
from .observations import Observations
from .operations import operate
from .run import Dead, Run
from .values import Choice, Number, Stream, TensorLike, Traced

Invoke = Callable[[Mapping[str, Any]], tuple[list[Any], dict[str, Any]]]


@dataclass(frozen=True)
class Trace:
    """Where the predicate raises none of its `faults`, it holds just when `root` does."""

    formula: Formula
    root: Node
    faults: list[tuple[Node, Exception]]
    observations: Observations


def trace(
    predicate: Callable[..., Any],
    arrange: Invoke,
    random: Mapping[str, Variables],
    observed: Mapping[str, Tensor],
    meter: Meter,
    satisfiable: Callable[[Formula, Node], bool],
) -> Trace:
    """Trace a predicate.

    Args:
        arrange: Gives the call's positional and keyword arguments, from stand-ins by name.
        random: The random arguments. Their variables are numbered in this order.
        observed: A batch of each observed argument that is to enter as evidence.
    """
    run = Run(meter, satisfiable, operate)
    run.real = any(variables.real for variables in random.values())
    run.formula.degree = max(variables.degree for variables in random.values())
    stand_ins, first = {}, 0
    for name, variables in random.items():
        stand_ins[name] = random_tensor(run, variables, first)
        first += variables.count
    for name, batch in observed.items():
        stand_ins[name] = Traced.observing(run, run.observations.argument(name, batch))
    root = run.formula.false
    try:
        with suppress(Dead):
            result = attempt(run, lambda: call(run, predicate, *arrange(stand_ins)))
            root = truth(run, attempt(run, lambda: _verdict(run, result)))
    except RecursionError:
        raise TooComplexError("its calls nest too deeply. Write the recursion as a loop") from None
    except Exception as error:
        raise error.with_traceback(None) from None  # its message or note has the user's line
    return Trace(run.formula, root, run.faults, run.observations)


def random_tensor(run: Run, variables: Variables, first: int) -> Traced:
    formula, size = run.formula, variables.size
    if variables.real:
        nodes = [formula.real(first + index) for index in range(variables.count)]
        return Traced.of(run, nodes, variables.shape, variables.real)
    nodes = [formula.variable(first + index, size) for index in range(variables.count)]
    if variables.one_hot:
        nodes = [formula.within(node, value, value) for node in nodes for value in range(size)]
    return Traced.of(run, nodes, variables.event_shape, torch.int64)


def _verdict(run: Run, result: Any) -> Any:
    if isinstance(result, Choice) and result.node is not None:
        return Number.of(run, truth(run, result), bool)
    result = resolve(run, result)
    if isinstance(result, Stream):
        result = (_ for _ in ())  # to be refused by its own name
    if isinstance(result, TensorLike):
        result = result.all()
    return (
        Number.of(run, truth(run, result), bool)
        if isinstance(result, TensorLike | Number)
        else bool(verdict(result))
    )


def verdict(result: Any) -> Tensor:
    """What a predicate's plain result means: a tensor holds when all of its entries do."""
    if not isinstance(result, Tensor | np.ndarray | np.generic | int | float):
        advice = (
            "Does every branch end in a return?" if result is None else "Wrap several in all(...)."
        )
        raise UnsupportedError(
            f"A predicate must return a bool or a tensor, but this one returned "
            f"{type(result).__name__}. {advice}"
        )
    return torch.as_tensor(result.item() if isinstance(result, np.generic) else result).bool().all()
