"""What a file of clauses or gates held, with its circuit, in the saved form."""

from pathlib import Path
from typing import Any

import numpy as np

from ..circuit import Circuit
from ..common.archives import Archive
from ..plan import Array
from ..saving.circuits import decode_circuit, encode_circuit
from ..saving.values import whole
from .dimacs import Cnf
from .lines import MAX_VARIABLES, Line
from .nnf import Gate, Overlapping

__all__ = ["Source", "decode_source", "encode_source"]

Source = Circuit | Cnf | Overlapping


def encode_source(source: Source, circuit: Circuit, arrays: dict[str, Array]) -> dict[str, Any]:
    fields: dict[str, Any] = {"circuit": encode_circuit(circuit, arrays)}
    if isinstance(source, Cnf):
        clauses = [[(x // 2 + 1) * (1 if x % 2 else -1) for x in own] for own in source.clauses]
        fields |= {"file": source.path.name, "clauses": clauses, "lines": source.lines}
    elif isinstance(source, Overlapping):
        fields["gates"] = [
            [x.kind, x.literal if x.kind == "l" else [*x.inputs]] for x in source.gates
        ]
    return fields


def decode_source(archive: Archive) -> tuple[Source, Circuit]:
    fields = archive.fields
    circuit = decode_circuit(fields["circuit"], archive)
    count = whole(circuit.random_variables, MAX_VARIABLES + 1)
    if not np.array_equal(circuit.sizes, np.full(count, 2)):
        raise ValueError("its circuit is not over bits")

    def literal(number: Any) -> int:
        return 2 * whole(abs(number) - 1, count) + (number > 0)

    if "clauses" in fields:
        pairs = [*zip(fields["clauses"], fields["lines"], strict=True)]
        clauses = [[*map(literal, clause)] for clause, _ in pairs]
        return Cnf(Path(fields["file"]), count, clauses, [int(x) for _, x in pairs]), circuit
    if "gates" not in fields:
        return circuit, circuit
    gates, line = list[Gate](), Line(Path(), 0, [])
    for kind, content in fields["gates"]:
        if kind == "l":
            literal(content)
            gates.append(Gate(line, kind, literal=content))
        elif kind in ("a", "o"):
            gates.append(Gate(line, kind, [whole(x, len(gates)) for x in content]))
        else:
            raise ValueError(f"{kind!s:.20} is not a gate")
    if not gates:
        raise ValueError("it has no gates")
    return Overlapping(count, gates), circuit
