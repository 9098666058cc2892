"""Python's own arithmetic on traced bools, ints and floats."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..errors import UnsupportedError
from ..formula import COMPARISONS, Node
from .arithmetic import apply_rule, fits
from .floats import decode, encode
from .pointwise import INVERTED_INTEGER
from .run import Run
from .tensors import DTYPES, lift
from .values import Number, Traced

_NAMES = {
    "and_": "bitwise_and",
    "or_": "bitwise_or",
    "xor": "bitwise_xor",
    "mod": "remainder",
    "pos": "positive",
}
_SAFE_ON_TENSORS = frozenset({*COMPARISONS, "add", "sub", "mul", "neg", "abs"})


def kind_of(dtype: torch.dtype) -> type:
    return bool if dtype is torch.bool else float if dtype.is_floating_point else int


def item(tensor: Traced) -> Any:
    """`tensor.item()`."""
    if tensor.ids.numel() != 1:
        raise RuntimeError(
            f"a Tensor with {tensor.ids.numel()} elements cannot be converted to Scalar"
        )
    if tensor.source:
        return Number(tensor.run, tensor.reshape(()), kind_of(tensor.dtype))
    (node,) = tensor.nodes()
    if node.real:
        tensor.run.refuse("A real random value cannot become a Python number. Keep it a tensor.")
    return Number.of(tensor.run, node, kind_of(tensor.dtype))


def calculate(run: Run, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """Apply an operator, `round` or the like to numbers of which some are traced."""
    formula, name = run.formula, _NAMES.get(function.__name__, function.__name__)
    operands = [x.item() if isinstance(x, np.generic) else x for x in operands]
    if function is operator.invert:
        raise UnsupportedError(INVERTED_INTEGER)
    if function is divmod:
        return operands[0] // operands[1], operands[0] % operands[1]
    if (result := _on_observed(run, function, name, operands)) is not None:
        return result
    kinds = [x.kind if isinstance(x, Number) else type(x) for x in operands]
    nodes = [x.node if isinstance(x, Number) else formula.constant(encode(x)) for x in operands]
    dtype = torch.float64 if float in kinds else None
    # Python compares ints with floats exactly, but turns them into floats to calculate.
    exact = name in COMPARISONS or all(fits(node, dtype) for node in nodes)
    if exact and (node := apply_rule(formula, name, nodes, dtype)):
        return Number.of(run, node, type(function(*(kind(1) for kind in kinds))))
    return _tabulate(run, function, [formula.bounded(node) for node in nodes], kinds)


def _on_observed(run: Run, function: Callable[..., Any], name: str, operands: list[Any]) -> Any:
    """The result by way of tensors, where that keeps an observed value as evidence."""
    traced = [x for x in operands if isinstance(x, Number)]
    observed = [x for x in traced if isinstance(x.content, Traced)]
    divides = name in ("truediv", "floordiv", "remainder") and (
        not isinstance(operands[1], Number) and operands[1] != 0
    )
    if not observed or not (name in _SAFE_ON_TENSORS or divides):
        return None
    if len(observed) < len(traced):
        if name not in COMPARISONS or all(x.kind is not float for x in observed):
            return None
        return item(
            function(
                *(x.content if isinstance(x.content, Traced) else lift(run, x) for x in traced)
            )
        )
    floating = name == "truediv" or any(getattr(x, "kind", type(x)) is float for x in operands)
    dtype = DTYPES[float if floating else int]
    return item(function(*(x.content.to(dtype) if isinstance(x, Number) else x for x in operands)))  # type: ignore[union-attr]


def _tabulate(run: Run, function: Callable[..., Any], nodes: list[Node], kinds: list[type]) -> Any:
    formula = run.formula
    args = list(dict.fromkeys(node for node in nodes if not node.constant))
    results: list[Any] = []
    for values in formula.combinations(args):
        given = dict(zip(args, values, strict=True))
        plain = (
            k(decode(given.get(n, n.data), k is float)) for n, k in zip(nodes, kinds, strict=True)
        )
        try:
            results.append(function(*plain))
        except (ArithmeticError, ValueError) as error:
            results.append(error)
    errors = [result for result in results if isinstance(result, Exception)]
    if errors:
        run.fault(formula.table(args, [int(isinstance(r, Exception)) for r in results]), errors[0])
    types = {type(result) for result in results if not isinstance(result, Exception)} or {int}
    if len(types) > 1 or complex in types:  # as for 2 ** -1 beside 2 ** 1
        values = tuple(map(run.concrete, nodes))
        return function(*(k(decode(v, k is float)) for v, k in zip(values, kinds, strict=True)))
    outputs = [0 if isinstance(result, Exception) else encode(result) for result in results]
    return Number.of(run, formula.table(args, outputs), types.pop())
