"""The only functions that a file can have applied to observed values.

Each computes a new tensor from its arguments, and does nothing else. None may ever be removed.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..rules.geometry import inside
from ..rules.rule import Rule
from ..tracing.pointwise import integer_rank, rank_among

__all__ = ["FUNCTIONS", "satisfies"]

_OPERATORS = """
    add radd sub rsub mul rmul truediv floordiv mod pow and rand or ror xor rxor lshift rshift
    matmul neg pos abs invert eq ne lt le gt ge getitem
"""
_METHODS_AND_FUNCTIONS = """
    add sub subtract mul multiply div divide true_divide floor_divide remainder fmod pow neg
    negative positive abs absolute sign sgn reciprocal square sqrt rsqrt hypot lerp
    exp exp2 expm1 log log2 log10 log1p logit sigmoid relu erf
    sin cos tan asin acos atan atan2 sinh cosh tanh deg2rad rad2deg
    floor ceil round trunc frac clamp clip clamp_min clamp_max minimum maximum nan_to_num gcd lcm
    eq ne not_equal lt less le less_equal gt greater ge greater_equal isclose isfinite isinf isnan
    logical_and logical_or logical_not logical_xor where masked_fill
    bitwise_and bitwise_or bitwise_not bitwise_xor bitwise_left_shift bitwise_right_shift
    sum prod mean median std var norm min max amin amax aminmax argmin argmax all any
    count_nonzero cumsum cumprod cummin cummax diff logsumexp softmax log_softmax
    sort argsort topk matmul mm mv dot inner outer cross
    clone detach gather index_select take_along_dim diag diag_embed tril triu
"""
_METHODS = "to type_as bool byte char short int long half bfloat16 float double"
_FUNCTIONS = """
    cat concat concatenate stack hstack vstack column_stack einsum cdist isin bucketize
    searchsorted linalg.norm linalg.vector_norm nn.functional.one_hot nn.functional.pad
    nn.functional.relu nn.functional.softplus nn.functional.softmax nn.functional.linear
    nn.functional.normalize
"""


def satisfies(values: Tensor, rule: Any) -> Any:
    if not isinstance(rule, Rule):
        raise TypeError(f"A {type(rule).__name__} is not a rule.")
    return rule(values)


def _in_torch(name: str) -> Any:
    owner: Any = torch
    for part in name.split("."):
        owner = getattr(owner, part)
    return owner


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"Tensor.__{name}__": getattr(Tensor, f"__{name}__") for name in _OPERATORS.split()},
    **{f"Tensor.{n}": getattr(Tensor, n) for n in (_METHODS_AND_FUNCTIONS + _METHODS).split()},
    **{f"torch.{n}": _in_torch(n) for n in (_METHODS_AND_FUNCTIONS + _FUNCTIONS).split()},
    "integer_rank": integer_rank,
    "rank_among": rank_among,
    "inside": inside,
    "satisfies": satisfies,
}
