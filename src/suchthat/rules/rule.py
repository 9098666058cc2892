"""What a rule that is built directly must offer, and applying one to plain or traced values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..budget import Meter
from ..circuit import CircuitBuilder
from ..circuit.layers import add_layers
from ..formula import Formula, Node, Value
from ..plan import Array
from ..tracing.direct import direct
from ..tracing.tensors import derive
from ..tracing.values import Traced

Domains = Sequence[Sequence[Value]]
Tests = Sequence[Mapping[Value, int]]


class Rule(ABC):
    """A condition on a vector of discrete values. It is the `data` of a formula's RULE node.

    Attributes:
        exact: Whether `written_out` is the same condition, and not merely a necessary one.
        symmetric: Whether the order of the values makes no difference.
    """

    exact = True
    symmetric = False

    @abstractmethod
    def holds(self, values: Array) -> Array:
        """`[rows]` bools, for `[rows, arguments]` plain values."""

    def distance(self, values: Array) -> Array:
        """How far each row is from holding, which leads the sampling solver to rare solutions."""
        return ~self.holds(values)

    @abstractmethod
    def written_out(self, formula: Formula, args: Sequence[Node]) -> Node:
        """The condition in ordinary logic."""

    @abstractmethod
    def layers(self, domains: Domains, meter: Meter) -> list[Array]:
        """Its layered automaton, given the values of each argument in `reading_order`."""

    def reading_order(self, args: Sequence[Node]) -> Sequence[Node]:
        return args

    def as_clauses(self, formula: Formula, args: Sequence[Node]) -> Node | None:
        """The same condition as clauses and bounds on counts, for the search, if those are few."""
        return None

    def build(self, tests: Tests, builder: CircuitBuilder, meter: Meter) -> int:
        """Its node, given a node for each value of each argument in `reading_order`."""
        tables = self.layers([[*test] for test in tests], meter)
        return add_layers(builder, tables, [[*test.values()] for test in tests], meter)

    def __call__(self, values: Any) -> Any:
        """Whether it holds of a plain or traced vector, as a tensor with no axes."""
        if not isinstance(values, Traced):
            try:
                row = np.array([values.tolist()])
            except RuntimeError:  # it stands for all the rows of a `torch.vmap`
                return Holds.apply(values.detach(), self)
            return torch.tensor(bool(self.holds(row)[0]), device=values.device)
        if values.source:
            return derive(values.run, self.__call__, values)
        nodes = [values.run.formula.bounded(node) for node in values.nodes()]
        if any(node.real for node in nodes):
            values.run.refuse("This rule is about discrete values, but got real random ones.")
        if all(node.constant for node in nodes):
            row = np.array([[float(node.data) for node in nodes]])
            return torch.tensor(bool(self.holds(row)[0]))
        return direct(self, [Traced.of(values.run, nodes, values.shape, values.dtype)])


class Holds(torch.autograd.Function):
    """Runs a rule once for all the rows of a `torch.vmap`."""

    @staticmethod
    def forward(values: Tensor, rule: Any) -> Tensor:
        rows = values.reshape(values.shape[:-1].numel(), values.shape[-1]).cpu()
        holds = rule.holds((rows.double() if rows.is_floating_point() else rows.long()).numpy())
        return torch.from_numpy(holds).reshape(values.shape[:-1]).to(values.device)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(_: Any, axes: tuple[int, None], values: Tensor, rule: Any) -> tuple[Tensor, int]:
        return Holds.apply(values.movedim(axes[0], 0), rule), 0
