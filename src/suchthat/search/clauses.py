"""Laying out clauses for the search, running it within a budget, and taking its result."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from ..budget import Clock, Meter
from ..circuit.builder import EDGES_A_NODE, Block, CircuitBuilder
from ..plan import Array
from . import kernels
from .elimination import plan_decisions
from .kernels import ENTRIES, NODES, RESULT, TOP, WORK, ZERO

_SLICE = 10_000_000  # of work between looks at the meter, which is some hundredths of a second


class Search:
    """The compilation of clauses over bits. Literal `2 * bit + value` gives a bit that value.

    Args:
        factors: For each bit, the builder's nodes for its two values.
        hidden: Bits that are only to exist: a solution counts once, however they can be set.
    """

    def __init__(
        self,
        clauses: Iterable[Sequence[int]],
        factors: Sequence[tuple[int, int]],
        builder: CircuitBuilder,
        meter: Meter,
        hidden: Sequence[int] = (),
    ) -> None:
        self._builder = builder
        one, bits = builder.one, len(factors) + 1  # the last bit starts the search
        triples = [(off, builder.sum([(off, one), (on, one)]), on) for off, on in factors]
        for bit in hidden:
            triples[bit] = one, one, one
        self._inputs = {node: i for i, node in enumerate(dict.fromkeys(chain([one], *triples)))}
        banned = ([i ^ 1] for i, node in enumerate(chain(*factors)) if node == builder.zero)
        distinct = dict.fromkeys(tuple(sorted(set(clause))) for clause in chain(clauses, banned))
        kept = [clause for clause in distinct if len({x >> 1 for x in clause}) == len(clause)]
        priorities, places = plan_decisions(bits, kept, meter)
        priorities[[*hidden]] -= 2.0**50

        start = 2 * bits - 1  # this literal is true, and so implies the clauses of one literal
        pairs = [
            (*clause, start ^ 1, start ^ 1)[:2]
            for clause in [(start, start), *kept]
            if len(clause) < 3
        ]
        ends = np.array(pairs, np.int32)
        longer = [clause for clause in kept if len(clause) > 2]
        owners = np.repeat(np.arange(len(longer)), [*map(len, longer)])
        literals = np.fromiter(chain(*longer), np.int32)
        self._clauses = kernels.Clauses(
            *_lists(2 * bits, ends.ravel() ^ 1, ends[:, ::-1].ravel()),
            *_lists(2 * bits, literals, owners),
            *_lists(len(longer), owners, literals),
            np.array([[self._inputs[node] for node in row] for row in [*triples, [one] * 3]]),
            places,
            priorities,
            np.random.default_rng(0).integers(-(2**63), 2**63, (bits + len(longer), 2)),
        )
        self._state = state = kernels.State(
            registers=np.zeros(RESULT + 1, np.int64),
            stack=np.zeros((bits + 1, kernels.FIELDS), np.int64),
            values=np.zeros(2 * bits, np.int8),
            trail=np.empty(bits, np.uint32),
            members=np.arange(bits, dtype=np.uint32),
            queue=np.empty(bits, np.uint32),
            seen=np.zeros(bits + len(longer), np.int64),
            scores=np.empty(bits, np.int64),
            waiting=np.empty(bits, np.int64),
            nodes=np.empty((len(self._inputs), 4), np.int32),
            table=np.zeros((1, 3), np.int64),
        )
        state.registers[NODES] = len(self._inputs)
        state.stack[0, [kernels.STOP, kernels.BIT, kernels.CODE]] = bits, bits - 1, -1

    def finish(self, meter: Meter) -> int:
        """The builder's node for the clauses."""
        registers = self._state.registers
        while registers[TOP] >= 0:
            meter.check(self._builder.cost + int(registers[ENTRIES]) // EDGES_A_NODE)
            self._make_room()
            Clock.run(kernels.advance, self._clauses, self._state, int(registers[WORK]) + _SLICE)
        return self._graft(int(registers[RESULT]))

    def _make_room(self) -> None:
        state = self._state
        nodes, table, room = state.nodes, state.table, len(state.trail) + 4096
        if (needed := int(state.registers[NODES]) + room) > len(nodes):
            nodes = np.concatenate([nodes, np.empty((needed, 4), np.int32)])
        if (needed := 2 * (int(state.registers[ENTRIES]) + room)) > len(table):
            table = np.zeros((1 << needed.bit_length(), 3), np.int64)
            Clock.run(kernels.rehash, state.table, table)
        self._state = state._replace(nodes=nodes, table=table)

    def _graft(self, root: int) -> int:
        """Keep the nodes that the root reaches: a branch that fails late leaves others behind."""
        inputs = [*self._inputs]
        if root < len(inputs):
            return self._builder.zero if root == ZERO else inputs[root]
        nodes, reached = self._state.nodes[: root + 1], np.arange(root + 1) == root
        Clock.run(kernels.mark_reached, nodes, len(inputs), reached)
        used = [node for node, kept in zip(inputs, reached.tolist(), strict=False) if kept]
        kept = nodes[reached][len(used) :]
        edges = kept.reshape(-1, 2)
        left, right = (reached.cumsum(dtype=np.int32) - 1)[edges[edges[:, 0] != ZERO].T]
        return self._builder.graft(Block(used, 1 + (kept[:, 2] != ZERO), left, right))


def _lists(count: int, keys: Array, items: Array) -> tuple[Array, Array]:
    """The items of each key: where they start, and all of them in a row."""
    starts = np.concatenate([[0], np.bincount(keys, minlength=count).cumsum()])
    return starts.astype(np.uint32), items[keys.argsort(kind="stable")].astype(np.uint32)
