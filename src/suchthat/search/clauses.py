"""Laying out clauses for the search, running it within a budget, and taking its result."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from ..budget import Clock, Meter
from ..circuit.builder import EDGES_A_NODE, Block, CircuitBuilder
from ..plan import Array
from . import kernels
from .elimination import plans
from .kernels import ENTRIES, NODES, RESULT, TOP, WORK, ZERO, Clauses, State

_SLICE = 10_000_000  # of work between looks at the meter, which is some hundredths of a second
_QUICK = 400_000_000  # of work, after which a better plan is worth its time


def search(
    clauses: Iterable[Sequence[int]],
    factors: Sequence[tuple[int, int]],
    builder: CircuitBuilder,
    meter: Meter,
    hidden: Sequence[int] = (),
) -> int:
    """The builder's node for clauses over bits. Literal `2 * bit + value` gives a bit that value.

    Args:
        factors: For each bit, the builder's nodes for its two values.
        hidden: Bits that are only to exist: a solution counts once, however they can be set.
    """
    one, bits = builder.one, len(factors) + 1  # deciding the last bit starts the search
    triples = [
        (off, builder.sum([(off, one), (on, one)]), on) for off, on in [*factors, (one, one)]
    ]
    for bit in [*hidden, bits - 1]:
        triples[bit] = one, one, one
    inputs = {node: place for place, node in enumerate(dict.fromkeys(chain([one], *triples)))}
    numbered = np.array([inputs[node] for node in chain(*triples)]).reshape(bits, 3)
    banned = ([literal ^ 1] for literal, node in enumerate(chain(*factors)) if node == builder.zero)
    distinct = dict.fromkeys(tuple(sorted(set(clause))) for clause in chain(clauses, banned))
    kept = [clause for clause in distinct if len({x >> 1 for x in clause}) == len(clause)]
    lists, codes = _lay_out(bits, kept)

    def run(problem: Clauses, state: State, work: float) -> State:
        registers = state.registers
        while registers[TOP] >= 0 and registers[WORK] < work:
            meter.check(builder.cost + int(registers[ENTRIES]) // EDGES_A_NODE)
            state = _with_room(state)
            Clock.run(kernels.advance, problem, state, int(registers[WORK]) + _SLICE)
        return state

    for priorities, places in plans(bits, kept, meter):
        priorities[[*hidden]] -= 2.0**50
        problem = Clauses._make([*lists, numbered, places, priorities, codes])
        state = run(problem, _first_state(bits, len(codes), len(inputs)), _QUICK)
        if state.registers[TOP] < 0:
            break
    state = run(problem, state, math.inf)
    return _graft(builder, [*inputs], state.nodes, int(state.registers[RESULT]))


def _lay_out(bits: int, clauses: Sequence[Sequence[int]]) -> tuple[list[Array], Array]:
    """The lists that `Clauses` starts with, and its codes."""
    start = 2 * bits - 1  # this literal is true, so its opposite can fill up the shortest clauses
    short = [(start, start), *(clause for clause in clauses if len(clause) < 3)]
    pairs = np.array([(*clause, start ^ 1, start ^ 1)[:2] for clause in short])
    longer = [clause for clause in clauses if len(clause) > 2]
    owners = np.repeat(np.arange(len(longer)), [*map(len, longer)])
    literals = np.fromiter(chain(*longer), np.int64)
    lists = []
    for count, keys, items in [
        (2 * bits, pairs.ravel() ^ 1, pairs[:, ::-1].ravel()),
        (2 * bits, literals, owners),
        (len(longer), owners, literals),
    ]:
        starts = np.append(0, np.bincount(keys, minlength=count).cumsum())
        lists += [starts.astype(np.uint32), items[keys.argsort(kind="stable")].astype(np.uint32)]
    return lists, np.random.default_rng(0).integers(-(2**63), 2**63, (bits + len(longer), 2))


def _first_state(bits: int, codes: int, inputs: int) -> State:
    state = State(
        registers=np.zeros(RESULT + 1, np.int64),
        stack=np.zeros((bits + 1, kernels.FIELDS), np.int64),
        values=np.zeros(2 * bits, np.int8),
        trail=np.empty(bits, np.uint32),
        members=np.arange(bits, dtype=np.uint32),
        queue=np.empty(bits + 1, np.uint32),
        seen=np.zeros(codes, np.int64),
        scores=np.zeros(bits, np.int64),
        waiting=np.empty(bits + 1, np.int64),
        nodes=np.empty((inputs, 4), np.int32),
        table=np.zeros((1, 3), np.int64),
    )
    state.registers[NODES] = inputs
    state.stack[0, [kernels.STOP, kernels.BIT, kernels.CODE]] = bits, bits - 1, -1
    return state


def _with_room(state: State) -> State:
    nodes, table, room = state.nodes, state.table, len(state.trail) + 1024
    if (needed := int(state.registers[NODES]) + room) > len(nodes):
        nodes = np.concatenate([nodes, np.empty((needed, 4), np.int32)])
    if (needed := 2 * (int(state.registers[ENTRIES]) + room)) > len(table):
        table = np.zeros((1 << needed.bit_length(), 3), np.int64)
        Clock.run(kernels.rehash, state.table, table)
    return state._replace(nodes=nodes, table=table)


def _graft(builder: CircuitBuilder, inputs: list[int], nodes: Array, root: int) -> int:
    """Keep the nodes that the root reaches: a branch that fails late leaves others behind."""
    if root < len(inputs):
        return builder.zero if root == ZERO else inputs[root]
    nodes, reached = nodes[: root + 1], np.arange(root + 1) == root
    Clock.run(kernels.mark_reached, nodes, len(inputs), reached)
    used = [inputs[place] for place in np.flatnonzero(reached[: len(inputs)])]
    kept = nodes[reached][len(used) :]
    edges = kept.reshape(-1, 2)
    left, right = (reached.cumsum(dtype=np.int32) - 1)[edges[edges[:, 0] != ZERO].T]
    return builder.graft(Block(used, 1 + (kept[:, 2] != ZERO), left, right))
