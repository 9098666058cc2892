"""Circuits as arrays, and the checks after which no kernel can leave its bounds on one."""

from typing import Any

import numpy as np

from ..circuit import Circuit
from ..common.archives import Archive
from ..native.routines import kernel
from ..plan import Array
from .values import whole

__all__ = ["decode_circuit", "decode_evidence", "encode_circuit", "encode_evidence"]

_PARTS = "sizes", "lengths", "left", "right"
_MOST_NODES = 2**31
_LONGEST_WALK = 2**26
_LARGEST_RADIX = 2**16
_ZERO, _UNEVEN = -2, -1  # for a count: no walk passes the node, or walks meet different variables


def encode_circuit(circuit: Circuit, arrays: dict[str, Array]) -> dict[str, Any]:
    """Add its arrays to a file's."""
    name = f"circuit{len(arrays) // len(_PARTS)}"
    parts: tuple[Array, ...] = (
        circuit.sizes,
        np.diff(circuit.edge_starts),
        circuit.left,
        circuit.right,
    )
    arrays |= {f"{name}.{part}": x.astype(np.uint32) for part, x in zip(_PARTS, parts, strict=True)}
    return {"arrays": name, "random": circuit.random_variables}


def decode_circuit(fields: Any, archive: Archive) -> Circuit:
    sizes, lengths, left, right = (
        archive.array(f"{fields['arrays']}.{part}", np.uint32) for part in _PARTS
    )
    random = whole(fields["random"], len(sizes) + 1)
    leaf_starts, edge_starts = (np.append(0, x.cumsum(dtype=np.int64)) for x in (sizes, lengths))
    first = whole(int(leaf_starts[-1]), _MOST_NODES - len(lengths)) + 1
    if not (len(lengths) and sizes.all() and edge_starts[-1] == len(left) == len(right)):
        raise ValueError("a circuit's arrays do not match")
    owners = np.arange(first, first + len(lengths), dtype=np.uint32).repeat(lengths)
    if (np.maximum(left, right) >= owners).any():
        raise ValueError("a circuit has a node before its inputs")
    circuit = Circuit(
        leaf_starts.astype(np.uint32), edge_starts.astype(np.uint32), left, right, random
    )
    codes = np.random.default_rng().integers(2**64, size=random, dtype=np.uint64)
    if not _is_sound(circuit.arrays, codes):
        raise ValueError("a circuit does not give each variable one value")
    return circuit


@kernel
def _is_sound(circuit: Any, codes: Array) -> bool:
    """Whether each walk from the root is short, and meets each random variable just once.

    A node's variables are known by their count and by the sum of their random codes.
    """
    leaf_starts, edge_starts, left, right = circuit
    first, inner = np.int64(leaf_starts[-1]) + 1, len(edge_starts) - 1
    counts, steps = np.full(inner, _ZERO, np.int64), np.ones(inner, np.int64)
    sums = np.zeros(inner, np.uint64)
    for node in range(inner):
        for edge in range(edge_starts[node], edge_starts[node + 1]):
            count, total, walk, least = 0, np.uint64(0), 1, 0
            for side in (left, right):
                child = np.int64(side[edge]) - first
                if child >= 0:
                    count += counts[child]
                    total += sums[child]
                    walk += steps[child]
                    least = min(least, counts[child])
                elif side[edge] < leaf_starts[len(codes)]:
                    count += 1
                    total += codes[np.searchsorted(leaf_starts, side[edge], side="right") - 1]
            steps[node] = max(steps[node], walk)
            if walk > _LONGEST_WALK:
                return False
            if least != _ZERO:
                agrees = counts[node] == _ZERO or (counts[node] == count and sums[node] == total)
                counts[node] = count if agrees and least != _UNEVEN else _UNEVEN
                sums[node] = total
    return bool(counts[-1] == _ZERO or (counts[-1] == len(codes) and sums[-1] == codes.sum()))


def encode_evidence(evidence: Any, slot: Any) -> list[list[int]]:
    """For each evidence variable: its slot, the range that it is clamped to, and its place."""
    columns = evidence.slots, evidence.lows, evidence.highs, evidence.places
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [[slot(first), *rest] for first, *rest in rows]


def decode_evidence(rows: Any, circuit: Circuit, slots: int) -> Any:
    from ..diagrams import Evidence  # only this loads the solver

    radices = circuit.sizes[circuit.random_variables :]
    if len(rows) != len(radices) or radices.max(initial=0) > _LARGEST_RADIX:
        raise ValueError("a circuit's evidence does not match its variables")
    signed = [
        [whole(slot, slots), whole(low, 2**63, -(2**63)), whole(high, 2**63, low)]
        for slot, low, high, _ in rows
    ]
    numbers, lows, highs = np.array(signed, np.int64).reshape(-1, 3).T
    places = np.array([whole(row[3], 2**64, least=1) for row in rows], np.uint64)
    return Evidence(numbers, lows, highs, places, radices.astype(np.uint64))
