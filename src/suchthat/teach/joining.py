"""Several rules as one. A soft rule gets a bit of its own, which is 1 just where the rule holds.

That bit's logit is the rule's weight, and its marginal is how likely the rule is to hold. So a soft
rule is a hard one over one more variable, and every query stays exact.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Distribution, Independent

from ..batches.flat import flat_shape
from ..constraints import Constraint
from .experience import Rule

__all__ = ["joint_queries"]

Call = tuple[Constraint, tuple[str, ...], int]  # a rule, its arguments, and how many go by position


def joint_queries(
    p: Distribution,
    hard: Sequence[Rule],
    soft: Sequence[Rule],
    batch_shape: Sequence[int],
    mask: Tensor | None,
) -> Any:
    """The queries of p and one bit for each soft rule, under all the rules."""
    calls: list[Call] = []
    given: dict[str, Any] = {}
    for number, rule in enumerate((*soft, *hard)):
        own = rule.constraint
        if any(isinstance(x, Distribution) for x in (*rule.args, *rule.kwargs.values())):
            raise TypeError(
                f"A teacher has one random argument, p, which it passes to {own!r} itself. Give "
                "Rule() only the other arguments."
            )
        try:
            arguments, _, _ = own._parameters.bind((p, *rule.args), rule.kwargs, None, None)
        except TypeError as error:
            raise TypeError(
                f"{error} The teacher passes p first. Give the rest as Rule(rule, *arguments)."
            ) from None
        if len(hard) == 1 and not soft:
            return own._queries((p, *rule.args), rule.kwargs, mask, None, None)
        _, *names = arguments.values
        calls.append((own, tuple(names), arguments.positional - 1))
        given |= {_key(number, name): arguments.values[name] for name in names}
    joint = _joint(tuple(calls), len(soft))
    masks = None
    if mask is not None:  # by name, since the bits may happen to have its shape
        batched = {
            n: x for n, x in given.items() if isinstance(x, Tensor) and n not in joint.shared
        }
        shapes = {name: flat_shape(x) for name, x in (batched | {"output": p}).items()}
        masks = {name: mask for name, shape in shapes.items() if shape[: mask.ndim] == mask.shape}
    zeros = torch.zeros((*batch_shape, len(soft)), device="cpu")
    bits = Independent(Bernoulli(logits=zeros, validate_args=False), 1) if soft else None
    return joint._queries((p, bits), given, masks, None, None)


def _key(number: int, name: str) -> str:
    return f"{name} of rule {number}"


@lru_cache(maxsize=64)
def _joint(calls: tuple[Call, ...], soft: int) -> Constraint:
    steps = [
        (
            rule.predicate,
            [_key(number, name) for name in names[:positional]],
            [(name, _key(number, name)) for name in names[positional:]],
        )
        for number, (rule, names, positional) in enumerate(calls)
    ]

    def all_rules(output: Tensor, holds: Any, **given: Any) -> Any:
        for number, (predicate, places, keywords) in enumerate(steps):
            args, kwargs = [given[key] for key in places], {n: given[key] for n, key in keywords}
            result = torch.as_tensor(predicate(output, *args, **kwargs)).all()
            if result != (holds[number] == 1 if number < soft else True):
                return False
        return True

    rules = [rule for rule, _, _ in calls]
    return Constraint(
        all_rules,
        shared=[_key(i, name) for i, rule in enumerate(rules) for name in rule.shared],
        specialize=[_key(i, name) for i, rule in enumerate(rules) for name in rule.specialize],
        budget=max((rule.budget for rule in rules), key=lambda b: (b.seconds, b.nodes)),
    )
