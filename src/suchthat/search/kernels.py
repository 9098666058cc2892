"""The search: decide a bit, propagate, split what is left into parts, and cache each part's node.

Literal `2 * bit + value` says that a bit has that value. All state is in arrays, so that the search
can stop whenever its caller wants, and go on later.
"""

from typing import NamedTuple

import numpy as np

from ..native.routines import jit, kernel
from ..plan import Array

ZERO, ONE = -1, 0  # nodes
# A part on the stack: its range of `members`, its 128-bit code, and how far its two branches are.
START, STOP, CODE, CHECK, BIT, PARENT, TRIED, FAILED, TRAIL, FACTORS, LEFT, RIGHT = range(12)
FIELDS = 12
_TWO = np.uint64(2)  # an unsigned index needs no check for being negative
_SET = 2**62  # in `seen`, for a bit that has a value
# The registers: the top of the stack, then how much of each array is in use.
TOP, ASSIGNED, WAITING, NODES, ENTRIES, WORK, RESULT = range(7)


class Clauses(NamedTuple):
    """Lists are flat, with their starts beside them. Clauses of two literals are implications."""

    implied_starts: Array
    implied: Array  # by each literal
    occurrence_starts: Array
    occurrences: Array  # the longer clauses that each literal is in
    clause_starts: Array
    literals: Array
    factors: Array  # `[bits, 3]`: the node for a bit that is 0, free and 1
    places: Array  # products pair bits whose places are near, so that they share factors
    priorities: Array
    codes: Array  # `[bits + clauses, 2]`, random. A part's code is the sum of its own.


class State(NamedTuple):
    registers: Array
    stack: Array
    values: Array  # of each literal: 1 if true, -1 if false
    trail: Array
    members: Array  # the bits, with each part's together
    queue: Array
    seen: Array  # when each bit and each clause was last visited
    scores: Array
    waiting: Array  # the factors of unfinished branches, each as `place << 32 | node`
    nodes: Array  # `[nodes, 4]`: the factors of two edges, or of one and then ZERO
    table: Array  # `[entries, 3]`: two keys, which are not both zero, and a node


@jit
def _entry(table: Array, a: int, b: int) -> int:
    """Where two keys are in the table, or would go."""
    code = (a ^ (a >> 29)) * 0x2545F4914F6CDD1D + (b ^ (b >> 31)) * 0x5851F42D4C957F2D
    entry = (code >> 24) & (len(table) - 1)
    while (table[entry, 0] != a or table[entry, 1] != b) and (table[entry, 0] or table[entry, 1]):
        entry = (entry + 1) & (len(table) - 1)
    return entry


@kernel
def rehash(old: Array, new: Array) -> None:
    for row in range(len(old)):
        if old[row, 0] or old[row, 1]:
            entry = _entry(new, old[row, 0], old[row, 1])
            new[entry, 0], new[entry, 1], new[entry, 2] = old[row, 0], old[row, 1], old[row, 2]


@jit
def _node(registers: Array, nodes: Array, table: Array, a: int, b: int, c: int, d: int) -> int:
    """The node for `a * b + c * d`, where an edge may be absent as two ZEROs."""
    if a == ZERO:
        a, b, c, d = c, d, a, b
    if a == ZERO or (c == ZERO and min(a, b) == ONE):
        return max(a, b)
    first, second = a << 32 | b, c << 32 | d
    entry = _entry(table, first, second)
    if not (table[entry, 0] or table[entry, 1]):
        node = registers[NODES]
        nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3] = a, b, c, d
        table[entry, 0], table[entry, 1], table[entry, 2] = first, second, node
        registers[NODES] += 1
        registers[ENTRIES] += 1
    return table[entry, 2]


@jit
def _multiply(registers: Array, nodes: Array, table: Array, items: Array) -> tuple[int, int]:
    """Some waiting factors as one edge, paired as in a binary trie of their places."""
    items.sort()
    count, low, none = 0, 2**32 - 1, np.int64(ZERO)
    for index in range(len(items) + 1):
        last = index == len(items)
        item = items[index - last] if len(items) else 0
        while count > 1 + last and (
            last or (items[count - 2] ^ items[count - 1]) < (items[count - 1] ^ item)
        ):
            count -= 1
            a, b = items[count - 1], items[count]
            items[count - 1] = a & ~low | _node(
                registers, nodes, table, a & low, b & low, none, none
            )
        if not last:
            items[count] = item
            count += 1
    return items[0] & low if count else ONE, items[1] & low if count > 1 else ONE


@jit
def _propagate(clauses: Clauses, registers: Array, values: Array, trail: Array, first: int) -> bool:
    """Make a literal true, and all that then must be. False means a conflict."""
    implied_starts, implied, occurrence_starts, occurrences, starts, literals = clauses[:6]
    done = count = registers[ASSIGNED]
    trail[count], values[first], values[first ^ 1] = first, 1, -1
    count, fine = count + 1, True
    while fine and done < count:
        true, done = trail[done], done + 1
        for index in range(implied_starts[true], implied_starts[true + 1]):
            literal = implied[index]
            fine &= values[literal] >= 0
            if not values[literal]:
                trail[count], values[literal], values[literal ^ 1] = literal, 1, -1
                count += 1
        for index in range(occurrence_starts[true ^ 1], occurrence_starts[(true ^ 1) + 1]):
            ways, literal = 0, first
            for position in range(starts[occurrences[index]], starts[occurrences[index] + 1]):
                if values[literals[position]] >= 0:
                    literal = literals[position]
                    ways += 1 + values[literal]
                    if ways > 1:
                        break
            fine &= ways > 0
            if ways == 1:
                trail[count], values[literal], values[literal ^ 1] = literal, 1, -1
                count += 1
    registers[ASSIGNED] = count
    return fine


@jit
def _split(clauses: Clauses, state: State, parent: int) -> None:
    """Push the parts that a part has fallen into, and the factors of its other bits."""
    implied_starts, implied, occurrence_starts, occurrences, starts, literals = clauses[:6]
    factors, places, priorities, codes = clauses[6:]
    registers, stack, values, trail, members, queue, seen, scores, waiting = state[:9]
    start, stop, bits = stack[parent, START], stack[parent, STOP], len(members)
    now = work = registers[WORK] + 1
    end = start
    for literal in trail[stack[parent, TRAIL] : registers[ASSIGNED]]:
        seen[literal >> 1] = _SET
    for member in range(start, stop):
        seed = members[member]
        if seen[seed] == now:
            continue
        first = done = end
        queue[end], seen[seed], end = seed, max(seen[seed], now), end + 1
        code = check = 0
        best, best_score = seed, -np.inf
        while done < end and not values[2 * seed]:
            bit, done = queue[np.uint64(done)], done + 1
            code, check = code + codes[bit, 0], check + codes[bit, 1]
            links, both = 0, _TWO * bit
            for index in range(implied_starts[both], implied_starts[both + _TWO]):
                other = implied[index] >> np.uint32(1)  # no branches: they could not be predicted
                last, queue[np.uint64(end)] = seen[other], other
                seen[other], end = max(last, now), end + (last < now)
                links, work = links + (last != _SET), work + 1
            for index in range(occurrence_starts[both], occurrence_starts[both + _TWO]):
                clause, work = occurrences[index], work + 1
                if seen[bits + clause] == now:
                    continue
                seen[bits + clause], ways = now, 0
                for position in range(starts[clause], starts[clause + 1]):
                    ways, work = ways + (values[literals[position]] == 0), work + 1
                    if values[literals[position]] > 0:
                        break
                else:
                    code, check = code + codes[bits + clause, 0], check + codes[bits + clause, 1]
                    for position in range(starts[clause], starts[clause + 1]):
                        other = literals[position] >> 1
                        if not values[2 * other]:
                            if seen[other] != now:
                                queue[end], seen[other], end = other, now, end + 1
                            scores[other] += 1 + (64 >> min(2 * ways - 4, 7))
            score, scores[bit] = links + scores[bit] + priorities[bit], 0
            if score > best_score:
                best, best_score = bit, score
        if end - first > 1:
            top = registers[TOP] = registers[TOP] + 1
            stack[top, START], stack[top, STOP], stack[top, BIT] = first, end, best
            stack[top, CODE], stack[top, CHECK] = code | -(2**63), check  # no node has this key
            stack[top, PARENT], stack[top, TRIED] = parent, 0
        else:
            factor = factors[seed, 1 + values[2 * seed + 1]]
            waiting[registers[WAITING]] = places[seed] << 32 | factor
            registers[WAITING] += factor != ONE
    for member in range(start, stop):
        members[member] = queue[member]
    registers[WORK] = work + 4 * (stop - start)


@kernel
def advance(clauses: Clauses, state: State, work: int) -> None:
    """Search until the stack is empty, this much work is done, or an array is nearly full."""
    registers, stack, values, trail = state[:4]
    waiting, nodes, table = state[8:]
    room, none = len(trail) + 2, np.int64(ZERO)
    while registers[TOP] >= 0 and registers[WORK] < work:
        if registers[NODES] + room > len(nodes) or 2 * (registers[ENTRIES] + room) > len(table):
            return
        registers[WORK] += 32
        top = registers[TOP]
        part = stack[top]
        left = right = none
        if part[TRIED]:
            if not part[FAILED]:
                items = waiting[part[FACTORS] : registers[WAITING]]
                left, right = _multiply(registers, nodes, table, items)
            for literal in trail[part[TRAIL] : registers[ASSIGNED]]:
                values[literal] = values[literal ^ 1] = state.seen[literal >> 1] = 0
            registers[ASSIGNED], registers[WAITING] = part[TRAIL], part[FACTORS]
        entry = _entry(table, part[CODE], part[CHECK])
        # A part with hidden bits alone only needs one solution.
        solved = left != ZERO and clauses.priorities[part[BIT]] < 0
        if table[entry, 0]:
            node = table[entry, 2]
        elif part[TRIED] == 2 or solved:
            node = _node(registers, nodes, table, part[LEFT], part[RIGHT], left, right)
            entry = _entry(table, part[CODE], part[CHECK])
            table[entry, 0], table[entry, 1], table[entry, 2] = part[CODE], part[CHECK], node
            registers[ENTRIES] += 1
        else:
            part[LEFT], part[RIGHT] = left, right
            part[TRAIL], part[FACTORS] = registers[ASSIGNED], registers[WAITING]
            part[FAILED] = not _propagate(
                clauses, registers, values, trail, 2 * part[BIT] + part[TRIED]
            )
            part[TRIED] += 1
            if not part[FAILED]:
                _split(clauses, state, top)
            continue
        registers[TOP], registers[RESULT] = top - 1, node
        if node == ZERO and top:
            registers[TOP], stack[part[PARENT], FAILED] = part[PARENT], True
        elif node > ONE:
            waiting[registers[WAITING]] = clauses.places[part[BIT]] << 32 | node
            registers[WAITING] += 1


@kernel
def mark_reached(nodes: Array, inputs: int, reached: Array) -> None:
    for node in range(len(nodes) - 1, inputs - 1, -1):
        if reached[node]:
            for column in range(2 if nodes[node, 2] == ZERO else 4):
                reached[nodes[node, column]] = True
