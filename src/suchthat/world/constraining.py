"""A world as a constraint's random argument: the product of their two circuits.

Two assignments to a scope are one state if they leave the same condition on the other variables.
So the constraint follows the world's own tree, whatever order it was compiled in, and the product
grows with the number of conditions that can cross a cut of that tree.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np
import torch
from torch.distributions import Bernoulli, Categorical, Distribution, Independent

from ..budget import Budget, Clock, Meter
from ..circuit import Circuit
from ..circuit.plan import CircuitPlan
from ..count import CountPlan
from ..errors import TooComplexError, UnsupportedError
from ..native.routines import kernel
from ..plan import Array, Plan, SplitPlan
from .columns import Columns
from .weighted import Weighted
from .weighted.builder import NOTHING
from .weighted.products import Moves, multiply

_LARGEST_VALUE = 4095
_PRIME = 2**31 - 1
_AT_ONCE = 2**22  # steps between two looks at the budget

Rule = tuple[Circuit | None, tuple[int, ...]]  # a circuit and its evidence, or a count's interval


def stand_in(name: str, columns: Columns, shape: torch.Size) -> Distribution:
    """Independent variables that take every value that these columns do."""
    for column in columns:
        numbers = column.numbers
        if column.continuous or (numbers != numbers.round().clip(0, _LARGEST_VALUE)).any():
            raise UnsupportedError(
                f"Argument {name!r} has column {column.name!r}, but an exact query needs "
                f"categories that are text or whole numbers from 0 to {_LARGEST_VALUE}. Leave it "
                "out with world.given(columns=[...]), or use solver='sample'."
            )
    size = int(columns.leaves[0].max()) + 1
    zeros = torch.zeros((), device="cpu").expand(*shape, len(columns), size)
    kind, logits = (Bernoulli, zeros[..., 0]) if size <= 2 else (Categorical, zeros)
    return Independent(kind(logits=logits, validate_args=False), 1)


def restrict(
    forms: Sequence[Weighted],
    which: Array,
    columns: Columns,
    kept: Array,
    plan: Plan,
    budget: Budget,
) -> tuple[list[Weighted], Array]:
    """Each row's circuit times its constraint, as `Conditional` takes them."""
    places = dict(zip(kept.tolist(), range(len(kept)), strict=True))
    variables = tuple(
        (places[i], tuple(c.numbers.astype(int).tolist())) if i in places else (-1, (0,) * size)
        for i, (c, size) in enumerate(zip(columns, columns.sizes.tolist(), strict=True))
    )
    products: list[Weighted] = []
    chosen = np.full(len(which), NOTHING)
    for rows, rule in _rules(plan, np.arange(len(which))):
        for number in np.unique(which[rows]):
            try:
                product = _product(forms[number], rule, variables, budget)
            except TooComplexError as error:
                raise TooComplexError(
                    f"The constraint ties together too many columns that are far apart in this "
                    f"world: {error}. Use solver='sample', a world with fewer states, or more "
                    "room: constraint(..., budget=Budget(seconds=..., nodes=...))."
                ) from None
            if product:
                chosen[rows[which[rows] == number]] = len(products)
                products.append(product)
    return products or list(forms), chosen


def _rules(plan: Plan, rows: Array) -> Iterator[tuple[Array, Rule]]:
    """The distinct constraints of a plan, each with its rows."""
    if isinstance(plan, SplitPlan):
        for part in plan.parts:
            yield from _rules(part.plan, rows[part.rows])
        return
    if isinstance(plan, CountPlan):
        circuit, evidence = None, np.stack([plan.low, plan.high], 1)
    else:
        assert isinstance(plan, CircuitPlan)
        circuit, evidence = plan.circuit, plan.evidence
    distinct, inverse = np.unique(evidence, axis=0, return_inverse=True)
    for number, values in enumerate(distinct.tolist()):
        yield rows[inverse.ravel() == number], (circuit, tuple(values))


Variables = tuple[tuple[int, tuple[int, ...]], ...]  # each one's place in the rule, and its values


@lru_cache(maxsize=16)
def _product(form: Weighted, rule: Rule, variables: Variables, budget: Budget) -> Weighted | None:
    (circuit, evidence), meter = rule, Meter(budget)
    width = max(place for place, _ in variables) + 1
    if circuit is None:
        signatures, cost = partial(_count_signatures, evidence[0], evidence[1]), width
    else:
        point = _random_point(circuit, evidence, variables)
        signatures = partial(Clock.run, _circuit_signatures, circuit.arrays, point)
        cost = circuit.edges + circuit.nodes
    product = multiply(form, _Residuals(variables, width, signatures, cost, meter), meter)
    return product[0] if product else None


class _Residuals:
    """An `Automaton` whose states are known by a signature, which is zero if C cannot hold."""

    def __init__(
        self,
        variables: Variables,
        width: int,
        signatures: Callable[[Array], Array],
        cost: int,
        meter: Meter,
    ) -> None:
        self.variables, self.width, self.signatures = variables, width, signatures
        self.step, self.meter = max(_AT_ONCE // cost, 1), meter
        self.examples: dict[int, Array] = {}  # of each state of a scope, with -1 outside it

    def start(self, variable: int, scope: int) -> Array:
        place, values = self.variables[variable]
        examples = np.full((len(values), self.width), -1, np.int16)
        if place >= 0:
            examples[:, place] = values
        return self._states(scope, len(values), lambda rows: examples[rows])

    def join(self, left: int, right: int) -> Moves:
        a, b = self.examples[left], self.examples[right]
        self.meter.check(len(a) * len(b))
        i, j = np.indices((len(a), len(b))).reshape(2, -1)
        states = self._states(left + right, len(i), lambda rows: np.maximum(a[i[rows]], b[j[rows]]))
        order = np.argsort(states, kind="stable")[(states == NOTHING).sum() :]
        untagged, count = np.full(len(order), NOTHING), len(self.examples[left + right])
        return Moves(i[order], j[order], states[order], untagged, count)

    def _states(self, scope: int, count: int, examples: Callable[[Array], Array]) -> Array:
        signatures = np.zeros(count + 1, np.int64)
        for start in range(0, count, self.step):
            self.meter.check()
            rows = np.arange(start, min(start + self.step, count))
            signatures[rows] = self.signatures(examples(rows))
        _, first, states = np.unique(signatures, return_index=True, return_inverse=True)
        self.examples[scope] = examples(first[1:])
        return states[:-1] - 1


def _count_signatures(low: int, high: int, bits: Array) -> Array:
    ones, free = (bits == 1).sum(1), (bits < 0).sum(1)
    certain = (ones >= low) & (ones + free <= high)
    return np.where(certain, 1, ones + 2) * ((ones <= high) & (ones + free >= low) & (low <= high))


def _random_point(circuit: Circuit, evidence: Sequence[int], variables: Variables) -> Array:
    """`[leaves + 1, 2]`: two random residues for each value that can occur."""
    starts, random = circuit.leaf_starts.astype(np.int64), np.random.default_rng(0)
    point = np.zeros((starts[-1] + 1, 2), np.uint64)
    for place, values in variables:
        if place >= 0:
            point[starts[place] + values] = random.integers(1, _PRIME, (len(values), 2))
    point[starts[circuit.random_variables :] + np.array([*evidence, 0])] = 1
    return point


@kernel
def _circuit_signatures(circuit: tuple[Array, ...], point: Array, examples: Array) -> Array:
    """The circuit's polynomial modulo a prime, at two points that agree with each example.

    Different conditions on n variables get one signature with probability below (n / prime)².
    """
    leaf_starts, edge_starts, left, right = circuit
    first, prime = len(point), np.uint64(_PRIME)
    value = np.empty((first + len(edge_starts) - 1, 2), np.uint64)
    out = np.empty(len(examples), np.int64)
    for row in range(len(examples)):
        for leaf in range(first):
            value[leaf, 0], value[leaf, 1] = point[leaf, 0], point[leaf, 1]
        for variable in range(examples.shape[1]):
            chosen = examples[row, variable]
            if chosen >= 0:
                for leaf in range(leaf_starts[variable], leaf_starts[variable + 1]):
                    value[leaf, 0] = value[leaf, 1] = leaf == leaf_starts[variable] + chosen
        for inner in range(len(edge_starts) - 1):
            a = b = np.uint64(0)
            for edge in range(edge_starts[inner], edge_starts[inner + 1]):
                a = (a + value[left[edge], 0] * value[right[edge], 0]) % prime
                b = (b + value[left[edge], 1] * value[right[edge], 1]) % prime
            value[first + inner, 0], value[first + inner, 1] = a, b
        out[row] = value[-1, 0] * prime + value[-1, 1]
    return out
