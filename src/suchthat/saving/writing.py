"""From what a predicate has been compiled for to the contents of a file."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ..batches.arguments import Arguments
from ..budget import Budget, Meter
from ..common.archives import Archive
from ..common.variables import Variables
from ..compiling.cache import MAX_ENTRIES, origins_of
from ..compiling.compiled import compile_problem, trace_problem
from ..compiling.problem import Form, Problem
from ..compiling.records import Origin, Record
from ..errors import UnsupportedError
from ..formula import Op, descendants
from ..plan import Array
from . import FORMAT
from .circuits import encode_circuit, encode_evidence
from .nodes import encode_nodes
from .predicate import Saved
from .steps import encode_steps
from .values import encode

__all__ = ["Contents", "contents", "heading"]

Contents = tuple[dict[str, Any], dict[str, Array]]


def heading(predicate: Callable[..., Any], budget: Budget) -> dict[str, Any]:
    name = getattr(predicate, "__name__", type(predicate).__name__)
    return {"name": str(name), "budget": encode([budget.seconds, budget.nodes])}


def contents(
    predicate: Callable[..., Any],
    shared: Collection[str],
    budget: Budget,
    forms: Collection[Form] | None,
) -> Contents:
    """The fields and the arrays for some forms of a predicate, or else for all."""
    fields = heading(predicate, budget) | {"shared": sorted(shared)}
    if isinstance(predicate, Saved):
        return predicate.archive.fields | fields, predicate.archive.arrays
    parameters = inspect.signature(predicate).parameters.values()
    fields["parameters"] = [
        [p.name, p.kind.name.lower(), p.default is not p.empty] for p in parameters
    ]
    arrays: dict[str, Array] = {}
    try:
        cases = [*_cases(predicate, budget, forms, arrays)]
    except UnsupportedError as error:
        raise UnsupportedError(f"Cannot save {fields['name']}: {error}.") from None
    if not cases:
        raise ValueError(
            f"Cannot save {fields['name']}: as it is now, it has not been compiled for the exact "
            "solver or a t-norm. Pass save() the arguments of a query, after the path."
        )
    fields["cases"] = cases
    Saved(Archive(FORMAT.version, fields, arrays))  # a file that would not open is never written
    return fields, arrays


def _cases(
    predicate: Any, budget: Budget, forms: Collection[Form] | None, arrays: dict[str, Array]
) -> Iterator[dict[str, Any]]:
    seen: set[str] = set()
    for origin in _origins(predicate, forms):
        arguments = _arguments(origin.problem)
        record = origin.recorded(predicate, budget)
        # Two kinds of distribution, or two solvers, may have led to one formula.
        if (key := json.dumps([arguments, _formula(record, None)])) not in seen:
            seen.add(key)
            yield arguments | _formula(record, arrays)
    if declared := getattr(predicate, "declared_variables", None):
        problem = Problem(predicate, Arguments(dict.fromkeys(declared), 0), declared, {}, 1)
        record = Record.of(trace_problem(problem, Meter(budget)), raises=False)
        arguments = _arguments(problem)
        for kind in arguments["random"]:
            kind.pop("dtype", None)
        yield arguments | _formula(record, arrays)


def _origins(predicate: Callable[..., Any], forms: Collection[Form] | None) -> list[Origin]:
    """Those of the exact solver come first, since they have circuits."""
    origins, dropped = origins_of(predicate)
    if forms is not None:
        wanted = {*map(id, forms)}
        origins = [origin for origin in origins if id(origin.form) in wanted]
        dropped = min(dropped, len(wanted) - len(origins))
    if dropped:
        raise UnsupportedError(
            f"{dropped:,} of its compiled forms have left the cache, which holds {MAX_ENTRIES:,} "
            "at most, and fewer large ones. Pass save() the arguments of one query, after the "
            "path, to save just the forms that it needs"
        )
    return sorted(origins, key=lambda origin: origin.compiler is not compile_problem)


def _arguments(problem: Problem) -> dict[str, Any]:
    fixed = {}
    for name, value in problem.arguments.values.items():
        if name not in problem.random and name not in problem.observed:
            try:
                fixed[name] = encode(value)
            except UnsupportedError as error:
                raise UnsupportedError(
                    f"{error}, as in the constant argument {name!r}. Let the predicate capture it, "
                    "as a lambda does, or pass numbers, strings, lists and tensors"
                ) from None
    return {"random": [_kind(*pair) for pair in problem.random.items()], "fixed": fixed}


def _kind(name: str, kind: Variables) -> dict[str, Any]:
    own = encode(kind.real) if kind.real else {"values": kind.size, "one_hot": kind.one_hot}
    return {"name": name, "shape": [*kind.shape], **own}


def _formula(record: Record, arrays: dict[str, Array] | None) -> dict[str, Any]:
    """The steps and the nodes, and the circuits if there is a place for their arrays."""
    circuits = {} if arrays is None else record.circuits
    own = descendants([record.root, *(record.fault or ())[:1]])
    nodes = dict.fromkeys([*own, *descendants(root for root, _ in circuits)])
    numbers = {node: number for number, node in enumerate(nodes)}
    slots = [node.data for node in nodes if node.op in (Op.OBSERVED, Op.PARAMETER)]
    steps, slot = encode_steps(record.observations, slots)
    rows, rules = encode_nodes(numbers, slot)
    return {
        "steps": steps,
        "rules": rules,
        "nodes": rows,
        "root": numbers[record.root],
        "fault": record.fault and [numbers[record.fault[0]], record.fault[1]],
        "circuits": [
            {"node": numbers[root], "evidence": encode_evidence(evidence, slot)}
            | encode_circuit(circuit, arrays)
            for (root, _), (circuit, evidence) in circuits.items()
            if arrays is not None
        ],
    }
