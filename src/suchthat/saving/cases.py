"""One saved compilation: the arguments that it is for, its formula and its circuits."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ..budget import Budget, Meter
from ..common.archives import Archive
from ..common.variables import Variables
from ..formula import Formula, Node, Op, Value, descendants
from ..tracing import Trace, floats
from ..tracing.observations import Observations
from .circuits import decode_circuit, decode_evidence
from .judging import Judge, judge_of
from .nodes import Builder
from .rules import decode_rule
from .steps import decode_steps, observing
from .values import DTYPES, decode, shape_of, whole

__all__ = ["Case", "describe"]

_UNLIMITED = Budget(math.inf, 2**62)  # reading takes time in proportion to the file


class Case:
    """Attributes:
    random: In the order of their variables' numbers.
    observed: The source of each argument that enters as evidence.
    fixed: The value of each constant, and of each argument that it was specialised for.
    """

    def __init__(self, fields: Any, archive: Archive) -> None:
        self.random = {str(kind["name"]): _variables(kind) for kind in fields["random"]}
        self._any_dtype = {kind["name"] for kind in fields["random"] if "dtype" not in kind}
        self.real = any(kind.real for kind in self.random.values())
        self.fixed = {name: decode(value) for name, value in fields["fixed"].items()}
        self._steps = decode_steps(fields["steps"])
        self.observed = {min(s.arguments): s for s in self._steps.sources if not s.function}
        self.names = frozenset(names := [*self.random, *self.observed, *self.fixed])
        if not self.random or len(self.names) < len(names):
            raise ValueError("its arguments do not add up")
        self._slots = sum(source.shape.numel() for source in self._steps.sources)
        self._rules, self._rows = [*map(decode_rule, fields["rules"])], fields["nodes"]
        self._root = whole(fields["root"], len(self._rows))
        self._faults = [
            (whole(number, len(self._rows)), str(errors))
            for number, errors in filter(None, [fields["fault"]])
        ]
        self._circuits = []
        for own in fields["circuits"]:
            circuit = decode_circuit(own, archive)
            evidence = decode_evidence(own["evidence"], circuit, self._slots)
            self._circuits.append((whole(own["node"], len(self._rows)), circuit, evidence))
        self._trace = self.trace(Formula(Meter(_UNLIMITED), _no_range), self._steps)
        self._check([self._trace.root, *(condition for condition, _ in self._trace.faults)])

    def _check(self, conditions: Sequence[Node]) -> None:
        """Raise unless they are about the variables that the arguments have."""
        kinds = [*self.random.values()]
        ends = np.cumsum([kind.count for kind in kinds])
        fits = all(node.boolean for node in conditions)
        for node in descendants(conditions):
            if node.op in (Op.VARIABLE, Op.REAL):
                size = kinds[ends.searchsorted(node.data, "right")].size
                fits &= size == (0 if node.real else node.high + 1)
            fits &= self.real or not node.real
        if not fits:
            raise ValueError("its formula does not fit its arguments")

    def __str__(self) -> str:
        shown = {name: describe(x) for name, x in (self.random | self.fixed).items()}
        shown |= {n: f"{s.dtype} {[*s.shape]}" for n, s in self.observed.items()}
        text = ", ".join(f"{name}: {own}" for name, own in shown.items())
        for source, (low, high) in self._steps.ranges.items():
            names = " and ".join(sorted(source.arguments))
            text += f", {'a function of ' * bool(source.function)}{names} from {low} to {high}"
        integers = {
            n for s, name in self._steps.requirements if name == "whole" for n in s.arguments
        }
        return text + "".join(f", {name} whole" for name in sorted(integers))

    def takes(self, random: Mapping[str, Variables]) -> bool:
        """Whether its formula is about the same variables, whatever their distribution."""

        def essence(name: str, kind: Variables) -> Any:
            real = bool(kind.real) if name in self._any_dtype else kind.real
            return name, kind.shape, kind.size, kind.one_hot, real

        return [essence(*x) for x in random.items()] == [essence(*x) for x in self.random.items()]

    def observe(
        self, batch: Mapping[str, Tensor], plain: Mapping[str, Any], rows: int
    ) -> Observations | None:
        """Its steps on a batch, where a plain tensor stands for all rows, if it covers them."""
        tensors = {n: x.expand(rows, *x.shape) for n, x in plain.items() if isinstance(x, Tensor)}
        tensors |= batch
        if not self.observed.keys() <= tensors.keys():
            return None
        return observing(self._steps, {n: tensors[n].detach().cpu() for n in self.observed})

    def trace(self, formula: Formula, observations: Observations) -> Trace:
        """Its nodes and circuits in a new formula, with the observed values as evidence."""
        nodes = Builder(formula, self._rules, self._slots).build(self._rows)
        for number, circuit, evidence in self._circuits:
            sizes = tuple(circuit.sizes[: circuit.random_variables].tolist())
            formula.circuits[nodes[number], sizes] = circuit, evidence
        return self._traced(formula, nodes, observations)

    def applied(self, formula: Formula, variables: Sequence[Node], row: Observations) -> Trace:
        """Its condition on some nodes, for one row of observed values."""
        entries = (x for source in row.sources for x in row.values[source].flatten().tolist())
        values: list[Value] = [*map(floats.encode, entries)]
        last = max([self._root, *(number for number, _ in self._faults)])
        builder = Builder(formula, self._rules, self._slots, variables, values)
        return self._traced(formula, builder.build(self._rows[: last + 1]), Observations())

    def _traced(self, formula: Formula, nodes: Sequence[Node], observations: Observations) -> Trace:
        faults: list[tuple[Node, Exception]] = [
            (nodes[number], ValueError(f"The saved predicate raises for such values: {errors}"))
            for number, errors in self._faults
            if nodes[number] is not formula.false
        ]
        return Trace(formula, nodes[self._root], faults, observations)

    @cached_property
    def _judges(self) -> list[Judge]:
        traced = self._trace
        nodes = traced.root, *(condition for condition, _ in traced.faults)
        return [judge_of(traced.formula, node, self.random.values()) for node in nodes]

    def holds(
        self, batch: Mapping[str, Tensor], plain: Mapping[str, Any], region: bool
    ) -> Tensor | None:
        """Whether each row of plain values satisfies it, if it covers them."""
        blocks: list[Any] = [_columns(kind, batch.get(name)) for name, kind in self.random.items()]
        rows = len(next(iter(batch.values())))
        if any(x is None for x in blocks) or not (seen := self.observe(batch, plain, rows)):
            return None
        values = np.concatenate(blocks, 1, dtype=float if self.real else np.int64)
        given = [*batch.values(), *(x for s, x in seen.values.items() if not s.function)]
        dtypes = [x.dtype for x in given if self.real and x.is_floating_point()]
        dtype = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps, default=None)
        answers = []
        for judge in self._judges:
            slots = seen.replay(judge.slots, self.real).select(seen.values, rows)
            answers.append(judge(values, slots.numpy() if self.real else slots, dtype, region))
        for raises, (_, error) in zip(answers[1:], self._trace.faults, strict=True):
            if raises.any():
                raise ValueError(*error.args)
        return torch.from_numpy(answers[0])


def describe(value: Any) -> str:
    """An argument, for a message."""
    if not isinstance(value, Variables):
        return f"{value.tolist() if isinstance(value, Tensor) else value!r:.60}"
    kind = value.real or f"{value.size} values{', one-hot' * value.one_hot}"
    return f"random {[*value.shape]} of {kind}"


def _variables(kind: Any) -> Variables:
    shape = tuple(shape_of(kind["shape"]))
    if "values" in kind:
        return Variables(shape, whole(kind["values"], 2**31, least=1), bool(kind["one_hot"]))
    if not (dtype := DTYPES[kind.get("dtype", "float64")]).is_floating_point:
        raise ValueError(f"a real argument is {dtype}")
    return Variables(shape, real=dtype)


def _columns(kind: Variables, values: Tensor | None) -> np.ndarray | None:
    """`[rows, variables]`, if the values are such as these variables take."""
    if values is None or values.shape[1:] != kind.event_shape:
        return None
    values = values.detach().cpu()
    if kind.real:
        return values.double().numpy().reshape(len(values), kind.count)
    indices = values.long().argmax(-1) if kind.one_hot else values.long()
    indices = indices.reshape(len(values), kind.count)
    if ((indices < 0) | (indices >= kind.size)).any() or (kind.values(indices) != values).any():
        return None
    return indices.numpy()


def _no_range(slot: int) -> NoReturn:
    raise ValueError("an observed value lacks its range")
